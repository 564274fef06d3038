// The generic CPU drivers: a gather and a scatter for ray models, and for voxel-driven ones.
//
// One walk serves all the lanes of `Data`, and the elements of a row or a line are adjacent. Every
// output element has one owner, which adds its terms in a fixed order, so results repeat bit for
// bit. Geometry is computed in double whatever the data's type.
#pragma once

#include "../shadow.h"
#include "job.h"
#include "vectors.h"

namespace tt {

template <class Model, class Data, class Instructions>
struct Drivers : ArrangedJob {
  const Data* in = static_cast<const Data*>(input);
  Data* out = static_cast<Data*>(output);

  void run() const {
    if constexpr (Model::follows_rays) {
      to_volume ? scatter_rays() : gather_rays();
    } else {
      to_volume ? gather_voxels() : scatter_voxels();
    }
  }

  // Rays are taken in bands of this many rows, a column at a time. Neighbours in both
  // directions cross many of the same voxels, which are then still in the cache.
  static constexpr int BAND = 4;

  // Calls visit(ray, offset of its pixel) for the pixels in `seen` of the band from `first_row` on.
  template <class Visit>
  void walk_band(const Pose<double>& view, Patch seen, int first_row, Worker& worker,
                 Visit visit) const {
    const int begin = std::max(seen.v_begin, first_row),
              end = std::min(seen.v_end, first_row + BAND);
    Instructions::run([&] {
      for (int u = seen.u_begin; u < seen.u_end; ++u) {
        for (int v = begin; v < end; ++v) {
          worker.check();
          visit(view.ray(grid, u, v), v * strides.panel.v + u);
        }
      }
    });
  }

  // A task is one band of one view. Views vary fastest, since they cross the same slices.
  void gather_rays() const {
    const int bands = ceil_div(grid.nv, BAND);
    parallel_for(groups * bands * grid.views, threads, watch, [&](Long task, Worker& worker) {
      const int view = task % grid.views, first_row = task / grid.views % bands * BAND;
      const Long group = task / grid.views / bands;
      const Data* volume = in + volume_start(group);
      Data* image = out + view_start(group, view);
      const Pose<double>& own = pose(group, view);
      const Patch seen = shadow(own, held, grid);
      walk_band(own, seen, first_row, worker, [&](const Ray<double>& ray, Long pixel) {
        Data sum{};
        Model::walk(ray, held, grid, [&](Long at, double w) { sum.add(volume[at], w); });
        image[pixel].add(sum, Model::unit(ray, grid));
      });
    });
  }

  // A task owns a slab of the volume, and walks the rays in its shadow through it. Bands start at
  // multiples of BAND, so that the order of a voxel's terms is the same in any slab.
  void scatter_rays() const {
    for_slabs(held, [&](Long group, const Box<Long>& box, Worker& worker) {
      Data* volume = out + volume_start(group);
      for (int view = 0; view < grid.views; ++view) {
        const Data* image = in + view_start(group, view);
        const Pose<double>& own = pose(group, view);
        const Patch seen = shadow(own, box, grid);
        for (int first_row = seen.v_begin / BAND * BAND; first_row < seen.v_end;
             first_row += BAND) {
          walk_band(own, seen, first_row, worker, [&](const Ray<double>& ray, Long pixel) {
            const Data value = image[pixel].times(Model::unit(ray, grid));
            Model::walk(ray, box, grid, [&](Long at, double w) { volume[at].add(value, w); });
          });
        }
      }
    });
  }

  // The lines of voxels along x that are in hand.
  Long lines() const { return Long(size(held.y)) * grid.nz; }

  Long line_start(Long group, Long line) const {
    return group * strides.volume.group + line / size(held.y) * held.z.stride +
           line % size(held.y) * held.y.stride;
  }

  // Calls visit(x, pixel, weight) for one line of voxels in one view.
  template <class Visit>
  void walk_line(const Pose<double>& view, Long line, Visit visit) const {
    Instructions::run([&] {
      // The compiler can keep copies in registers, since no store to the data changes them.
      const Pose<double> pose = view;
      const Grid g = grid;
      const Long row = strides.panel.v;
      const Visit own = visit;
      const int y = strides.first_y + int(line % size(held.y)), z = int(line / size(held.y));
      for (int x = 0; x < g.nx; ++x) {
        Model::walk(pose, voxel_centre<double>(g, x, y, z), g, Patch::whole(g),
                    [&](int u, int v, double weight) { own(x, v * row + u, weight); });
      }
    });
  }

  // A task owns a line of voxels.
  void gather_voxels() const {
    parallel_for(groups * lines(), threads, watch, [&](Long task, Worker& worker) {
      const Long group = task / lines();
      Data* line = out + line_start(group, task % lines());
      for (int view = 0; view < grid.views; ++view) {
        const Data* image = in + view_start(group, view);
        worker.check();
        walk_line(pose(group, view), task % lines(),
                  [=](int x, Long at, double weight) { line[x].add(image[at], weight); });
      }
    });
  }

  // A task owns a view.
  void scatter_voxels() const {
    parallel_for(groups * grid.views, threads, watch, [&](Long task, Worker& worker) {
      const Long group = task / grid.views;
      Data* image = out + view_start(group, task % grid.views);
      for (Long i = 0; i < lines(); ++i) {
        const Data* line = in + line_start(group, i);
        worker.check();
        walk_line(pose(group, task % grid.views), i,
                  [=](int x, Long at, double weight) { image[at].add(line[x], weight); });
      }
    });
  }
};

}  // namespace tt
