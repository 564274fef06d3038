// Siddon's model: the exact line integral of a piecewise-constant volume.
//
// The walk steps through the slabs of the ray's major axis. A slab holds at most three segments,
// so the loop body has a fixed length. Each crossing is computed afresh from its face, never
// accumulated, so a voxel's weight does not depend on the box being walked.
#pragma once

#include "core.h"

namespace tt {

struct Siddon {
  static constexpr double reach = 0;  // how far outside a voxel a ray can be and still see it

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
};

}  // namespace tt
