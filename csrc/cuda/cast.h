// The footprint model on an upright panel, where the voxels of a cell share their columns, and cast
// boxes on the rows that meet end to end. torch_tigre/_backends/cuda/footprint.py checks for that.
#pragma once

#include "../models/footprint.h"
#include "arc.h"

namespace tt {

// A cell's shadow on the columns. It is made from two functions of the cell on a `Tangent` panel,
// each given as its two slopes and its value. A `Curl` counts from that panel's column `middle`.
struct Cast {
  Trapezoid<float> across;
  float nearness;  // takes the function for the row to rows. Its square is the cell's weight.

  static TT_INLINE Cast of(Vec<float> column, Vec<float> scale, float bend, float middle = 0) {
    float nearness = reciprocal(scale.z), at = column.z * nearness, stretch = nearness;
    const float a = fabsf(fmaf(-at, scale.x, column.x)), b = fabsf(fmaf(-at, scale.y, column.y));
    if (bend != 0) {
      const Curl curl(at - middle, bend);
      at = fmaf(at - middle, curl.column, middle);
      nearness *= curl.row, stretch = nearness * curl.row;
    }
    return {{at, a * stretch, b * stretch}, nearness};
  }

  // Calls visit(column, share) for the columns that it overlaps among [0, count).
  template <class Visit>
  TT_INLINE void for_columns(int count, Visit visit) const {
    int u = 0;
    across.cover(u, count);
    float before = across.area(u - 0.5f);
#pragma unroll 1
    for (; u < count; ++u) {
      const float after = across.area(u + 0.5f);
      visit(u, fmaxf(after - before, 0));
      before = after;
    }
  }
};

// A box of `length` whose ends lie at these places, among cells of length 1. These are its shares
// of the cells that hold its ends, and any between those are whole. Within one cell the shares add
// up to `length` exactly, which the difference of two rounded places would not.
struct Ends {
  float low, high;

  TT_INLINE Ends(Split begin, Split end, float length) {
    high = fminf(end.fraction, length), low = fminf(1 - begin.fraction, length - high);
  }
};

}  // namespace tt
