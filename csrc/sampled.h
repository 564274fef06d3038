// The two models that sum trilinear samples, with zeros around the volume.
//
// The interpolated model takes one every `step` voxels. They are counted from the ray's closest
// approach to the coordinate origin, so they move smoothly with the geometry and do not depend on
// the box being walked. Joseph's model (SLABS) takes one in the middle of each slab of the ray's
// major axis, where it is bilinear.
#pragma once

#include "core.h"

namespace tt {

// In Joseph's model y is the major axis only if it beats x by this factor, and z only if it so
// beats both. Rays at exactly 45 degrees then go the same way in float32 and float64.
[[maybe_unused]] constexpr float LEAD = 1.00001f;

template <bool SLABS>
struct Sampled {
  static constexpr double reach = 0.5;

  // Sample k is at `at` + k `step`, shifted so that voxel centres are whole numbers.
  template <class R>
  struct Samples {
    Vec<R> at, step;
    R anchor, interval;  // that is at t = anchor + k interval on the ray
    R source;            // the k at which a sample's stretch of the ray ends at the source
    int axis = 0;        // the major one, if SLABS

    TT_INLINE Samples(const Ray<R>& ray, const Grid& g) {
      Vec<R> o = ray.origin, d = ray.direction;
      if (SLABS) {
        axis = fabs(d.z) > LEAD * greater(fabs(d.x), fabs(d.y)) ? 2 : fabs(d.y) > LEAD * fabs(d.x);
        R period = 1 / major(d);
        anchor = (R(0.5) - major(o)) * period, interval = fabs(period);
      } else {
        anchor = -o.dot(d) / d.dot(d), interval = R(g.step) / sqrt(d.dot(d));
      }
      at = {mad(anchor, d.x, o.x) - R(0.5), mad(anchor, d.y, o.y) - R(0.5),
            mad(anchor, d.z, o.z) - R(0.5)};
      step = d * interval;
      source = (ray.start - anchor) / interval - R(0.5);
      if (SLABS) {  // without rounding
        R sign = major(d) < 0 ? -1 : 1;
        if (axis == 0) at.x = 0, step.x = sign;
        if (axis == 1) at.y = 0, step.y = sign;
        if (axis == 2) at.z = 0, step.z = sign;
      }
    }

    TT_INLINE R major(Vec<R> p) const { return axis == 0 ? p.x : axis == 1 ? p.y : p.z; }

    TT_INLINE Vec<R> operator()(R k) const {
      return {mad(k, step.x, at.x), mad(k, step.y, at.y), mad(k, step.z, at.z)};
    }

    // The samples [first, end) that can see the box.
    template <class Index>
    TT_INLINE void clip(const Box<Index>& box, int& first, int& end) const {
      R low = source, high = R(1e30);
      auto axis = [&](R at, R step, Range<Index> range) {
        R below = range.low - 1 - at, above = range.high - at;
        if (step != 0) {
          low = greater(low, lesser(below / step, above / step));
          high = lesser(high, greater(below / step, above / step));
        } else if (below >= 0 || above <= 0) {
          low = R(2e30);
        }
      };
      axis(at.x, step.x, box.x), axis(at.y, step.y, box.y), axis(at.z, step.z, box.z);
      first = low <= high ? ceil_int(low) : 0;
      end = low <= high ? floor_int(high) + 1 : 0;
    }
  };

  // What a weight of 1 stands for, in the user's unit of length.
  template <class R>
  static TT_INLINE R unit(const Ray<R>& ray, const Grid& g) {
    return ray.length(g) * Samples<R>(ray, g).interval;
  }

  // The weights of the two voxels around a position (zero outside), and the first one's offset.
  template <class R, class Index>
  static TT_INLINE Index straddle(R position, Range<Index> range, R* weights) {
    int cell = floor_int(position);
    R upper = position - cell;
    weights[0] = range.holds(cell) ? 1 - upper : 0;
    weights[1] = range.holds(cell + 1) ? upper : 0;
    return cell * range.stride;
  }

  template <class R, class Index, class Visit>
  static TT_INLINE void walk(const Ray<R>& ray, Box<Index> box, const Grid& g, Visit visit) {
    const Samples<R> samples(ray, g);
    int first, end;
    samples.clip(box, first, end);
    for (int k = first; k < end; ++k) {
      Vec<R> p = samples(R(k));
      R wx[2], wy[2], wz[2];
      Index offset = straddle(p.x, box.x, wx) + straddle(p.y, box.y, wy) + straddle(p.z, box.z, wz);
      R lit = lesser(k - samples.source, R(1));  // the share of the sample past the source
      for (int j = 0; j < 2; ++j) {
        for (int i = 0; i < 2; ++i) {
          for (int l = 0; l < 2; ++l) {
            R weight = lit * wy[j] * wx[i] * wz[l];
            if (weight > 0) {
              visit(offset + j * box.y.stride + i * box.x.stride + l * box.z.stride, weight);
            }
          }
        }
      }
    }
  }
};

using Interpolated = Sampled<false>;
using Joseph = Sampled<true>;

}  // namespace tt
