// Both backprojections of planar scans, as gathers. Constants: WIDTH, and SIDDON (1 for the exact
// transpose of planar_forward.cu, 0 for the voxel-driven model).
//
// A thread owns one cell of a whole group of images, and a warp 8 x 4 cells, whose shadow is short.
// Rays are [group][view][u / 8][pack][u % 8], so that a warp's read of one pack spans few cache
// lines, and a ray's other packs lie at fixed distances.
#include "../voxel.h"
#include "planar.h"

using namespace tt;

TT_INLINE int row_size(const Grid& g) { return ceil_div(g.nu, 8) * 8 * PACKS; }
TT_INLINE int place_of(int u) { return u + (u & ~7) * (PACKS - 1); }

// A thread owns a ray. Siddon's rays are multiplied by their length in a slab.
extern "C" __global__ void interleave_rays(const float* __restrict__ projections, Pack* rays,
                                           const Pencil* __restrict__ pencils, Grid g,
                                           Long images) {
  Digits block;
  const int u = block.next(ceil_div(g.nu, blockDim.x)) * blockDim.x + threadIdx.x;
  const int view = block.next(g.views);
  if (u >= g.nu) return;
  const float unit = SIDDON ? Line(pencils[view], g, u).unit(g, 0) : 1;
  Pack* ray = rays + (Long(block.rest) * g.views + view) * row_size(g) + place_of(u);
  for (int p = 0; p < PACKS; ++p) {
    Pack pack = {};
    for (int k = 0; k < PACK; ++k) {
      Long image = Long(block.rest) * WIDTH + p * PACK + k;
      if (image < images) pack.item[k] = unit * projections[row_of(g, image, view) + u];
    }
    ray[8 * p] = pack;
  }
}

#if SIDDON
using View = Pencil;

template <class Visit>
TT_INLINE void walk(const Pencil& pencil, const Grid& g, float x, float y, Visit visit) {
  int first, last;
  pencil.shadow(g, x, y, first, last);
#pragma unroll 1
  for (int u = first; u <= last; ++u) {
    const Line line(pencil, g, u);
    const float i = line.along_x ? x : y, j = line.along_x ? y : x;
    visit(u, fabsf(line.before(i, j) - line.before(i, j + 1)));
  }
}
#else
using View = Pose<float>;

template <class Visit>
TT_INLINE void walk(const View& pose, const Grid& g, float x, float y, Visit visit) {
  const Vec<float> point = {x + 0.5f, y + 0.5f, 0.5f};
  const float scale = pose.scale(point), depth = pose.depth(point);
  const float u = pose.column(point) * reciprocal(scale);
  if (!(VoxelDriven::lit(scale, depth) && u > -1 && u < g.nu)) return;
  const float weight = reciprocal(depth * depth), floored = __fadd_rd(u, MAGIC);
  const float right = u - (floored - MAGIC);
  const int left = __float_as_int(floored) - MAGIC_BITS;
  if (left >= 0) visit(left, weight * (1 - right));
  if (left + 1 < g.nu) visit(left + 1, weight * right);
}
#endif

// Blocks are 16 x 8 cells.
extern "C" __global__ void __launch_bounds__(128)
    planar_back(const Pack* __restrict__ rays, float* volumes, const View* __restrict__ views,
                Grid g, Long images) {
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  Digits block;
  const int x = block.next(ceil_div(g.nx, 16)) * 16 + warp % 2 * 8 + lane / 8 % 2 * 4 + lane % 4;
  const int y = block.next(ceil_div(g.ny, 8)) * 8 + warp / 2 * 4 + lane / 16 * 2 + lane / 4 % 2;
  if (x >= g.nx || y >= g.ny) return;

  Pack sum[PACKS] = {};
  rays += Long(block.rest) * g.views * row_size(g);
  for (int view = 0; view < g.views; ++view, rays += row_size(g)) {
    const View own = views[view];
    walk(own, g, x - g.nx / 2, y - g.ny / 2, [&](int u, float weight) {
      for (int p = 0; p < PACKS; ++p) sum[p].add(rays[place_of(u) + 8 * p], weight);
    });
  }
  for (int k = 0; k < WIDTH; ++k) {
    Long image = Long(block.rest) * WIDTH + k;
    if (image < images) volumes[(image * g.ny + y) * g.nx + x] = sum[k / PACK].item[k % PACK];
  }
}
