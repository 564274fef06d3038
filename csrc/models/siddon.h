// Siddon's model: the exact line integral of a piecewise-constant volume.
//
// The walk steps through the slabs of the ray's major axis. A slab holds at most three segments,
// so the loop body has a fixed length. Each crossing is computed afresh from its face, never
// accumulated, so a voxel's weight does not depend on the box being walked.
#pragma once

#include "../core.h"

namespace tt {

struct Siddon {
  static constexpr bool follows_rays = true;

  // What a weight of 1 stands for, in the user's unit of length.
  template <class R>
  static TT_INLINE R unit(const Ray<R>& ray, const Grid& g) {
    Vec<R> d = ray.direction;
    return ray.length(g) / greater(fabs(d.x), greater(fabs(d.y), fabs(d.z)));
  }

  // A minor axis as a function of the major coordinate s, mirrored so that it only rises.
  template <class R, class Index>
  struct Minor {
    R at, slope, period, face, next;
    Range<Index> range;
    Index base = 0;

    TT_INLINE Minor(R origin, R direction, R major_origin, R major_direction, Range<Index> cells)
        : slope(direction / major_direction), range(cells) {
      at = mad(-major_origin, slope, origin);
      if (slope == 0) at = floor(at) + R(0.5);  // a ray along a face belongs to the voxel above
      if (slope < 0) {
        at = -at;
        base = -cells.stride;
        range = {-cells.high, -cells.low, -cells.stride};
      }
      slope = fabs(slope);
      period = lesser(1 / slope, R(1e30));
    }

    TT_INLINE R crossing(R plane) const { return (plane - at) * period; }

    // Finds the voxel that the ray is in just after s, and returns its offset.
    TT_INLINE Index enter(R s) {
      int above = floor_int(mad(s, slope, at) + R(0.5));
      above = clamp(above + (crossing(R(above)) <= s), range.low + 1, range.high);
      face = R(above);
      next = crossing(face);
      return base + (above - 1) * range.stride;
    }

    TT_INLINE void advance(R s, Index& offset) {
      if (next < s) {
        offset += range.stride;
        face += 1;
        next = crossing(face);
      }
    }
  };

  template <class R, class Index, class Visit>
  static TT_INLINE void walk(const Ray<R>& ray, Box<Index> box, const Grid&, Visit visit) {
    Vec<R> o = ray.origin, d = ray.direction;
    if (fabs(d.y) > fabs(d.x)) exchange(o.x, o.y), exchange(d.x, d.y), exchange(box.x, box.y);
    if (fabs(d.z) > fabs(d.x)) exchange(o.x, o.z), exchange(d.x, d.z), exchange(box.x, box.z);
    Minor<R, Index> b(o.y, d.y, o.x, d.x, box.y), c(o.z, d.z, o.x, d.x, box.z);

    // Clipping by the same expression as the steps keeps every visit inside the box.
    R begin =
        greater(R(box.x.low), greater(b.crossing(R(b.range.low)), c.crossing(R(c.range.low))));
    R stop =
        lesser(R(box.x.high), lesser(b.crossing(R(b.range.high)), c.crossing(R(c.range.high))));
    R source = mad(ray.start, d.x, o.x);
    if (d.x > 0) {
      begin = greater(begin, source);
    } else {
      stop = lesser(stop, source);
    }
    if (!(begin < stop)) return;

    int first = floor_int(begin), slabs = ceil_int(stop) - first;
    Index offset = first * box.x.stride + b.enter(begin) + c.enter(begin);
    R wall = R(first);
    for (int slab = 0; slab < slabs; ++slab) {
      wall += 1;
      R end = lesser(wall, stop);
      R early = lesser(lesser(b.next, c.next), end), late = lesser(greater(b.next, c.next), end);
      if (early > begin) visit(offset, early - begin);
      if (late > early) {
        visit(offset + (b.next < c.next ? b.range.stride : c.range.stride), late - early);
      }
      b.advance(end, offset);
      c.advance(end, offset);
      if (end > late) visit(offset, end - late);
      offset += box.x.stride;
      begin = end;
    }
  }

  // One axis of Siddon's derivative. The integral is the sum of t (before - after) over the faces
  // that the ray crosses, so it needs the sum of those jumps, and of them times t.
  template <class R, class Index>
  struct Jumps {
    R origin, period, face = 0, next = R(1e30), sign, sum = 0, moment = 0;
    Range<Index> range;
    int left = 0;  // faces before the last

    // A ray within 1e-6 of parallel to the faces crosses none: there the integral has a step.
    TT_INLINE Jumps(R at, R direction, R major, Range<Index> cells)
        : origin(at),
          period(fabs(direction) > R(1e-6) * major ? 1 / direction : 0),
          sign(direction < 0 ? -1 : 1),
          range(cells) {}

    TT_INLINE R entry() const {
      if (period != 0) return ((sign > 0 ? range.low : range.high) - origin) * period;
      return origin >= range.low && origin < range.high ? R(-1e30) : R(1e30);
    }

    TT_INLINE R exit() const {
      return period != 0 ? ((sign > 0 ? range.high : range.low) - origin) * period : R(1e30);
    }

    TT_INLINE Index enter(R t) {
      R at = period != 0 ? origin + t / period : origin;
      int cell = clamp(floor_int(at), range.low, range.high - 1);
      face = R(cell + (sign > 0));
      if (period != 0) next = (face - origin) * period;
      left = sign > 0 ? range.high - 1 - cell : cell - range.low;
      Index offset = cell * range.stride;
      if (sign < 0) range.stride = -range.stride;
      return offset;
    }

    TT_INLINE void add(bool own, R jump, R t) {
      jump = own ? jump : 0;
      sum += jump, moment += jump * t;
    }

    TT_INLINE void cross(bool own, Index& offset) {
      offset += own ? range.stride : 0, face += own ? sign : 0, left -= own;
      next = own ? (face - origin) * period : next;
    }
  };

  // The derivative of a ray's integral with respect to each part of the ray.
  template <class R, class Index, class Read>
  static TT_INLINE Ray<R> derivative(const Ray<R>& ray, const Box<Index>& box, const Grid& g,
                                     Read read) {
    Vec<R> o = ray.origin, d = ray.direction;
    R major = greater(fabs(d.x), greater(fabs(d.y), fabs(d.z)));
    Jumps<R, Index> x(o.x, d.x, major, box.x), y(o.y, d.y, major, box.y), z(o.z, d.z, major, box.z);
    R t = greater(greater(x.entry(), y.entry()), greater(z.entry(), ray.start));
    if (!(t < lesser(x.exit(), lesser(y.exit(), z.exit())))) return {};

    bool on_x = x.entry() == t, on_y = !on_x && y.entry() == t,
         on_z = !on_x && !on_y && z.entry() == t;
    Index offset = x.enter(t) + y.enter(t) + z.enter(t);
    R value = read(offset), at_source = on_x || on_y || on_z ? 0 : -value, integral = at_source * t;
    x.add(on_x, -value, t), y.add(on_y, -value, t), z.add(on_z, -value, t);
    for (bool inside = true; inside;) {
      t = lesser(x.next, lesser(y.next, z.next));
      on_x = x.next == t, on_y = !on_x && y.next == t, on_z = !on_x && !on_y;
      x.cross(on_x, offset), y.cross(on_y, offset), z.cross(on_z, offset);
      inside = (x.left | y.left | z.left) >= 0;
      R after = inside ? read(offset) : 0, jump = value - after;
      x.add(on_x, jump, t), y.add(on_y, jump, t), z.add(on_z, jump, t);
      value = after;
    }
    integral += x.moment + y.moment + z.moment;
    R length = ray.length(g);
    Vec<R> sums = {x.sum * x.period, y.sum * y.period, z.sum * z.period};
    Vec<R> moments = {x.moment * x.period, y.moment * y.period, z.moment * z.period};
    return {sums * -length, moments * -length + g.metric<R>().slope(d) * integral,
            at_source * length};
  }
};

}  // namespace tt
