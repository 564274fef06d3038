// Every model from projections to images, for planar scans, as gathers. Constants: those of
// images.h.
//
// A block owns 16 x 16 cells. Each of its eight warps copies its shadow on one view into shared
// memory, while all take the eight views before. A thread owns four cells of a whole group of
// images in every fourth view: the quarters of a warp add up at the end. Rays are
// [group][view][pack][u], and [u][pack] in a tile.
#include "../staging.h"
#include "views.h"

using namespace tt;

constexpr int ROUND = 64;  // views that are prepared at a time

// A thread owns a ray, and multiplies it by what a weight of 1 stands for.
extern "C" __global__ void interleave_rays(const float* __restrict__ projections, Pack* rays,
                                           const Pose<float>* __restrict__ poses, Grid g,
                                           Groups groups) {
  Digits block;
  const int u = block.next(ceil_div(g.nu, blockDim.x)) * blockDim.x + threadIdx.x;
  const int view = block.next(g.views);
  if (u >= g.nu) return;
  const Group group(groups, block.rest, g);
#if MODEL == FDK
  const float unit = 1;
#else
  const float unit = Walk::unit(poses[group.first_view + view].flat_ray(g, u, 0), g);
#endif
  for (int p = 0; p < PACKS; ++p) {
    Pack pack = {};
    for (int k = 0; k < PACK; ++k) {
      const Long image = group.first + p * PACK + k;
      if (image < group.end) pack.item[k] = projections[row_of(g, image, view) + u];
    }
    rays[((Long(block.rest) * g.views + view) * PACKS + p) * g.nu + u] = pack.times(unit);
  }
}

TT_INLINE void stage(const Window& window, const Pack* row, Pack* tile, const Grid& g) {
  const int first = window.first, count = window.size;
  row = settled(row);
#pragma unroll 1
  for (int at = threadIdx.x % 32; at < count; at += 32) {
    const bool inside = unsigned(first + at) < g.nu;
    for (int p = 0; p < PACKS; ++p) {
      copy_or_clear<PACK>(tile[at * PITCH + p].item, row[p * g.nu + (inside ? first + at : 0)].item,
                          inside);
    }
  }
}

// Shared memory holds 16 tiles of `size` rays, which the caller has made large enough.
extern "C" __global__ void __launch_bounds__(256, WIDTH > 8 ? 2 : 3)
    planar_back(const Pack* __restrict__ rays, float* volumes,
                const Pose<float>* __restrict__ poses, const View* __restrict__ views, Grid g,
                Groups groups, int size) {
  extern __shared__ Pack tiles[];
  __shared__ Local locals[ROUND];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, quarter = lane / 8;
  const int own_x = warp % 2 * 8 + lane % 4 * (APART_X > 1 ? 1 : 2);
  const int own_y = warp / 2 * 4 + lane / 4 % 2 * (APART_Y > 1 ? 1 : 2);
  const Vec<float> own = {float(own_x), float(own_y), 0};
  Digits block;
  const int x = block.next(ceil_div(g.nx, 16)) * 16, y = block.next(ceil_div(g.ny, 16)) * 16;
  const Vec<float> corner = {float(x - g.nx / 2), float(y - g.ny / 2), 0};

  Pack sum[4][PACKS] = {};
  for (int round = 0; round < g.views; round += ROUND) {
    const int count = min(ROUND, g.views - round);
    __syncthreads();
    if (threadIdx.x < count) {
      const unsigned view = Group(groups, block.rest, g).first_view + round + threadIdx.x;
      locals[threadIdx.x].fill(poses[view], views[view], voxel_centre<float>(g, x, y, 0), g);
    }
    const Pack* rows = rays + (Long(block.rest) * g.views + round) * PACKS * g.nu;
    for (int step = -8; step < count; step += 8) {
      finish_copies();
      __syncthreads();
      const int next = step + 8 + warp;
      if (next < count)
        stage(locals[next].window, rows + Long(next) * PACKS * g.nu,
              tiles + next % 16 * PITCH * size, g);
      for (int i = step + quarter; step >= 0 && i < min(step + 8, count); i += 4) {
        if (locals[i].window.size)
          locals[i].gather(tiles + i % 16 * PITCH * size, own, corner, g, sum);
      }
    }
  }

  // Each quarter writes one of the cells.
  const int at_x = x + own_x + quarter % 2 * APART_X, at_y = y + own_y + quarter / 2 * APART_Y;
  const Group group(groups, block.rest, g);
  for (int k = 0; k < WIDTH; ++k) {
    float kept = 0;
    for (int cell = 0; cell < 4; ++cell) {
      float total = sum[cell][k / PACK].item[k % PACK];
      total += __shfl_xor_sync(WARP, total, 8);
      total += __shfl_xor_sync(WARP, total, 16);
      if (cell == quarter) kept = total;
    }
    const Long image = group.first + k;
    if (at_x < g.nx && at_y < g.ny && image < group.end)
      volumes[(image * g.ny + at_y) * g.nx + at_x] = kept;
  }
}
