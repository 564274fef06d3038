// How fast a model's result changes, if each view's pose changes at a given rate: forward mode for
// the geometry. Constants: MODEL and REAL. A thread owns one element of the result, and the data is
// in the caller's layouts.
#include "../../derivatives.h"
#include "../device.h"

using namespace tt;

extern "C" __global__ void __launch_bounds__(128)
    pixel_tangents(const REAL* __restrict__ volumes, REAL* projections, const Pose<REAL>* poses,
                   const Pose<REAL>* rates, Grid g, Long pixels) {
  const Long pixel = Long(blockIdx.x) * blockDim.x + threadIdx.x;
  if (pixel >= pixels) return;
  const Long row = pixel / g.nu, image = row / g.nv, item = image / g.views;
  const unsigned view = g.first_view(item) + image % g.views;
  const Box<Long> box(g, 1, g.nx, Long(g.nx) * g.ny);
  const REAL* volume = volumes + item * g.nx * g.ny * g.nz - box.first_offset();
  projections[pixel] = pixel_tangent<Walk>(poses[view], rates[view], g, box, pixel % g.nu,
                                           row % g.nv, [&](Long at) { return __ldg(volume + at); });
}

extern "C" __global__ void __launch_bounds__(128)
    voxel_tangents(const REAL* __restrict__ projections, REAL* volumes, const Pose<REAL>* poses,
                   const Pose<REAL>* rates, Grid g, Long voxels) {
  const Long voxel = Long(blockIdx.x) * blockDim.x + threadIdx.x;
  if (voxel >= voxels) return;
  const Long line = voxel / g.nx, slice = line / g.ny, item = slice / g.nz;
  const int x = voxel % g.nx, y = line % g.ny, z = slice % g.nz;
  poses += g.first_view(item), rates += g.first_view(item);
  REAL sum = 0;
  for (int view = 0; view < g.views; ++view) {
    const REAL* image = projections + (item * g.views + view) * g.nv * g.nu;
    sum += voxel_tangent<Walk>(poses[view], rates[view], g, x, y, z,
                               [&](int u, int v) { return __ldg(image + Long(v) * g.nu + u); });
  }
  volumes[voxel] = sum;
}
