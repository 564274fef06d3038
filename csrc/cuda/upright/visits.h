// For upright/voxel_forward.cu: a cell as a warp's lanes need it, in each voxel-driven model.
//
// `taps_for` gives the most slices that one row can see, if each is `step` rows from the next.
// `place` takes where the centre of slice 0 lands, that step, those taps or more, and where the
// cell's voxels begin. `resample` gives what they add to one row, before the weights of the
// columns. Its TAPS is 0 where their number is not known at compile time.
#pragma once

#include "../sharing.h"
#include "../strip.h"

namespace tt {

#if MODEL == FOOTPRINT
// A column has two zeros at each end. Places along it count from the lower face of the first.
struct alignas(16) Visit {
  unsigned column;              // less MAGIC_BITS
  float edge_at, edge_per_row;  // a row's lower edge, as a share of nz + 2
  float period;                 // slices a row
  float weights[SPAN];

  static TT_INLINE float reach(float step) { return 0.5f * (step + 1); }  // in rows
  static TT_INLINE int taps_for(float step, const Grid&) {
    return 2 + (step < 1) + (step < 0.501f);
  }

  TT_INLINE void place(float first_row, float step, int, unsigned voxels, const Grid& g) {
    const float scale = reciprocal(g.nz + 2);
    column = voxels - MAGIC_BITS, period = reciprocal(step);
    edge_at = fmaf(-0.5f - first_row, period, 2.5f) * scale, edge_per_row = period * scale;
  }

  template <int TAPS>
  TT_INLINE Pack resample(const Pack* volume, float row, const Grid& g) const {
    const Split low(unit_fma(row, edge_per_row, edge_at), g.nz + 2);
    const Pack* slices = volume + (column + low.bits());
    if (TAPS) {
      const float beyond = low.fraction + (period - 1);  // the first slice
      Pack total = slices->load().times(fminf(1 - low.fraction, period));
      total.add(slices[1].load(), __saturatef(beyond));
      if (TAPS > 2) {
        const Pack third = beyond > 1 ? slices[2].load() : Pack{};
        total.add(third, beyond - 1);
      }
      return total;
    }
    const Split high(unit_fma(row + 1, edge_per_row, edge_at), g.nz + 2);
    const Ends ends(low, high, period);
    int k = high.bits() - low.bits();
    Pack total = slices->load().times(ends.low);
    total.add(slices[k].load(), ends.high);
#pragma unroll 1
    while (--k > 0) total.add(slices[k].load(), 1);
    return total;
  }
};
#else
struct alignas(16) Visit {
  unsigned column;  // less MAGIC_BITS
  int taps;
  float first_row, step;
  float start_at, start_per_row, last_start;  // the first tap, as a share of nz - taps
  float weights[SPAN];

  static TT_INLINE float reach(float) { return 1; }
  static TT_INLINE int taps_for(float step, const Grid& g) {
    return int(fminf(2 * fabsf(reciprocal(step)), g.nz - 1)) + 1;
  }

  TT_INLINE void place(float lowest, float apart, int count, unsigned voxels, const Grid& g) {
    const float period = reciprocal(apart);
    column = voxels - MAGIC_BITS, first_row = lowest, step = apart;
    taps = count, last_start = g.nz - taps;
    const float scale = reciprocal(fmaxf(last_start, 1));
    start_at = -fmaf(first_row, period, fabsf(period)) * scale, start_per_row = period * scale;
  }

  template <int TAPS>
  TT_INLINE Pack resample(const Pack* volume, float row, const Grid&) const {
    const float start = __fmaf_ru(unit_fma(row, start_per_row, start_at), last_start, MAGIC);
    const Pack* slices = volume + (column + __float_as_uint(start));
    const float miss = fmaf(start - MAGIC, step, first_row - row);
    Pack total = slices->load().times(hat(miss));
#pragma unroll(TAPS ? TAPS : 1)
    for (int tap = 1; tap < (TAPS ? TAPS : taps); ++tap) {
      total.add(slices[tap].load(), hat(fmaf(tap, step, miss)));
    }
    return total;
  }
};
#endif

}  // namespace tt
