// The generic drivers of a voxel-driven model: any pose, float32 or float64, the caller's
// layouts. Constants: MODEL and REAL.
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
    Walk::walk(poses[view], point, g,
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

// The same sum in a fixed order. A thread owns a pixel. The voxels that see it lie between the
// rays of its four diagonal neighbours, so it tries those, plane by plane along its major axis.
extern "C" __global__ void scatter_voxels_in_order(const REAL* __restrict__ volumes,
                                                   REAL* projections, const Pose<REAL>* poses,
                                                   Grid g, Long pixels) {
  Long pixel = Long(blockIdx.x) * blockDim.x + threadIdx.x;
  if (pixel >= pixels) return;
  Long row = pixel / g.nu, image = row / g.nv;
  int u = pixel % g.nu, v = row % g.nv;
  const Pose<REAL> pose = poses[g.first_view(image / g.views) + image % g.views];
  const REAL* volume = volumes + image / g.views * g.nx * g.ny * g.nz;

  Vec<REAL> d = pose.ray(g, u, v).direction;
  int axis = fabs(d.z) > max(fabs(d.x), fabs(d.y)) ? 2 : fabs(d.y) > fabs(d.x);
  Vec<int> n = leading(Vec<int>{g.nx, g.ny, g.nz}, axis);
  Vec<REAL> corner = leading(voxel_centre<REAL>(g, 0, 0, 0), axis), at[4], slope[4];
  // On a curved panel a row bows between the columns.
  const REAL rows = 1 + (fabs(v - g.middle_row() + pose.lift) + 1) * pose.bend * pose.bend;
  bool bounded = true;  // false if a pixel is so wide that a neighbour's ray turns back
  for (int i = 0; i < 4; ++i) {
    Ray<REAL> ray = pose.ray(g, u + (i & 1 ? 1 : -1), v + (i & 2 ? rows : -rows));
    Vec<REAL> o = leading(ray.origin, axis), e = leading(ray.direction, axis);
    bounded &= e.x / leading(d, axis).x > REAL(0.1);
    slope[i] = {1, e.y / e.x, e.z / e.x};
    at[i] = {0, o.y - corner.y + (corner.x - o.x) * slope[i].y,
             o.z - corner.z + (corner.x - o.x) * slope[i].z};
  }

  REAL sum = 0;
  for (int a = 0; a < n.x; ++a) {
    Vec<REAL> low = {0, 0, 0}, high = {0, REAL(n.y), REAL(n.z)};
    if (bounded) exchange(low, high), high = {0, -1, -1};
    for (int i = 0; i < 4 && bounded; ++i) {
      REAL b = at[i].y + a * slope[i].y, c = at[i].z + a * slope[i].z;
      low = {0, min(low.y, b), min(low.z, c)}, high = {0, max(high.y, b), max(high.z, c)};
    }
    for (int c = ceil_int(max(low.z, REAL(0))); c < n.z && c <= high.z; ++c) {
      for (int b = ceil_int(max(low.y, REAL(0))); b < n.y && b <= high.y; ++b) {
        Vec<int> i = leading(Vec<int>{a, b, c}, axis);
        Walk::walk(pose, voxel_centre<REAL>(g, i.x, i.y, i.z), g, [&](int s, int t, REAL w) {
          if (s == u && t == v) sum += w * volume[(Long(i.z) * g.ny + i.y) * g.nx + i.x];
        });
      }
    }
  }
  projections[pixel] = sum;
}
