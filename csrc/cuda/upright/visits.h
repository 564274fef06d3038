// For upright/voxel_forward.cu: a cell as a warp's lanes need it, in each voxel-driven model.
//
// `place` takes where the centre of slice 0 lands, the rows from one slice to the next, and where
// the cell's voxels begin. `resample` gives what they add to each of a lane's rows, before the
// weights of the columns.
#pragma once

#include "../sharing.h"
#include "../strip.h"

namespace tt {

#if MODEL == FOOTPRINT
// A column has one zero at each end. Places along it count from the lower face of the first.
struct alignas(16) Visit {
  unsigned column;              // less MAGIC_BITS
  float edge_at, edge_per_row;  // a row's lower edge, as a share of nz + 1
  float period;                 // slices a row
  float weights[SPAN];

  static TT_INLINE float reach(float step) { return 0.5f * (step + 1); }  // in rows

  TT_INLINE void place(float first_row, float step, unsigned voxels, const Grid& g) {
    const float scale = reciprocal(g.nz + 1);
    column = voxels - MAGIC_BITS, period = reciprocal(step);
    edge_at = fmaf(-0.5f - first_row, period, 1.5f) * scale, edge_per_row = period * scale;
  }

  TT_INLINE void resample(const Pack* volume, const float* rows, const Grid& g,
                          Pack* totals) const {
    const float places = g.nz + 1;
    const Pack* slices[RAYS];
    int between[RAYS];
    for (int r = 0; r < RAYS; ++r) {
      const Split low(unit_fma(rows[r], edge_per_row, edge_at), places);
      const Split high(unit_fma(rows[r] + 1, edge_per_row, edge_at), places);
      const Ends ends(low, high, period);
      slices[r] = volume + (column + low.bits()), between[r] = high.bits() - low.bits() - 1;
      totals[r] = between[r] > 0 ? slices[r][1].load() : Pack{};
      const Pack below = slices[r]->load();
      totals[r].add(below, ends.low);
#if TRY == 1
      Pack above;
      for (int k = 0; k < PACK; ++k) above.item[k] = __shfl_down_sync(WARP, below.item[k], 1);
      if (threadIdx.x == 31) above = volume[column + high.bits()].load();
      totals[r].add(above, ends.high);
#elif TRY == 2
      totals[r].add(below, ends.high);
#else
      totals[r].add(volume[column + high.bits()].load(), ends.high);
#endif
    }
    if (period < 1.9999f) return;
    for (int r = 0; r < RAYS; ++r) {
#pragma unroll 1
      for (int k = between[r]; k > 1; --k) totals[r].add(slices[r][k].load(), 1);
    }
  }
};
#else
struct alignas(16) Visit {
  unsigned column;                            // less MAGIC_BITS
  int taps;                                   // slices that can land near one row
  float first_row, step;                      // where slice 0 lands, and rows a slice
  float start_at, start_per_row, last_start;  // the first tap, as a share of nz - taps
  float weights[SPAN];

  static TT_INLINE float reach(float) { return 1; }

  TT_INLINE void place(float lowest, float apart, unsigned voxels, const Grid& g) {
    const float period = reciprocal(apart);
    column = voxels - MAGIC_BITS, first_row = lowest, step = apart;
    taps = int(fminf(2 * fabsf(period), g.nz - 1)) + 1, last_start = g.nz - taps;
    const float scale = reciprocal(fmaxf(last_start, 1));
    start_at = -fmaf(first_row, period, fabsf(period)) * scale, start_per_row = period * scale;
  }

  // TAPS is 0 where their number is not known at compile time.
  template <int TAPS>
  TT_INLINE void gather(const Pack* volume, const float* rows, Pack* totals) const {
    for (int r = 0; r < RAYS; ++r) {
      const float start = __fmaf_ru(unit_fma(rows[r], start_per_row, start_at), last_start, MAGIC);
      const Pack* slices = volume + (column + __float_as_uint(start));
      const float miss = fmaf(start - MAGIC, step, first_row - rows[r]);
      totals[r] = slices->load().times(hat(miss));
#pragma unroll(TAPS ? TAPS : 1)
      for (int tap = 1; tap < (TAPS ? TAPS : taps); ++tap) {
        totals[r].add(slices[tap].load(), hat(fmaf(tap, step, miss)));
      }
    }
  }

  TT_INLINE void resample(const Pack* volume, const float* rows, const Grid&, Pack* totals) const {
    if (taps == 2) {
      gather<2>(volume, rows, totals);
    } else if (taps == 3) {
      gather<3>(volume, rows, totals);
    } else {
      gather<0>(volume, rows, totals);
    }
  }
};
#endif

}  // namespace tt
