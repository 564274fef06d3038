// Moves volumes between [z][y][x] and [y][x][z]. Constant: REAL.
#include "transpose.h"

using namespace tt;

extern "C" __global__ void to_columns(const REAL* __restrict__ volumes, REAL* columns, Grid g) {
  const Long count = Long(g.ny) * g.nx;
  transpose(columns, g.nz, count, [&](Long item, Long z, Long column) {
    return volumes[(item * g.nz + z) * count + column];
  });
}

extern "C" __global__ void from_columns(const REAL* __restrict__ columns, REAL* volumes, Grid g) {
  const Long count = Long(g.ny) * g.nx;
  transpose(volumes, count, g.nz, [&](Long item, Long column, Long z) {
    return columns[(item * count + column) * g.nz + z];
  });
}
