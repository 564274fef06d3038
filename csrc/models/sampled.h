// The two models that sum trilinear samples, with zeros around the volume.
//
// The interpolated model takes one every `step` voxels. They are counted from the ray's closest
// approach to the coordinate origin, so they move smoothly with the geometry and do not depend on
// the box being walked. Joseph's model (SLABS) takes one in the middle of each slab of the ray's
// major axis, where it is bilinear.
#pragma once

#include "../core.h"

namespace tt {

// In Joseph's model y is the major axis only if it beats x by this factor, and z only if it so
// beats both. Rays at exactly 45 degrees then go the same way in float32 and float64.
[[maybe_unused]] constexpr float LEAD = 1.00001f;

template <bool SLABS>
struct Sampled {
  static constexpr bool follows_rays = true;

  // Sample k is at `at` + k `step`, shifted so that voxel centres are whole numbers.
  template <class R>
  struct Samples {
    Vec<R> at, step;
    R anchor, interval;  // that is at t = anchor + k interval on the ray
    R source;            // the k at which a sample's stretch of the ray ends at the source
    int axis = 0;        // the major one, if SLABS

    // If `turned`, x and y trade their places in that rule, as they do in a quarter turn.
    TT_INLINE Samples(const Ray<R>& ray, const Grid& g, bool turned = false) {
      Vec<R> o = ray.origin, d = ray.direction;
      if (SLABS) {
        axis = turned ? !(fabs(d.x) > LEAD * fabs(d.y)) : fabs(d.y) > LEAD * fabs(d.x);
        if (fabs(d.z) > LEAD * greater(fabs(d.x), fabs(d.y))) axis = 2;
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

    // The samples [first, end) that can see the box, or come within `margin` of doing so.
    template <class Index>
    TT_INLINE void clip(const Box<Index>& box, int& first, int& end, R margin = 0) const {
      R low = source, high = R(1e30);
      auto axis = [&](R at, R step, Range<Index> range) {
        R below = range.low - 1 - margin - at, above = range.high + margin - at;
        if (step != 0) {
          low = greater(low, lesser(below / step, above / step));
          high = lesser(high, greater(below / step, above / step));
        } else if (below >= 0 || above <= 0) {
          low = R(2e30);
        }
      };
      axis(at.x, step.x, box.x), axis(at.y, step.y, box.y), axis(at.z, step.z, box.z);
      // No volume holds 1e9 samples of a ray. Only overflow gives more, and must not start a loop.
      const bool some = R(-1e9) < low && low <= high && high < R(1e9);
      first = some ? ceil_int(low) : 0;
      end = some ? floor_int(high) + 1 : 0;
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

  // The derivative of a ray's integral with respect to each part of the ray. One more walk sums the
  // few moments of the volume's slope that it needs.
  template <class R, class Index, class Read>
  static TT_INLINE Ray<R> derivative(const Ray<R>& ray, Box<Index> box, const Grid& g, Read read) {
    Samples<R> samples(ray, g);
    auto lead =
        [&](auto& p) {  // swaps Joseph's major axis with z, along which it then has no slope
          if (SLABS && samples.axis == 0) exchange(p.x, p.z);
          if (SLABS && samples.axis == 1) exchange(p.y, p.z);
        };
    lead(samples.at), lead(samples.step), lead(box);
    int first, end;
    samples.clip(box, first, end, R(0.01));  // a sample of weight zero may still have a slope
    R total = 0, at_source = 0;
    Vec<R> slopes = {}, moments = {};
    for (int k = first; k < end; ++k) {
      Vec<R> p = samples(R(k));
      int i = floor_int(p.x), j = floor_int(p.y), l = floor_int(p.z);
      Index offset = i * box.x.stride + j * box.y.stride + l * box.z.stride;
      R c[8];
      for (int n = 0; n < 8; ++n) {
        int a = n & 1, b = n >> 1 & 1, e = n >> 2;
        bool inside =
            !(SLABS && e) && box.x.holds(i + a) && box.y.holds(j + b) && box.z.holds(l + e);
        c[n] = inside ? read(offset + a * box.x.stride + b * box.y.stride + e * box.z.stride) : 0;
      }
      R rises[4], lines[4], fx = p.x - i, fy = p.y - j, fz = p.z - l;
      for (int n = 0; n < 4; ++n)
        rises[n] = c[2 * n + 1] - c[2 * n], lines[n] = c[2 * n] + fx * rises[n];
      R low = blend(lines[0], lines[1], fy), high = blend(lines[2], lines[3], fy);
      R value = SLABS ? low : blend(low, high, fz), lit = lesser(k - samples.source, R(1));
      Vec<R> slope = {blend(rises[0], rises[1], fy), lines[1] - lines[0], 0};
      if (!SLABS)
        slope = {blend(slope.x, blend(rises[2], rises[3], fy), fz),
                 blend(slope.y, lines[3] - lines[2], fz), high - low};
      total += lit * value, at_source += lit < 1 ? value : 0;
      slopes = slopes + slope * lit, moments = moments + slope * (lit * k);
    }

    Vec<R> normal = SLABS ? Vec<R>{0, 0, 1} : ray.direction;
    lead(slopes), lead(moments), lead(normal);

    // Sample k is at t = anchor + k interval, and both of those move with the ray.
    Vec<R> o = ray.origin, d = ray.direction;
    R dt = samples.interval, c = samples.anchor, length = ray.length(g), unit = length * dt;
    R by_start = -length * at_source, by_anchor = (unit * slopes.dot(d) - by_start) / normal.dot(d);
    R by_interval = unit * moments.dot(d) + length * total -
                    (at_source != 0 ? by_start * (ray.start - c) / dt : 0);
    Vec<R> anchor_slope = SLABS ? normal * -c : (o + d * (2 * c)) * R(-1);
    return {slopes * unit + normal * -by_anchor,
            (slopes * c + moments * dt) * unit + anchor_slope * by_anchor +
                normal * (-by_interval * dt / normal.dot(d)) +
                g.metric<R>().slope(d) * (dt * total),
            by_start};
  }
};

using Interpolated = Sampled<false>;
using Joseph = Sampled<true>;

}  // namespace tt
