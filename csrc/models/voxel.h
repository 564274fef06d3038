// The voxel-driven model of Atb "FDK": a voxel's centre takes a bilinear sample of a view, with
// zeros around the panel, times (DSO / depth)^2.
#pragma once

#include "../core.h"

namespace tt {

struct VoxelDriven {
  static constexpr bool follows_rays = false;

  // Closer to the source than this share of DSO counts as at the source: the rest is rounding.
  template <class R>
  static TT_INLINE bool lit(R scale, R depth) {
    return scale > 0 && depth > R(1e-6);
  }

  // Whether a sample at (u, v) has a share of any of those pixels.
  template <class R>
  static TT_INLINE bool is_near(Patch among, R u, R v) {
    return u > among.u_begin - 1 && u < among.u_end && v > among.v_begin - 1 && v < among.v_end;
  }

  // Calls visit(u, v, weight) for those of the pixels `among` that the point sees.
  template <class R, class Visit>
  static TT_INLINE void walk(const Pose<R>& pose, Vec<R> point, const Grid& g, Patch among,
                             Visit visit) {
    R scale = pose.scale(point), depth = pose.depth(point);
    if (!lit(scale, depth)) return;
    R inverse = 1 / scale, u = pose.column(point) * inverse, v = pose.row(point) * inverse;
    pose.curl(g, u, v);
    if (!is_near(among, u, v)) return;
    int left = floor_int(u), low = floor_int(v);
    R weight = 1 / (depth * depth), right = u - left, high = v - low;
    R across[2] = {left >= among.u_begin ? 1 - right : 0, left + 1 < among.u_end ? right : 0};
    R up[2] = {low >= among.v_begin ? weight * (1 - high) : 0,
               low + 1 < among.v_end ? weight * high : 0};
    for (int j = 0; j < 2; ++j) {
      for (int i = 0; i < 2; ++i) {
        if (across[i] * up[j] > 0) visit(left + i, low + j, across[i] * up[j]);
      }
    }
  }

  // Adds `value` times the derivative of the voxel at `point`, where read(u, v) is a pixel.
  template <class R, class Read>
  static TT_INLINE void add_derivative(Pose<R>& sum, const Pose<R>& pose, const Grid& g,
                                       Vec<R> point, R value, Patch among, Read read) {
    R scale = pose.scale(point), depth = pose.depth(point);
    if (!lit(scale, depth)) return;
    R inverse = quick_inverse(scale), flat_u = pose.column(point) * inverse,
      flat_v = pose.row(point) * inverse;
    R u = flat_u, v = flat_v;
    pose.curl(g, u, v);
    if (!is_near(among, u, v)) return;
    int left = floor_int(u), low = floor_int(v);
    auto pixel = [&](int i, int j) {
      const bool inside = unsigned(i - among.u_begin) < unsigned(among.u_end - among.u_begin) &&
                          unsigned(j - among.v_begin) < unsigned(among.v_end - among.v_begin);
      return inside ? read(i, j) : 0;
    };
    R a = pixel(left, low), b = pixel(left + 1, low), c = pixel(left, low + 1),
      d = pixel(left + 1, low + 1);
    R below = blend(a, b, u - left), above = blend(c, d, u - left), nearness = quick_inverse(depth),
      weight = value * nearness * nearness;
    R by_u = weight * blend(b - a, d - c, v - low), by_v = weight * (above - below);
    if (pose.bend != 0) {
      R across = flat_u - R(0.5) * (g.nu - 1), tangent = across * pose.bend,
        square = 1 / (1 + tangent * tangent);
      R by_tangent = -by_v * (v - g.middle_row() + pose.lift) * tangent * square;
      sum.bend +=
          by_u * (across * square - (u - R(0.5) * (g.nu - 1))) / pose.bend + by_tangent * across;
      sum.lift += by_v * (sqrt(square) - 1);
      by_u = by_u * square + by_tangent * pose.bend, by_v *= sqrt(square);
    }
    auto add = [&](Affine<R>& f, R by) { f.add(point * by, by); };
    add(sum.column, by_u * inverse), add(sum.row, by_v * inverse);
    add(sum.scale, -(by_u * flat_u + by_v * flat_v) * inverse);
    add(sum.depth, -2 * weight * nearness * blend(below, above, v - low));
  }
};

}  // namespace tt
