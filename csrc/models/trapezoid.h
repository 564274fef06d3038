// The shape of a voxel's shadow along one axis of the panel: see footprint.h.
#pragma once

#include "../core.h"

namespace tt {

// Two boxes convolved, with an area of 1. It may be a box itself, if the narrow one has no width.
template <class R>
struct Trapezoid {
  R middle, wide, narrow, per_wide, per_narrow;

  // The derivative of some number with respect to each of the first three.
  struct Slope {
    R middle = 0, wide = 0, narrow = 0;

    TT_INLINE void add(Slope other, R factor) {
      middle += factor * other.middle, wide += factor * other.wide, narrow += factor * other.narrow;
    }
  };

  TT_INLINE Trapezoid(R centre, R a, R b)
      : middle(centre),
        wide(greater(a, b)),
        narrow(lesser(a, b)),
        per_wide(quick_inverse(wide)),
        per_narrow(quick_inverse(greater(narrow, R(1e-18)))) {}

  TT_INLINE R half() const { return R(0.5) * (wide + narrow); }

  // How far a place is inside the nearer end, and the share of the full height that it has there.
  TT_INLINE R inset(R at) const { return greater(half() - fabs(at - middle), R(0)); }
  TT_INLINE R risen(R at) const { return lesser(inset(at) * per_narrow, R(1)); }

  TT_INLINE R height(R at) const { return risen(at) * per_wide; }

  // The area between a place and the nearer end.
  TT_INLINE R tail(R at) const {
    const R sloping = lesser(inset(at), narrow);
    return mad(sloping, R(0.5) * risen(at), inset(at) - sloping) * per_wide;
  }

  // The area from the middle to a place, which runs from -1/2 to 1/2.
  TT_INLINE R area(R at) const { return copysign(R(0.5) - tail(at), at - middle); }

  // Its shares of COUNT pixels from `first` on, times `factor`. Returns whether it has any.
  template <int COUNT>
  TT_INLINE bool shares(R first, R factor, R* result) const {
    const R start = area(first - R(0.5));
    R before = start;
    for (int i = 0; i < COUNT; ++i) {
      const R after = area(first + (i + R(0.5)));
      result[i] = factor * greater(after - before, R(0)), before = after;
    }
    return before > start;
  }

  TT_INLINE Slope area_slope(R at) const {
    const R side = at < middle ? 1 : -1, own = height(at);
    return {-own, side * (R(0.5) * own - tail(at) * per_wide),
            side * R(0.5) * own * (1 - risen(at))};
  }

  TT_INLINE Slope height_slope(R at) const {
    const R share = risen(at), rate = share > 0 && share < 1 ? per_narrow * per_wide : 0;
    return {at < middle ? -rate : rate, R(0.5) * rate - height(at) * per_wide,
            (R(0.5) - share) * rate};
  }

  // The pixels that it overlaps among [begin, end), where pixel i reaches from i - 1/2 to i + 1/2.
  TT_INLINE void cover(int& begin, int& end) const {
    const R low = R(begin), high = R(end);
    begin = floor_int(clamp(middle - half() + R(0.5), low, high));
    end = ceil_int(clamp(middle + half() + R(0.5), low, high));
  }
};

}  // namespace tt
