// For a voxel-driven model on an upright panel: the cells of the xy plane that COUNT detector
// columns see. Constant: MODEL.
//
// In FDK's model their centres lie between the lines of the columns on either side. With footprints
// they reach between the lines of the columns' outer edges.
#pragma once

#include "cast.h"
#include "tuned.h"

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
  float level, bend, rise;      // the last is the row's slope along z
  float side;                   // the column of either line on that panel
  float at[2], slope[2];        // of the two lines
  float margin;                 // in cells, beyond either

  Strip() = default;

  TT_INLINE Strip(const Pose<float>& pose, const Grid& g, int u) {
    const Tangent panel(pose, g, u + 0.5f * (COUNT - 1));
    const Arc edge(0.5f * (COUNT + (MODEL == FDK)), pose.bend);
    level = panel.level, bend = pose.bend, rise = pose.row.z,
    side = edge.sine * reciprocal(edge.cosine);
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
    // A cell reaches half of 1 + |slope| across a line. It spans at most 0.1 rad at the source, so
    // its linear shadow is at most 1 / 0.95 times as long as that.
    margin = MODEL == FDK ? 0 : 0.53f * (1 + fmaxf(fabsf(slope[0]), fabsf(slope[1])));
    const float apart = fabsf(at[1] - at[0]) + fabsf(slope[1] - slope[0]) * (slabs / 2 + 1);
    width = int(fminf(apart + 2 * margin, cells - 1)) + 1;
  }

  // The first of `width` cells that hold all of slab i's share, and lie within the volume.
  TT_INLINE float first_cell(float i) const {
    const float low = fminf(fmaf(i, slope[0], at[0]), fmaf(i, slope[1], at[1]));
    return clamp(ceilf(low - margin), float(-(cells / 2)), float(cells - cells / 2 - width));
  }

  // A cell's weight for each column, and the factor that takes `row` to rows from `level`. Returns
  // whether the cell is in the strip: otherwise they mean nothing.
  TT_INLINE bool weigh(float i, float j, float* weights, float& nearness) const {
    if (MODEL == FOOTPRINT) return weigh_footprint(i, j, weights, nearness);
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

  TT_INLINE bool weigh_footprint(float i, float j, float* weights, float& nearness) const {
    const Cast cast = Cast::of({column.per_slab, column.per_cell, column(i, j)},
                               {scale.per_slab, scale.per_cell, scale(i, j)}, bend);
    nearness = cast.nearness;
    const bool is_seen =
        cast.across.shares<COUNT>(0.5f * (1 - COUNT), nearness * nearness, weights);
    // A `Curl` holds only near the middle, and no cell of the strip is further out than this.
    const bool is_near = fabsf(column(i, j)) * bend < 0.3f * scale(i, j);
    return is_seen && is_near;
  }
};

}  // namespace tt
