// The pixels that a block of 16 x 16 x DEPTH voxels sees in one view, along one axis of the panel.
// Points count from the block's first voxel, and the whole block must lie in front of the source.
// torch_tigre/_backends/cuda/bounds.py bounds the sizes found here.
#pragma once

#include "arc.h"
#include "sharing.h"

namespace tt {

// A thread's column of voxels in such a block. A warp has 8 x 4 of them. The 4, 8 or 16
// neighbouring lanes that wide loads serve together have 2 x 2, 4 x 2 and 4 x 4, so that their
// shadow is short.
TT_INLINE Cell own_column() {
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  return {warp % 2 * 8 + lane / 16 * 4 + lane / 4 % 2 * 2 + lane % 2,
          warp / 2 * 4 + lane / 8 % 2 * 2 + lane / 2 % 2};
}

// The first cell of this block's 16 x 16, among those that cover the sector.
TT_INLINE Cell own_square(Digits& block, const Grid& g, const Sharing& sharing) {
  const Sector sector(g, sharing);
  const int x = 16 * block.next(ceil_div(sector.nx, 16));
  return {x, 16 * block.next(ceil_div(sector.ny, 16))};
}

// The pixels along one axis of the panel.
struct Pixels {
  int count;       // in hand
  float rounding;  // of a position among them

  TT_INLINE Pixels(int in_hand, int whole) : count(in_hand), rounding(0.005f + 1e-6f * whole) {}
  static TT_INLINE Pixels columns(const Grid& g) { return {g.nu, g.nu}; }
  static TT_INLINE Pixels rows(const Grid& g) { return {g.nv, g.whole_nv}; }
};

// A view as the block sees it. A curved panel is replaced by the flat one that touches it at the
// column `middle`, behind the block's centre, and the difference between them counts as rounding.
template <int DEPTH>
struct Outlook {
  Affine<float> column, row, scale;
  Pixels columns, rows;
  float middle = 0, level = 0;  // where a `Curl` counts from

  TT_INLINE Outlook(const Pose<float>& pose, Vec<float> first, const Grid& g)
      : column(pose.column.from(first)),
        row(pose.row.from(first)),
        scale(pose.scale.from(first)),
        columns(Pixels::columns(g)),
        rows(Pixels::rows(g)) {
    if (pose.bend == 0) return;
    const Vec<float> centre = {7.5f, 7.5f, 0.5f * (DEPTH - 1)};
    const float flat = column(centre) * reciprocal(scale(centre)) - 0.5f * (g.nu - 1);
    middle = 0.5f * (g.nu - 1) + atanf(flat * pose.bend) * reciprocal(pose.bend);
    const Tangent panel(pose, g, middle);
    const Affine<float> across = panel.column.from(first), up = panel.row.from(first);
    level = panel.level, scale = panel.scale.from(first);
    column = shifted(across, scale, -middle), row = shifted(up, scale, -level);

    // The most that a function changes from the centre to a ray that sees one of the voxels.
    auto spread = [](Affine<float> a) {
      return 9 * (fabsf(a.x) + fabsf(a.y)) + (0.5f * DEPTH + 1) * fabsf(a.z);
    };
    const float nearness = reciprocal(scale(centre) - spread(scale));
    const float aside = spread(across) * nearness, tangent = aside * pose.bend;
    columns.rounding += aside * tangent * tangent * (1 / 3.f);
    rows.rounding += (fabsf(up(centre)) + spread(up)) * nearness * tangent * tangent * 0.5f;
  }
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

  // For footprints: the pixels that the voxels overlap, where only their extent along `axes`
  // counts.
  template <int DEPTH>
  static TT_INLINE Window solid(Affine<float> pixel, Affine<float> scale, Pixels axis,
                                Vec<float> axes, const Grid& g) {
    axis.rounding += 0.25f;  // which `of` adds twice at each end, to make half a pixel
    return of<DEPTH>(pixel, scale, axis, axes * 0.5f, g);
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
