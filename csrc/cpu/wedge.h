// The CPU drivers for a helix's backprojection, and for its transpose. Every output element has one
// owner, which adds its terms in a fixed order.
#pragma once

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

  // Calls visit(voxel, sight, height) for those voxels of one line along the axis that are seen.
  template <class Visit>
  void for_line(Long line, int direction, Visit visit) const {
    const Wedge<double>& w = wedge;
    const double cosine = cos(w.angle(direction)), sine = sin(w.angle(direction));
    const int i = line % w.counts[0], j = line / w.counts[0];
    Wedge<double>::Sight sight = {};
    for (int k = 0; k < w.counts[2]; ++k) {
      const Vec<double> index = {double(i), double(j), double(k)};
      if (k == 0 || !w.is_upright()) sight = w.sight(w.x(index), w.y(index), cosine, sine);
      if (w.is_seen(sight)) {
        visit(i * w.strides[0] + j * w.strides[1] + k * w.strides[2], sight, w.z(index));
      }
    }
  }

  Long lines() const { return Long(wedge.counts[0]) * wedge.counts[1]; }

  // A task owns a few lines of voxels that lie side by side, and so read the same pixels.
  void gather() const {
    constexpr int LINES = 16;
    const Long runs = (lines() + LINES - 1) / LINES;
    parallel_for(items * runs, threads, watch, [&](Long task, Worker& worker) {
      const T* pixels = in + task / runs * wedge.pixels();
      T* volume = out + task / runs * wedge.voxels();
      for (int direction = 0; direction < wedge.half_turn; ++direction) {
        if (!wedge.has(direction)) continue;
        worker.check();
        for (Long line = task % runs * LINES; line < lesser((task % runs + 1) * LINES, lines());
             ++line) {
          for_line(line, direction, [&](Long voxel, const auto& sight, double height) {
            double sum = 0;
            const double scale = wedge.walk(direction, sight, height,
                                            [&](Long at, double own) { sum += own * pixels[at]; });
            volume[voxel] += T(sum * scale);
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
      for (Long line = 0; line < lines() && wedge.has(direction); ++line) {
        worker.check();
        for_line(line, direction, [&](Long voxel, const auto& sight, double height) {
          const double value =
              volume[voxel] * wedge.for_views(direction, sight, height, [](auto...) {});
          wedge.walk(direction, sight, height,
                     [&](Long at, double own) { pixels[at] += T(own * value); });
        });
      }
    });
  }
};

}  // namespace tt
