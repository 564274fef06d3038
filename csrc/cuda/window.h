// The pixels that a block of 16 x 16 x DEPTH voxels sees in one view, along one axis of the panel.
// Points count from the block's first voxel, and the whole block must lie in front of the source.
// torch_tigre/_backends/cuda/bounds.py bounds the sizes found here.
#pragma once

#include "device.h"

namespace tt {

// A thread's column of voxels in such a block. A warp has 8 x 4 of them. The 4, 8 or 16
// neighbouring lanes that wide loads serve together have 2 x 2, 4 x 2 and 4 x 4, so that their
// shadow is short.
struct OwnColumn {
  int x, y;

  TT_INLINE OwnColumn() {
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    x = warp % 2 * 8 + lane / 16 * 4 + lane / 4 % 2 * 2 + lane % 2;
    y = warp / 2 * 4 + lane / 8 % 2 * 2 + lane / 2 % 2;
  }

  TT_INLINE float operator()(Affine<float> a) const { return a.flat(x, y); }
};

// Writes those of a column's DEPTH voxels from (x, y, z) that exist.
template <int DEPTH>
TT_INLINE void store_column(const float* values, float* volumes, Long item, int x, int y, int z,
                            const Grid& g) {
  if (x >= g.nx || y >= g.ny) return;
  float* voxel = volumes + ((item * g.nz + z) * g.ny + y) * g.nx + x;
  for (int s = 0; s < DEPTH; ++s, voxel += Long(g.ny) * g.nx) {
    if (z + s < g.nz) *voxel = values[s];
  }
}

// The numerator of pixel / scale - shift.
TT_INLINE Affine<float> shifted(Affine<float> pixel, Affine<float> scale, float shift) {
  return {fmaf(-shift, scale.x, pixel.x), fmaf(-shift, scale.y, pixel.y),
          fmaf(-shift, scale.z, pixel.z), fmaf(-shift, scale.constant, pixel.constant)};
}

// The pixels along one axis of the panel.
struct Pixels {
  int count;       // in hand
  float rounding;  // of a position among them

  TT_INLINE Pixels(int in_hand, int whole) : count(in_hand), rounding(0.005f + 1e-6f * whole) {}
  static TT_INLINE Pixels columns(const Grid& g) { return {g.nu, g.nu}; }
  static TT_INLINE Pixels rows(const Grid& g) { return {g.nv, g.whole_nv}; }
};

// Where the voxels' centres land, with room for rounding, and the least scale among them.
template <int DEPTH>
struct Extent {
  float low = 1e8f, high = -1e8f, nearest = 1e30f;

  TT_INLINE Extent(Affine<float> pixel, Affine<float> scale, float rounding) {
    for (int i = 0; i < 8; ++i) {
      const Vec<float> corner = {i & 1 ? 15.f : 0, i & 2 ? 15.f : 0, i & 4 ? DEPTH - 1.f : 0};
      const float at = clamp(pixel(corner) * reciprocal(scale(corner)), -1e8f, 1e8f);
      low = fminf(low, at), high = fmaxf(high, at), nearest = fminf(nearest, scale(corner));
    }
    low -= rounding, high += rounding;
  }
};

// For a gather over rays. Those that pass within `reach` of a voxel's centre are among the `taps`
// pixels from ceil(start / scale), counted from `first`. The block needs `size` pixels, or none.
struct Window {
  Affine<float> start;
  int first, size, taps;

  template <int DEPTH>
  static TT_INLINE Window of(Affine<float> pixel, Affine<float> scale, Pixels axis,
                             Vec<float> reach, const Grid& g) {
    const Extent<DEPTH> extent(pixel, scale, axis.rounding);
    const float slack = 0.005f + 2e-7f * (g.nx + g.ny + g.whole_nz);  // for the rays' own rounding
    auto half_width = [&](float at) {
      const Affine<float> a = shifted(pixel, scale, clamp(at, -1.f, float(axis.count)));
      return (fabsf(a.x) * (reach.x + slack) + fabsf(a.y) * (reach.y + slack) +
              fabsf(a.z) * (reach.z + slack)) *
                 reciprocal(extent.nearest) +
             axis.rounding;
    };
    const float most = fmaxf(half_width(-1), half_width(axis.count));
    const float half = fmaxf(half_width(extent.low - most), half_width(extent.high + most));
    const int first = ceil_int(extent.low - half), taps = int(2 * half) + 1;
    const bool seen = extent.high + half >= 0 && first < axis.count;
    return {shifted(shifted(pixel, scale, first), scale, half), first,
            seen ? ceil_int(extent.high - half) + taps - first : 0, taps};
  }

  // For bilinear samples: the two pixels from floor(start / scale). `first` is a multiple of
  // `align`.
  template <int DEPTH>
  static TT_INLINE Window bilinear(Affine<float> pixel, Affine<float> scale, Pixels axis,
                                   int align = 1) {
    const Extent<DEPTH> extent(pixel, scale, axis.rounding);
    const int first = floor_int(extent.low) & -align, last = floor_int(extent.high) + 1;
    return {shifted(pixel, scale, first), first,
            last < 0 || first >= axis.count ? 0 : last + 1 - first, 2};
  }
};

}  // namespace tt
