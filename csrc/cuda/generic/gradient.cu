// The derivative of <projections, model(volumes)> with respect to each view's pose. Constants:
// REAL, INDEX, MODEL, and CURVED (0 if the panel is flat).
//
// A block owns one view of one scan, and one of `shares` of its work. It writes one sum:
// [share][scan][view][POSE]. The caller adds the shares, so the result repeats bit for bit. Views
// vary fastest over the grid, so that the blocks that run together read the same part of the
// volume.
#include "../../derivatives.h"
#include "../device.h"
#include "spread.h"

using namespace tt;

// A block's view, the first item that has it, and its share.
struct OwnView {
  int view;
  Long first_item, share;
  const Pose<REAL>* pose;

  TT_INLINE OwnView(const Pose<REAL>* poses, const Grid& g, Long scans) {
    Digits block;
    view = block.next(g.views);
    first_item = Long(block.next(scans)) * g.items_per_scan, share = block.rest;
    pose = poses + g.first_view(first_item) + view;
  }
};

// Blocks are 256 threads.
TT_INLINE void store_sum(const Pose<REAL>& sum, double* sums) {
  __shared__ double warps[8][POSE];
  const REAL* numbers = reinterpret_cast<const REAL*>(&sum);
#pragma unroll
  for (int i = 0; i < POSE; ++i) {
    REAL total = numbers[i];
    for (int distance = 1; distance < 32; distance *= 2)
      total += __shfl_xor_sync(WARP, total, distance);
    if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32][i] = total;
  }
  __syncthreads();
  if (threadIdx.x < POSE) {
    double total = 0;
    for (int warp = 0; warp < 8; ++warp) total += warps[warp][threadIdx.x];
    sums[Long(blockIdx.x) * POSE + threadIdx.x] = total;
  }
}

#if !FOLLOWS_RAYS
constexpr bool IS_POINT = REACH == 0;  // whether only the centre of a voxel counts

// A thread owns up to 64 voxels along z, and a warp 8 x 4 such columns. The volume is [z][y][x].
extern "C" __global__ void __launch_bounds__(256,
                                             TT_RESIDENT(sizeof(REAL) == 4 && IS_POINT ? 5 : 2))
    pose_gradient(const REAL* __restrict__ volumes, const REAL* __restrict__ projections,
                  double* sums, const Pose<REAL>* __restrict__ poses, Grid g, Long scans,
                  Long items, Long shares) {
  const OwnView block(poses, g, scans);
  const int view = block.view, lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const int across = ceil_div(g.nx, 16), down = ceil_div(g.ny, 16), layers = ceil_div(g.nz, 64);
  Pose<REAL> pose = *block.pose;
  if (!CURVED) pose.bend = 0;  // which rids the loop of its branches
  Pose<REAL> sum = {};
  for (Long tile = block.share; tile < items * layers * down * across; tile += shares) {
    const int x = tile % across * 16 + warp % 2 * 8 + lane % 8,
              y = tile / across % down * 16 + warp / 2 * 4 + lane / 8;
    const Long item = block.first_item + tile / across / down / layers;
    const int first = tile / across / down % layers * 64;
    if (x >= g.nx || y >= g.ny) continue;
    const REAL* image = settled(projections + (item * g.views + view) * g.nv * g.nu);
    const REAL* voxel = volumes + ((item * g.nz + first) * g.ny + y) * g.nx + x;
    Pose<REAL> own = {};  // for a point, its z and constant parts will do, as x and y are fixed
#pragma unroll(IS_POINT ? 2 : 1)
    for (int z = first; z < min(first + 64, g.nz); ++z, voxel += Long(g.ny) * g.nx) {
      Walk::add_derivative(IS_POINT ? own : sum, pose, g, voxel_centre<REAL>(g, x, y, z), *voxel,
                           Patch::whole(g),
                           [&](int u, int v) { return __ldg(image + (INDEX(v) * g.nu + u)); });
    }
    if (!IS_POINT) continue;
    const Vec<REAL> p = voxel_centre<REAL>(g, x, y, 0);
    auto add = [&](Affine<REAL>& f, Affine<REAL> part) {
      f = {f.x + p.x * part.constant, f.y + p.y * part.constant, f.z + part.z,
           f.constant + part.constant};
    };
    add(sum.column, own.column), add(sum.row, own.row), add(sum.scale, own.scale),
        add(sum.depth, own.depth);
    sum.bend += own.bend, sum.lift += own.lift;
  }
  store_sum(sum, sums);
}
#else
// A thread owns one piece of a ray. A tile is 256 pixels, `lanes` of them along the axis that
// `Spread` gives the lanes.
extern "C" __global__ void __launch_bounds__(256, TT_RESIDENT(sizeof(REAL) == 4 ? 5 : 2))
    pose_gradient(const REAL* __restrict__ volumes, const REAL* __restrict__ projections,
                  double* sums, const Pose<REAL>* __restrict__ poses, Grid g, Long scans,
                  Long items, Long shares, Spread spread, int lanes) {
  const OwnView block(poses, g, scans);
  const int rows = spread.in_columns ? lanes : 256 / lanes, columns = 256 / rows;
  const int across = ceil_div(g.nu, columns), down = ceil_div(g.nv, rows);
  const int along = threadIdx.x % lanes, beside = threadIdx.x / lanes;
  const Box<INDEX> box = spread.box(g);
  Pose<REAL> sum = {};
  for (Long job = block.share; job < items * down * across * spread.pieces; job += shares) {
    const Long tile = job >> (__ffs(spread.pieces) - 1),
               item = block.first_item + tile / across / down;
    const int u = tile % across * columns + (spread.in_columns ? beside : along),
              v = tile / across % down * rows + (spread.in_columns ? along : beside);
    if (u >= g.nu || v >= g.nv) continue;
    const REAL* volume = settled(volumes + item * g.nx * g.ny * g.nz - box.first_offset());
    const Vec<REAL> direction = block.pose->ray(g, u, v).direction;
    add_ray<Walk>(sum, *block.pose, g,
                  box.piece(direction, job & (spread.pieces - 1), spread.pieces), u, v,
                  projections[((item * g.views + block.view) * g.nv + v) * g.nu + u],
                  [&](INDEX at) { return __ldg(volume + at); });
  }
  store_sum(sum, sums);
}
#endif
