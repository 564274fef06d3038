// The exact transpose of upright/forward.cu, or of Joseph's model on such a scan, as a gather: no
// atomics, the same bits on every run. Constants: MODEL; WIDTH; SLICES a lane; TILE_X and TILE_Y warps a
// block; PATCH.
//
// A warp owns 32 SLICES slices of one column of voxels. Its lanes first try 32 pairs of a view and
// a detector column, one each, and queue those whose line crosses the cell; then every lane sums,
// for each of its slices, the few rays of that column that can pass through it.
//
// Projections are packs in [view][u][v], so lanes read neighbours. 
#include "../transpose.h"
#include "passages.h"

using namespace tt;

// Lays the projections out by column, each ray times its length in a slab.
extern "C" __global__ void weigh_columns(const float* __restrict__ projections, Pack* columns,
                                         const Pencil* __restrict__ pencils, Grid g,
                                         Sharing sharing) {
  transpose(columns, g.nv, g.nu, [&](Long image, int v, int u) {
    const int odd_rows = (g.nv + 1) / 2;
    if (DEAL) v = v < odd_rows ? 2 * v : 2 * (v - odd_rows) + 1;
    const Group group(sharing, unsigned(image) / g.views);
    const int walk = unsigned(image) % g.views;
    const Pencil& pencil = pencils[group.first_walk + walk];
    Pack rays;
    for (int lane = 0; lane < WIDTH; ++lane) {
      const Long own = group.image(pencils, walk, lane);
      rays.item[lane] = own < 0 ? 0 : projections[(own * g.nv + v) * g.nu + u];
    }
    return rays.times(Line(pencil, g, u).unit(g, (v - pencil.level_row) * pencil.dz_per_v));
  });
}

// A `Chord`, as the lanes need it.
struct alignas(16) Passage {
  const Pack* rays;                                  // the column, less MAGIC_BITS
  int taps;                                          // rays that can meet one slice
  float last_start;                                  // nv - taps
  float start_at, start_per_z, source_z, level_row;  // the first tap, as a share of last_start
  float inverse_span, entry, share, middle;          // entry = 0.5 - middle / span
};

// TAPS is 0 where their number is not known at compile time.
template <int TAPS>
TT_INLINE void gather(const Passage& p, float bottom, int odd_rows, Pack* sums) {
  bottom -= p.source_z;  // exact, as source_z is rounded to allow
#pragma unroll
  for (int s = 0; s < SLICES; ++s) {
    float z = bottom + 32 * s;
    float start = __fmaf_ru(unit_fma(z, p.start_per_z, p.start_at), p.last_start, MAGIC);
    const int bits = __float_as_int(start), dealt = (bits >> 1) + (bits & 1) * odd_rows;
    const Pack* const rays[2] = {p.rays + (DEAL ? dealt : bits), p.rays + (bits + odd_rows - dealt)};
    const float row = (start - MAGIC) - p.level_row;
    Pack total = {};
#pragma unroll(TAPS ? TAPS : 1)
    for (int tap = 0; tap < (TAPS ? TAPS : p.taps); ++tap) {
#if MODEL == JOSEPH
      const float miss = fmaf(row, p.middle, -0.5f) - z;
      const float weight = hat(tap ? fmaf(tap, p.middle, miss) : miss);
#else
      // The shares of the passage before the ray meets each face. For a level ray on a face one is
      // NaN, which saturates to 0: such a ray belongs to the upper slice.
      const float lower = z * p.inverse_span, upper = fmaf(z, p.inverse_span, p.inverse_span);
      const float period = reciprocal(tap ? row + tap : row);
      const float weight =
          fabsf(unit_fma(upper, period, p.entry) - unit_fma(lower, period, p.entry));
#endif
      const Pack* ray = DEAL ? (tap % 2 ? rays[1] : rays[0]) + tap / 2 : rays[0] + tap;
      if (WIDTH == 1) {
        total.add(ray->load(), weight);
      } else if (!SKIP || TAPS < 2 || tap + 1 < TAPS || weight > 0) {  // the last tap often misses
        sums[s].add(ray->load(), weight * p.share);
      }
    }
    if (WIDTH == 1) sums[s].add(total, p.share);
  }
}

// Adds every walk to a warp's slices of one cell.
TT_INLINE void gather_walks(const Pack* columns, const Pencil* pencils, const Grid& g, int reach,
                            Cell cell, int first_slice, Pack* sums) {
  __shared__ Passage queues[TILE_Y][TILE_X][32];
  Passage* queue = queues[threadIdx.z][threadIdx.y];
  const int lane = threadIdx.x, odd_rows = (g.nv + 1) / 2;
  const float bottom = first_slice + g.bottom, height = min(32 * SLICES, g.nz - first_slice);
  constexpr float SEEN = MODEL == JOSEPH ? 2 : 1;  // slices, by one sample
  for_chords(pencils, g, reach, cell, [&](const Chord& chord) {
    const float middle = chord.middle, span = chord.span, level_row = chord.level_row;
    const float rows_per_z = reciprocal(middle), low = bottom - chord.source_z;
    const float steepest = fminf(fmaxf(fabsf(low), fabsf(low + height)) / (middle - 0.5f * span),
                                 fmaxf(level_row, g.nv - level_row));
    // Rays further than this many rows from a slice's centre miss it. The last terms cover
    // rounding.
    const float half =
        0.5f * (SEEN + steepest * span) * rows_per_z + 1e-3f + 1e-6f * (g.nv + steepest);
    const float start_at = level_row + 0.5f * rows_per_z - half;
    const bool kept = chord.exists && fmaf(low, rows_per_z, start_at) <= g.nv &&
                      fmaf(low + (height - 1), rows_per_z, start_at) + 2 * half >= -1;
    const unsigned ballot = __ballot_sync(WARP, kept);
    if (kept) {
      const int taps = min(int(2 * half) + 1, g.nv);
      const float scale = reciprocal(max(g.nv - taps, 1)), inverse_span = reciprocal(span);
      queue[rank(ballot, lane)] = {columns + chord.column - (MAGIC_BITS >> DEAL),
                                   taps,
                                   float(g.nv - taps),
                                   start_at * scale,
                                   rows_per_z * scale,
                                   chord.source_z,
                                   level_row,
                                   inverse_span,
                                   0.5f - middle * inverse_span,
                                   chord.share,
                                   middle};
    }
    __syncwarp();
    for (int next = 0; next < __popc(ballot); ++next) {
      const Passage p = queue[next];
      if (p.taps == 2) {
        gather<2>(p, bottom + lane, odd_rows, sums);
      } else if (p.taps == 1) {
        gather<1>(p, bottom + lane, odd_rows, sums);
      } else if (p.taps == 3) {
        gather<3>(p, bottom + lane, odd_rows, sums);
      } else if (MODEL == JOSEPH && p.taps == 4) {
        gather<4>(p, bottom + lane, odd_rows, sums);
      } else if (MODEL == JOSEPH && p.taps == 5) {
        gather<5>(p, bottom + lane, odd_rows, sums);
      } else {
        gather<0>(p, bottom + lane, odd_rows, sums);
      }
    }
    __syncwarp();
  });
}

extern "C" __global__ void __launch_bounds__(32 * TILE_X * TILE_Y,
                                             TT_RESIDENT(BLOCKS) * 8 / (TILE_X * TILE_Y))
    upright_adjoint(const Pack* __restrict__ columns, float* volumes,
                    const Pencil* __restrict__ pencils, Grid g, Sharing sharing, int reach) {
  const Sector sector(g, sharing);
  Digits block;
  const Cell own = own_cell(block, sector);
  const int first_slice = block.next(ceil_div(g.nz, 32 * SLICES)) * 32 * SLICES;
  if (!sector.owns(own, g, sharing)) return;
  pencils += Group(sharing, block.rest).first_walk;
  columns += Long(block.rest) * g.views * g.nu * g.nv;
  auto gather = [&](int quarters, Pack* sums) {
    gather_walks(columns, pencils, g, reach, own.turned(quarters, g.nx, g.ny), first_slice, sums);
  };
  backproject_column<SLICES, 32>(volumes, block.rest, own, first_slice + threadIdx.x, g, sharing,
                                 gather);
}
