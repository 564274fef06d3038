// The voxels that can see one pixel in a voxel-driven model. With them, whoever owns a pixel can
// gather what the voxels would scatter.
#pragma once

#include "core.h"

namespace tt {

template <class R>
TT_INLINE int major_axis(Vec<R> d) {
  return fabs(d.z) > greater(fabs(d.x), fabs(d.y)) ? 2 : fabs(d.y) > fabs(d.x);
}

// Calls visit(index) in a fixed order for the whole points from 0 up to `counts` that lie between
// four lines, or within `room` of that, and for some more. The lines surround one along
// `direction`.
template <class R, class Visit>
TT_INLINE void for_points_between(const Ray<R>* lines, Vec<R> direction, Vec<int> counts,
                                  Vec<R> room, Visit visit) {
  const int axis = major_axis(direction);
  const Vec<int> n = leading(counts, axis);
  room = leading(room, axis);
  bool bounded = true;  // false if a pixel is so wide that a neighbour's ray turns back
  Vec<R> at[4], slope[4];
  for (int i = 0; i < 4; ++i) {
    const Vec<R> o = leading(lines[i].origin, axis), e = leading(lines[i].direction, axis);
    bounded &= e.x / leading(direction, axis).x > R(0.1);
    slope[i] = e * (1 / e.x), at[i] = o + slope[i] * -o.x;
  }
  for (int plane = 0; plane < n.x; ++plane) {
    Vec<R> low = {0, 0, 0}, high = {0, R(n.y), R(n.z)};
    if (bounded) exchange(low, high), high = {0, -1, -1};
    for (int i = 0; i < 4 && bounded; ++i) {
      const R b = at[i].y + plane * slope[i].y, c = at[i].z + plane * slope[i].z;
      low = {0, lesser(low.y, b - room.y), lesser(low.z, c - room.z)};
      high = {0, greater(high.y, b + room.y), greater(high.z, c + room.z)};
    }
    for (int c = ceil_int(greater(low.z, R(0))); c < n.z && c <= high.z; ++c) {
      for (int b = ceil_int(greater(low.y, R(0))); b < n.y && b <= high.y; ++b) {
        visit(leading(Vec<int>{plane, b, c}, axis));
      }
    }
  }
}

// How far beyond the ray at (u, v) a voxel's centre may be, if its shadow reaches that place.
//
// Across the major axis, a step of one column and one of a row go along a and b. A voxel's shadow
// reaches half as many of each step as its three edges span together. So `reach` is 1/2 for a far
// source. Perspective at most doubles that for a voxel that is lit.
template <class R>
TT_INLINE Vec<R> room_for_voxels(const Pose<R>& pose, const Grid& g, R u, R v, int axis, R reach) {
  const Vec<R> d = pose.ray(g, u, v).direction;
  const bool is_parallel = pose.scale.gradient().dot(pose.scale.gradient()) == 0;
  const Field<R>& panel = is_parallel ? pose.origin : pose.direction;
  R across = u - R(0.5) * (g.nu - 1), up = v - g.middle_row();
  pose.flatten(across, up);
  const R tangent = across * pose.bend, bow = (up + pose.lift) * tangent * pose.bend;
  auto in_plane = [&](Vec<R> step) {
    return step + d * -(leading(step, axis).x / leading(d, axis).x);
  };
  const Vec<R> a = in_plane(panel.per_u * (1 + tangent * tangent) + panel.per_v * bow);
  const Vec<R> b = in_plane(panel.per_v);
  auto sizes = [](Vec<R> p) { return Vec<R>{fabs(p.x), fabs(p.y), fabs(p.z)}; };
  const Vec<R> each = Vec<R>{1, 1, 1} * (reach / fabs(a.dot(b.cross(d))));
  return sizes(a) * sizes(b.cross(d)).dot(each) + sizes(b) * sizes(a.cross(d)).dot(each);
}

// Calls visit(x, y, z) for the indices of the voxels that can be seen in a patch of pixels, or
// within `margin` pixels of their centres, and for some voxels beside those.
template <class R, class Visit>
TT_INLINE void for_voxels_near(const Pose<R>& pose, const Grid& g, Patch patch, R margin, R reach,
                               Visit visit) {
  const R u = R(0.5) * (patch.u_begin + patch.u_end - 1),
          v = R(0.5) * (patch.v_begin + patch.v_end - 1);
  const R columns = u - patch.u_begin + margin, angle = columns * pose.bend;
  R rows = v - patch.v_begin + margin;
  rows += (fabs(v - g.middle_row() + pose.lift) + rows) * angle * angle;  // a curved row bows
  const Vec<R> d = pose.ray(g, u, v).direction;
  Ray<R> corners[4];
  Vec<R> room = {};
  for (int i = 0; i < 4; ++i) {
    const R across = i & 1 ? u + columns : u - columns, up = i & 2 ? v + rows : v - rows;
    corners[i] = pose.ray(g, across, up);
    corners[i].origin = corners[i].origin + voxel_centre<R>(g, 0, 0, 0) * -1;
    if (reach == 0) continue;
    const Vec<R> own = room_for_voxels(pose, g, across, up, major_axis(d), reach);
    room = {greater(room.x, own.x), greater(room.y, own.y), greater(room.z, own.z)};
  }
  for_points_between(corners, d, {g.nx, g.ny, g.nz}, room,
                     [&](Vec<int> at) { visit(at.x, at.y, at.z); });
}

// The same for one pixel, in any voxel-driven model and at any distance from the source.
template <class R, class Visit>
TT_INLINE void for_voxels_near(const Pose<R>& pose, const Grid& g, int u, int v, Visit visit) {
  for_voxels_near(pose, g, Patch::pixel(u, v), R(1), R(g.reach), visit);
}

}  // namespace tt
