// The pixels whose rays can see a box. With it, whoever owns a box can scatter into it alone.
#pragma once

#include "core.h"

namespace tt {

template <class R, class Index>
TT_INLINE Patch shadow(const Pose<R>& pose, const Box<Index>& box, const Grid& g) {
  R reach = R(g.reach - 0.49f);  // beyond a voxel's faces, and 0.01 more for rounding
  R u_low = R(1e30), u_high = R(-1e30), v_low = R(1e30), v_high = R(-1e30);
  int behind = 0;
  for (int corner = 0; corner < 8; ++corner) {
    Vec<R> p = {corner & 1 ? box.x.high + reach : box.x.low - reach,
                corner & 2 ? box.y.high + reach : box.y.low - reach,
                corner & 4 ? box.z.high + reach : box.z.low - reach};
    R scale = pose.scale(p), inverse = 1 / scale;
    R u = pose.column(p) * inverse, v = pose.row(p) * inverse;
    behind += !(scale > R(1e-4));
    u_low = lesser(u_low, u), u_high = greater(u_high, u);
    v_low = lesser(v_low, v), v_high = greater(v_high, v);
  }
  if (behind) return Patch::whole(g);  // a box that reaches the source's plane has no bounds
  if (pose.bend != 0) {                // rows bow most at the middle column, and least at the ends
    const R us[3] = {u_low, u_high, clamp(R(0.5) * (g.nu - 1), u_low, u_high)},
            vs[2] = {v_low, v_high};
    u_low = v_low = R(1e30), u_high = v_high = R(-1e30);
    for (int i = 0; i < 6; ++i) {
      R u = us[i / 2], v = vs[i % 2];
      pose.curl(g, u, v);
      u_low = lesser(u_low, u), u_high = greater(u_high, u);
      v_low = lesser(v_low, v), v_high = greater(v_high, v);
    }
  }
  return {ceil_int(clamp(u_low, R(0), R(g.nu))), floor_int(clamp(u_high, R(-1), R(g.nu - 1))) + 1,
          ceil_int(clamp(v_low, R(0), R(g.nv))), floor_int(clamp(v_high, R(-1), R(g.nv - 1))) + 1};
}

}  // namespace tt
