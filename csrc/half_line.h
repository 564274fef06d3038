// The rays of `project_rays`: half lines from an origin along a direction, in the user's frame.
#pragma once

#include "core.h"

namespace tt {

// From the user's frame to voxel coordinates. Mirrored by `Layout.frame`.
struct Frame {
  Vec<double> rows[3], size;  // a step is rows * step / size voxels
  Vec<double> shift, centre;  // the volume's centre, in voxels and in the user's frame

  TT_INLINE Vec<double> to_voxels(Vec<double> step) const {
    return {rows[0].dot(step) / size.x, rows[1].dot(step) / size.y, rows[2].dot(step) / size.z};
  }

  TT_INLINE Vec<double> transposed(Vec<double> by) const {
    return rows[0] * (by.x / size.x) + rows[1] * (by.y / size.y) + rows[2] * (by.z / size.z);
  }
};
static_assert(sizeof(Frame) == 18 * sizeof(double));

template <class To, class From>
TT_INLINE Vec<To> converted(Vec<From> p) {
  return {To(p.x), To(p.y), To(p.z)};
}

// Removes float64's own rounding, by the rule of `snapped` in torch_tigre/_backends/tables.py.
TT_INLINE Vec<double> snapped(Vec<double> p, double magnitude) {
  auto one = [&](double x) {
    const double half = rint(2 * x) / 2;
    return (fabs(x - half) <= 1e-14 * magnitude ? half : x) + 0.0;
  };
  return {one(p.x), one(p.y), one(p.z)};
}

// Six numbers, an origin and a direction, as a Ray in voxel coordinates. That is worked out in
// double, and the Ray counts from its point nearest to the volume, so float32 loses nothing to a
// distant origin.
template <class R>
struct HalfLine {
  Ray<R> ray;
  double ahead, speed;  // voxels from the origin to that point, and the direction's length in them
  bool usable;          // false if it is not finite, has no direction, or begins 1e12 voxels away

  template <class T>
  TT_INLINE HalfLine(const T* numbers, const Frame& frame) {
    const Vec<double> origin = {numbers[0], numbers[1], numbers[2]};
    const Vec<double> from = frame.to_voxels(origin + frame.centre * -1.0) + frame.shift;
    Vec<double> along = frame.to_voxels({numbers[3], numbers[4], numbers[5]});
    const double distance = sqrt(from.dot(from));
    speed = sqrt(along.dot(along));
    along = snapped(along * (1 / speed), 1);
    ahead = -from.dot(along);
    usable = distance < 1e12 && speed > 1e-100 && speed < 1e100;
    ray = {converted<R>(snapped(from + along * ahead, distance + 1)), converted<R>(along),
           R(-ahead)};
  }

  // The model's walk. An unusable ray gives the box's first voxel a weight of NaN instead.
  template <class Model, class Index, class Visit>
  TT_INLINE void walk(const Box<Index>& box, const Grid& g, Visit visit) const {
    if (usable) return Model::walk(ray, box, g, visit);
    visit(box.first_offset(), R(not_a_number()));
  }

  // Adds `value` times the derivative of the integral with respect to the six numbers. Neither the
  // point that the Ray counts from nor its speed changes the integral, so both are held fixed.
  template <class Model, class Index, class Read>
  TT_INLINE void add_derivative(double* sum, const Frame& frame, const Box<Index>& box,
                                const Grid& g, double value, Read read) const {
    const Ray<R> by = usable ? Model::derivative(ray, box, g, read) : Ray<R>{};
    if (!usable) value = not_a_number();
    const Vec<double> by_point = converted<double>(by.origin) * value;
    const Vec<double> by_along = converted<double>(by.direction) * value + by_point * ahead;
    const Vec<double> a = frame.transposed(by_point), b = frame.transposed(by_along * (1 / speed));
    sum[0] += a.x, sum[1] += a.y, sum[2] += a.z, sum[3] += b.x, sum[4] += b.y, sum[5] += b.z;
  }
};

}  // namespace tt
