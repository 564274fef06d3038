// One walk through the geometry serves WIDTH sums, which are called its lanes. Constant: WIDTH.
//
// The lanes are items of the batch, or else turns of one volume about z. In a symmetric scan, the
// volume turned k times and seen in the view that is walked gives another view of the volume
// itself: see torch_tigre/_backends/symmetry.py. The data of all the lanes is stored side by side,
// as a pack, and one instruction moves it.
#pragma once

#include "device.h"

namespace tt {

constexpr int PACK = WIDTH < 4 ? WIDTH : 4;  // no load moves more than four floats
using Pack = Items<PACK>;

// What the lanes of one launch stand for. Packed by torch_tigre/_backends/cuda/sharing.py.
// `Grid::views` counts the views that the launch walks.
struct Sharing {
  Long items;            // of each scan
  Long first_item;       // the first of each scan's items that these walks serve
  unsigned groups;       // of each scan. A group is the items that share their walks.
  unsigned first_group;  // of those in hand
  int views;             // in the projections of one item
  int first_walk;        // of those in hand
  int listed;  // rows in the table of views, if a list of each lane's view follows them, or else 0
  int step;    // quarter turns from one lane to the next, or 0 if the lanes are items
  int adds;    // whether the target already holds a part of the sum
  int size;    // items in a group

  TT_INLINE int turn() const { return WIDTH == 2 || WIDTH == 4 ? step : 0; }
};

// The lanes of the group at `place` among those in hand.
struct Group {
  const Sharing& all;
  Long first, end;      // items of the whole batch
  unsigned first_walk;  // as a row of the table of views

  TT_INLINE Group(const Sharing& sharing, unsigned place) : all(sharing) {
    place += all.first_group;
    const unsigned scan =
        place < all.groups ? 0 : place / all.groups;  // one scan needs no division
    first = scan * all.items + all.first_item + Long(place - scan * all.groups) * all.size;
    end = (scan + 1) * all.items, first_walk = scan * all.views + all.first_walk;
  }

  // A lane's item, or -1 if it has none.
  TT_INLINE Long item(int lane) const {
    return all.turn() ? first : first + lane < end ? first + lane : -1;
  }

  // A lane's view in one of the walks in hand, or -1 if it has none.
  template <class View>
  TT_INLINE int view(const View* table, int walk, int lane) const {
    walk += all.first_walk;
    if (!all.listed) return walk;
    return int(reinterpret_cast<const float*>(table + all.listed)[walk * WIDTH + lane]);
  }

  // Both of those, as an image of projections that are [item][view][v][u], or -1.
  template <class View>
  TT_INLINE Long image(const View* table, int walk, int lane) const {
    const int own = view(table, walk, lane);
    return own < 0 || item(lane) < 0 ? -1 : item(lane) * all.views + own;
  }
};

// Most rays miss a thin slab, so a sum of zero is not added.
TT_INLINE void put(float* target, float value, bool adds) {
  if (!adds) {
    *target = value;
  } else if (value != 0) {
    *target += value;
  }
}

// Stores sums[r][k] at the pixel (u + k, row(r)) of each lane's image, if the panel has that pixel.
template <int DOWN, int ACROSS, class Row, class View>
TT_INLINE void store_pixels(const Pack* sums, int u, Row row, float* projections, const Grid& g,
                            const Group& group, const View* table, int walk) {
#pragma unroll
  for (int lane = 0; lane < WIDTH; ++lane) {
    const Long image = group.image(table, walk, lane);
#pragma unroll
    for (int i = 0; i < DOWN * ACROSS; ++i) {
      const int v = row(i / ACROSS), column = u + i % ACROSS;
      if (image >= 0 && v < g.nv && column < g.nu) {
        put(projections + (image * g.nv + v) * g.nu + column, sums[i].item[lane], group.all.adds);
      }
    }
  }
}

// A cell of the xy plane, by its indices.
struct Cell {
  int x, y;

  // After so many quarter turns about the middle of nx x ny cells. An odd number needs nx == ny.
  TT_INLINE Cell turned(int quarters, int nx, int ny) const {
    const Cell once = quarters & 1 ? Cell{nx - 1 - y, x} : *this;
    return quarters & 2 ? Cell{nx - 1 - once.x, ny - 1 - once.y} : once;
  }

  // The first cell of the square of `side` cells that this one begins, once that is turned.
  TT_INLINE Cell turned_square(int side, int quarters, const Grid& g) const {
    return turned(quarters, g.nx + 1 - side, g.ny + 1 - side);
  }
};

// The cells from which the turns reach every other: a quadrant, a half, or the whole plane.
struct Sector {
  int nx, ny;

  TT_INLINE Sector(const Grid& g, const Sharing& s)
      : nx(s.turn() == 1 ? (g.nx + 1) / 2 : g.nx), ny(s.turn() ? (g.ny + 1) / 2 : g.ny) {}

  // An odd size has a middle row, some of which is reached from elsewhere in the sector.
  TT_INLINE bool owns(Cell c, const Grid& g, const Sharing& s) const {
    if (c.x >= nx || c.y >= ny) return false;
    if (!s.turn() || 2 * c.y + 1 < g.ny) return true;
    return s.turn() == 1 ? 2 * c.x + 1 == g.nx : 2 * c.x + 1 <= g.nx;
  }
};

// Backprojects into N packs of sums for one cell of the sector, without atomics.
//
// gather(quarters, sums) adds all the walks at the place to which so many turns take the cell.
// There, lane k belongs to the cell that is k steps further round. So the lanes move down by one
// from each place to the next, and a cell's sum stays in this thread's registers until it is whole.
// store(sums, lane, cell, adds) writes one lane of the sums.
template <int N, class Gather, class Store>
TT_INLINE void backproject(Cell own, const Grid& g, const Sharing& s, Gather gather, Store store) {
  const int step = s.turn();
  const bool open = WIDTH == 2 && step == 1;  // the lanes do not go all the way round
  Pack sums[N] = {};
  auto write = [&](int lane, int quarters, bool adds) {
    const bool is_centre = 2 * own.x + 1 == g.nx && 2 * own.y + 1 == g.ny;  // its own turns
    if (Sector(g, s).owns(own, g, s) && !(is_centre && quarters)) {
      store(sums, lane, own.turned(quarters, g.nx, g.ny), adds);
    }
  };
#pragma unroll 1
  for (int quarters = 0; quarters < 4; quarters += step) {
    gather(quarters, sums);
    if (!step) break;
    if (open) write(0, quarters, s.adds);
    for (int n = 0; n < N; ++n) {
      const float leaving = open ? 0 : sums[n].item[0];
      for (int k = 0; k < PACK; ++k) sums[n].item[k] = k + 1 < PACK ? sums[n].item[k + 1] : leaving;
    }
  }
#pragma unroll
  for (int k = 0; k < PACK; ++k) {
    if (!open || k == 0) write(k, k * step, s.adds || open);
  }
}

// The same for a column of N voxels from slice z, which are APART slices from each other.
template <int N, int APART, class Gather>
TT_INLINE void backproject_column(float* volumes, unsigned place, Cell own, int z, const Grid& g,
                                  const Sharing& s, Gather gather) {
  backproject<N>(own, g, s, gather, [&](const Pack* sums, int lane, Cell cell, bool adds) {
    const Long item = Group(s, place).item(lane);
    float* voxel = volumes + ((item * g.nz + z) * g.ny + cell.y) * g.nx + cell.x;
#pragma unroll
    for (int n = 0; n < N; ++n, voxel += Long(APART) * g.ny * g.nx) {
      if (item >= 0 && z + n * APART < g.nz) put(voxel, sums[n].item[lane], adds);
    }
  });
}

}  // namespace tt
