// The derivatives of any model with respect to a view's `Pose`, from the model's own derivative.
//
// A gradient is summed into a Pose. A tangent is that gradient's product with the Pose's own rate
// of change, so forward mode and reverse mode are each other's transposes.
#pragma once

#include "beam.h"
#include "shadow.h"

namespace tt {

// Adds `value` times the derivative of the pixel (u, v), where read(offset) is a voxel.
template <class Model, class R, class Index, class Read>
TT_INLINE void add_ray(Pose<R>& sum, const Pose<R>& pose, const Grid& g, const Box<Index>& box,
                       int u, int v, R value, Read read) {
  R across = u - R(0.5) * (g.nu - 1), up = v - g.middle_row(), flat_across = across, flat_up = up;
  pose.flatten(flat_across, flat_up);
  Ray<R> by = Model::derivative(pose.ray(g, u, v), box, g, read);
  auto add = [&](Field<R>& field, Vec<R> slope) {
    field = {field.centre + slope * value, field.per_u + slope * (value * flat_across),
             field.per_v + slope * (value * flat_up)};
  };
  add(sum.origin, by.origin), add(sum.direction, by.direction);
  sum.start += value * by.start;
  if (pose.bend != 0) {
    R by_across =
        value * (by.origin.dot(pose.origin.per_u) + by.direction.dot(pose.direction.per_u));
    R by_up = value * (by.origin.dot(pose.origin.per_v) + by.direction.dot(pose.direction.per_v));
    R tangent = flat_across * pose.bend, secant = sqrt(1 + tangent * tangent);
    sum.bend += by_across * (across * secant * secant - flat_across) / pose.bend +
                by_up * (flat_up + pose.lift) * tangent * across;
    sum.lift += by_up * (secant - 1);
  }
}

template <class R>
TT_INLINE R inner_product(const Pose<R>& a, const Pose<R>& b) {
  auto fields = [](const Field<R>& f, const Field<R>& g) {
    return f.centre.dot(g.centre) + f.per_u.dot(g.per_u) + f.per_v.dot(g.per_v);
  };
  auto affines = [](Affine<R> f, Affine<R> g) {
    return f.x * g.x + f.y * g.y + f.z * g.z + f.constant * g.constant;
  };
  return fields(a.origin, b.origin) + fields(a.direction, b.direction) + a.start * b.start +
         a.bend * b.bend + a.lift * b.lift + affines(a.column, b.column) + affines(a.row, b.row) +
         affines(a.scale, b.scale) + affines(a.depth, b.depth);
}

// How fast the pixel (u, v) changes, if its pose changes at `rate`.
template <class Model, class R, class Index, class Read>
TT_INLINE R pixel_tangent(const Pose<R>& pose, const Pose<R>& rate, const Grid& g,
                          const Box<Index>& box, int u, int v, Read read) {
  Pose<R> gradient = {};
  if constexpr (Model::follows_rays) {
    add_ray<Model>(gradient, pose, g, box, u, v, R(1), read);
  } else {
    for_voxels_near(pose, g, u, v, [&](int x, int y, int z) {
      const R value =
          read(box.first_offset() + x * box.x.stride + y * box.y.stride + z * box.z.stride);
      Model::add_derivative(gradient, pose, g, voxel_centre<R>(g, x, y, z), value,
                            Patch::pixel(u, v), [](int, int) { return R(1); });
    });
  }
  return inner_product(gradient, rate);
}

// How fast one view's backprojection changes in the voxel (x, y, z), where read(u, v) is a pixel.
// For a ray model, a weight's derivative is that of the ray's integral over this voxel alone.
template <class Model, class R, class Read>
TT_INLINE R voxel_tangent(const Pose<R>& pose, const Pose<R>& rate, const Grid& g, int x, int y,
                          int z, Read read) {
  if constexpr (Model::follows_rays) {
    Box<int> box(g, 0, 0, 0);
    box.x.low += x, box.y.low += y, box.z.low += z;
    box.x.high = box.x.low + 1, box.y.high = box.y.low + 1, box.z.high = box.z.low + 1;
    const Patch seen = shadow(pose, box, g);
    R total = 0;
    for (int v = seen.v_begin; v < seen.v_end; ++v) {
      for (int u = seen.u_begin; u < seen.u_end; ++u) {
        total +=
            read(u, v) * pixel_tangent<Model>(pose, rate, g, box, u, v, [](int) { return R(1); });
      }
    }
    return total;
  } else {
    Pose<R> gradient = {};
    Model::add_derivative(gradient, pose, g, voxel_centre<R>(g, x, y, z), R(1), Patch::whole(g),
                          read);
    return inner_product(gradient, rate);
  }
}

}  // namespace tt
