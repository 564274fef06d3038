// A planar scan keeps row v's rays within slice v, so every slice of every batch item is the same
// 2D problem: an "image". One walk serves a group of WIDTH images, interleaved in packs of PACK.
// Constants: WIDTH, and MODEL.
#pragma once

#include "model.h"
#include "pencil.h"
#include "strip.h"

namespace tt {

constexpr int PACK = WIDTH < 4 ? WIDTH : 4, PACKS = WIDTH / PACK;
using Pack = Items<PACK>;

// An image's number, if the groups in hand begin with the image `first`.
TT_INLINE Long image_of(Long first, unsigned group, int index) {
  return first + Long(group) * WIDTH + index;
}

// Where an image's row of one view begins in projections of shape [item][view][v][u].
TT_INLINE Long row_of(const Grid& g, Long image, int view) {
  return ((image / g.nv * g.views + view) * g.nv + image % g.nv) * g.nu;
}

}  // namespace tt
