// For the voxel-driven model on an upright panel: the cells of the xy plane whose centres land
// within a pixel of COUNT detector columns. They lie between the lines of the columns on either
// side.
#pragma once

#include "arc.h"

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
  } column, row, scale, depth;  // on a `Tangent`
  float level, bend;
  float side;             // the column of either line on that panel
  float at[2], slope[2];  // of the two lines

  TT_INLINE Strip(const Pose<float>& pose, const Grid& g, int u) {
    const Tangent panel(pose, g, u + 0.5f * (COUNT - 1));
    const Arc edge(0.5f * (COUNT + 1), pose.bend);
    level = panel.level, bend = pose.bend, side = edge.sine * reciprocal(edge.cosine);
    along_x = fabsf(panel.column.y) >= fabsf(panel.column.x);
    slabs = along_x ? g.nx : g.ny, cells = along_x ? g.ny : g.nx;
    auto linear = [&](Affine<float> a) {
      return Linear{along_x ? a.x : a.y, along_x ? a.y : a.x, a({0.5f, 0.5f, 0.5f})};
    };
    column = linear(panel.column), row = linear(panel.row), scale = linear(panel.scale);
    depth = linear(pose.depth);
    for (int k = 0; k < 2; ++k) {
      const float own = k ? side : -side, inverse = -1 / fmaf(own, scale.per_cell, column.per_cell);
      at[k] = fmaf(own, scale.constant, column.constant) * inverse;
      slope[k] = fmaf(own, scale.per_slab, column.per_slab) * inverse;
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

  // A cell's weight for each column, and the factor that takes `row` to rows from `level`. Returns
  // whether the cell is in the strip: otherwise they mean nothing.
  TT_INLINE bool weigh(float i, float j, float* weights, float& nearness) const {
    nearness = reciprocal(scale(i, j));
    float at = column(i, j) * nearness;
    const float weight = reciprocal(depth(i, j) * depth(i, j));
    const bool inside = fabsf(at) < side && nearness > 0;
    if (bend != 0) {
      const Curl curl(at, bend);
      at *= curl.column, nearness *= curl.row;
    }
    for (int c = 0; c < COUNT; ++c)
      weights[c] = weight * hat(COUNT > 1 ? at + (0.5f * (COUNT - 1) - c) : at);
    return inside;
  }
};

}  // namespace tt
