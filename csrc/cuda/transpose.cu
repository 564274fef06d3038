// Moves volumes between [z][y][x] and [y][x][z]. Constant: REAL.
#include "transpose.h"

using namespace tt;

// To [ny + 2 margin][nx + 2 margin][pitch], with `before` zeros ahead of slice 0 and zeros all
// round.
extern "C" __global__ void to_columns(const REAL* __restrict__ volumes, REAL* columns, Grid g,
                                      Long margin, Long before, Long pitch) {
  const Long count = (g.nx + 2 * margin) * (g.ny + 2 * margin);
  transpose(columns, pitch, count, [&](Long item, Long z, Long column) {
    return padded_voxel(volumes, g, item, z - before, column, margin);
  });
}

extern "C" __global__ void from_columns(const REAL* __restrict__ columns, REAL* volumes, Grid g) {
  const Long count = Long(g.ny) * g.nx;
  transpose(volumes, count, g.nz, [&](Long item, Long column, Long z) {
    return columns[(item * count + column) * g.nz + z];
  });
}
