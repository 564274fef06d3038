// How the forward kernels for upright panels share out the pixels. Constants: WIDTH; RAYS a thread;
// COLUMNS and VIEWS a block; SWEEP.
//
// A warp owns 32 RAYS rows of `span` detector columns. The warps of a block keep in step to share
// L1, and SWEEP blocks of neighbouring views start together to share L2.
#pragma once

#include "../sharing.h"

namespace tt {

struct OwnRows {
  unsigned place;  // of the group
  int walk, u, first_row;
  bool exists;

  TT_INLINE OwnRows(const Grid& g, int span = 1) {
    Digits block;
    walk = block.next(SWEEP) * VIEWS;
    u = (block.next(ceil_div(g.nu, COLUMNS * span)) * COLUMNS + threadIdx.y) * span;
    walk += block.next(ceil_div(g.views, SWEEP * VIEWS)) * SWEEP * VIEWS + threadIdx.z;
    first_row = block.next(ceil_div(g.nv, 32 * RAYS)) * 32 * RAYS;
    place = block.rest;
    exists = u < g.nu && walk < g.views;
  }

  TT_INLINE bool block_exists(const Grid& g) const { return walk - int(threadIdx.z) < g.views; }
  TT_INLINE int row(int ray) const { return first_row + 32 * ray + threadIdx.x; }

  template <class View>
  TT_INLINE const View& view(const View* table, const Grid& g, const Sharing& sharing) const {
    return table[Group(sharing, place).first_walk + min(walk, g.views - 1)];
  }

  // `sums` is [ray][ACROSS].
  template <int ACROSS, class View>
  TT_INLINE void store(const Pack* sums, float* projections, const View* table, const Grid& g,
                       const Sharing& sharing) const {
    if (!exists) return;
    store_pixels<RAYS, ACROSS>(
        sums, u, [&](int ray) { return row(ray); }, projections, g, Group(sharing, place), table,
        walk);
  }
};

}  // namespace tt
