// The CPU drivers for derivatives with respect to the poses. Each group is one item.
#pragma once

#include "../derivatives.h"
#include "job.h"

namespace tt {

template <class Model, class T>
struct GeometryDrivers : Job {
  const T* in = static_cast<const T*>(input);

  auto voxels_of(const T* volumes, Long item) const {
    const T* origin = volumes + item * voxels - whole.first_offset();
    return [origin](Long at) { return double(origin[at]); };
  }

  auto pixels_of(const T* projections, Long item, int view) const {
    const T* image = projections + (item * grid.views + view) * pixels;
    return [image, nu = Long(grid.nu)](int u, int v) { return double(image[v * nu + u]); };
  }

  // The derivative of <projections, model(input)> with respect to each pose. A task owns one of
  // `shares` of a view's lines of pixels or voxels, and one sum of the output: [share][scan][view].
  void gradient(const T* projections, Long scans, Long shares) const {
    const Long items = groups / scans;
    const Long lines = Model::follows_rays ? grid.nv : Long(grid.ny) * grid.nz;
    parallel_for(shares * scans * grid.views, threads, watch, [&](Long task, Worker& worker) {
      const int view = task % grid.views;
      const Long first = task / grid.views % scans * items;
      const Pose<double>& own = pose(first, view);
      Pose<double> sum = {};
      for (Long i = task / grid.views / scans; i < items * lines; i += shares) {
        const Long item = first + i / lines, line = i % lines;
        const auto pixel = pixels_of(projections, item, view);
        if constexpr (Model::follows_rays) {
          for (int u = 0, v = int(line); u < grid.nu; ++u) {
            worker.check();
            add_ray<Model>(sum, own, grid, whole, u, v, pixel(u, v), voxels_of(in, item));
          }
        } else {
          worker.check();
          const T* values = in + item * voxels + line * grid.nx;
          for (int x = 0, y = int(line % grid.ny), z = int(line / grid.ny); x < grid.nx; ++x) {
            const Vec<double> point = voxel_centre<double>(grid, x, y, z);
            Model::add_derivative(sum, own, grid, point, double(values[x]), Patch::whole(grid),
                                  pixel);
          }
        }
      }
      static_cast<Pose<double>*>(output)[task] = sum;
    });
  }

  // How fast the result changes, if the poses change at `rates`. A task owns one of its lines.
  void tangent(const Pose<double>* rates, bool to_volume) const {
    T* out = static_cast<T*>(output);
    if (to_volume) {
      parallel_for(groups * grid.nz * grid.ny, threads, watch, [&](Long task, Worker& worker) {
        const Long item = task / grid.ny / grid.nz;
        const int y = task % grid.ny, z = task / grid.ny % grid.nz;
        for (int x = 0; x < grid.nx; ++x) {
          double sum = 0;
          for (int view = 0; view < grid.views; ++view) {
            worker.check();
            sum += voxel_tangent<Model>(pose(item, view), rates[grid.first_view(item) + view], grid,
                                        x, y, z, pixels_of(in, item, view));
          }
          out[task * grid.nx + x] = T(sum);
        }
      });
    } else {
      parallel_for(groups * grid.views * grid.nv, threads, watch, [&](Long task, Worker& worker) {
        const Long item = task / grid.nv / grid.views, view = task / grid.nv % grid.views;
        for (int u = 0, v = task % grid.nv; u < grid.nu; ++u) {
          worker.check();
          auto voxel = [&, read = voxels_of(in, item)](Long at) {
            if (!Model::follows_rays) worker.check();  // as a pixel may see the whole volume
            return read(at);
          };
          out[task * grid.nu + u] = T(pixel_tangent<Model>(
              pose(item, view), rates[grid.first_view(item) + view], grid, whole, u, v, voxel));
        }
      });
    }
  }
};

}  // namespace tt
