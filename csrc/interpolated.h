// The interpolated model: trilinear samples every `step` voxels, with zeros around the volume.
//
// Samples are counted from the ray's closest approach to the coordinate origin, so they move
// smoothly with the geometry and do not depend on the box being walked.
#pragma once

#include "core.h"

namespace tt {

struct Interpolated {
  static constexpr double reach = 0.5;

  template <class R>
  static TT_INLINE R interval(const Ray<R>& ray, const Grid& g) {
    Vec<R> d = ray.direction;
    return R(g.step) / sqrt(mad(d.x, d.x, mad(d.y, d.y, d.z * d.z)));
  }

  template <class R>
  static TT_INLINE R unit(const Ray<R>& ray, const Grid& g) {
    return ray.length(g) * interval(ray, g);
  }

  // One coordinate of sample k, shifted so that voxel centres are whole numbers.
  template <class R, class Index>
  struct Axis {
    R at, step;
    Range<Index> range;

    TT_INLINE void clip(R& first, R& last) const {
      R below = range.low - 1 - at, above = range.high - at;
      if (step != 0) {
        first = greater(first, lesser(below / step, above / step));
        last = lesser(last, greater(below / step, above / step));
      } else if (below >= 0 || above <= 0) {
        last = R(-1e30);
      }
    }

    // The weights of the two voxels around the sample (zero outside), and the first one's offset.
    TT_INLINE Index sample(R k, R* weights) const {
      R position = mad(k, step, at);
      int cell = floor_int(position);
      R upper = position - cell;
      unsigned count = range.high - range.low;
      weights[0] = unsigned(cell - range.low) < count ? 1 - upper : 0;
      weights[1] = unsigned(cell + 1 - range.low) < count ? upper : 0;
      return cell * range.stride;
    }
  };

  template <class R, class Index, class Visit>
  static TT_INLINE void walk(const Ray<R>& ray, Box<Index> box, const Grid& g, Visit visit) {
    Vec<R> o = ray.origin, d = ray.direction;
    R dt = interval(ray, g);
    R closest = -mad(o.x, d.x, mad(o.y, d.y, o.z * d.z)) / mad(d.x, d.x, mad(d.y, d.y, d.z * d.z));
    Axis<R, Index> x{mad(closest, d.x, o.x) - R(0.5), dt * d.x, box.x};
    Axis<R, Index> y{mad(closest, d.y, o.y) - R(0.5), dt * d.y, box.y};
    Axis<R, Index> z{mad(closest, d.z, o.z) - R(0.5), dt * d.z, box.z};
    R source = (ray.start - closest) / dt - R(0.5), first = source, last = R(1e30);
    x.clip(first, last);
    y.clip(first, last);
    z.clip(first, last);
    if (!(first <= last)) return;

    for (int k = ceil_int(first), end = floor_int(last); k <= end; ++k) {
      R wx[2], wy[2], wz[2];
      Index offset = x.sample(R(k), wx) + y.sample(R(k), wy) + z.sample(R(k), wz);
      R lit = lesser(k - source, R(1));  // the share of the sample that lies past the source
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

}  // namespace tt
