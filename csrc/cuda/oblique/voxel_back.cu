// The voxel-driven backprojection in float32, for any pose. Constants: SLICES a thread; UPRIGHT (1
// if a voxel's column and weight do not depend on z); VECTOR (floats a copy: 4 needs aligned rows).
//
// A block owns 16 x 16 x SLICES voxels, a warp 8 x 4 columns of them, and a thread one column. The
// block copies its shadow on the next view into shared memory, with zeros beyond the panel, while
// it samples this one's. So the inner loop has no bounds to check. A pitch of 16 mod 32 keeps the
// two rows that a warp usually spans in different banks.
#include "../staging.h"
#include "../window.h"

using namespace tt;

constexpr int ROUND = 64;  // views that are prepared at a time

// A view as one block sees it: points count from the block's first voxel, and pixels from its tile.
struct alignas(16) Local {
  Affine<float> column, row, scale, depth;
  int u, v, width, height;  // of the tile, with the width in vectors. No height if it is all zeros.

  TT_INLINE void fill(const Pose<float>& pose, Vec<float> first, const Grid& g) {
    scale = pose.scale.from(first), depth = pose.depth.from(first);
    const Window across =
        Window::bilinear<SLICES>(pose.column.from(first), scale, Pixels::columns(g), VECTOR);
    const Window up = Window::bilinear<SLICES>(pose.row.from(first), scale, Pixels::rows(g));
    column = across.start, u = across.first, width = ceil_div(across.size, VECTOR);
    row = up.start, v = up.first, height = width ? up.size : 0;
  }
};

TT_INLINE void stage(const Local& view, const float* image, float* tile, int pitch, const Grid& g) {
  const int u = view.u, v = view.v, width = view.width, count = width * view.height;
#pragma unroll 1
  for (int i = threadIdx.x; i < count; i += 256) {
    const int row = quotient(i, width), column = (i - row * width) * VECTOR;
    const bool inside = unsigned(u + column) < g.nu && unsigned(v + row) < g.nv;
    copy_or_clear<VECTOR>(tile + row * pitch + column,
                          image + (inside ? (v + row) * g.nu + u + column : 0), inside);
  }
}

TT_INLINE void sample(const Local& view, const float* tile, int pitch, OwnColumn own, float* sum) {
  const float column = own(view.column), row = own(view.row);
  const float scale = own(view.scale), depth = own(view.depth);
#if UPRIGHT
  const float inverse = reciprocal(scale), weight = reciprocal(depth * depth);
  const Split u(column * inverse);
  const float right = weight * u.fraction, left = weight - right;
  const float start = row * inverse, step = view.row.z * inverse;
  const SharedRows rows(tile + u.cell(), pitch);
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
  for (int s = 0; s < SLICES; ++s) {
    const Split v(fmaf(s, step, start));
    const float *low = rows(v, 0), *high = rows(v, 1);
    sum[s] = fmaf(left, v.blend(low[0], high[0]), sum[s]);
    sum[s] = fmaf(right, v.blend(low[1], high[1]), sum[s]);
  }
#else
  const Vec<float> steps = {view.column.z, view.row.z, view.scale.z};
  const float deeper = view.depth.z;
  const SharedRows rows(tile, pitch, MAGIC_BITS);
  for (int s = 0; s < SLICES; ++s) {
    const float inverse = reciprocal(fmaf(s, steps.z, scale)), own_depth = fmaf(s, deeper, depth);
    const Split u(fmaf(s, steps.x, column), inverse), v(fmaf(s, steps.y, row), inverse);
    const float *low = rows(v, 0, u.bits()), *high = rows(v, 1, u.bits());
    const float left = v.blend(low[0], high[0]);
    const float right = v.blend(low[1], high[1]);
    sum[s] = fmaf(reciprocal(own_depth * own_depth), u.blend(left, right), sum[s]);
  }
#endif
}

// Shared memory holds two tiles of `size` floats, which the caller has made large enough.
extern "C" __global__ void __launch_bounds__(256, 4)
    voxel_back(const float* __restrict__ projections, float* volumes,
               const Pose<float>* __restrict__ poses, Grid g, int pitch, int size) {
  extern __shared__ __align__(16) float tiles[];
  __shared__ Local locals[ROUND];
  const OwnColumn own;
  Digits block;
  const int x = block.next(ceil_div(g.nx, 16)) * 16, y = block.next(ceil_div(g.ny, 16)) * 16;
  const int z = block.next(ceil_div(g.nz, SLICES)) * SLICES, pixels = g.nv * g.nu;
  poses += g.first_view(block.rest);

  float sum[SLICES] = {};
  for (int first = 0; first < g.views; first += ROUND) {
    const int count = min(ROUND, g.views - first);
    __syncthreads();
    if (threadIdx.x < count) {
      locals[threadIdx.x].fill(poses[first + threadIdx.x], voxel_centre<float>(g, x, y, z), g);
    }
    const float* image = projections + (Long(block.rest) * g.views + first) * pixels;
    for (int i = -1; i < count; ++i, image += pixels) {
      finish_copies();
      __syncthreads();
      if (i + 1 < count) stage(locals[i + 1], image, tiles + (~i & 1) * size, pitch, g);
      if (i >= 0 && locals[i].height) {
        sample(locals[i], tiles + (i & 1) * size, pitch, own, sum);
      }
    }
  }

  store_column<SLICES>(sum, volumes, block.rest, x + own.x, y + own.y, z, g);
}
