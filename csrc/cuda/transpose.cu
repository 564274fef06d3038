// Moves volumes between [z][y][x] and [y][x][z]. Constant: REAL.
#include "transpose.h"

using namespace tt;

// The input's rows are preceded by `before` rows of zeros, and filled up to `padded` rows.
extern "C" __global__ void transpose_padded(const REAL* __restrict__ input, REAL* output, Long rows,
                                            Long columns, Long before, Long padded) {
  transpose(output, padded, columns, [&](Long matrix, Long row, Long column) {
    row -= before;
    return row >= 0 && row < rows ? input[(matrix * rows + row) * columns + column] : 0;
  });
}
