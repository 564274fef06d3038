// The three models from projections to images, for planar scans, as gathers. Constants: those of
// planar.h.
//
// A block owns 16 x 16 cells, and a thread one cell of a whole group of images. Each of the eight
// warps copies the block's shadow on one view into shared memory, and then all take the eight
// views. Rays are [group][view][pack][u] in both memories, so that a warp reads neighbours.
#include "../siddon.h"
#include "planar.h"
#include "staging.h"

using namespace tt;

constexpr int ROUND = 32;  // views that are prepared at a time

// A view as one block sees it. Points count from the block's first cell. `walk` calls
// visit(pixel, weight) with pixels counted from the window's first; (x, y) is the cell's corner.
struct Local {
  Window window;
  Affine<float> scale;

#if MODEL == FDK
  Affine<float> depth;

  TT_INLINE void fill(const Pose<float>& pose, const Pencil&, Vec<float> first, const Grid& g) {
    scale = pose.scale.from(first), depth = pose.depth.from(first);
    window = Window::bilinear<1>(pose.column.from(first), scale, g.nu);
  }

  template <class Visit>
  TT_INLINE void walk(OwnColumn own, float, float, const Grid&, Visit visit) const {
    const Split u(own(window.start), reciprocal(own(scale)));
    const float weight = reciprocal(own(depth) * own(depth)), right = weight * u.fraction;
    visit(u.cell(), weight - right);
    visit(u.cell() + 1, right);
  }
#else
#if MODEL == SIDDON
  static constexpr float REACH = 0.5f;
  Pencil view;

  TT_INLINE void keep(const Pose<float>&, const Pencil& pencil) { view = pencil; }

  TT_INLINE float weight(int u, float x, float y, const Grid& g) const {
    const Line line(view, g, u);
    const float i = line.along_x ? x : y, j = line.along_x ? y : x;
    return fabsf(line.before(i, j) - line.before(i, j + 1));
  }
#else
  static constexpr float REACH = 1;
  Pose<float> view;

  TT_INLINE void keep(const Pose<float>& pose, const Pencil&) { view = pose; }

  TT_INLINE float weight(int u, float x, float y, const Grid& g) const {
    const Interpolated::Samples<float> samples(view.ray(g, u, 0), g);
    const Vec<float> step = samples.step, p = {samples.at.x - x, samples.at.y - y, 0};
    const float per_step = reciprocal(float(g.step) * float(g.step));
    const float middle = -per_step * fmaf(p.x, step.x, p.y * step.y);
    const float half = per_step * (fabsf(step.x) + fabsf(step.y));
    float sum = 0;
#pragma unroll 1
    for (float k = ceilf(middle - half); k < middle + half; k += 1) {
      sum = fmaf(hat(fmaf(k, step.x, p.x)), hat(fmaf(k, step.y, p.y)), sum);
    }
    return sum;
  }
#endif

  TT_INLINE void fill(const Pose<float>& pose, const Pencil& pencil, Vec<float> first,
                      const Grid& g) {
    scale = pose.scale.from(first);
    window = Window::of<1>(pose.column.from(first), scale, g.nu, {REACH, REACH, 0}, g);
    keep(pose, pencil);
  }

  template <class Visit>
  TT_INLINE void walk(OwnColumn own, float x, float y, const Grid& g, Visit visit) const {
    const int start = ceiling(own(window.start), reciprocal(own(scale)));
#pragma unroll 1
    for (int at = start; at < start + window.taps; ++at) {
      const float share = weight(window.first + at, x, y, g);
      if (share > 0) visit(at, share);
    }
  }
#endif
};

// A thread owns a ray, and multiplies it by what a weight of 1 stands for.
extern "C" __global__ void interleave_rays(const float* __restrict__ projections, Pack* rays,
                                           const Pose<float>* __restrict__ poses, Grid g,
                                           Long first, Long end) {
  Digits block;
  const int u = block.next(ceil_div(g.nu, blockDim.x)) * blockDim.x + threadIdx.x;
  const int view = block.next(g.views);
  if (u >= g.nu) return;
  const Ray<float> ray = poses[view].ray(g, u, 0);
  const float unit = MODEL == SIDDON ? Siddon::unit(ray, g)
                     : MODEL == FDK  ? 1
                                     : Interpolated::unit(ray, g);
  for (int p = 0; p < PACKS; ++p) {
    Pack pack = {};
    for (int k = 0; k < PACK; ++k) {
      const Long image = Images{first, end}.number(block.rest, p * PACK + k);
      if (image < end) pack.item[k] = projections[row_of(g, image, view) + u];
    }
    rays[((Long(block.rest) * g.views + view) * PACKS + p) * g.nu + u] = pack.times(unit);
  }
}

// Shared memory holds 8 PACKS rows of `size` packs, which the caller has made large enough.
// Only Siddon's model reads `pencils`.
extern "C" __global__ void __launch_bounds__(256, BLOCKS)
    planar_back(const Pack* __restrict__ rays, float* volumes,
                const Pose<float>* __restrict__ poses, const Pencil* __restrict__ pencils, Grid g,
                Long first, Long end, int size) {
  extern __shared__ Pack tiles[];
  __shared__ Local locals[ROUND];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const OwnColumn own;
  Digits block;
  const int x = block.next(ceil_div(g.nx, 16)) * 16, y = block.next(ceil_div(g.ny, 16)) * 16;
  const float cell_x = x + own.x - g.nx / 2, cell_y = y + own.y - g.ny / 2;

  Pack sum[PACKS] = {};
  for (int view = 0; view < g.views; view += 8) {
    __syncthreads();
    if (view % ROUND == 0) {
      const int own_view = view + threadIdx.x;
      if (threadIdx.x < ROUND && own_view < g.views) {
        locals[threadIdx.x].fill(poses[own_view], pencils[own_view],
                                 voxel_centre<float>(g, x, y, 0), g);
      }
      __syncthreads();
    }
    const Local* group = locals + view % ROUND;
    if (view + warp < g.views) {
      const int first_u = group[warp].window.first, count = group[warp].window.size;
      const Pack* row = rays + (Long(block.rest) * g.views + view + warp) * PACKS * g.nu;
#pragma unroll 1
      for (int at = lane; at < count; at += 32) {
        const bool inside = unsigned(first_u + at) < g.nu;
        for (int p = 0; p < PACKS; ++p) {
          copy_or_clear<PACK>(tiles[(warp * PACKS + p) * size + at].item,
                              row[p * g.nu + (inside ? first_u + at : 0)].item, inside);
        }
      }
    }
    finish_copies();
    __syncthreads();
    for (int i = 0; i < min(8, g.views - view); ++i) {
      if (!group[i].window.size) continue;
      group[i].walk(own, cell_x, cell_y, g, [&](int at, float weight) {
        for (int p = 0; p < PACKS; ++p) sum[p].add(tiles[(i * PACKS + p) * size + at], weight);
      });
    }
  }

  if (x + own.x >= g.nx || y + own.y >= g.ny) return;
  for (int k = 0; k < WIDTH; ++k) {
    const Long image = Images{first, end}.number(block.rest, k);
    if (image < end)
      volumes[(image * g.ny + y + own.y) * g.nx + x + own.x] = sum[k / PACK].item[k % PACK];
  }
}
