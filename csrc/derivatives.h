// The derivatives of every model with respect to a view's `Pose`. Nothing is stored a sample: one
// more walk sums the few moments of the volume's slope that a ray's derivative needs.
#pragma once

#include "sampled.h"
#include "siddon.h"
#include "voxel.h"

namespace tt {

template <class R>
TT_INLINE R quick_inverse(R x) {
#ifdef __CUDACC__
  if (sizeof(R) == sizeof(float)) return __fdividef(1, x);
#endif
  return 1 / x;
}

template <class R>
TT_INLINE Vec<R> length_slope(const Ray<R>& ray, const Grid& g) {
  Vec<R> d = ray.direction * (1 / ray.length(g));
  return {d.x * R(g.size_x * g.size_x), d.y * R(g.size_y * g.size_y), d.z * R(g.size_z * g.size_z)};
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
TT_INLINE Ray<R> derivative(Siddon, const Ray<R>& ray, const Box<Index>& box, const Grid& g,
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
  return {sums * -length, moments * -length + length_slope(ray, g) * integral, at_source * length};
}

template <bool SLABS, class R, class Index, class Read>
TT_INLINE Ray<R> derivative(Sampled<SLABS>, const Ray<R>& ray, Box<Index> box, const Grid& g,
                            Read read) {
  typename Sampled<SLABS>::template Samples<R> samples(ray, g);
  auto lead = [&](auto& p) {  // swaps Joseph's major axis with z, along which it then has no slope
    if (SLABS && samples.axis == 0) exchange(p.x, p.z);
    if (SLABS && samples.axis == 1) exchange(p.y, p.z);
  };
  lead(samples.at), lead(samples.step), lead(box);
  int first, end;
  samples.clip(box, first, end);
  R total = 0, at_source = 0;
  Vec<R> slopes = {}, moments = {};
  for (int k = first; k < end; ++k) {
    Vec<R> p = samples(R(k));
    int i = floor_int(p.x), j = floor_int(p.y), l = floor_int(p.z);
    Index offset = i * box.x.stride + j * box.y.stride + l * box.z.stride;
    R c[8];
    for (int n = 0; n < 8; ++n) {
      int a = n & 1, b = n >> 1 & 1, e = n >> 2;
      bool inside = !(SLABS && e) && box.x.holds(i + a) && box.y.holds(j + b) && box.z.holds(l + e);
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
              normal * (-by_interval * dt / normal.dot(d)) + length_slope(ray, g) * (dt * total),
          by_start};
}

// Adds `value` times the derivative of the pixel (u, v), where read(offset) is a voxel.
template <class Model, class R, class Index, class Read>
TT_INLINE void add_ray(Pose<R>& sum, const Pose<R>& pose, const Grid& g, const Box<Index>& box,
                       int u, int v, R value, Read read) {
  R across = u - R(0.5) * (g.nu - 1), up = v - g.middle_row(), flat_across = across, flat_up = up;
  pose.flatten(flat_across, flat_up);
  Ray<R> by = derivative(Model{}, pose.ray(g, u, v), box, g, read);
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

// Adds `value` times the derivative of the voxel at `point`, where read(u, v) is a pixel.
template <class R, class Read>
TT_INLINE void add_voxel(Pose<R>& sum, const Pose<R>& pose, const Grid& g, Vec<R> point, R value,
                         Read read) {
  R scale = pose.scale(point), depth = pose.depth(point);
  if (!VoxelDriven::lit(scale, depth)) return;
  R inverse = quick_inverse(scale), flat_u = pose.column(point) * inverse,
    flat_v = pose.row(point) * inverse;
  R u = flat_u, v = flat_v;
  pose.curl(g, u, v);
  if (!(u > -1 && u < g.nu && v > -1 && v < g.nv)) return;
  int left = floor_int(u), low = floor_int(v);
  auto pixel = [&](int i, int j) {
    return unsigned(i) < unsigned(g.nu) && unsigned(j) < unsigned(g.nv) ? read(i, j) : 0;
  };
  R a = pixel(left, low), b = pixel(left + 1, low), c = pixel(left, low + 1),
    d = pixel(left + 1, low + 1);
  R below = blend(a, b, u - left), above = blend(c, d, u - left), nearness = quick_inverse(depth),
    weight = value * nearness * nearness;
  R by_u = weight * blend(b - a, d - c, v - low), by_v = weight * (above - below);
  if (pose.bend != 0) {
    R across = flat_u - R(0.5) * (g.nu - 1), tangent = across * pose.bend,
      square = 1 / (1 + tangent * tangent);
    R by_tangent = -by_v * (v - g.middle_row() + pose.lift) * tangent * square;
    sum.bend +=
        by_u * (across * square - (u - R(0.5) * (g.nu - 1))) / pose.bend + by_tangent * across;
    sum.lift += by_v * (sqrt(square) - 1);
    by_u = by_u * square + by_tangent * pose.bend, by_v *= sqrt(square);
  }
  auto add = [&](Affine<R>& f, R by) {
    f = {f.x + by * point.x, f.y + by * point.y, f.z + by * point.z, f.constant + by};
  };
  add(sum.column, by_u * inverse), add(sum.row, by_v * inverse);
  add(sum.scale, -(by_u * flat_u + by_v * flat_v) * inverse);
  add(sum.depth, -2 * weight * nearness * blend(below, above, v - low));
}

}  // namespace tt
