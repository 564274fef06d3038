// A voxel-driven model from volumes to an upright panel, as a gather: no atomics, the same bits on
// every run. Constants: those of rows.h; MODEL; SPAN and STRETCH.
//
// A warp owns 32 RAYS rows of SPAN detector columns. Its lanes first try 32 cells in and beside
// their strip, slab by slab, and list those in it; then every lane sums, for each of its rows, the
// few slices of each cell that land near it. The volume is [y][x][pitch]. The warps of a block take
// STRETCH slabs between two barriers.
#include "rows.h"
#include "visits.h"

using namespace tt;

// A cell has weights in only a few of the columns. So the cells are sorted by the first of those,
// and each is added to NEAR columns, unless it is too wide for that.
constexpr int NEAR = SPAN < WINDOW ? SPAN : WINDOW;

// Adds the listed cells of the lanes in `chosen` to COUNT columns from FIRST on.
template <int FIRST, int COUNT>
TT_INLINE void add_cells(unsigned chosen, const Visit* list, const Pack* volume, const float* rows,
                         const Grid& g, Pack* sums) {
#pragma unroll 1
  while (chosen) {
    const int lane = 31 - __clz(chosen);
    chosen ^= 1u << lane;
    const Visit cell = list[lane];
    Pack totals[RAYS];
    cell.resample(volume, rows, g, totals);
    for (int r = 0; r < RAYS; ++r) {
      for (int c = FIRST; c < FIRST + COUNT; ++c)
        sums[r * SPAN + c].add(totals[r], cell.weights[c]);
    }
  }
}

// `columns` has a bit for each in which this lane's cell has a weight.
template <int FIRST>
TT_INLINE void add_from(unsigned columns, const Visit* list, const Pack* volume, const float* rows,
                        const Grid& g, Pack* sums) {
  if constexpr (FIRST + NEAR <= SPAN && NEAR < SPAN) {
    const bool fits = columns && !(columns & ~((1u << FIRST + NEAR) - (1u << FIRST)));
    add_cells<FIRST, NEAR>(__ballot_sync(WARP, fits), list, volume, rows, g, sums);
    add_from<FIRST + 1>(fits ? 0 : columns, list, volume, rows, g, sums);
  } else {
    add_cells<0, SPAN>(__ballot_sync(WARP, columns), list, volume, rows, g, sums);
  }
}

extern "C" __global__ void __launch_bounds__(32 * COLUMNS * VIEWS,
                                             TT_RESIDENT(BLOCKS) * 8 / (COLUMNS * VIEWS))
    voxel_forward(const Pack* __restrict__ volumes, float* projections,
                  const Pose<float>* __restrict__ poses, Grid g, Sharing sharing, int pitch) {
  __shared__ Visit lists[VIEWS][COLUMNS][32];
  Visit* list = lists[threadIdx.z][threadIdx.y];
  const int lane = threadIdx.x;
  const OwnRows own(g, SPAN);
  if (!own.block_exists(g)) return;
  const Pose<float>& pose = own.view(poses, g, sharing);
  __shared__ Strip<SPAN> strips[VIEWS][COLUMNS];  // which spares the registers
  Strip<SPAN>& strip = strips[threadIdx.z][threadIdx.y];
  if (lane == 0) strip = Strip<SPAN>(pose, g, min(own.u, g.nu - 1));
  const Pack* volume = settled(volumes + Long(own.place) * g.ny * g.nx * pitch);

  float rows[RAYS];
  Pack sums[RAYS * SPAN] = {};
  for (int r = 0; r < RAYS; ++r) rows[r] = own.row(r);
  for (int group = 0; group < max(g.nx, g.ny); group += STRETCH) {
    __syncthreads();
    if (!own.exists || group >= strip.slabs) continue;
    const int slabs = min(STRETCH, strip.slabs - group);
    for (int tried = 0; tried < slabs * strip.width; tried += 32) {
      const int slab = quotient(tried + lane, strip.width);
      const float i = group + slab - strip.slabs / 2;
      const float j = strip.first_cell(i) + (tried + lane - slab * strip.width);
      Visit found;
      float nearness;
      bool kept = strip.weigh(i, j, found.weights, nearness) && slab < slabs;
      const float step = strip.rise * nearness, reach = Visit::reach(step);
      const float first_row =
          fmaf(fmaf(g.bottom, strip.rise, strip.row(i, j)), nearness, strip.level);
      const float last_row = fmaf(g.nz - 1, step, first_row);
      kept &= fmaxf(first_row, last_row) + reach > own.first_row &&
              fminf(first_row, last_row) - reach < own.first_row + (32 * RAYS - 1);
      if (!__any_sync(WARP, kept)) continue;
      const int cell = int(j) + strip.cells / 2;
      const int x = strip.along_x ? group + slab : cell, y = strip.along_x ? cell : group + slab;
      found.place(first_row, step, unsigned(y * g.nx + x) * pitch, g);
      unsigned columns = 0;
      for (int c = 0; c < SPAN; ++c) columns |= (kept && found.weights[c] > 0) << c;
      list[lane] = found;
      __syncwarp();
      add_from<0>(columns, list, volume, rows, g, sums);
      __syncwarp();
    }
  }
  if (MODEL == FOOTPRINT) {
    for (int i = 0; i < RAYS * SPAN; ++i) {
      sums[i] = sums[i].times(Footprint::length(pose, g, own.u + i % SPAN, own.row(i / SPAN)));
    }
  }
  own.store<SPAN>(sums, projections, poses, g, sharing);
}
