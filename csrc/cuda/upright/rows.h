// How the forward kernels for upright panels share out the pixels. Constants: RAYS a lane; COLUMNS
// and VIEWS a block; SWEEP.
//
// A warp owns 32 RAYS rows of `span` detector columns. The warps of a block keep in step to share
// L1, and SWEEP blocks of neighbouring views start together to share L2.
#pragma once

#include "../device.h"

namespace tt {

struct OwnRows {
  Long item;
  int view, u, first_row;
  bool exists;

  TT_INLINE OwnRows(const Grid& g, int span = 1) {
    Digits block;
    view = block.next(SWEEP) * VIEWS + threadIdx.z;
    u = (block.next(ceil_div(g.nu, COLUMNS * span)) * COLUMNS + threadIdx.y) * span;
    view += block.next(ceil_div(g.views, SWEEP * VIEWS)) * SWEEP * VIEWS;
    first_row = block.next(ceil_div(g.nv, 32 * RAYS)) * 32 * RAYS;
    item = block.rest;
    exists = u < g.nu && view < g.views;
  }

  TT_INLINE int row(int ray) const { return first_row + 32 * ray + threadIdx.x; }

  TT_INLINE void store(float* projections, const Grid& g, int ray, int column, float value) const {
    if (exists && row(ray) < g.nv && u + column < g.nu) {
      projections[((item * g.views + view) * g.nv + row(ray)) * g.nu + u + column] = value;
    }
  }
};

}  // namespace tt
