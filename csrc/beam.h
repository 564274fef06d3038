// The voxels that can see one pixel in a voxel-driven model. With it, whoever owns a pixel can
// gather what the voxels would scatter.
#pragma once

#include "core.h"

namespace tt {

// Calls visit(x, y, z) for the indices of those voxels, and of some beside them, in a fixed order.
//
// The centres that land within a pixel of this one lie between the rays of its four diagonal
// neighbours. So it tries those, plane by plane along the major axis, with room for a voxel's size.
template <class R, class Visit>
TT_INLINE void for_voxels_near(const Pose<R>& pose, const Grid& g, int u, int v, Visit visit) {
  const Vec<R> own = pose.ray(g, u, v).direction;
  const int axis = fabs(own.z) > greater(fabs(own.x), fabs(own.y)) ? 2 : fabs(own.y) > fabs(own.x);
  const Vec<int> n = leading(Vec<int>{g.nx, g.ny, g.nz}, axis);
  const Vec<R> d = leading(own, axis), corner = leading(voxel_centre<R>(g, 0, 0, 0), axis);
  // On a curved panel a row bows between the columns.
  const R rows = 1 + (fabs(v - g.middle_row() + pose.lift) + 1) * pose.bend * pose.bend;
  bool bounded = true;  // false if a pixel is so wide that a neighbour's ray turns back
  Vec<R> at[4], slope[4];
  for (int i = 0; i < 4; ++i) {
    const Ray<R> ray = pose.ray(g, u + (i & 1 ? 1 : -1), v + (i & 2 ? rows : -rows));
    const Vec<R> o = leading(ray.origin, axis), e = leading(ray.direction, axis);
    bounded &= e.x / d.x > R(0.1);
    slope[i] = {1, e.y / e.x, e.z / e.x};
    at[i] = {0, o.y - corner.y + (corner.x - o.x) * slope[i].y,
             o.z - corner.z + (corner.x - o.x) * slope[i].z};
  }

  // In a plane, a step of one column and one of a row go along a and b. A voxel's shadow reaches
  // half of the 1-norm of its gradient, in those steps, from its centre's. The reach of 1 doubles
  // that, which is the most that perspective adds for a voxel that is lit.
  Vec<R> room = {};
  if (g.reach > 0) {
    const bool is_parallel = pose.scale.gradient().dot(pose.scale.gradient()) == 0;
    const Field<R>& panel = is_parallel ? pose.origin : pose.direction;
    R across = u - R(0.5) * (g.nu - 1), up = v - g.middle_row();
    pose.flatten(across, up);
    const R tangent = across * pose.bend, bow = (up + pose.lift) * tangent * pose.bend;
    auto in_plane = [&](Vec<R> step) {
      step = leading(step, axis);
      return step + d * (-step.x / d.x);
    };
    const Vec<R> a = in_plane(panel.per_u * (1 + tangent * tangent) + panel.per_v * bow);
    const Vec<R> b = in_plane(panel.per_v);
    auto size = [](Vec<R> p) { return fabs(p.x) + fabs(p.y) + fabs(p.z); };
    const R scale = g.reach / fabs(a.dot(b.cross(d)));
    const R columns = size(b.cross(d)) * scale, lines = size(a.cross(d)) * scale;
    room = {0, columns * fabs(a.y) + lines * fabs(b.y), columns * fabs(a.z) + lines * fabs(b.z)};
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
        const Vec<int> index = leading(Vec<int>{plane, b, c}, axis);
        visit(index.x, index.y, index.z);
      }
    }
  }
}

}  // namespace tt
