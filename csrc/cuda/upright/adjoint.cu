// The exact transpose of upright/forward.cu, or of Joseph's model on such a scan, as a gather: no
// atomics, the same bits on every run. Constants: MODEL; WIDTH; SLICES a lane; TILE_X and TILE_Y warps a
// block; PATCH.
//
// A warp owns 32 SLICES slices of one column of voxels. Its lanes first try 32 pairs of a view and
// a detector column, one each, and queue those whose line crosses the cell; then every lane sums,
// for each of its slices, the few rays of that column that can pass through it.
//
// Projections are packs in [view][u][v], so lanes read neighbours. Blocks are taken in squares of
// PATCH x PATCH, whose shadows share L2.
#include "../pencil.h"
#include "../sharing.h"
#include "../transpose.h"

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

// One detector column's passage through the cell. The ray that is a rows from the level row is
// a h above the source, where h runs from `near` to `near + span` across the cell.
struct alignas(16) Passage {
  const Pack* rays;  // the column, less MAGIC_BITS
  unsigned runs : 8;   // a bit for each run of 32 slices that the panel sees
  unsigned taps : 24;  // rays that can meet one slice
  float last_start;                                  // nv - taps
  float start_at, start_per_z, source_z, level_row;  // the first tap, as a share of last_start
  float inverse_span, entry, share, middle;  // entry = -near / span; middle = near + span / 2
};

// TAPS is 0 where their number is not known at compile time. ALL says that every run is seen.
template <int TAPS, bool ALL>
TT_INLINE void gather(const Passage& p, float bottom, Pack* sums) {
  bottom -= p.source_z;  // exact, as source_z is rounded to allow
#pragma unroll
  for (int s = 0; s < SLICES; ++s) {
    if (!ALL && !(p.runs >> s & 1)) continue;
    float z = bottom + 32 * s;
    float start = __fmaf_ru(unit_fma(z, p.start_per_z, p.start_at), p.last_start, MAGIC);
    const Pack* rays = p.rays + __float_as_int(start);
    const float row = (start - MAGIC) - p.level_row;
    Pack total = {};
#pragma unroll(TAPS ? TAPS : 1)
    for (int tap = 0; tap < (TAPS ? TAPS : int(p.taps)); ++tap) {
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
      if (WIDTH == 1) {
        total.add(rays[tap].load(), weight);
      } else if (!SKIP || TAPS < 2 || tap + 1 < TAPS || weight > 0) {  // the last tap often misses
        sums[s].add(rays[tap].load(), weight * p.share);
      }
    }
    if (WIDTH == 1) sums[s].add(total, p.share);
  }
}

template <bool ALL>
TT_INLINE void gather(const Passage& p, float bottom, Pack* sums) {
  if (p.taps == 2) {
    gather<2, ALL>(p, bottom, sums);
  } else if (p.taps == 1) {
    gather<1, ALL>(p, bottom, sums);
  } else if (p.taps == 3) {
    gather<3, ALL>(p, bottom, sums);
  } else if (MODEL == JOSEPH && p.taps == 4) {
    gather<4, ALL>(p, bottom, sums);
  } else if (MODEL == JOSEPH && p.taps == 5) {
    gather<5, ALL>(p, bottom, sums);
  } else {
    gather<0, ALL>(p, bottom, sums);
  }
}

// Adds every walk to a warp's slices of one cell.
TT_INLINE void gather_walks(const Pack* columns, const Pencil* pencils, const Grid& g, int reach,
                            Cell cell, int first_slice, Pack* sums) {
  __shared__ Passage queues[TILE_Y][TILE_X][32];
  Passage* queue = queues[threadIdx.z][threadIdx.y];
  const int lane = threadIdx.x;
  const float cell_x = cell.x - g.nx / 2, cell_y = cell.y - g.ny / 2;
  const float bottom = first_slice + g.bottom, height = min(32 * SLICES, g.nz - first_slice);
  constexpr unsigned EVERY_RUN = (1 << SLICES) - 1;

  int view = lane / reach, column = lane % reach;
  for (int pairs = g.views * reach; pairs > 0; pairs -= 32) {
    const Pencil pencil = pencils[min(view, g.views - 1)];
    int u, last;
    pencil.shadow(g, cell_x, cell_y, u, last);
    u = min(u, g.nu) + column;
    const Line line(pencil, g, u);
    const float i = line.along_x ? cell_x : cell_y, j = line.along_x ? cell_y : cell_x;
#if MODEL == JOSEPH  // one sample, in the middle of the slab, which sees two slices
    const float a = 0.5f, b = 0.5f, slices = 2;
    const float share = hat(fmaf(line.minor, i + 0.5f, fmaf(-line.major, j + 0.5f, line.offset)) *
                            reciprocal(line.major));
#else
    const float a = line.before(i, j), b = line.before(i, j + 1), slices = 1, share = fabsf(a - b);
#endif

    const float source = line.along_x ? pencil.source_x : pencil.source_y;
    const float per_slab = pencil.dz_per_v * reciprocal(line.along_x ? line.major : -line.major);
    const float middle = (i - source + 0.5f * (a + b)) * per_slab,
                span = fabsf(a - b) * fabsf(per_slab);
    const float rows_per_z = reciprocal(middle), low = bottom - pencil.source_z;
    const float steepest = fminf(fmaxf(fabsf(low), fabsf(low + height)) / (middle - 0.5f * span),
                                 fmaxf(pencil.level_row, g.nv - pencil.level_row));
    // Rays further than this many rows from a slice's centre miss it. The last terms cover
    // rounding.
    const float half =
        0.5f * (slices + steepest * span) * rows_per_z + 1e-3f + 1e-6f * (g.nv + steepest);
    const float start_at = pencil.level_row + 0.5f * rows_per_z - half;
    // The slices of these whose taps meet the panel are from `lowest` to `highest`.
    const float lowest = fmaxf((-1 - start_at - 2 * half) * middle - low, 0),
                highest = fminf((g.nv - start_at) * middle - low, height - 1);

    const bool kept = view < g.views && u <= last && share > 1e-15f && lowest <= highest;
    const unsigned ballot = __ballot_sync(WARP, kept);
    if (kept) {
      const int taps = min(int(2 * half) + 1, g.nv);
      const float scale = reciprocal(max(g.nv - taps, 1)), inverse_span = reciprocal(span);
      const unsigned runs = (2 << int(highest) / 32) - (1 << int(lowest) / 32);
      queue[rank(ballot, lane)] = {columns + (Long(view) * g.nu + u) * g.nv - MAGIC_BITS,
                                   runs,
                                   unsigned(taps),
                                   float(g.nv - taps),
                                   start_at * scale,
                                   rows_per_z * scale,
                                   pencil.source_z,
                                   pencil.level_row,
                                   inverse_span,
                                   0.5f - middle * inverse_span,
                                   share,
                                   middle};
    }
    __syncwarp();
    for (int next = 0; next < __popc(ballot); ++next) {
      const Passage passage = queue[next];
      if (SLICES == 1 || passage.runs == EVERY_RUN) {
        gather<true>(passage, bottom + lane, sums);
      } else {
        gather<false>(passage, bottom + lane, sums);
      }
    }
    __syncwarp();
    view += 32 / reach, column += 32 % reach;
    if (column >= reach) view += 1, column -= reach;
  }
}

// `reach` bounds the number of detector columns that cross one cell in one view.
extern "C" __global__ void __launch_bounds__(32 * TILE_X * TILE_Y,
                                             TT_RESIDENT(BLOCKS) * 8 / (TILE_X * TILE_Y))
    upright_adjoint(const Pack* __restrict__ columns, float* volumes,
                    const Pencil* __restrict__ pencils, Grid g, Sharing sharing, int reach) {
  const Sector sector(g, sharing);
  Digits block;
  Cell own;
  own.x = block.next(PATCH) * TILE_X + threadIdx.y;
  own.y = block.next(PATCH) * TILE_Y + threadIdx.z;
  own.x += block.next(ceil_div(sector.nx, PATCH * TILE_X)) * PATCH * TILE_X;
  own.y += block.next(ceil_div(sector.ny, PATCH * TILE_Y)) * PATCH * TILE_Y;
  const int first_slice = block.next(ceil_div(g.nz, 32 * SLICES)) * 32 * SLICES;
  if (!sector.owns(own, g, sharing)) return;
  pencils += Group(sharing, block.rest).first_walk;
  columns += Long(block.rest) * g.views * g.nu * g.nv;
  backproject_column<SLICES, 32>(
      volumes, block.rest, own, first_slice + threadIdx.x, g, sharing,
      [&](int quarters, Pack* sums) {
        gather_walks(columns, pencils, g, reach, own.turned(quarters, g.nx, g.ny), first_slice, sums);
      });
}
