// A planar scan keeps row v's rays within slice v, so every slice of every batch item is the same
// 2D problem: an "image". One walk serves a group of WIDTH images, interleaved in packs of PACK.
// Constants: WIDTH, and MODEL.
#pragma once

#include "../pencil.h"
#include "../sharing.h"
#include "../strip.h"
#include "../tuned.h"

namespace tt {

constexpr int PACKS = WIDTH / PACK;

// With footprints, a row has the share 1 / (rise nearness) of a voxel's shadow on the rows. This is
// the pixel's own factor over that rise, which leaves the cell its nearness for a weight.
TT_INLINE float unit_in_slice(const Pose<float>& pose, const Grid& g, int u) {
  return Footprint::length(pose, g, u, 0) / fabsf(pose.row.z);
}

// Where a lane's row of one walk begins in projections of shape [item][view][v][u], or -1. To
// `Sharing`, each image is an item.
template <class View>
TT_INLINE Long row_of(const Group& group, const View* table, const Grid& g, int walk, int lane) {
  const Long image = group.item(lane);
  const int view = group.view(table, walk, lane);
  if (image < 0 || view < 0) return -1;
  const Long item = g.nv == 1 ? image : image / g.nv;
  return ((item * group.all.views + view) * g.nv + (image - item * g.nv)) * g.nu;
}

}  // namespace tt
