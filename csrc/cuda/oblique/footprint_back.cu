// The transpose of footprint_forward.cu, as a gather. Constant: WIDTH.
//
// A thread owns a voxel. A warp has 4 x 4 x 2 of them and a block 8 x 8 x 4, whose shadows are
// small in any pose. Projections are the packs of weigh.cu.
#include "../../models/footprint.h"
#include "../sharing.h"

using namespace tt;

constexpr int TAPS = 3;  // columns that are taken at a time

extern "C" __global__ void __launch_bounds__(256)
    footprint_oblique(const Pack* __restrict__ packs, float* volumes,
                      const Pose<float>* __restrict__ poses, Grid g, Sharing sharing) {
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const Sector sector(g, sharing);
  Digits block;
  Cell own;
  own.x = block.next(ceil_div(sector.nx, 8)) * 8 + warp % 2 * 4 + lane % 4;
  own.y = block.next(ceil_div(sector.ny, 8)) * 8 + warp / 2 % 2 * 4 + lane / 4 % 4;
  const int z = block.next(ceil_div(g.nz, 4)) * 4 + warp / 4 * 2 + lane / 16;
  if (!sector.owns(own, g, sharing) || z >= g.nz) return;
  packs += Long(block.rest) * g.views * g.nv * g.nu;
  poses += Group(sharing, block.rest).first_walk;

  auto gather = [&](int quarters, Pack* sum) {
    const Cell cell = own.turned(quarters, g.nx, g.ny);
    const Vec<float> point = voxel_centre<float>(g, cell.x, cell.y, z);
    for (int walk = 0; walk < g.views; ++walk) {
      const auto [across, up, density] = Footprint::Shape<float>::of(poses[walk], point, g);
      Patch seen = Patch::whole(g);
      across.cover(seen.u_begin, seen.u_end), up.cover(seen.v_begin, seen.v_end);
#pragma unroll 1
      for (int u = seen.u_begin; u < seen.u_end && seen.v_begin < seen.v_end; u += TAPS) {
        float columns[TAPS], before = up.area(seen.v_begin - 0.5f);
        across.shares<TAPS>(u, density, columns);
        const Pack* pixels = packs + unsigned((walk * g.nv + seen.v_begin) * g.nu + u);
#pragma unroll 1
        for (int v = seen.v_begin; v < seen.v_end; ++v, pixels += g.nu) {
          Pack row = pixels->load().times(columns[0]);
          for (int c = 1; c < TAPS; ++c) {
            if (u + c < seen.u_end) row.add(pixels[c].load(), columns[c]);
          }
          const float after = up.area(v + 0.5f);
          sum->add(row, fmaxf(after - before, 0));
          before = after;
        }
      }
    }
  };
  backproject_column<1, 1>(volumes, block.rest, own, z, g, sharing, gather);
}
