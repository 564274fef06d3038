// A planar scan keeps row v's rays within slice v, so every slice of every batch item is the same
// 2D problem: an "image". One walk serves a group of WIDTH images, interleaved in packs of PACK.
// Constants: WIDTH, and MODEL.
#pragma once

#include "../pencil.h"
#include "../strip.h"
#include "../tuned.h"

namespace tt {

constexpr int PACK = WIDTH < 4 ? WIDTH : 4, PACKS = WIDTH / PACK;
using Pack = Items<PACK>;

// A group's images share one table of views, so each scan of a batch begins a new group.
struct Groups {
  unsigned first;     // of those in hand
  unsigned per_scan;  // the last of them may not be full
  Long images;        // of each scan
};

// The images [first, end) of the group at `place` among those in hand.
struct Group {
  Long first, end;
  unsigned first_view;

  TT_INLINE Group(const Groups& all, unsigned place, const Grid& g) {
    const unsigned scan = (all.first + place) / all.per_scan;
    first = scan * all.images + Long((all.first + place) % all.per_scan) * WIDTH;
    end = (scan + 1) * all.images, first_view = scan * g.views;
  }
};

// Where an image's row of one view begins in projections of shape [item][view][v][u].
TT_INLINE Long row_of(const Grid& g, Long image, int view) {
  return ((image / g.nv * g.views + view) * g.nv + image % g.nv) * g.nu;
}

}  // namespace tt
