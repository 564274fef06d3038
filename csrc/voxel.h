// The voxel-driven model of Atb "FDK": a voxel's centre takes a bilinear sample of a view, with
// zeros around the panel, times (DSO / depth)^2.
#pragma once

#include "core.h"

namespace tt {

struct VoxelDriven {
  // Closer to the source than this share of DSO counts as at the source: the rest is rounding.
  template <class R>
  static TT_INLINE bool lit(R scale, R depth) {
    return scale > 0 && depth > R(1e-6);
  }

  // Calls visit(u, v, weight) for the pixels that the point sees.
  template <class R, class Visit>
  static TT_INLINE void walk(const Pose<R>& pose, Vec<R> point, const Grid& g, Visit visit) {
    R scale = pose.scale(point), depth = pose.depth(point);
    if (!lit(scale, depth)) return;
    R inverse = 1 / scale, u = pose.column(point) * inverse, v = pose.row(point) * inverse;
    pose.curl(g, u, v);
    if (!(u > -1 && u < g.nu && v > -1 && v < g.nv)) return;
    int left = floor_int(u), low = floor_int(v);
    R weight = 1 / (depth * depth), right = u - left, high = v - low;
    R across[2] = {left >= 0 ? 1 - right : 0, left + 1 < g.nu ? right : 0};
    R up[2] = {low >= 0 ? weight * (1 - high) : 0, low + 1 < g.nv ? weight * high : 0};
    for (int j = 0; j < 2; ++j) {
      for (int i = 0; i < 2; ++i) {
        if (across[i] * up[j] > 0) visit(left + i, low + j, across[i] * up[j]);
      }
    }
  }
};

}  // namespace tt
