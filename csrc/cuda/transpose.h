// Swaps the last two axes of an array through a 32 x 32 tile, so that reads and writes are both
// coalesced. Blocks are 32 x 8 threads.
#pragma once

#include "device.h"

namespace tt {

// output[matrix][column][row] = read(matrix, row, column), for `rows` x `columns` matrices.
template <class T, class Read>
TT_INLINE void transpose(T* output, Long rows, Long columns, Read read) {
  __shared__ T tile[32][33];
  Digits block;
  Long first_column = 32LL * block.next((columns + 31) / 32);
  Long first_row = 32LL * block.next((rows + 31) / 32), matrix = block.rest;
  for (int step = 0; step < 32; step += 8) {
    const int i = threadIdx.y + step;
    Long row = first_row + i, column = first_column + threadIdx.x;
    if (row < rows && column < columns) tile[i][threadIdx.x] = read(matrix, row, column);
  }
  __syncthreads();
  for (int step = 0; step < 32; step += 8) {
    const int i = threadIdx.y + step;
    Long row = first_row + threadIdx.x, column = first_column + i;
    if (row < rows && column < columns) {
      output[(matrix * columns + column) * rows + row] = tile[threadIdx.x][i];
    }
  }
}

}  // namespace tt
