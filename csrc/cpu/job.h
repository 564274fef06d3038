// What every CPU driver is given: the arrays, the sizes, and how to share the work out.
#pragma once

#include "../core.h"
#include "threads.h"

namespace tt {

// The data has `groups` entries on its first axis. Each is an item of the batch, or a few of them.
struct Job {
  const void* input;
  void* output;       // the drivers add to it
  const void* views;  // [scan][view]: poses, or the rays of a list
  Grid grid;
  Long groups;
  int threads;
  Watch& watch;

  const Long voxels = Long(grid.nx) * grid.ny * grid.nz, pixels = Long(grid.nu) * grid.nv;
  const Box<Long> whole{grid, 1, grid.nx, Long(grid.nx) * grid.ny};

  const Pose<double>& pose(Long group, int view) const {
    return static_cast<const Pose<double>*>(views)[grid.first_view(group) + view];
  }

  // Runs task(group, box, worker) for slabs of each group's `volume`, enough of them to keep the
  // threads busy. A task owns its slab, so it may scatter into it.
  template <class Task>
  void for_slabs(const Box<Long>& volume, Task task) const {
    const int slices = size(volume.z), lines = size(volume.y);
    const bool by_slice = slices >= 4 * threads || slices >= lines;
    const int extent = by_slice ? slices : lines;
    const int slabs = int(std::min<Long>(extent, groups % threads ? 2 * threads : 1));
    parallel_for(groups * slabs, threads, watch, [&](Long index, Worker& worker) {
      Box<Long> box = volume;
      Range<Long>& range = by_slice ? box.z : box.y;
      range = share(range, int(index % slabs), slabs);
      task(index / slabs, box, worker);
    });
  }

  static int size(const Range<Long>& range) { return range.high - range.low; }

  // One of `count` nearly equal parts of a range.
  static Range<Long> share(const Range<Long>& range, int which, int count) {
    const Long extent = size(range);
    return {range.low + int(extent * which / count), range.low + int(extent * (which + 1) / count),
            range.stride};
  }
};

// Where the elements of a volume and of its projections lie. An element is `lanes` numbers that
// share their weights, and strides count elements. Mirrored by _backends/cpu/extension.py.
struct Arrangement {
  int lanes;
  int first_y, end_y;  // the volume's array holds only these indices along y
  struct {
    Long group, z, y, x;
  } volume;
  struct {
    Long group, view, v, u;
  } panel;
};

// A job that applies a model or its transpose. The input and output point at their first elements.
struct ArrangedJob : Job {
  Arrangement strides;
  bool to_volume;

  const Box<Long> held = box_in_hand();

  // The element at which a group has, or would have, the voxel (0, 0, 0) of centred coordinates.
  Long volume_start(Long group) const { return group * strides.volume.group - held.first_offset(); }

  Long view_start(Long group, int view) const {
    return group * strides.panel.group + view * strides.panel.view;
  }

  Box<Long> box_in_hand() const {
    Box<Long> box{grid, strides.volume.x, strides.volume.y, strides.volume.z};
    box.y.high = box.y.low + strides.end_y;
    box.y.low += strides.first_y;
    return box;
  }
};

}  // namespace tt
