// A voxel-driven model from volumes to an upright panel, as a gather: no atomics, the same bits on
// every run. Constants: those of rows.h; MODEL; SPAN, NEAR and UNROLL.
//
// A warp owns 32 RAYS rows of SPAN detector columns. Its lanes first try 32 cells in and beside
// their strip, slab by slab, and list those in it; then every lane sums, for each of its rows, the
// few slices of each cell that land near it. The volume is [y][x][pitch].
#include "rows.h"
#include "visits.h"

using namespace tt;

constexpr int STRETCH = 32;  // slabs that the warps of a block take between two barriers

// A cell has weights in only a few of the columns. So the cells are sorted into bins by the first
// of those, and each is added to NEAR columns. The last bin is for those that are wider.
constexpr int BINS = NEAR < SPAN ? SPAN - NEAR + 2 : 1;

// `columns` has a bit for each column in which a cell has a weight.
TT_INLINE int bin_of(unsigned columns) {
  const int first = min(__ffs(columns) - 1, SPAN - NEAR);
  return columns >> first >> NEAR ? BINS - 1 : first;
}

// Adds a list of cells, which has `counts` of them for each bin in turn.
template <int TAPS>
TT_INLINE void add_cells(const Visit* list, const int* counts, const Pack* volume,
                         const float* rows, const Grid& g, Pack* sums) {
#pragma unroll
  for (int bin = 0; bin < BINS; ++bin) {
    const int first = bin + 1 < BINS ? bin : 0, end = bin + 1 < BINS ? bin + NEAR : SPAN;
#pragma unroll(TAPS ? UNROLL : 1)
    for (int left = counts[bin]; left > 0; --left) {
      const Visit cell = *list++;
#pragma unroll
      for (int r = 0; r < RAYS; ++r) {
        const Pack total = cell.resample<TAPS>(volume, rows[r], g);
#pragma unroll
        for (int c = first; c < end; ++c) sums[r * SPAN + c].add(total, cell.weights[c]);
      }
    }
  }
}

// Whether any of a stretch of slabs may reach the 32 RAYS rows from `first_row`. Most do not, if
// the slices in hand are few. Each lane tries the cells at both ends of one slab's share of the
// strip.
TT_INLINE bool may_reach(const Strip<SPAN>& strip, int group, int first_row, const Grid& g) {
  const float i = min(group + int(threadIdx.x), strip.slabs - 1) - strip.slabs / 2;
  float low = 1e30f, high = -1e30f;
  for (int corner = 0; corner < 4; ++corner) {
    const float j = strip.first_cell(i) + (corner & 1) * (strip.width - 1);
    const float slice = corner & 2 ? g.bottom + g.nz - 0.5f : g.bottom - 0.5f;
    const float scale = strip.scale(i, j);
    const float row = fmaf(slice, strip.rise, strip.row(i, j)) * reciprocal(scale);
    // A `Curl` takes up to a twentieth off a row's distance from the level one.
    const float slack = scale > 0 ? 1.01f + (strip.bend != 0 ? 0.05f : 1e-5f) * fabsf(row) : 1e30f;
    low = fminf(low, row - slack), high = fmaxf(high, row + slack);
  }
  const float first = first_row - strip.level;
  return __any_sync(WARP, high > first && low < first + (32 * RAYS - 1));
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
    if (!own.exists || group >= strip.slabs || !may_reach(strip, group, own.first_row, g)) continue;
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
      // The lanes' cells get as many taps as the neediest, if that is few.
      const int own_taps = kept ? Visit::taps_for(step, g) : 0;
      const int taps = __any_sync(WARP, own_taps > 2) ? 3 : 2;
      const bool are_few = !__any_sync(WARP, own_taps > 3) && (MODEL == FOOTPRINT || g.nz > 1);
      found.place(first_row, step, are_few ? taps : own_taps, unsigned(y * g.nx + x) * pitch, g);

      unsigned columns = 0;
      for (int c = 0; c < SPAN; ++c) columns |= (kept && found.weights[c] > 0) << c;
      const int own_bin = columns ? bin_of(columns) : BINS;
      int counts[BINS], place = 0;
      for (int bin = 0; bin < BINS; ++bin) {
        const unsigned ballot = __ballot_sync(WARP, own_bin == bin);
        counts[bin] = __popc(ballot);
        place += own_bin > bin ? counts[bin] : own_bin == bin ? rank(ballot, lane) : 0;
      }
      if (columns) list[place] = found;
      __syncwarp();
      if (!are_few) {
        add_cells<0>(list, counts, volume, rows, g, sums);
      } else if (taps == 2) {
        add_cells<2>(list, counts, volume, rows, g, sums);
      } else {
        add_cells<3>(list, counts, volume, rows, g, sums);
      }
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
