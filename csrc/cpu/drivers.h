// The generic CPU drivers: a gather and a scatter for ray models, and for voxel-driven ones.
//
// Arrays are [group][...][LANES]: one walk serves LANES items of the batch. Every output element
// has one owner, which adds its terms in a fixed order, so results repeat bit for bit. Geometry is
// computed in double whatever the data's type.
#pragma once

#include "../shadow.h"
#include "job.h"

namespace tt {

template <class T, int LANES>
struct Items {
  T lane[LANES];

  // By value: a copy cannot alias the target, which lets the compiler vectorise.
  void add(Items other, double weight) {
    for (int i = 0; i < LANES; ++i) lane[i] += T(weight) * other.lane[i];
  }

  Items times(double weight) const {
    Items result{};
    result.add(*this, weight);
    return result;
  }
};

template <class Model, class Data>
struct Drivers : Job {
  const Data* in = static_cast<const Data*>(input);
  Data* out = static_cast<Data*>(output);

  void run(bool to_volume) const {
    if constexpr (Model::follows_rays) {
      to_volume ? scatter_rays() : gather_rays();
    } else {
      to_volume ? gather_voxels() : scatter_voxels();
    }
  }

  // A task is one row of one view. Views vary fastest, since they cross the same slices.
  void gather_rays() const {
    parallel_for(groups * grid.nv * grid.views, threads, watch, [&](Long task, Worker& worker) {
      int view = task % grid.views, v = task / grid.views % grid.nv;
      Long group = task / grid.views / grid.nv;
      const Data* volume = in + group * voxels - whole.first_offset();
      Data* row = out + (group * grid.views + view) * pixels + Long(v) * grid.nu;
      for (int u = 0; u < grid.nu; ++u) {
        worker.check();
        Ray<double> ray = pose(group, view).ray(grid, u, v);
        Data sum{};
        Model::walk(ray, whole, grid, [&](Long at, double weight) { sum.add(volume[at], weight); });
        row[u] = sum.times(Model::unit(ray, grid));
      }
    });
  }

  // A task owns a slab of the volume, and walks the rays in its shadow through it.
  void scatter_rays() const {
    for_slabs([&](Long group, const Box<Long>& box, Worker& worker) {
      Data* volume = out + group * voxels - whole.first_offset();
      for (int view = 0; view < grid.views; ++view) {
        const Data* image = in + (group * grid.views + view) * pixels;
        const Pose<double>& own = pose(group, view);
        Shadow seen = shadow(own, box, grid);
        for (int v = seen.v_begin; v < seen.v_end; ++v) {
          for (int u = seen.u_begin; u < seen.u_end; ++u) {
            worker.check();
            Ray<double> ray = own.ray(grid, u, v);
            Data value = image[Long(v) * grid.nu + u].times(Model::unit(ray, grid));
            Model::walk(ray, box, grid, [&](Long at, double w) { volume[at].add(value, w); });
          }
        }
      }
    });
  }

  // Calls visit(x, pixel, weight) for one line of voxels in one view.
  template <class Visit>
  void walk_line(const Pose<double> pose, Long line, Visit visit) const {
    const Grid g = grid;
    const int y = int(line % g.ny), z = int(line / g.ny);
    for (int x = 0; x < g.nx; ++x) {
      Model::walk(pose, voxel_centre<double>(g, x, y, z), g,
                  [&](int u, int v, double weight) { visit(x, Long(v) * g.nu + u, weight); });
    }
  }

  // A task owns a line of voxels.
  void gather_voxels() const {
    const Long lines = Long(grid.ny) * grid.nz;
    parallel_for(groups * lines, threads, watch, [&](Long task, Worker& worker) {
      Data* line = out + task * grid.nx;
      for (int view = 0; view < grid.views; ++view) {
        const Data* image = in + (task / lines * grid.views + view) * pixels;
        worker.check();
        walk_line(pose(task / lines, view), task % lines,
                  [&](int x, Long at, double w) { line[x].add(image[at], w); });
      }
    });
  }

  // A task owns a view.
  void scatter_voxels() const {
    parallel_for(groups * grid.views, threads, watch, [&](Long task, Worker& worker) {
      Data* image = out + task * pixels;
      for (Long i = 0; i < Long(grid.ny) * grid.nz; ++i) {
        const Data* line = in + task / grid.views * voxels + i * grid.nx;
        worker.check();
        walk_line(pose(task / grid.views, task % grid.views), i,
                  [&](int x, Long at, double weight) { image[at].add(line[x], weight); });
      }
    });
  }
};

}  // namespace tt
