// For the forward kernels in which a thread owns a ray, and the lanes of a warp run along v.
// Constants: WIDTH; PIXELS and VIEWS a block; SWEEP.
//
// The volume is [y][x][pitch] with two zeros all round, so the inner loops have no bounds to check.
// The lanes of a warp take each step together, which keeps their reads in a few cache lines.
#pragma once

#include "sharing.h"

namespace tt {

// The step at which the last of a warp's lanes begins, if each takes the steps [first, end).
TT_INLINE int warp_latest(int first, int end) {
  return -warp_least(first < end ? -first : 1 << 30);
}

// Calls body() for the steps [first, end). Lanes that begin early catch up with the latest first.
template <int AT_ONCE, class Body>
TT_INLINE void in_step(int first, int end, Body body) {
  const int early = max(min(warp_latest(first, end), end) - first, 0);
#pragma unroll 1
  for (int left = early; left > 0; --left) body();
  __syncwarp();
#pragma unroll AT_ONCE
  for (int left = end - first - early; left > 0; --left) body();
}

// A minor axis of a ray within one slab, for Siddon's model.
struct Minor {
  float share;  // of the slab before the ray meets the next face
  int stride;   // to the cell beyond that face
  float& face;  // which goes up by `step` when it is met
  float step = 1;

  // Moves on if the ray meets the face within this slab. The compiler would take two more selects.
  TT_INLINE void advance(int& offset) const {
    asm("{ .reg .pred p; setp.lt.ftz.f32 p, %2, 0f3F800000; @p add.s32 %0, %0, %3; "
        "@p add.ftz.f32 %1, %1, %4; }"
        : "+r"(offset), "+f"(face)
        : "f"(share), "r"(stride), "f"(step));
  }
};

// Adds the up to three voxels that a ray crosses in a slab, and moves `offset` to the last of them.
TT_INLINE void cross_slab(const Pack* volume, int& offset, Minor b, Minor c, Pack& sum) {
  const float early = fminf(b.share, c.share), late = fmaxf(b.share, c.share);
  const int second = offset + (b.share < c.share ? b.stride : c.stride);
  // It pays to skip a load of weight zero only if the load is a wide one.
  sum.add(volume[offset].load(), early);
  if (WIDTH == 1 || early < 1) sum.add(volume[second].load(), late - early);
  b.advance(offset);
  c.advance(offset);
  if (WIDTH == 1 || late < 1) sum.add(volume[offset].load(), 1 - late);
}

// ceil_div by a power of two.
TT_INLINE int tiles_of(int count, int size) { return ((count - 1) >> (__ffs(size) - 1)) + 1; }

// Stores project(volume, box, view, u, v) for this thread's pixel. A block has PIXELS pixels of
// VIEWS views. SWEEP blocks of neighbouring views start together to share L2.
template <class Voxel, class View, class Project>
TT_INLINE void project_own_ray(const Voxel* volumes, float* projections, const View* table,
                               const Grid& g, const Sharing& sharing, int pitch, Project project) {
  Digits block;
  int walk = block.next(SWEEP) * VIEWS + threadIdx.z;
  const int u = block.next(tiles_of(g.nu, blockDim.y)) * blockDim.y + threadIdx.y;
  walk += block.next(ceil_div(g.views, VIEWS * SWEEP)) * VIEWS * SWEEP;
  const int v = block.next(tiles_of(g.nv, blockDim.x)) * blockDim.x + threadIdx.x;
  if (walk >= g.views) return;  // a whole warp at a time
  const Box<int> box(g, pitch, pitch * (g.nx + 4), 1);
  const Voxel* volume = volumes + Long(block.rest) * box.y.stride * (g.ny + 4) +
                        2 * (box.x.stride + box.y.stride + 1) - box.first_offset();
  const View& view = table[Group(sharing, block.rest).first_walk + walk];
  // One number takes fewer registers through the walk than the two that it comes from.
  const int pixel = settled(u < g.nu && v < g.nv ? unsigned(v * g.nu + u) : ~0u);
  const Pack sum = project(volume, box, view, min(u, g.nu - 1), min(v, g.nv - 1));
  const Group group(sharing, settled(block.rest));  // anew, so that the walk has its registers
  for (int lane = 0; lane < WIDTH; ++lane) {
    const Long image = group.image(table, walk, lane);
    if (pixel >= 0 && image >= 0) {
      put(projections + image * g.nv * g.nu + pixel, sum.item[lane], sharing.adds);
    }
  }
}

}  // namespace tt
