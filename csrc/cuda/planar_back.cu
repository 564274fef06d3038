// The three models from projections to images, for planar scans, as gathers. Constants: those of
// planar.h.
//
// A block owns 16 x 16 cells. Each of its eight warps copies its shadow on one view into shared
// memory, while all take the eight views before. A thread owns 2 x 2 cells of a whole group of
// images in every fourth view: the quarters of a warp add up at the end. It takes its cells in
// pairs that lie along the rays, and so share their loads. Rays are [group][view][pack][u], and
// [u][pack] in a tile.
#include "../siddon.h"
#include "planar.h"
#include "staging.h"

using namespace tt;

constexpr int PITCH = PACKS | 1;  // of a tile's rays: odd, to keep neighbours in different banks
constexpr int ROUND = 64;         // views that are prepared at a time

// A model's weights for the cell with the corner (x, y), in centred coordinates, and for the next
// one along x or y.
#if MODEL == SIDDON
constexpr float REACH = 0.5f;
using View = Pencil;

template <bool ALONG_X>
struct Pair {
  const Pencil pencil;
  const float x, y;

  TT_INLINE void operator()(float u, const Grid& g, float* weights) const {
    const Line line(pencil, g, u);
    for (int k = 0; k < 2; ++k) {
      const float own_x = k && ALONG_X ? x + 1 : x, own_y = k && !ALONG_X ? y + 1 : y;
      const float i = line.along_x ? own_x : own_y, j = line.along_x ? own_y : own_x;
      weights[k] = fabsf(line.before(i, j) - line.before(i, j + 1));
    }
  }
};
#elif MODEL == INTERPOLATED
constexpr float REACH = 1;
using View = Pose<float>;

template <bool ALONG_X>
struct Pair {
  const View& pose;
  const float x, y;

  TT_INLINE void operator()(float u, const Grid& g, float* weights) const {
    Interpolated::Samples<float> samples(pose.ray(g, u, 0), g);
    Vec<float> step = samples.step, p = {samples.at.x - x, samples.at.y - y, 0};
    if (!ALONG_X) exchange(step.x, step.y), exchange(p.x, p.y);
    const float per_step = reciprocal(float(g.step) * float(g.step));
    const float middle = -per_step * fmaf(p.x - 0.5f, step.x, p.y * step.y);
    const float half = per_step * (1.5f * fabsf(step.x) + fabsf(step.y));
    weights[0] = weights[1] = 0;
#pragma unroll 1
    for (float k = ceilf(middle - half); k < middle + half; k += 1) {
      const float along = fmaf(k, step.x, p.x), across = hat(fmaf(k, step.y, p.y));
      weights[0] += hat(along) * across, weights[1] += hat(along - 1) * across;
    }
  }
};
#else
constexpr float REACH = 0;
using View = Pose<float>;

template <bool ALONG_X>
struct Pair {
  float column[2], weight[2];

  TT_INLINE Pair(const View& pose, float x, float y) {
    const Affine<float> columns = pose.column, scales = pose.scale, depths = pose.depth;
    for (int k = 0; k < 2; ++k) {
      const float own_x = x + (k * ALONG_X + 0.5f), own_y = y + (k * !ALONG_X + 0.5f);
      column[k] = columns.flat(own_x, own_y) * reciprocal(scales.flat(own_x, own_y));
      weight[k] = reciprocal(depths.flat(own_x, own_y) * depths.flat(own_x, own_y));
    }
  }

  TT_INLINE void operator()(float u, const Grid&, float* weights) const {
    for (int k = 0; k < 2; ++k) weights[k] = weight[k] * hat(column[k] - u);
  }
};
#endif

// A view as one block sees it. The window's points count from the block's first cell.
struct Local {
  Window window;
  Affine<float> scale;
  View view;
  bool along_x;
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

// The thread's first cell is `own` within the block, and has the corner (x, y) in the volume.
template <bool ALONG_X>
TT_INLINE void gather(const Local& local, const Pack* tile, Vec<float> own, float x, float y,
                      const Grid& g, Pack (*sum)[PACKS]) {
  const Window window = local.window;
  const Pair<ALONG_X> pairs[2] = {{local.view, x, y},
                                  {local.view, ALONG_X ? x : x + 1, ALONG_X ? y + 1 : y}};
  const Pack* rays[2];
  float columns[2];
  for (int i = 0; i < 2; ++i) {
    const float middle_x = own.x + (ALONG_X ? 0.5f : i), middle_y = own.y + (ALONG_X ? i : 0.5f);
    const int start = ceiling(window.start.flat(middle_x, middle_y),
                              reciprocal(local.scale.flat(middle_x, middle_y)));
    rays[i] = tile + start * PITCH, columns[i] = window.first + start;
  }
#pragma unroll 1
  for (int left = window.taps; left > 0; --left) {
    for (int i = 0; i < 2; ++i) {
      float weights[2];
      pairs[i](columns[i], g, weights);
      for (int p = 0; p < PACKS; ++p) {
        const Pack pack = rays[i][p];
        for (int k = 0; k < 2; ++k) sum[ALONG_X ? 2 * i + k : 2 * k + i][p].add(pack, weights[k]);
      }
      rays[i] += PITCH, columns[i] += 1;
    }
  }
}

// Shared memory holds 16 tiles of `size` rays, which the caller has made large enough.
extern "C" __global__ void __launch_bounds__(256, WIDTH > 8 ? 2 : 3)
    planar_back(const Pack* __restrict__ rays, float* volumes,
                const Pose<float>* __restrict__ poses, const View* __restrict__ views, Grid g,
                Long first, Long end, int size) {
  extern __shared__ Pack tiles[];
  __shared__ Local locals[ROUND];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, quarter = lane / 8;
  const int own_x = warp % 2 * 8 + lane % 4 * 2, own_y = warp / 2 * 4 + lane / 4 % 2 * 2;
  const Vec<float> own = {float(own_x), float(own_y), 0};
  Digits block;
  const int x = block.next(ceil_div(g.nx, 16)) * 16, y = block.next(ceil_div(g.ny, 16)) * 16;
  const float corner_x = x + own_x - g.nx / 2, corner_y = y + own_y - g.ny / 2;

  Pack sum[4][PACKS] = {};
  for (int round = 0; round < g.views; round += ROUND) {
    const int count = min(ROUND, g.views - round);
    __syncthreads();
    if (threadIdx.x < count) {
      const Pose<float>& pose = poses[round + threadIdx.x];
      const Vec<float> start = voxel_centre<float>(g, x, y, 0);
      const Affine<float> column = pose.column.from(start), scale = pose.scale.from(start);
      const Affine<float> across =
          shifted(column, scale, column.flat(8, 8) * reciprocal(scale.flat(8, 8)));
      const bool along_x = fabsf(across.x) < fabsf(across.y);
      const Vec<float> reach = {REACH + 0.5f * along_x, REACH + 0.5f * !along_x, 0};
      locals[threadIdx.x] = {Window::of<1>(column, scale, g.nu, reach, g, MODEL == FDK), scale,
                             views[round + threadIdx.x], along_x};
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
        if (!locals[i].window.size) continue;
        const Pack* tile = tiles + i % 16 * PITCH * size;
        if (locals[i].along_x) {
          gather<true>(locals[i], tile, own, corner_x, corner_y, g, sum);
        } else {
          gather<false>(locals[i], tile, own, corner_x, corner_y, g, sum);
        }
      }
    }
  }

  const int at_x = x + own_x + quarter % 2,
            at_y = y + own_y + quarter / 2;  // a quarter writes a cell
  for (int k = 0; k < WIDTH; ++k) {
    float kept = 0;
    for (int cell = 0; cell < 4; ++cell) {
      float total = sum[cell][k / PACK].item[k % PACK];
      total += __shfl_xor_sync(WARP, total, 8);
      total += __shfl_xor_sync(WARP, total, 16);
      if (cell == quarter) kept = total;
    }
    const Long image = Images{first, end}.number(block.rest, k);
    if (at_x < g.nx && at_y < g.ny && image < end)
      volumes[(image * g.ny + at_y) * g.nx + at_x] = kept;
  }
}
