// Swaps the last two axes of an array through a 32 x 32 tile, so that reads and writes are both
// coalesced. Blocks are 32 x 8 threads.
#pragma once

#include "device.h"

namespace tt {

// The voxel of slice z in a column that is counted over the xy plane with a margin of zeros.
template <class T>
TT_INLINE T padded_voxel(const T* __restrict__ volumes, const Grid& g, Long item, Long z,
                         Long column, Long margin) {
  const Long width = g.nx + 2 * margin;
  const unsigned x = column % width - margin, y = column / width - margin;
  return x < g.nx && y < g.ny && unsigned(z) < g.nz
             ? volumes[((item * g.nz + z) * g.ny + y) * g.nx + x]
             : 0;
}

// output[matrix][column][row] = read(matrix, row, column), for `rows` x `columns` matrices.
template <class T, class Read>
TT_INLINE void transpose(T* output, Long rows, Long columns, Read read) {
  __shared__ T tile[32][33];
  Digits block;
  Long first_column = 32LL * block.next((columns + 31) / 32);
  Long first_row = 32LL * block.next((rows + 31) / 32), matrix = block.rest;
  for (int i = threadIdx.y; i < 32; i += 8) {
    Long row = first_row + i, column = first_column + threadIdx.x;
    if (row < rows && column < columns) tile[i][threadIdx.x] = read(matrix, row, column);
  }
  __syncthreads();
  for (int i = threadIdx.y; i < 32; i += 8) {
    Long row = first_row + threadIdx.x, column = first_column + i;
    if (row < rows && column < columns) {
      output[(matrix * columns + column) * rows + row] = tile[threadIdx.x][i];
    }
  }
}

}  // namespace tt
