// For the transposes on upright panels, in which a warp owns one cell of the xy plane: the detector
// columns whose lines pass through that cell. Constants: MODEL; TILE_X and TILE_Y warps a block;
// PATCH.
#pragma once

#include "../pencil.h"
#include "../sharing.h"

namespace tt {

// This warp's cell. Blocks are taken in squares of PATCH x PATCH, whose shadows share L2.
TT_INLINE Cell own_cell(Digits& block, const Sector& sector) {
  Cell own;
  own.x = block.next(PATCH) * TILE_X + threadIdx.y;
  own.y = block.next(PATCH) * TILE_Y + threadIdx.z;
  own.x += block.next(ceil_div(sector.nx, PATCH * TILE_X)) * PATCH * TILE_X;
  own.y += block.next(ceil_div(sector.ny, PATCH * TILE_Y)) * PATCH * TILE_Y;
  return own;
}

// One column's line in the cell. The ray that is a rows from the level row is a h above the source,
// where h runs from middle - span / 2 to middle + span / 2 across the cell.
struct Chord {
  bool exists;
  unsigned column;  // where its rays begin, in projections that are [view][u][v]
  float share;      // of a slab, or in Joseph's model the weight of the cell
  float middle, span, source_z, level_row;
};

// Calls take(chord) in every lane, for 32 pairs of a view and a column at a time. `reach` bounds
// the number of columns that cross one cell in one view.
template <class Take>
TT_INLINE void for_chords(const Pencil* pencils, const Grid& g, int reach, Cell cell, Take take) {
  const float cell_x = cell.x - g.nx / 2, cell_y = cell.y - g.ny / 2;
  int view = threadIdx.x / reach, column = threadIdx.x % reach;
  for (int pairs = g.views * reach; pairs > 0; pairs -= 32) {
    const Pencil pencil = pencils[min(view, g.views - 1)];
    int u, last;
    pencil.shadow(g, cell_x, cell_y, u, last);
    u = min(u, g.nu) + column;
    const Line line(pencil, g, u);
    const float i = line.along_x ? cell_x : cell_y, j = line.along_x ? cell_y : cell_x;
#if MODEL == JOSEPH  // one sample, in the middle of the slab
    const float a = 0.5f, b = 0.5f;
    const float share = hat(fmaf(line.minor, i + 0.5f, fmaf(-line.major, j + 0.5f, line.offset)) *
                            reciprocal(line.major));
#else
    const float a = line.before(i, j), b = line.before(i, j + 1), share = fabsf(a - b);
#endif
    const float source = line.along_x ? pencil.source_x : pencil.source_y;
    const float per_slab = pencil.dz_per_v * reciprocal(line.along_x ? line.major : -line.major);
    take(Chord{view < g.views && u <= last && share > 1e-15f, (unsigned(view) * g.nu + u) * g.nv,
               share, (i - source + 0.5f * (a + b)) * per_slab, fabsf(a - b) * fabsf(per_slab),
               pencil.source_z, pencil.level_row});
    view += 32 / reach, column += 32 % reach;
    if (column >= reach) view += 1, column -= reach;
  }
}

}  // namespace tt
