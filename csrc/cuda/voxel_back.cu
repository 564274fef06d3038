// The voxel-driven backprojection in float32, for any pose. Constants: SLICES a thread, and UPRIGHT
// (1 if a voxel's column and weight do not depend on z).
//
// A bilinear sample is one 16-byte load: each pixel is first stored as a quad with its neighbours,
// on a panel with a border of zeros. That takes four times the memory, so views come in chunks.
// A thread owns SLICES voxels along z, and a block 16 x 16 such columns. Eight neighbouring lanes,
// which are served together, own 4 x 2 of them, so that their shadow spans few cache lines.
#include "../voxel.h"
#include "device.h"

using namespace tt;

struct alignas(16) Quad {
  float left, right, left_rise, right_rise;  // rises are to the next row
};

// Quad [v][u] begins at pixel (u - 1, v - 1). There are (nv + 2) x (nu + 2), and a thread owns one.
extern "C" __global__ void make_quads(const float* __restrict__ projections, Quad* quads, Grid g,
                                      int first_view, int views) {
  const int size = (g.nv + 2) * (g.nu + 2);
  Digits block;
  const int at = block.next(ceil_div(size, blockDim.x)) * blockDim.x + threadIdx.x;
  const int view = block.next(views), u = at % (g.nu + 2), v = at / (g.nu + 2);
  if (at >= size) return;
  const float* image = projections + (Long(block.rest) * g.views + first_view + view) * g.nv * g.nu;
  auto pixel = [&](unsigned u, unsigned v) {
    return u < g.nu && v < g.nv ? image[v * g.nu + u] : 0;
  };
  const float left = pixel(u - 1, v - 1), right = pixel(u, v - 1);
  quads[(Long(block.rest) * views + view) * size + at] = {left, right, pixel(u - 1, v) - left,
                                                          pixel(u, v) - right};
}

// Splits share * last, limited to [0, last], into MAGIC plus a whole number, and a fraction.
struct Split {
  float whole, fraction;

  TT_INLINE Split(float share, float last) {
    share = __saturatef(share);
    whole = __fmaf_rd(share, last, MAGIC);
    fraction = fmaf(share, last, MAGIC - whole);
  }
};

// The first chunk writes the volumes, and the others add to them.
extern "C" __global__ void __launch_bounds__(256)
    voxel_back(const Quad* __restrict__ quads, float* volumes,
               const Pose<float>* __restrict__ poses, Grid g, int first_view, int views) {
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  Digits block;
  const int x = block.next(ceil_div(g.nx, 16)) * 16 + warp % 2 * 8 + lane / 8 % 2 * 4 + lane % 4;
  const int y = block.next(ceil_div(g.ny, 16)) * 16 + warp / 2 * 4 + lane / 16 * 2 + lane / 4 % 2;
  const int z = block.next(ceil_div(g.nz, SLICES)) * SLICES;
  if (x >= g.nx || y >= g.ny) return;
  const Vec<float> point = voxel_centre<float>(g, x, y, z);
  const int pitch = g.nu + 2, size = (g.nv + 2) * pitch;
  const float last_u = g.nu + 1, last_v = g.nv + 1, per_u = 1 / last_u, per_v = 1 / last_v;

  float sum[SLICES] = {};
  quads += Long(block.rest) * views * size;
  for (int view = 0; view < views; ++view, quads += size) {
    const Pose<float>& pose = poses[first_view + view];
    const Affine<float> columns = pose.column, rows = pose.row, scales = pose.scale;
    const Affine<float> depths = pose.depth;
    const float scale = scales(point), depth = depths(point);
    // Homogeneous coordinates on the bordered panel, as shares of its size.
    const float column = (columns(point) + scale) * per_u, row = (rows(point) + scale) * per_v;
    const float row_step = (rows.z + scales.z) * per_v;
#if UPRIGHT
    const float inverse = reciprocal(scale);
    const Split u(column * inverse, last_u);
    const float weight = VoxelDriven::lit(scale, depth) ? reciprocal(depth * depth) : 0;
    const float right = weight * u.fraction, left = weight - right;
    const float at = row * inverse, step = row_step * inverse;
    const int corner = __float_as_uint(u.whole) - unsigned(MAGIC_BITS) * (pitch + 1);
    for (int s = 0; s < SLICES; ++s) {
      const Split v(fmaf(s, step, at), last_v);
      const Quad q = quads[int(__float_as_uint(v.whole) * pitch + corner)];
      sum[s] = fmaf(left, fmaf(v.fraction, q.left_rise, q.left), sum[s]);
      sum[s] = fmaf(right, fmaf(v.fraction, q.right_rise, q.right), sum[s]);
    }
#else
    const float column_step = (columns.z + scales.z) * per_u;
    for (int s = 0; s < SLICES; ++s) {
      const float own_scale = fmaf(s, scales.z, scale), own_depth = fmaf(s, depths.z, depth);
      const float inverse = reciprocal(own_scale);
      const Split u(fmaf(s, column_step, column) * inverse, last_u);
      const Split v(fmaf(s, row_step, row) * inverse, last_v);
      const Quad q = quads[int(__float_as_uint(v.whole) * pitch + __float_as_uint(u.whole) -
                               unsigned(MAGIC_BITS) * (pitch + 1))];
      const float left = fmaf(v.fraction, q.left_rise, q.left);
      const float value = fmaf(u.fraction, fmaf(v.fraction, q.right_rise, q.right) - left, left);
      const float weight = reciprocal(own_depth * own_depth);
      sum[s] = fmaf(VoxelDriven::lit(own_scale, own_depth) ? weight : 0, value, sum[s]);
    }
#endif
  }

  float* voxel = volumes + ((Long(block.rest) * g.nz + z) * g.ny + y) * g.nx + x;
  for (int s = 0; s < SLICES; ++s, voxel += Long(g.ny) * g.nx) {
    if (z + s < g.nz) *voxel = first_view ? *voxel + sum[s] : sum[s];
  }
}
