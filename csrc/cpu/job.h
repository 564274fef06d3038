// One call of the CPU back end, as torch_tigre/_backends/cpu.py describes it.
#pragma once

#include "../core.h"
#include "threads.h"

namespace tt {

// The batch is `groups` groups of items, and Grid's `items_per_scan` counts groups.
struct Job {
  const void* input;
  void* output;
  const void* views;  // [scan][view], as poses, or as six numbers a ray for a list of rays
  Grid grid;
  Long groups;
  int threads;
  Watch& watch;

  const Long voxels = Long(grid.nx) * grid.ny * grid.nz, pixels = Long(grid.nu) * grid.nv;
  const Box<Long> whole{grid, 1, grid.nx, Long(grid.nx) * grid.ny};

  const Pose<double>& pose(Long group, Long view) const {
    return static_cast<const Pose<double>*>(views)[grid.first_view(group) + view];
  }

  // Runs task(group, box, worker) for slabs of each group's volume, enough of them to keep the
  // threads busy. A task owns its slab, so it may scatter into it.
  template <class Task>
  void for_slabs(Task task) const {
    const bool by_slice = grid.nz >= 4 * threads || grid.nz >= grid.ny;
    const int extent = by_slice ? grid.nz : grid.ny;
    const int slabs = int(std::min<Long>(extent, groups % threads ? 2 * threads : 1));
    parallel_for(groups * slabs, threads, watch, [&](Long index, Worker& worker) {
      const Long slab = index % slabs;
      Box<Long> box = whole;
      Range<Long>& range = by_slice ? box.z : box.y;
      range.high = range.low + int((slab + 1) * extent / slabs);
      range.low += int(slab * extent / slabs);
      task(index / slabs, box, worker);
    });
  }
};

}  // namespace tt
