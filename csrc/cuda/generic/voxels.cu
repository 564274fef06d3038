// The generic drivers of a voxel-driven model: any pose, float32 or float64, the caller's
// layouts. Constants: MODEL and REAL.
#include "../../beam.h"
#include "../device.h"

using namespace tt;

// A thread owns a voxel, and calls visit(voxel, pixel, weight) with offsets into the whole batch.
template <class Visit>
TT_INLINE void walk_views(const Pose<REAL>* poses, const Grid& g, Long voxel, Visit visit) {
  Long line = voxel / g.nx, slice = line / g.ny;
  Vec<REAL> point = voxel_centre<REAL>(g, voxel % g.nx, line % g.ny, slice % g.nz);
  poses += g.first_view(slice / g.nz);
  for (int view = 0; view < g.views; ++view) {
    Long first_row = (slice / g.nz * g.views + view) * g.nv;
    Walk::walk(poses[view], point, g, Patch::whole(g),
               [&](int u, int v, REAL weight) { visit((first_row + v) * g.nu + u, weight); });
  }
}

extern "C" __global__ void gather_voxels(const REAL* __restrict__ projections, REAL* volumes,
                                         const Pose<REAL>* poses, Grid g, Long voxels) {
  Long voxel = Long(blockIdx.x) * blockDim.x + threadIdx.x;
  if (voxel >= voxels) return;
  REAL sum = 0;
  walk_views(poses, g, voxel, [&](Long pixel, REAL weight) { sum += weight * projections[pixel]; });
  volumes[voxel] = sum;
}

// Adds to the projections with atomics, so the rounding varies from run to run.
extern "C" __global__ void scatter_voxels(const REAL* __restrict__ volumes, REAL* projections,
                                          const Pose<REAL>* poses, Grid g, Long voxels) {
  Long voxel = Long(blockIdx.x) * blockDim.x + threadIdx.x;
  if (voxel >= voxels) return;
  REAL value = volumes[voxel];
  walk_views(poses, g, voxel,
             [&](Long pixel, REAL w) { atomicAdd(projections + pixel, w * value); });
}

// The same sum in a fixed order. A thread owns a pixel.
extern "C" __global__ void scatter_voxels_in_order(const REAL* __restrict__ volumes,
                                                   REAL* projections, const Pose<REAL>* poses,
                                                   Grid g, Long pixels) {
  Long pixel = Long(blockIdx.x) * blockDim.x + threadIdx.x;
  if (pixel >= pixels) return;
  Long row = pixel / g.nu, image = row / g.nv;
  int u = pixel % g.nu, v = row % g.nv;
  const Pose<REAL> pose = poses[g.first_view(image / g.views) + image % g.views];
  const REAL* volume = volumes + image / g.views * g.nx * g.ny * g.nz;
  REAL sum = 0;
  for_voxels_near(pose, g, u, v, [&](int x, int y, int z) {
    Walk::walk(pose, voxel_centre<REAL>(g, x, y, z), g, Patch::pixel(u, v),
               [&](int, int, REAL w) { sum += w * volume[(Long(z) * g.ny + y) * g.nx + x]; });
  });
  projections[pixel] = sum;
}
