// The CPU drivers for a helix's backprojection, and for its transpose. Every output element has one
// owner, which adds its terms in a fixed order.
#pragma once

#include <algorithm>
#include <vector>

#include "../wedge.h"
#include "threads.h"

namespace tt {

template <class T>
struct WedgeDrivers {
  Wedge<double> wedge;
  const T* in;
  T* out;  // which they add to
  Long items;
  int threads;
  Watch& watch;

  // Some voxels of a line along the axis, which one direction sees alike.
  struct Run {
    int direction, count;
    Wedge<double>::Sight sight;
    double height;  // of the first
    Long voxel;     // likewise, as an offset
  };

  // Calls visit(run) for the voxels of one line that are seen. They are one run if it is upright.
  template <class Visit>
  void for_runs(Long line, int direction, Visit visit) const {
    const Wedge<double>& w = wedge;
    const double cosine = cos(w.angle(direction)), sine = sin(w.angle(direction));
    const int i = line % w.counts[0], j = line / w.counts[0],
              count = w.is_upright() ? w.counts[2] : 1;
    for (int k = 0; k < w.counts[2]; k += count) {
      const Vec<double> index = {double(i), double(j), double(k)};
      const auto sight = w.sight(w.x(index), w.y(index), cosine, sine);
      if (!w.is_seen(sight)) continue;
      visit(Run{direction, count, sight, w.z(index),
                i * w.strides[0] + j * w.strides[1] + k * w.strides[2]});
    }
  }

  // Where a run lies in one view, between two columns.
  struct Columns {
    bool is_held;
    Long first, next_row;  // offsets, of the first row's left pixel and from row to row
    double left, right;    // the columns' shares
  };

  // As `Wedge::for_views`, for all the voxels of a run at once. Calls visit(k, columns, row, upper,
  // weight) for its k-th voxel, which lies the share `upper` of the way from `row` to the next.
  template <class Visit>
  void walk(const Run& run, Visit visit) const {
    const Wedge<double> w = wedge;  // a copy, which no store to the data can change
    const auto& s = run.sight;
    const double half = 0.5 * (run.count - 1) * w.z.z;
    int turn, end;
    w.half_turns(run.direction, run.height + half, fabs(half) + w.span(s), turn, end);
    for (; turn < end; ++turn) {
      const int view = run.direction + turn * w.half_turn;
      const bool odd = turn & 1;
      if (!(s.height(odd) > 0)) continue;
      const double column = w.column(s, odd), fade = w.fade(view);
      const int left = clamp(floor_int(column), 0, w.columns - 2);
      const Columns columns = {w.holds(view), Long(view - w.first) * w.rows * w.columns + left,
                               w.rows > 1 ? w.columns : 0, greater(1 - fabs(column - left), 0.),
                               greater(1 - fabs(column - left - 1), 0.)};
      const double start = w.row(view, s, odd, run.height), step = w.z.z / s.height(odd);
      const double middle = (w.middle() - start) / step, reach = w.reach / fabs(step),
                   count = run.count;
      const int stop = floor_int(clamp(middle + reach + 1, 0., count));
      for (int k = ceil_int(clamp(middle - reach, 0., count)); k < stop; ++k) {
        const double at = start + k * step, within = clamp(at, 0., w.rows - 1.);
        const int row = lesser(int(within), greater(w.rows - 2, 0));
        visit(k, columns, row, within - row, fade * w.weight(at));
      }
    }
  }

  Long lines() const { return Long(wedge.counts[0]) * wedge.counts[1]; }

  // A task owns a few lines of voxels that lie side by side, and so read the same pixels.
  void gather() const {
    constexpr int LINES = 16;
    const Long tasks = (lines() + LINES - 1) / LINES;
    parallel_for(items * tasks, threads, watch, [&](Long task, Worker& worker) {
      const T* pixels = in + task / tasks * wedge.pixels();
      T* volume = out + task / tasks * wedge.voxels();
      const Long first = task % tasks * LINES, end = lesser(first + LINES, lines());
      std::vector<double> sums(wedge.counts[2]), weights(sums);
      for (int direction = 0; direction < wedge.half_turn; ++direction) {
        worker.check();
        for (Long line = first; line < end && wedge.has(direction); ++line) {
          for_runs(line, direction, [&](const Run& run) {
            walk(run, [&](int k, const Columns& at, int row, double upper, double weight) {
              weights[k] += weight;
              if (!at.is_held) return;
              const T *low = pixels + at.first + row * at.next_row, *high = low + at.next_row;
              sums[k] += weight * blend(at.left * low[0] + at.right * low[1],
                                        at.left * high[0] + at.right * high[1], upper);
            });
            for (int k = 0; k < run.count; ++k) {
              volume[run.voxel + k * wedge.strides[2]] += T(sums[k] * wedge.scale(weights[k]));
              sums[k] = weights[k] = 0;
            }
          });
        }
      }
    });
  }

  // A task owns the views of one direction.
  void scatter() const {
    parallel_for(items * wedge.half_turn, threads, watch, [&](Long task, Worker& worker) {
      const int direction = task % wedge.half_turn;
      const T* volume = in + task / wedge.half_turn * wedge.voxels();
      T* pixels = out + task / wedge.half_turn * wedge.pixels();
      std::vector<double> values(wedge.counts[2]);
      for (Long line = 0; line < lines() && wedge.has(direction); ++line) {
        worker.check();
        for_runs(line, direction, [&](const Run& run) {
          std::fill_n(values.begin(), run.count, 0.);
          walk(run,
               [&](int k, const Columns&, int, double, double weight) { values[k] += weight; });
          for (int k = 0; k < run.count; ++k) {
            values[k] = volume[run.voxel + k * wedge.strides[2]] * wedge.scale(values[k]);
          }
          walk(run, [&](int k, const Columns& at, int row, double upper, double weight) {
            if (!at.is_held) return;
            T *low = pixels + at.first + row * at.next_row, *high = low + at.next_row;
            const double above = weight * values[k] * upper,
                         below = weight * values[k] * (1 - upper);
            low[0] += T(at.left * below), low[1] += T(at.right * below);
            high[0] += T(at.left * above), high[1] += T(at.right * above);
          });
        });
      }
    });
  }
};

}  // namespace tt
