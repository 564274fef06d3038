// The CPU drivers for a list of half lines. Each group is one item, and Grid's `views` counts rays.
#pragma once

#include "../half_line.h"
#include "job.h"

namespace tt {

template <class Model, class T>
struct RayListDrivers : Job {
  Frame frame;
  const T* in = static_cast<const T*>(input);

  HalfLine<double> line(Long item, Long ray) const {
    return {static_cast<const double*>(views) + 6 * (grid.first_view(item) + ray), frame};
  }

  void gather() const {
    parallel_for(groups * grid.views, threads, watch, [&](Long task, Worker&) {
      const HalfLine<double> own = line(task / grid.views, task % grid.views);
      const T* volume = in + task / grid.views * voxels - whole.first_offset();
      double sum = 0;
      own.walk<Model>(whole, grid, [&](Long at, double weight) { sum += weight * volume[at]; });
      static_cast<T*>(output)[task] = T(sum * Model::unit(own.ray, grid));
    });
  }

  void scatter() const {
    for_slabs(whole, [&](Long item, const Box<Long>& box, Worker& worker) {
      T* volume = static_cast<T*>(output) + item * voxels - whole.first_offset();
      for (int ray = 0; ray < grid.views; ++ray) {
        worker.check();
        const HalfLine<double> own = line(item, ray);
        const double value = in[item * grid.views + ray] * Model::unit(own.ray, grid);
        own.walk<Model>(box, grid,
                        [&](Long at, double weight) { volume[at] += T(weight * value); });
      }
    });
  }

  // The derivative of <integrals, model(input)> with respect to each ray. A task owns a ray.
  void gradient(const T* integrals, Long scans) const {
    const Long items = groups / scans;
    parallel_for(scans * grid.views, threads, watch, [&](Long task, Worker& worker) {
      const Long first = task / grid.views * items, ray = task % grid.views;
      const HalfLine<double> own = line(first, ray);
      for (Long item = first; item < first + items; ++item) {
        worker.check();
        const T* volume = in + item * voxels - whole.first_offset();
        own.add_derivative<Model>(static_cast<double*>(output) + 6 * task, frame, whole, grid,
                                  integrals[item * grid.views + ray],
                                  [&](Long at) { return double(volume[at]); });
      }
    });
  }
};

}  // namespace tt
