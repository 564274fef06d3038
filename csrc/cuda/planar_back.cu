// The three models from projections to images, for planar scans, as gathers. Constants: those of
// planar.h.
//
// A block owns 16 x 16 cells. Each of its eight warps copies its shadow on one view into shared
// memory, while all take the eight views before. A thread owns 2 x 2 cells of a whole group of
// images, which share each ray's load, in every fourth view: the quarters of a warp add up at the
// end. Rays are [group][view][pack][u] in both memories, so that a warp reads neighbours.
#include "../siddon.h"
#include "planar.h"
#include "staging.h"

using namespace tt;

constexpr int ROUND = 64;  // views that are prepared at a time

// A model's weights for the cells 2 dy + dx from the corner (x, y), in centred coordinates.
#if MODEL == SIDDON
constexpr float REACH = 0.5f;

struct Model {
  using View = Pencil;
  const Pencil pencil;
  const float x, y;

  TT_INLINE void operator()(int u, const Grid& g, float* weights) const {
    const Line line(pencil, g, u);
    const float i = line.along_x ? x : y, j = line.along_x ? y : x;
    float shares[2][2];
    for (int slab = 0; slab < 2; ++slab) {
      const float middle = line.before(i + slab, j + 1);
      shares[slab][0] = fabsf(line.before(i + slab, j) - middle);
      shares[slab][1] = fabsf(middle - line.before(i + slab, j + 2));
    }
    weights[0] = shares[0][0], weights[3] = shares[1][1];
    weights[1] = line.along_x ? shares[1][0] : shares[0][1];
    weights[2] = line.along_x ? shares[0][1] : shares[1][0];
  }
};
#elif MODEL == INTERPOLATED
constexpr float REACH = 1;

struct Model {
  using View = Pose<float>;
  const View& pose;
  const float x, y;

  TT_INLINE void operator()(int u, const Grid& g, float* weights) const {
    const Interpolated::Samples<float> samples(pose.ray(g, u, 0), g);
    const Vec<float> step = samples.step, p = {samples.at.x - x, samples.at.y - y, 0};
    const float per_step = reciprocal(float(g.step) * float(g.step));
    const float middle = -per_step * fmaf(p.x - 0.5f, step.x, (p.y - 0.5f) * step.y);
    const float half = 1.5f * per_step * (fabsf(step.x) + fabsf(step.y));
    for (int cell = 0; cell < 4; ++cell) weights[cell] = 0;
#pragma unroll 1
    for (float k = ceilf(middle - half); k < middle + half; k += 1) {
      const float a = fmaf(k, step.x, p.x), b = fmaf(k, step.y, p.y);
      for (int cell = 0; cell < 4; ++cell) {
        weights[cell] += hat(cell % 2 ? a - 1 : a) * hat(cell / 2 ? b - 1 : b);
      }
    }
  }
};
#else
constexpr float REACH = 0;

struct Model {
  using View = Pose<float>;
  float column[4], weight[4];

  TT_INLINE Model(const View& pose, float x, float y) {
    const Affine<float> columns = pose.column, scales = pose.scale, depths = pose.depth;
    for (int cell = 0; cell < 4; ++cell) {
      const Vec<float> point = {x + (cell % 2 + 0.5f), y + (cell / 2 + 0.5f), 0.5f};
      column[cell] = columns(point) * reciprocal(scales(point));
      weight[cell] = reciprocal(depths(point) * depths(point));
    }
  }

  TT_INLINE void operator()(int u, const Grid&, float* weights) const {
    for (int cell = 0; cell < 4; ++cell) weights[cell] = weight[cell] * hat(column[cell] - u);
  }
};
#endif

// A view as one block sees it. The window's points count from the block's first cell.
struct Local {
  Window window;
  Affine<float> scale;
  Model::View view;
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

TT_INLINE void stage(const Window& window, const Pack* row, Pack* tile, int size, const Grid& g) {
  const int first = window.first, count = window.size;
  row = settled(row);
#pragma unroll 1
  for (int at = threadIdx.x % 32; at < count; at += 32) {
    const bool inside = unsigned(first + at) < g.nu;
    for (int p = 0; p < PACKS; ++p) {
      copy_or_clear<PACK>(tile[p * size + at].item, row[p * g.nu + (inside ? first + at : 0)].item,
                          inside);
    }
  }
}

// `middle` is that of the thread's cells within the block, and (x, y) their corner in the volume.
TT_INLINE void gather(const Local& local, const Pack* tile, int size, Vec<float> middle, float x,
                      float y, const Grid& g, Pack (*sum)[PACKS]) {
  const Window window = local.window;
  if (!window.size) return;
  const Model model{local.view, x, y};
  const int start = ceiling(window.start(middle), reciprocal(local.scale(middle)));
#pragma unroll 1
  for (int at = start; at < start + window.taps; ++at) {
    float weights[4];
    model(window.first + at, g, weights);
    for (int p = 0; p < PACKS; ++p) {
      const Pack pack = tile[p * size + at];
      for (int cell = 0; cell < 4; ++cell) sum[cell][p].add(pack, weights[cell]);
    }
  }
}

// Shared memory holds twice 8 PACKS rows of `size` packs, which the caller has made large enough.
extern "C" __global__ void __launch_bounds__(256, WIDTH > 8 ? 2 : 3)
    planar_back(const Pack* __restrict__ rays, float* volumes,
                const Pose<float>* __restrict__ poses, const Model::View* __restrict__ views,
                Grid g, Long first, Long end, int size) {
  extern __shared__ Pack tiles[];
  __shared__ Local locals[ROUND];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, quarter = lane / 8;
  const int own_x = warp % 2 * 8 + lane % 4 * 2, own_y = warp / 2 * 4 + lane / 4 % 2 * 2;
  const Vec<float> middle = {own_x + 0.5f, own_y + 0.5f, 0};
  Digits block;
  const int x = block.next(ceil_div(g.nx, 16)) * 16, y = block.next(ceil_div(g.ny, 16)) * 16;
  const float corner_x = x + own_x - g.nx / 2, corner_y = y + own_y - g.ny / 2;

  Pack sum[4][PACKS] = {};
  for (int round = 0; round < g.views; round += ROUND) {
    const int count = min(ROUND, g.views - round);
    __syncthreads();
    if (threadIdx.x < count) {
      const Pose<float>& pose = poses[round + threadIdx.x];
      const Vec<float> start = voxel_centre<float>(g, x, y, 0),
                       reach = {REACH + 0.5f, REACH + 0.5f, 0};
      const Affine<float> scale = pose.scale.from(start);
      locals[threadIdx.x] = {
          Window::of<1>(pose.column.from(start), scale, g.nu, reach, g, MODEL == FDK), scale,
          views[round + threadIdx.x]};
    }
    const Pack* rows = rays + (Long(block.rest) * g.views + round) * PACKS * g.nu;
    for (int step = -8; step < count; step += 8) {
      finish_copies();
      __syncthreads();
      const int next = step + 8 + warp;
      if (next < count)
        stage(locals[next].window, rows + Long(next) * PACKS * g.nu,
              tiles + next % 16 * PACKS * size, size, g);
      for (int i = step + quarter; step >= 0 && i < min(step + 8, count); i += 4) {
        gather(locals[i], tiles + i % 16 * PACKS * size, size, middle, corner_x, corner_y, g, sum);
      }
    }
  }

  const int at_x = x + own_x + quarter % 2,
            at_y = y + own_y + quarter / 2;  // a quarter writes a cell
  for (int k = 0; k < WIDTH; ++k) {
    float own = 0;
    for (int cell = 0; cell < 4; ++cell) {
      float total = sum[cell][k / PACK].item[k % PACK];
      total += __shfl_xor_sync(WARP, total, 8);
      total += __shfl_xor_sync(WARP, total, 16);
      if (cell == quarter) own = total;
    }
    const Long image = Images{first, end}.number(block.rest, k);
    if (at_x < g.nx && at_y < g.ny && image < end)
      volumes[(image * g.ny + at_y) * g.nx + at_x] = own;
  }
}
