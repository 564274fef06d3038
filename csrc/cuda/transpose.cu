// Moves volumes between [z][y][x] and [y][x][z]. Constant: REAL.
#include "transpose.h"

using namespace tt;

// To [ny + 2 margin][nx + 2 margin][pitch], with `before` zeros ahead of slice 0 and zeros all
// round.
extern "C" __global__ void to_columns(const REAL* __restrict__ volumes, REAL* columns, Grid g,
                                      Long margin, Long before, Long pitch) {
  const Long width = g.nx + 2 * margin;
  transpose(columns, pitch, width * (g.ny + 2 * margin), [&](Long item, Long z, Long column) {
    const unsigned x = column % width - margin, y = column / width - margin;
    const bool inside = x < g.nx && y < g.ny && unsigned(z - before) < g.nz;
    return inside ? volumes[((item * g.nz + z - before) * g.ny + y) * g.nx + x] : 0;
  });
}

extern "C" __global__ void from_columns(const REAL* __restrict__ columns, REAL* volumes, Grid g) {
  const Long count = Long(g.ny) * g.nx;
  transpose(volumes, count, g.nz, [&](Long item, Long column, Long z) {
    return columns[(item * count + column) * g.nz + z];
  });
}
