// The generic CPU drivers: a gather and a scatter for ray models, and for the voxel-driven one.
//
// Arrays are [group][...][LANES]: one walk serves LANES items of the batch. Every output element
// has one owner, which adds its terms in a fixed order, so results repeat bit for bit. Geometry is
// computed in double whatever the data's type.
#pragma once

#include "../derivatives.h"
#include "../shadow.h"
#include "threads.h"

namespace tt {

struct Job {
  const void* input;
  void* output;
  const Pose<double>* poses;
  Grid grid;
  Long groups;
  int threads;
};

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

template <class Data>
struct Drivers : Job {
  const Data* in = static_cast<const Data*>(input);
  Data* out = static_cast<Data*>(output);
  const Long voxels = Long(grid.nx) * grid.ny * grid.nz, pixels = Long(grid.nu) * grid.nv;
  const Box<Long> whole{grid, 1, grid.nx, Long(grid.nx) * grid.ny};

  // A task is one row of one view. Views vary fastest, since they cross the same slices.
  template <class Model>
  void gather_rays() const {
    parallel_for(groups * grid.nv * grid.views, threads, [&](Long task) {
      int view = task % grid.views, v = task / grid.views % grid.nv;
      Long group = task / grid.views / grid.nv;
      const Data* volume = in + group * voxels - whole.first_offset();
      Data* row = out + (group * grid.views + view) * pixels + Long(v) * grid.nu;
      for (int u = 0; u < grid.nu; ++u) {
        Ray<double> ray = poses[view].ray(grid, u, v);
        Data sum{};
        Model::walk(ray, whole, grid, [&](Long at, double weight) { sum.add(volume[at], weight); });
        row[u] = sum.times(Model::unit(ray, grid));
      }
    });
  }

  // A task owns a slab of the volume, and walks the rays in its shadow through it.
  template <class Model>
  void scatter_rays() const {
    const bool by_slice = grid.nz >= 4 * threads || grid.nz >= grid.ny;
    const int extent = by_slice ? grid.nz : grid.ny;
    const int slabs = int(std::min<Long>(extent, groups % threads ? 2 * threads : 1));
    parallel_for(groups * slabs, threads, [&](Long task) {
      Long group = task / slabs, slab = task % slabs;
      Box<Long> box = whole;
      Range<Long>& range = by_slice ? box.z : box.y;
      range.high = range.low + int((slab + 1) * extent / slabs);
      range.low += int(slab * extent / slabs);
      Data* volume = out + group * voxels - whole.first_offset();
      for (int view = 0; view < grid.views; ++view) {
        const Data* image = in + (group * grid.views + view) * pixels;
        Shadow seen = shadow<Model>(poses[view], box, grid);
        for (int v = seen.v_begin; v < seen.v_end; ++v) {
          for (int u = seen.u_begin; u < seen.u_end; ++u) {
            Ray<double> ray = poses[view].ray(grid, u, v);
            Data value = image[Long(v) * grid.nu + u].times(Model::unit(ray, grid));
            Model::walk(ray, box, grid, [&](Long at, double w) { volume[at].add(value, w); });
          }
        }
      }
    });
  }

  // Calls visit(x, pixel, weight) for one line of voxels in one view.
  template <class Visit>
  void walk_line(int view, Long line, Visit visit) const {
    const Pose<double> pose = poses[view];
    const Grid g = grid;
    const int y = int(line % g.ny), z = int(line / g.ny);
    for (int x = 0; x < g.nx; ++x) {
      VoxelDriven::walk(pose, voxel_centre<double>(g, x, y, z), g,
                        [&](int u, int v, double weight) { visit(x, Long(v) * g.nu + u, weight); });
    }
  }

  // A task owns a line of voxels.
  void gather_voxels() const {
    const Long lines = Long(grid.ny) * grid.nz;
    parallel_for(groups * lines, threads, [&](Long task) {
      Data* line = out + task * grid.nx;
      for (int view = 0; view < grid.views; ++view) {
        const Data* image = in + (task / lines * grid.views + view) * pixels;
        walk_line(view, task % lines, [&](int x, Long at, double w) { line[x].add(image[at], w); });
      }
    });
  }

  // A task owns a view.
  void scatter_voxels() const {
    parallel_for(groups * grid.views, threads, [&](Long task) {
      Data* image = out + task * pixels;
      for (Long i = 0; i < Long(grid.ny) * grid.nz; ++i) {
        const Data* line = in + task / grid.views * voxels + i * grid.nx;
        walk_line(int(task % grid.views), i,
                  [&](int x, Long at, double weight) { image[at].add(line[x], weight); });
      }
    });
  }
};

// The derivative of <projections, model(volumes)> with respect to each pose. A task owns one of
// `shares` of a view's work, and one of `sums`, which is [share][view]. Items are not interleaved.
template <class T>
struct PoseGradient {
  const T *volumes, *projections;
  Pose<double>* sums;
  const Pose<double>* poses;
  Grid g;
  Long batch, shares;
  int threads;

  template <class Line>
  void for_lines(Long lines, Line add) const {
    parallel_for(shares * g.views, threads, [&](Long task) {
      const int view = task % g.views;
      Pose<double> sum = {};
      for (Long i = task / g.views; i < batch * lines; i += shares) {
        const T* volume = volumes + i / lines * g.nx * g.ny * g.nz;
        add(sum, poses[view], volume, projections + (i / lines * g.views + view) * g.nv * g.nu,
            i % lines);
      }
      sums[task] = sum;
    });
  }

  template <class Model>
  void rays() const {
    const Box<Long> box(g, 1, g.nx, Long(g.nx) * g.ny);
    for_lines(g.nv, [&](auto& sum, auto& pose, const T* volume, const T* image, Long v) {
      volume -= box.first_offset();
      for (int u = 0; u < g.nu; ++u) {
        add_ray<Model>(sum, pose, g, box, u, int(v), double(image[v * g.nu + u]),
                       [&](Long at) { return double(volume[at]); });
      }
    });
  }

  void voxels() const {
    for_lines(
        Long(g.ny) * g.nz, [&](auto& sum, auto& pose, const T* volume, const T* image, Long line) {
          for (int x = 0; x < g.nx; ++x) {
            add_voxel(sum, pose, g, voxel_centre<double>(g, x, int(line % g.ny), int(line / g.ny)),
                      double(volume[line * g.nx + x]),
                      [&](int u, int v) { return double(image[Long(v) * g.nu + u]); });
          }
        });
  }
};

}  // namespace tt
