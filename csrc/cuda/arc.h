// Curved panels, as the tuned kernels see them: see `Pose::bend`. A flat panel has a bend of 0, and
// skips all of this.
#pragma once

#include "device.h"

namespace tt {

// The angle of the place that is so many columns from a panel's middle.
struct Arc {
  float cosine = 1, sine;  // the sine is divided by the bend, and so counts columns

  // Taylor's series, which are within float32's rounding up to 90 degrees. `Tangent` goes further
  // only for columns that see no voxel.
  TT_INLINE Arc(float columns, float bend) : sine(columns) {
    if (bend == 0) return;
    const float angle = columns * bend, square = __fmul_rn(angle, angle);
    float sinc = 1 / 6227020800.f;
    cosine = 1 / 479001600.f;
    float factorial = 39916800;
#pragma unroll
    for (int n = 11; n > 0; n -= 2) {
      sinc = fmaf(-square, sinc, 1 / factorial);
      cosine = fmaf(-square, cosine, n / factorial);
      factorial /= n > 1 ? n * (n - 1) : 1;
    }
    sine = __fmul_rn(columns, sinc);
  }
};

// As `Pose::ray`, in fewer instructions and registers.
TT_INLINE Ray<float> ray_of(const Pose<float>& pose, const Grid& g, float u, float v) {
  float across = u - 0.5f * (g.nu - 1), up = v - g.middle_row();
  if (pose.bend != 0) {
    const Arc arc(across, pose.bend);
    const float secant = reciprocal(arc.cosine);
    across = __fmul_rn(arc.sine, secant), up = fmaf(up + pose.lift, secant, -pose.lift);
  }
  return {pose.origin(across, up), pose.direction(across, up), pose.start};
}

// a f + b h
TT_INLINE Affine<float> mixed(float a, Affine<float> f, float b, Affine<float> h) {
  return {fmaf(a, f.x, b * h.x), fmaf(a, f.y, b * h.y), fmaf(a, f.z, b * h.z),
          fmaf(a, f.constant, b * h.constant)};
}

// The numerator of pixel / scale - shift.
TT_INLINE Affine<float> shifted(Affine<float> pixel, Affine<float> scale, float shift) {
  return mixed(-shift, scale, 1, pixel);
}

// The flat panel that touches a view's own at one column. A point projects to it at (column /
// scale, row / scale), counted from that column and from the row `level`. Near that column the two
// panels differ so little that bounds for a flat panel need only some slack.
struct Tangent {
  Affine<float> column, row, scale;
  float level = 0;

  TT_INLINE Tangent(const Pose<float>& pose, const Grid& g, float u)
      : column(shifted(pose.column, pose.scale, u)), row(pose.row), scale(pose.scale) {
    if (pose.bend == 0) return;
    // Every voxel is within 90 degrees of the middle, so none is seen from 2 radians or beyond.
    const float middle = 0.5f * (g.nu - 1), most = 2 * reciprocal(pose.bend);
    const Arc arc(clamp(u - middle, -most, most), pose.bend);
    const Affine<float> across = shifted(pose.column, pose.scale, middle);
    level = g.middle_row() - pose.lift;
    row = shifted(pose.row, pose.scale, level);
    column = mixed(arc.cosine, across, -arc.sine, pose.scale);
    scale = mixed(arc.cosine, pose.scale, arc.sine * pose.bend * pose.bend, across);
  }
};

// From a `Tangent` back to the curved panel: the factors on a place's column and on its row.
// The series for atan(t) / t is within float32's rounding up to t = 0.3, which bounds.py ensures.
struct Curl {
  float column, row;

  TT_INLINE Curl(float flat_column, float bend) {
    const float tangent = flat_column * bend, square = tangent * tangent;
    column = 1 / 11.f;
#pragma unroll
    for (int n = 9; n > 0; n -= 2) column = fmaf(-square, column, 1.f / n);
    row = rsqrtf(1 + square);
  }
};

}  // namespace tt
