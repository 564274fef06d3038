// Separable footprints, after Long, Fessler and Balter (IEEE Trans. Med. Imaging 29, 2010): a voxel
// has volume, and a pixel has area.
//
// Close to a voxel's centre the projection is linear. Along either axis of the panel, the voxel's
// three edges then cast boxes, and its shadow is their convolution. That is taken to be a trapezoid
// of the same variance, and the footprint to be the product of the two trapezoids. Its integral
// over the panel is the voxel's volume, magnified.
#pragma once

#include "trapezoid.h"

namespace tt {

struct Footprint {
  static constexpr bool follows_rays = false;

  // Between rows, the narrow box is dropped if it is under this share of the other, and it is whole
  // from twice that. It would add under 7% to the variance. So up to a cone angle of 14 degrees,
  // the voxels of a column cast boxes that meet end to end, which the tuned kernels rely on.
  static constexpr float NEGLIGIBLE = 0.25f;

  // The two boxes for an axis of the panel along which the voxel's edges span `edges` pixels.
  template <class R>
  struct Boxes {
    Vec<R> edges;
    int axis;                               // of the longest edge, which is the first box
    R longest, rest;                        // the other two edges are added in quadrature
    R second, by_longest = 0, by_rest = 1;  // the second box, and its derivatives

    TT_INLINE Boxes(Vec<R> spans, bool between_rows) : edges(spans) {
      const R x = fabs(edges.x), y = fabs(edges.y), z = fabs(edges.z), flat = greater(x, y);
      const R a = lesser(x, y), b = lesser(flat, z);
      axis = z > flat ? 2 : y > x, longest = greater(flat, z), second = rest = sqrt(a * a + b * b);
      if (between_rows && rest < 2 * NEGLIGIBLE * longest) {
        second = greater(2 * (rest - NEGLIGIBLE * longest), R(0));
        by_rest = second > 0 ? 2 : 0, by_longest = -NEGLIGIBLE * by_rest;
      }
    }

    TT_INLINE Trapezoid<R> about(R middle, R least = 0) const {
      return {middle, longest, greater(second, least)};
    }

    // From the derivatives for the trapezoid to those for `edges`.
    TT_INLINE Vec<R> back(typename Trapezoid<R>::Slope by) const {
      if (second > longest) exchange(by.wide, by.narrow);
      const R first = by.wide + by.narrow * by_longest;
      const R others = rest > 0 ? by.narrow * by_rest / rest : 0;
      auto of = [&](int own, R edge) {
        return own != axis ? others * edge : edge < 0 ? -first : first;
      };
      return {of(0, edges.x), of(1, edges.y), of(2, edges.z)};
    }
  };

  // Where a voxel's centre lands, and how fast that place moves with it.
  template <class R>
  struct Landing {
    R u, v;
    Vec<R> per_u, per_v;  // the gradients of u and of v
    R density;            // the magnification squared, in units that `length` makes up for

    TT_INLINE static Landing on_flat(const Pose<R>& pose, Vec<R> point) {
      const R inverse = quick_inverse(pose.scale(point));
      const R u = pose.column(point) * inverse, v = pose.row(point) * inverse;
      return {u, v, tilted(pose.column, pose, u) * inverse, tilted(pose.row, pose, v) * inverse,
              inverse * inverse};
    }

    // The same on the view's own panel. See `Pose::curl`.
    TT_INLINE Landing curled(const Pose<R>& pose, const Grid& g) const {
      if (pose.bend == 0) return *this;
      const Fan<R> fan(pose, g, *this);
      Landing result = {u, v, per_u * fan.square, per_v * fan.cosine + per_u * fan.shear,
                        density * fan.square};
      pose.curl(g, result.u, result.v);
      return result;
    }

    // Takes derivatives for the result of `curled` to those for this one, and for the pose.
    TT_INLINE Landing uncurled(const Landing& by, Pose<R>& sum, const Pose<R>& pose,
                               const Grid& g) const {
      if (pose.bend == 0) return by;
      const Fan<R> fan(pose, g, *this);
      const R by_shear = by.per_v.dot(per_u), cube = fan.square * fan.cosine;
      const R by_cosine = by.v * fan.up + by.per_v.dot(per_v) +
                          2 * fan.cosine * (by.per_u.dot(per_u) + by.density * density) +
                          3 * by_shear * fan.shear / fan.cosine;
      const R by_up = by.v * fan.cosine - by_shear * fan.tangent * pose.bend * cube;
      const R by_tangent = -cube * (by_cosine * fan.tangent + by_shear * fan.up * pose.bend);
      sum.bend += by.u * (fan.across * fan.square - atan(fan.tangent) / pose.bend) / pose.bend +
                  by_tangent * fan.across - by_shear * fan.up * fan.tangent * cube;
      sum.lift += by_up - by.v;
      return {by.u * fan.square + by_tangent * pose.bend, by_up,
              by.per_u * fan.square + by.per_v * fan.shear, by.per_v * fan.cosine,
              by.density * fan.square};
    }
  };

  // The fan angle of a place on the flat panel that touches a curved one.
  template <class R>
  struct Fan {
    R across, up;               // pixels from the middle column, and from the source's level
    R tangent, square, cosine;  // the square is the cosine's
    R shear;                    // the curved panel's rows for each column of the flat one

    TT_INLINE Fan(const Pose<R>& pose, const Grid& g, const Landing<R>& flat)
        : across(flat.u - R(0.5) * (g.nu - 1)),
          up(flat.v - g.middle_row() + pose.lift),
          tangent(across * pose.bend),
          square(1 / (1 + tangent * tangent)),
          cosine(sqrt(square)),
          shear(-up * tangent * pose.bend * square * cosine) {}
  };

  // The normal of the plane of points that land at `place`, for the pose's column or row.
  template <class R>
  static TT_INLINE Vec<R> tilted(Affine<R> pixel, const Pose<R>& pose, R place) {
    return pixel.gradient() + pose.scale.gradient() * -place;
  }

  // On a curved panel the rays of a row are all as long as the middle one.
  template <class R>
  static TT_INLINE R column_for_length(const Pose<R>& pose, const Grid& g, int u) {
    return pose.bend == 0 ? R(u) : R(0.5) * (g.nu - 1);
  }

  // The factor that a pixel gives to all its weights. Two planes meet in its ray, and their normals
  // span the pixel's cross-section there.
  template <class R>
  static TT_INLINE R length(const Pose<R>& pose, const Grid& g, int u, int v) {
    const Vec<R> across = tilted(pose.column, pose, column_for_length(pose, g, u));
    return sqrt(g.metric<R>().square(across.cross(tilted(pose.row, pose, R(v)))));
  }

  // A voxel counts only if it is in front of the source by half its own depth. Any nearer, and its
  // shadow would be far from linear.
  template <class R>
  static TT_INLINE bool lit(const Pose<R>& pose, Vec<R> point) {
    return pose.scale(point) > fabs(pose.scale.x) + fabs(pose.scale.y) + fabs(pose.scale.z);
  }

  // A 2D scan has no third dimension, so its row is a line, whatever its height is said to be.
  static TT_INLINE bool is_2d(const Grid& g) {
    return g.whole_nv == 1 && (g.whole_nz == 1 || g.ny == 1 || g.nx == 1);
  }

  template <class R>
  static TT_INLINE R share(const Trapezoid<R>& shadow, int pixel, bool is_line = false) {
    return is_line ? shadow.height(R(pixel))
                   : shadow.area(pixel + R(0.5)) - shadow.area(pixel - R(0.5));
  }

  template <class R>
  static TT_INLINE auto share_slope(const Trapezoid<R>& shadow, int pixel, bool is_line = false) {
    if (is_line) return shadow.height_slope(R(pixel));
    auto slope = shadow.area_slope(pixel + R(0.5));
    slope.add(shadow.area_slope(pixel - R(0.5)), -1);
    return slope;
  }

  // A lit voxel's shadow along the two axes of the panel, and its weight.
  template <class R>
  struct Shape {
    Trapezoid<R> across, up;
    R density;

    static TT_INLINE Shape of(const Pose<R>& pose, Vec<R> point, const Grid& g) {
      const Landing<R> at = Landing<R>::on_flat(pose, point).curled(pose, g);
      return {Boxes<R>(at.per_u, false).about(at.u), Boxes<R>(at.per_v, true).about(at.v),
              at.density};
    }
  };

  // Calls visit(u, v, weight) for those of the pixels `among` that the voxel at `point` sees.
  template <class R, class Visit>
  static TT_INLINE void walk(const Pose<R>& pose, Vec<R> point, const Grid& g, Patch among,
                             Visit visit) {
    if (!lit(pose, point)) return;
    const auto [across, up, density] = Shape<R>::of(pose, point, g);
    across.cover(among.u_begin, among.u_end), up.cover(among.v_begin, among.v_end);
    for (int v = among.v_begin; v < among.v_end; ++v) {
      const R of_row = density * share(up, v, is_2d(g));
      R before = across.area(among.u_begin - R(0.5));
      for (int u = among.u_begin; u < among.u_end; ++u) {
        const R after = across.area(u + R(0.5));
        if (of_row > 0 && after > before) {
          visit(u, v, of_row * (after - before) * length(pose, g, u, v));
        }
        before = after;
      }
    }
  }

  // Adds `value` times the derivative of the voxel at `point`, where read(u, v) is a pixel.
  template <class R, class Read>
  static TT_INLINE void add_derivative(Pose<R>& sum, const Pose<R>& pose, const Grid& g,
                                       Vec<R> point, R value, Patch among, Read read) {
    if (!lit(pose, point)) return;
    const Landing<R> flat = Landing<R>::on_flat(pose, point), at = flat.curled(pose, g);
    const Boxes<R> columns(at.per_u, false), rows(at.per_v, true);
    // Where a box ends on a pixel's edge, as in a parallel scan of one row for each slice, the
    // weights have a kink. Ends that slope over a few roundings give the mean of its two sides.
    const R rounding = sizeof(R) == sizeof(float) ? R(5e-7) : R(1e-14);
    const Trapezoid<R> across = columns.about(at.u, rounding * (g.nu + 8));
    const Trapezoid<R> up = rows.about(at.v, is_2d(g) ? 0 : rounding * (g.whole_nv + 8));
    across.cover(among.u_begin, among.u_end), up.cover(among.v_begin, among.v_end);
    if (among.u_begin >= among.u_end || among.v_begin >= among.v_end) return;

    // Each of these is the derivative for a normal, which `tilted` makes of two functions.
    auto add_normal = [&](Affine<R>& pixel, R place, Vec<R> by) {
      pixel.add(by, 0), sum.scale.add(by * -place, 0);
    };
    typename Trapezoid<R>::Slope by_across, by_up;
    R total = 0;
    for (int v = among.v_begin; v < among.v_end; ++v) {
      const R of_row = share(up, v, is_2d(g));
      const Vec<R> row_normal = tilted(pose.row, pose, R(v));
      R row_total = 0;
      for (int u = among.u_begin; u < among.u_end; ++u) {
        const R pixel = value * at.density * read(u, v), of_column = share(across, u);
        const R place = column_for_length(pose, g, u), own = pixel * length(pose, g, u, v);
        row_total += own * of_column;
        by_across.add(share_slope(across, u), own * of_row);
        const Vec<R> normal = tilted(pose.column, pose, place);
        const Vec<R> by_ray =
            g.metric<R>().slope(normal.cross(row_normal)) * (pixel * of_column * of_row);
        add_normal(sum.column, place, row_normal.cross(by_ray));
        add_normal(sum.row, R(v), by_ray.cross(normal));
      }
      total += row_total * of_row;
      by_up.add(share_slope(up, v, is_2d(g)), row_total);
    }

    const Landing<R> by = flat.uncurled({by_across.middle, by_up.middle, columns.back(by_across),
                                         rows.back(by_up), total / at.density},
                                        sum, pose, g);
    const R inverse = 1 / pose.scale(point);
    R by_scale = -2 * by.density * flat.density;  // times the scale
    auto add_axis = [&](Affine<R>& pixel, R place, Vec<R> gradient, R by_place,
                        Vec<R> by_gradient) {
      add_normal(pixel, place, by_gradient * inverse);
      by_place -= by_gradient.dot(pose.scale.gradient()) * inverse;
      pixel.add(point * (by_place * inverse), by_place * inverse);
      by_scale -= by_place * place + by_gradient.dot(gradient);
    };
    add_axis(sum.column, flat.u, flat.per_u, by.u, by.per_u);
    add_axis(sum.row, flat.v, flat.per_v, by.v, by.per_v);
    sum.scale.add(point * (by_scale * inverse), by_scale * inverse);
  }
};

}  // namespace tt
