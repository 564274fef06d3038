// The exact transpose of upright/forward.cu, or of Joseph's model on such a scan, as a gather: no
// atomics, the same bits on every run. Constants: those of passages.h; WIDTH; SLICES a lane.
//
// A warp owns 32 SLICES slices of one column of voxels. Its lanes first try 32 pairs of a view and
// a detector column, one each, and list those whose line crosses the cell; then every lane sums,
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

// A `Chord`, as the lanes need it. Its taps are the rays that can meet one slice.
struct alignas(16) Passage {
  unsigned column;
  float start_at, start_per_z;  // the first tap, as a share of nv - taps
  float source_z, level_row, share;
  float middle, inverse_span;  // Siddon's model has 0.5 - middle / span in place of the first
};

// TAPS is 0 where their number is not known at compile time.
template <int TAPS>
TT_INLINE void gather(const Passage& p, const Pack* columns, int taps, const Grid& g, float bottom,
                      Pack* sums) {
  const Pack* const column = settled(columns - MAGIC_BITS + p.column);
  bottom -= p.source_z;  // exact, as source_z is rounded to allow
#pragma unroll
  for (int s = 0; s < SLICES; ++s) {
    const float z = bottom + 32 * s;
    const float start = __fmaf_ru(unit_fma(z, p.start_per_z, p.start_at), g.nv - taps, MAGIC);
    const Pack* const rays = column + __float_as_int(start);
    const float row = (start - MAGIC) - p.level_row;
    Pack total = {};
#pragma unroll(TAPS ? TAPS : 1)
    for (int tap = 0; tap < taps; ++tap) {
#if MODEL == JOSEPH
      const float miss = fmaf(row, p.middle, -0.5f) - z;
      const float weight = hat(tap ? fmaf(tap, p.middle, miss) : miss);
#else
      // The shares of the passage before the ray meets each face. For a level ray on a face one is
      // NaN, which saturates to 0: such a ray belongs to the upper slice.
      const float lower = z * p.inverse_span, upper = fmaf(z, p.inverse_span, p.inverse_span);
      const float period = reciprocal(tap ? row + tap : row);
      const float weight =
          fabsf(unit_fma(upper, period, p.middle) - unit_fma(lower, period, p.middle));
#endif
      if (WIDTH == 1) {
        total.add(rays[tap].load(), weight);
      } else if (TAPS < 2 || tap + 1 < TAPS || weight > 0) {  // the last tap often misses
        sums[s].add(rays[tap].load(), weight * p.share);
      }
    }
    if (WIDTH == 1) sums[s].add(total, p.share);
  }
}

// Takes the lanes' passages that have TAPS taps or more, in the order of their numbers of taps.
template <int TAPS>
TT_INLINE void gather_from(const Passage* passages, const Pack* columns, int taps, const Grid& g,
                           float bottom, Pack* sums) {
  constexpr bool UNROLLED = TAPS <= (MODEL == JOSEPH ? 5 : 3);
  for (unsigned left = __ballot_sync(WARP, UNROLLED ? taps == TAPS : taps >= TAPS); left;) {
    const int lane = 31 - __clz(left);
    left ^= 1u << lane;
    const Passage p = passages[lane];
    gather<UNROLLED ? TAPS : 0>(p, columns, UNROLLED ? TAPS : __shfl_sync(WARP, taps, lane), g,
                                bottom, sums);
  }
  if constexpr (UNROLLED) gather_from<TAPS + 1>(passages, columns, taps, g, bottom, sums);
}

// Adds every walk to a warp's slices of one cell.
TT_INLINE void gather_walks(const Pack* columns, const Pencil* pencils, const Grid& g, int reach,
                            Cell cell, int first_slice, Pack* sums) {
  __shared__ Passage lists[TILE_Y][TILE_X][32];
  Passage* passages = lists[threadIdx.z][threadIdx.y];
  const int lane = threadIdx.x;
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
    const int taps = kept ? min(int(2 * half) + 1, g.nv) : 0;
    const float scale = reciprocal(max(g.nv - taps, 1)), inverse_span = reciprocal(span);
    passages[lane] = {chord.column,
                      start_at * scale,
                      rows_per_z * scale,
                      chord.source_z,
                      level_row,
                      chord.share,
                      MODEL == JOSEPH ? middle : 0.5f - middle * inverse_span,
                      inverse_span};
    __syncwarp();
    gather_from<1>(passages, columns, taps, g, bottom + lane, sums);
    __syncwarp();
  });
}

// Blocks of 256 threads a multiprocessor. With two wide slices a lane, more would crowd L1.
constexpr int RESIDENT = WIDTH == 4 && SLICES == 2 ? 3 : 4;

extern "C" __global__ void __launch_bounds__(32 * TILE_X * TILE_Y,
                                             TT_RESIDENT(RESIDENT) * 8 / (TILE_X * TILE_Y))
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
