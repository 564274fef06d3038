// The CPU drivers for panels whose columns are parallel to z.
//
// The arrays are staged as [group][y][x][z][lane] and [group][view][u][v][lane], and the one that
// is tapped has padding: the volume for ray models, and the projections for voxel-driven ones. As
// in the generic drivers, every output element has one owner, which adds its terms in an order
// that does not depend on the number of threads.
#pragma once

#include "../../shadow.h"
#include "../job.h"
#include "footprint.h"
#include "models.h"

namespace tt {

template <class Model, class T, class Instructions>
struct UprightDrivers : ArrangedJob {
  using Taps = typename Upright<Model>::template Taps<T>;

  // Only the output is written to, whichever of the two that is.
  T* const volumes = static_cast<T*>(to_volume ? output : const_cast<void*>(input));
  T* const panels = static_cast<T*>(to_volume ? const_cast<void*>(input) : output);
  const Mix<T, Taps> mix_taps =
      mix_for<T, Taps, Instructions>(strides.lanes, to_volume == Model::follows_rays);

  void run() const {
    if constexpr (Model::follows_rays) {
      to_volume ? scatter_rays() : gather_rays();
    } else {
      to_volume ? gather_voxels() : scatter_voxels();
    }
  }

  // A task is a few neighbouring columns of one view, which cross many of the same voxels.
  void gather_rays() const {
    const int width = 16, strips = ceil_div(grid.nu, width);
    parallel_for(groups * grid.views * strips, threads, watch, [&](Long task, Worker& worker) {
      const int first = task % strips * width, end = std::min(grid.nu, first + width);
      const Long image = task / strips;
      walk_rays(image / grid.views, image % grid.views, {first, end, 0, grid.nv}, held, worker);
    });
  }

  // A task owns a tile, and walks the rays in its shadow through it. A wide tile spreads the cost
  // of setting a ray up over more voxels.
  void scatter_rays() const {
    for_tiles(64, [&](Long group, const Box<Long>& tile, Worker& worker) {
      for (int view = 0; view < grid.views; ++view) {
        walk_rays(group, view, shadow(pose(group, view), tile, grid), tile, worker);
      }
    });
  }

  // A task owns a tile that is small enough to stay in the cache through all the views.
  void gather_voxels() const {
    for_tiles(8, [&](Long group, const Box<Long>& tile, Worker& worker) {
      for (int view = 0; view < grid.views; ++view) walk_voxels(group, view, tile, worker);
    });
  }

  // A task owns a view.
  void scatter_voxels() const {
    parallel_for(groups * grid.views, threads, watch, [&](Long task, Worker& worker) {
      walk_voxels(task / grid.views, task % grid.views, held, worker);
    });
  }

  // Runs task(group, tile, worker) for squares of whole columns of voxels. They are at most `side`
  // wide, and narrower if that is needed to give each thread a few.
  template <class Task>
  void for_tiles(int side, Task task) const {
    auto count = [&](const Range<Long>& range) { return ceil_div(size(range), side); };
    while (side > 4 && groups * count(held.x) * count(held.y) < 4 * (threads - 1)) side /= 2;
    const int across = count(held.x), down = count(held.y);
    parallel_for(groups * down * across, threads, watch, [&](Long index, Worker& worker) {
      Box<Long> tile = held;
      tile.x = share(held.x, index % across, across);
      tile.y = share(held.y, index / across % down, down);
      task(index / across / down, tile, worker);
    });
  }

  void walk_rays(Long group, int view, Patch seen, const Box<Long>& box, Worker& worker) const {
    if (seen.v_begin >= seen.v_end) return;
    T* const volume = volumes + volume_start(group) * strides.lanes;
    Instructions::run([&] {
      // Runs start at multiples of RUN, so that the order of a voxel's terms is that of any box.
      for (int v = seen.v_begin / RUN * RUN; v < seen.v_end; v += RUN) {
        const Span rows{std::max(0, seen.v_begin - v), std::min(RUN, seen.v_end - v)};
        for (int u = seen.u_begin; u < seen.u_end; ++u) {
          worker.check();
          T* run = panels + (view_start(group, view) + u * strides.panel.u + v) * strides.lanes;
          Upright<Model>::template walk<T, Instructions>(
              Fan(pose(group, view), grid, u, v), rows, box, grid,
              [&](const Taps& taps, Span span) { mix_taps(taps, span, run, volume); });
        }
      }
    });
  }

  void walk_voxels(Long group, int view, const Box<Long>& box, Worker& worker) const {
    T* const image = panels + view_start(group, view) * strides.lanes;
    const Pose<double>& own = pose(group, view);
    Instructions::run([&] {
      for (int z = box.z.low; z < box.z.high; z += RUN) {
        const Span slices{0, std::min(RUN, box.z.high - z)};
        for (int y = box.y.low; y < box.y.high; ++y) {
          worker.check();
          for (int x = box.x.low; x < box.x.high; ++x) {
            const Long first = volume_start(group) + y * box.y.stride + x * box.x.stride + z;
            T* run = volumes + first * strides.lanes;
            Upright<Model>::template walk<T, Instructions>(
                own, {x + 0.5, y + 0.5, z + 0.5}, slices, grid, strides.panel.u,
                [&](const Taps& taps, Span span) { mix_taps(taps, span, run, image); });
          }
        }
      }
    });
  }
};

}  // namespace tt
