// For the voxel-driven model on an upright panel: the cells of the xy plane whose centres land
// within a pixel of COUNT detector columns. They lie between the lines of the columns on either
// side.
#pragma once

#include "window.h"

namespace tt {

template <int COUNT>
struct Strip {
  bool along_x;
  int slabs, cells;  // along the major and the minor axis
  int width;         // the most cells in one slab
  // Functions of (slab, cell) in centred coordinates, with the column counted from the middle one.
  struct Linear {
    float per_slab, per_cell, constant;
    TT_INLINE float operator()(float i, float j) const {
      return fmaf(per_slab, i, fmaf(per_cell, j, constant));
    }
  } column, row, scale, depth;
  float at[2], slope[2];  // of the two lines

  TT_INLINE Strip(const Pose<float>& pose, const Grid& g, int u) {
    const Affine<float> own = shifted(pose.column, pose.scale, u + 0.5f * (COUNT - 1));
    along_x = fabsf(own.y) >= fabsf(own.x);
    slabs = along_x ? g.nx : g.ny, cells = along_x ? g.ny : g.nx;
    auto linear = [&](Affine<float> a) {
      return Linear{along_x ? a.x : a.y, along_x ? a.y : a.x, a({0.5f, 0.5f, 0.5f})};
    };
    column = linear(own), row = linear(pose.row), scale = linear(pose.scale),
    depth = linear(pose.depth);
    for (int k = 0; k < 2; ++k) {
      const float side = (k - 0.5f) * (COUNT + 1),
                  inverse = -1 / fmaf(side, scale.per_cell, column.per_cell);
      at[k] = fmaf(side, scale.constant, column.constant) * inverse;
      slope[k] = fmaf(side, scale.per_slab, column.per_slab) * inverse;
    }
    width =
        int(fminf(fabsf(at[1] - at[0]) + fabsf(slope[1] - slope[0]) * (slabs / 2 + 1), cells - 1)) +
        1;
  }

  // The first of `width` cells that hold all of slab i's share, and lie within the volume.
  TT_INLINE float first_cell(float i) const {
    const float low = fminf(fmaf(i, slope[0], at[0]), fmaf(i, slope[1], at[1]));
    return clamp(ceilf(low), float(-(cells / 2)), float(cells - cells / 2 - width));
  }

  // A cell's weight for each column. Returns whether any is not zero.
  TT_INLINE bool weigh(float i, float j, float* weights) const {
    const float at = column(i, j) * reciprocal(scale(i, j)),
                weight = reciprocal(depth(i, j) * depth(i, j));
    for (int c = 0; c < COUNT; ++c)
      weights[c] = weight * hat(COUNT > 1 ? at + (0.5f * (COUNT - 1) - c) : at);
    return fabsf(at) < 0.5f * (COUNT + 1);
  }
};

}  // namespace tt
