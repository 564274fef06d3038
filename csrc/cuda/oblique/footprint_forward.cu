// The footprint model for any pose that keeps the source far from the volume, as a gather: no
// atomics, the same bits on every run. Constants: WIDTH; ROWS and COLUMNS a thread.
//
// A thread owns a patch of pixels, and tries each voxel in and beside its beam. A block has 64
// patches in each of two views. The volume is [y][x][pitch].
#include "../../beam.h"
#include "../../models/footprint.h"
#include "../sharing.h"

using namespace tt;

extern "C" __global__ void __launch_bounds__(128)
    footprint_forward(const Pack* __restrict__ volumes, float* projections,
                      const Pose<float>* __restrict__ poses, Grid g, Sharing sharing, int pitch) {
  Digits block;
  const int walk = block.next(ceil_div(g.views, 2)) * 2 + threadIdx.z;
  const int u =
      (block.next(ceil_div(g.nu, COLUMNS * blockDim.y)) * blockDim.y + threadIdx.y) * COLUMNS;
  const int v = (block.next(ceil_div(g.nv, ROWS * blockDim.x)) * blockDim.x + threadIdx.x) * ROWS;
  if (walk >= g.views || u >= g.nu || v >= g.nv) return;
  const Group group(sharing, block.rest);
  const Pose<float>& pose = poses[group.first_walk + walk];
  volumes += Long(block.rest) * g.ny * g.nx * pitch;

  Pack sums[ROWS][COLUMNS] = {};
  const Patch patch = {u, min(u + COLUMNS, g.nu), v, min(v + ROWS, g.nv)};
  // A voxel spans at most 0.1 rad at the source, so perspective adds under 6% to its reach.
  for_voxels_near(pose, g, patch, 0.5f, 0.53f, [&](int x, int y, int z) {
    const Pack voxel = volumes[unsigned(y * g.nx + x) * pitch + z].load();
    const auto shape = Footprint::Shape<float>::of(pose, voxel_centre<float>(g, x, y, z), g);
    float columns[COLUMNS], rows[ROWS];
    shape.across.shares<COLUMNS>(u, shape.density, columns), shape.up.shares<ROWS>(v, 1, rows);
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
      const Pack own = voxel.times(rows[r]);
#pragma unroll
      for (int c = 0; c < COLUMNS; ++c) sums[r][c].add(own, columns[c]);
    }
  });

#pragma unroll
  for (int i = 0; i < ROWS * COLUMNS; ++i) {
    const int row = v + i / COLUMNS, column = u + i % COLUMNS;
    if (row >= g.nv || column >= g.nu) continue;
    const Pack pixel =
        sums[i / COLUMNS][i % COLUMNS].times(Footprint::length(pose, g, column, row));
#pragma unroll
    for (int lane = 0; lane < WIDTH; ++lane) {
      const Long image = group.image(poses, walk, lane);
      if (image >= 0)
        put(projections + (image * g.nv + row) * g.nu + column, pixel.item[lane], sharing.adds);
    }
  }
}
