// The pixels whose rays can see a box. With it, whoever owns a box can scatter into it alone.
#pragma once

#include "core.h"

namespace tt {

struct Shadow {
  int u_begin, u_end, v_begin, v_end;
};

template <class Model, class R, class Index>
TT_INLINE Shadow shadow(const Pose<R>& pose, const Box<Index>& box, const Grid& g) {
  R reach = R(Model::reach + 0.01);  // the excess covers rounding
  R u_low = R(g.nu), u_high = -1, v_low = R(g.nv), v_high = -1;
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
  if (behind) return {0, g.nu, 0, g.nv};  // a box that reaches the source's plane has no bounds
  return {ceil_int(greater(u_low, R(0))), floor_int(lesser(u_high, R(g.nu - 1))) + 1,
          ceil_int(greater(v_low, R(0))), floor_int(lesser(v_high, R(g.nv - 1))) + 1};
}

}  // namespace tt
