// The footprint model for an upright panel: see models.h. The voxels of a column must cast boxes on
// the rows that meet end to end, which _backends/cpu/upright.py checks.
#pragma once

#include <cmath>

#include "../../models/footprint.h"
#include "models.h"

namespace tt {

// The taps of a run of voxels in one column of pixels: a few rows each. One without a weight has
// the index of the padding.
template <class T>
struct Overlaps {
  static constexpr int COUNT = 3;

  Long offset;  // of the column's element 0
  alignas(32) int row[COUNT][RUN];
  alignas(32) T weight[COUNT][RUN];

  template <class Data>
  void gather(Span span, Data* run, const Data* tapped) const {
    const Data* const column = tapped + offset;
    for (Long i = span.begin; i < span.end; ++i) {
      Data sum = column[row[0][i]].times(weight[0][i]);
      for (int k = 1; k < COUNT; ++k) sum.add(column[row[k][i]], weight[k][i]);
      run[i].add(sum, 1);
    }
  }

  template <class Data>
  void scatter(Span span, const Data* run, Data* tapped) const {
    Data* const column = tapped + offset;
    for (int k = 0; k < COUNT; ++k) {  // one at a time, since neighbouring voxels share a row
      for (Long i = span.begin; i < span.end; ++i) column[row[k][i]].add(run[i], weight[k][i]);
    }
  }
};

template <>
struct Upright<Footprint> {
  static constexpr bool exists = true;
  template <class T>
  using Taps = Overlaps<T>;

  // As that of `VoxelDriven`.
  template <class T, class Instructions, class Visit>
  static void walk(const Pose<double>& pose, Vec<double> point, Span slices, const Grid& g,
                   Long stride, Visit visit) {
    using Landing = Footprint::Landing<double>;
    const Landing at = Landing::on_flat(pose, point).curled(pose, g);
    // Rows count from the lower edge of the first, and `start` is the first voxel's lower face.
    const double step = at.per_v.z, start = at.v + 0.5 - 0.5 * step, rows = g.nv;
    const Span inside = slices.within(start, step, -step, rows), wider = inside.rounded();
    if (inside.is_empty()) return;
    const Trapezoid<double> across = Footprint::Boxes<double>(at.per_u, false).about(at.u);
    int first = 0, end = g.nu;
    across.cover(first, end);

    constexpr int COUNT = Overlaps<T>::COUNT;
    Overlaps<T> taps;
    alignas(32) T shares[COUNT][RUN];
    for (double skipped = 0; skipped < lesser(step + 1, rows) && first < end; skipped += COUNT) {
      for (int k = 0; k < COUNT; ++k) {
        for (int i = wider.begin; i < wider.end; ++i) {
          const double face = start + i * step;
          const double row = Instructions::round_down(clamp(face, 0., rows)) + (skipped + k);
          const double share = lesser(lesser(face + step, row + 1), rows) - greater(face, row);
          taps.row[k][i] = int(share > 0 ? row : -1), shares[k][i] = T(greater(share, 0.));
        }
      }
      for (int u = first; u < end; ++u) {
        // The square of a pixel's length is a quadratic in its row, counted from the middle one.
        const Vec<double> normal =
            Footprint::tilted(pose.column, pose, Footprint::column_for_length(pose, g, u));
        const T middle = g.middle_row();
        const Vec<double> ray =
            g.exact(normal.cross(Footprint::tilted(pose.row, pose, double(middle))));
        const Vec<double> per_row = g.exact(pose.scale.gradient().cross(normal));
        const double square = ray.dot(ray), share = Footprint::share(across, u);
        if (!(share > 0)) continue;
        const T linear = T(2 * ray.dot(per_row) / square),
                quadratic = T(per_row.dot(per_row) / square);
        const T scale = T(share * sqrt(square) * at.density / step);
        for (int k = 0; k < COUNT; ++k) {
          for (int i = wider.begin; i < wider.end; ++i) {
            const T up = taps.row[k][i] - middle;
            taps.weight[k][i] =
                shares[k][i] * scale * std::sqrt(1 + up * (linear + up * quadratic));
          }
        }
        taps.offset = u * stride;
        visit(taps, inside);
      }
    }
  }
};

}  // namespace tt
