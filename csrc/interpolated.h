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

  // Sample k is at `at` + k `step`, shifted so that voxel centres are whole numbers.
  template <class R>
  struct Samples {
    Vec<R> at, step;
    R source;  // the k at which a sample's stretch of the ray ends at the source

    TT_INLINE Samples(const Ray<R>& ray, const Grid& g) {
      Vec<R> o = ray.origin, d = ray.direction;
      R dt = interval(ray, g);
      R closest =
          -mad(o.x, d.x, mad(o.y, d.y, o.z * d.z)) / mad(d.x, d.x, mad(d.y, d.y, d.z * d.z));
      at = {mad(closest, d.x, o.x) - R(0.5), mad(closest, d.y, o.y) - R(0.5),
            mad(closest, d.z, o.z) - R(0.5)};
      step = d * dt;
      source = (ray.start - closest) / dt - R(0.5);
    }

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

  // The weights of the two voxels around a position (zero outside), and the first one's offset.
  template <class R, class Index>
  static TT_INLINE Index straddle(R position, Range<Index> range, R* weights) {
    int cell = floor_int(position);
    R upper = position - cell;
    unsigned count = range.high - range.low;
    weights[0] = unsigned(cell - range.low) < count ? 1 - upper : 0;
    weights[1] = unsigned(cell + 1 - range.low) < count ? upper : 0;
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
      R lit =
          lesser(k - samples.source, R(1));  // the share of the sample that lies past the source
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
