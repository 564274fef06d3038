// The generic drivers of a ray model: any pose, float32 or float64.
// Constants: MODEL, REAL, INDEX (int, or Long where one volume needs it), and DENSE. That is 1 for
// the usual `Spread`, whole rays through columns, which the compiler can then simplify.
#include "../../shadow.h"
#include "../device.h"
#include "spread.h"

using namespace tt;

// A thread owns one piece of a ray. A block's x and y span the panel, with x along the axis that
// `Spread` gives the lanes. Its z spans the pieces, and then some views, whose rays share cache
// lines.
struct OwnRay {
  bool exists;
  int piece;
  Long pixel, volume;  // offsets of the ray's pixel, and of its volume's voxel at the origin
  Box<INDEX> box;
  Ray<REAL> ray;

  TT_INLINE OwnRay(const Pose<REAL>* poses, const Grid& g, Spread spread) : box(spread.box(g)) {
    const int views = blockDim.z / spread.pieces;
    const int columns = spread.in_columns ? blockDim.y : blockDim.x;
    const int rows = spread.in_columns ? blockDim.x : blockDim.y;
    Digits block;
    int view = block.next(ceil_div(g.views, views)) * views + threadIdx.z / spread.pieces;
    int u = block.next(ceil_div(g.nu, columns)) * columns;
    int v = block.next(ceil_div(g.nv, rows)) * rows;
    u += spread.in_columns ? threadIdx.y : threadIdx.x;
    v += spread.in_columns ? threadIdx.x : threadIdx.y;
    exists = view < g.views && u < g.nu && v < g.nv;
    piece = threadIdx.z % spread.pieces;
    pixel = ((Long(block.rest) * g.views + view) * g.nv + v) * g.nu + u;
    volume = Long(block.rest) * g.nx * g.ny * g.nz - box.first_offset();
    if (!exists) return;
    ray = poses[g.first_view(block.rest) + view].ray(g, u, v);
    box = box.piece(ray.direction, piece, spread.pieces);
  }
};

extern "C" __global__ void __launch_bounds__(512)
    gather_rays(const REAL* __restrict__ volumes, REAL* projections, const Pose<REAL>* poses,
                Grid g, Spread spread) {
  __shared__ REAL sums[512];
  if (DENSE) spread = {1, 1};
  OwnRay own(poses, g, spread);
  REAL sum = 0;
  if (own.exists) {
    const REAL* volume = settled(volumes + own.volume);
    Walk::walk(own.ray, own.box, g, [&](INDEX at, REAL w) { sum += w * __ldg(volume + at); });
  }
  if (spread.pieces > 1) {  // the first piece adds the others, in a fixed order
    const int layer = blockDim.x * blockDim.y;
    REAL* place = sums + threadIdx.z * layer + threadIdx.y * blockDim.x + threadIdx.x;
    *place = sum;
    __syncthreads();
    for (int i = 1; i < spread.pieces && !own.piece; ++i) sum += place[i * layer];
  }
  if (own.exists && !own.piece) projections[own.pixel] = sum * Walk::unit(own.ray, g);
}

// Adds to the volumes with atomics, so the rounding varies from run to run.
extern "C" __global__ void __launch_bounds__(512)
    scatter_rays(const REAL* __restrict__ projections, REAL* volumes, const Pose<REAL>* poses,
                 Grid g, Spread spread) {
  if (DENSE) spread = {1, 1};
  OwnRay own(poses, g, spread);
  if (!own.exists) return;
  REAL* volume = volumes + own.volume;
  REAL value = projections[own.pixel] * Walk::unit(own.ray, g);
  Walk::walk(own.ray, own.box, g, [&](INDEX at, REAL w) { atomicAdd(volume + at, w * value); });
}

// The same sum in a fixed order. A thread owns 2 x 2 x 2 voxels, kept in shared memory, and walks
// every ray in their shadow through them. The volume is [z][y][x]. Blocks are 8 x 4 x 4 threads.
extern "C" __global__ void __launch_bounds__(128)
    scatter_rays_in_order(const REAL* __restrict__ projections, REAL* volumes,
                          const Pose<REAL>* poses, Grid g) {
  __shared__ REAL sums[8][128];
  Digits block;
  int x = block.next(ceil_div(g.nx, 16)) * 16 + 2 * (threadIdx.x % 8);
  int y = block.next(ceil_div(g.ny, 8)) * 8 + 2 * (threadIdx.x / 8 % 4);
  int z = block.next(ceil_div(g.nz, 8)) * 8 + 2 * (threadIdx.x / 32);
  if (x >= g.nx || y >= g.ny || z >= g.nz) return;
  Box<int> box(g, 1, 2, 4);
  box.x.low += x, box.x.high = min(box.x.high, box.x.low + 2);
  box.y.low += y, box.y.high = min(box.y.high, box.y.low + 2);
  box.z.low += z, box.z.high = min(box.z.high, box.z.low + 2);
  for (int i = 0; i < 8; ++i) sums[i][threadIdx.x] = 0;
  poses += g.first_view(block.rest);

  for (int view = 0; view < g.views; ++view) {
    const REAL* image = projections + (Long(block.rest) * g.views + view) * g.nv * g.nu;
    Patch seen = shadow(poses[view], box, g);
    for (int v = seen.v_begin; v < seen.v_end; ++v) {
      for (int u = seen.u_begin; u < seen.u_end; ++u) {
        Ray<REAL> ray = poses[view].ray(g, u, v);
        REAL value = image[Long(v) * g.nu + u] * Walk::unit(ray, g);
        Walk::walk(ray, box, g, [&](int at, REAL weight) {
          sums[at - box.first_offset()][threadIdx.x] += weight * value;
        });
      }
    }
  }
  for (int i = 0; i < 8; ++i) {
    int at_x = x + i % 2, at_y = y + i / 2 % 2, at_z = z + i / 4;
    if (at_x < g.nx && at_y < g.ny && at_z < g.nz) {
      volumes[((Long(block.rest) * g.nz + at_z) * g.ny + at_y) * g.nx + at_x] =
          sums[i][threadIdx.x];
    }
  }
}
