// The voxel-driven backprojection in float32, for any pose. Constants: SLICES a thread; UPRIGHT (1
// if a voxel's column and weight do not depend on z); VECTOR (floats a copy: 4 needs aligned rows).
//
// A block owns 16 x 16 x SLICES voxels, a warp 8 x 4 columns of them, and a thread one column. The
// block copies its shadow on the next view into shared memory, with zeros beyond the panel, while
// it samples this one's. So the inner loop has no bounds to check. A pitch of 16 mod 32 keeps the
// two rows that a warp usually spans in different banks.
#include "staging.h"

using namespace tt;

constexpr int ROUND = 64;  // views that are prepared at a time

// A view as one block sees it: points count from the block's first voxel, and pixels from its tile.
struct alignas(16) Local {
  Affine<float> column, row, scale, depth;
  int u, v, width, height;  // of the tile, with the width in vectors. No height if it is all zeros.

  Local() = default;

  TT_INLINE Local(const Pose<float>& pose, Vec<float> first, const Grid& g)
      : column(pose.column.from(first)),
        row(pose.row.from(first)),
        scale(pose.scale.from(first)),
        depth(pose.depth.from(first)) {
    int last_u, last_v;
    bound(column, g.nu, u, last_u, VECTOR);
    bound(row, g.nv, v, last_v, 1);
    width = (last_u - u) / VECTOR + 1;
    height = last_u < 0 || u >= g.nu || last_v < 0 || v >= g.nv ? 0 : last_v - v + 1;
  }

  // Finds the first and last pixel that the block samples, and makes `pixel` count from the first.
  TT_INLINE void bound(Affine<float>& pixel, int count, int& first, int& last, int align) const {
    float low = 1e30f, high = -1e30f;
    for (int i = 0; i < 8; ++i) {
      const Vec<float> corner = {i & 1 ? 15.f : 0, i & 2 ? 15.f : 0, i & 4 ? SLICES - 1.f : 0};
      const float at = pixel(corner) * reciprocal(scale(corner));
      low = fminf(low, at), high = fmaxf(high, at);
    }
    const float rounding = 0.01f + 1e-6f * count;
    first = floor_int(clamp(low - rounding, -1e8f, 1e8f)) & -align;
    last = floor_int(clamp(high + rounding, -1e8f, 1e8f)) + 1;
    const float shift = -first;
    pixel = {fmaf(shift, scale.x, pixel.x), fmaf(shift, scale.y, pixel.y),
             fmaf(shift, scale.z, pixel.z), fmaf(shift, scale.constant, pixel.constant)};
  }
};

TT_INLINE void stage(const Local& view, const float* image, float* tile, int pitch, const Grid& g) {
  const int u = view.u, v = view.v, width = view.width, count = width * view.height;
  const float inverse = reciprocal(width);
#pragma unroll 1
  for (int i = threadIdx.x; i < count; i += 256) {
    const int row = Split((i + 0.5f) * inverse).cell(), column = (i - row * width) * VECTOR;
    const bool inside = unsigned(u + column) < g.nu && unsigned(v + row) < g.nv;
    copy_or_clear<VECTOR>(tile + row * pitch + column,
                          image + (inside ? (v + row) * g.nu + u + column : 0), inside);
  }
}

TT_INLINE void sample(const Local& view, const float* tile, int pitch, float x, float y,
                      float* sum) {
  auto at = [&](Affine<float> a) { return fmaf(a.x, x, fmaf(a.y, y, a.constant)); };
  const float column = at(view.column), row = at(view.row);
  const float scale = at(view.scale), depth = at(view.depth);
#if UPRIGHT
  const float inverse = reciprocal(scale), weight = reciprocal(depth * depth);
  const Split u(column * inverse);
  const float right = weight * u.fraction, left = weight - right;
  const float start = row * inverse, step = view.row.z * inverse;
  const SharedRows rows(tile + u.cell(), pitch);
#if PAIRS
  if (__all_sync(WARP, step > 0 && step < 1)) {
    for (int s = 0; s < SLICES; s += 2) {  // two slices then lie within three rows
      const Split v(fmaf(s, step, start));
      float blend[3];
      for (int i = 0; i < 3; ++i) blend[i] = fmaf(left, rows(v, i)[0], right * rows(v, i)[1]);
      const float below = blend[1] - blend[0], next = v.fraction + (step - 1);
      sum[s] += fmaf(v.fraction, below, blend[0]);
      sum[s + 1] += fmaf(next, next > 0 ? blend[2] - blend[1] : below, blend[1]);
    }
    return;
  }
#endif
  for (int s = 0; s < SLICES; ++s) {
    const Split v(fmaf(s, step, start));
    const float *low = rows(v, 0), *high = rows(v, 1);
    sum[s] = fmaf(left, fmaf(v.fraction, high[0] - low[0], low[0]), sum[s]);
    sum[s] = fmaf(right, fmaf(v.fraction, high[1] - low[1], low[1]), sum[s]);
  }
#else
  const Vec<float> steps = {view.column.z, view.row.z, view.scale.z};
  const float deeper = view.depth.z;
  const SharedRows rows(tile, pitch, MAGIC_BITS);
  for (int s = 0; s < SLICES; ++s) {
    const float inverse = reciprocal(fmaf(s, steps.z, scale)), own_depth = fmaf(s, deeper, depth);
    const Split u(fmaf(s, steps.x, column), inverse), v(fmaf(s, steps.y, row), inverse);
    const float *low = rows(v, 0, __float_as_uint(u.whole)),
                *high = rows(v, 1, __float_as_uint(u.whole));
    const float left = fmaf(v.fraction, high[0] - low[0], low[0]);
    const float right = fmaf(v.fraction, high[1] - low[1], low[1]);
    sum[s] = fmaf(reciprocal(own_depth * own_depth), fmaf(u.fraction, right - left, left), sum[s]);
  }
#endif
}

// Shared memory holds two tiles of `size` floats, which the caller has made large enough.
extern "C" __global__ void __launch_bounds__(256, BLOCKS)
    voxel_back(const float* __restrict__ projections, float* volumes,
               const Pose<float>* __restrict__ poses, Grid g, int pitch, int size) {
  extern __shared__ __align__(16) float tiles[];
  __shared__ Local locals[ROUND];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const int own_x = warp % 2 * 8 + lane % 8, own_y = warp / 2 * 4 + lane / 8;
  Digits block;
  const int x = block.next(ceil_div(g.nx, 16)) * 16, y = block.next(ceil_div(g.ny, 16)) * 16;
  const int z = block.next(ceil_div(g.nz, SLICES)) * SLICES, pixels = g.nv * g.nu;

  float sum[SLICES] = {};
  for (int first = 0; first < g.views; first += ROUND) {
    const int count = min(ROUND, g.views - first);
    __syncthreads();
    if (threadIdx.x < count) {
      locals[threadIdx.x] = Local(poses[first + threadIdx.x], voxel_centre<float>(g, x, y, z), g);
    }
    const float* image = projections + (Long(block.rest) * g.views + first) * pixels;
    for (int i = -1; i < count; ++i, image += pixels) {
      finish_copies();
      __syncthreads();
      if (i + 1 < count) stage(locals[i + 1], image, tiles + (~i & 1) * size, pitch, g);
      if (i >= 0 && locals[i].height) {
        sample(locals[i], tiles + (i & 1) * size, pitch, own_x, own_y, sum);
      }
    }
  }

  if (x + own_x >= g.nx || y + own_y >= g.ny) return;
  float* voxel = volumes + ((Long(block.rest) * g.nz + z) * g.ny + y + own_y) * g.nx + x + own_x;
  for (int s = 0; s < SLICES; ++s, voxel += Long(g.ny) * g.nx) {
    if (z + s < g.nz) *voxel = sum[s];
  }
}
