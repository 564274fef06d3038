// Rays of any pose, as the oblique kernels see them. Constant: PARALLEL.
#pragma once

#include "../arc.h"
#include "../tuned.h"

namespace tt {

// For Siddon's model. The ray meets the face f of an axis at t = (f - origin) period, where t
// counts slabs of its major axis. The difference is exact, so an operator and its transpose differ
// only by the rounding of t, even for a ray along a face.
struct Crossings {
  Vec<float> origin, period;
  float unit;  // the length of a slab's worth of the ray, in the user's unit

  TT_INLINE Crossings(const Pose<float>& pose, const Grid& g, int u, int v) {
    const Ray<float> ray = ray_of(pose, g, u, v);
    const Vec<float> o = ray.origin, d = ray.direction;
    const float major = fmaxf(fabsf(d.x), fmaxf(fabsf(d.y), fabsf(d.z)));
    period = {period_of(d.x, major), period_of(d.y, major), period_of(d.z, major)};
    origin = PARALLEL ? Vec<float>{off_face(o.x, d.x, g.nx), off_face(o.y, d.y, g.ny),
                                   off_face(o.z, d.z, g.whole_nz)}
                      : source(pose, g);
    unit = reciprocal(major * rsqrtf(g.rounded.square(d)));
  }

  static TT_INLINE Vec<float> source(const Pose<float>& pose, const Grid& g) {
    const Vec<float> o = pose.origin.centre, d = pose.direction.centre;
    return {snapped(fmaf(pose.start, d.x, o.x), g.nx), snapped(fmaf(pose.start, d.y, o.y), g.ny),
            snapped(fmaf(pose.start, d.z, o.z), g.whole_nz)};
  }

  // Rounded so that its distance to every face is exact, those of blocks that overhang included.
  static TT_INLINE float snapped(float at, int count) {
    const float far = copysignf(count / 2 + 17, at);
    return __fadd_rn(at, far) - far;
  }

  // A ray along a face belongs to the voxel above. In a cone beam t > 0 and a huge period see to
  // it.
  static TT_INLINE float off_face(float at, float direction, int count) {
    return direction == 0 ? floorf(at) + 0.5f : snapped(at, count);
  }

  // Exactly 1 along the major axis. Adding zero makes -0 positive.
  static TT_INLINE float period_of(float direction, float major) {
    const float most = fabsf(direction) == major ? 1 : 1e30f;
    return copysignf(clamp(major * reciprocal(fabsf(direction)), 1.f, most),
                     __fadd_rn(direction, 0));
  }
};

// Whether Joseph's model takes this ray along x, and along x again once it is given a quarter turn.
// The lanes of odd turns then need samples of their own.
TT_INLINE bool is_tied(const Ray<float>& ray, const Grid& g) {
  return Sampling::Samples<float>(ray, g).axis != Sampling::Samples<float>(ray, g, true).axis;
}

}  // namespace tt
