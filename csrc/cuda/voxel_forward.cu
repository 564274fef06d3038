// The transpose of voxel_back.cu on an upright panel, as a gather: no atomics, the same bits on
// every run. Constants: those of rows.h.
//
// A warp owns 32 RAYS rows of one detector column. Its lanes first try one cell of 32 slabs, and
// queue those in the column's strip; then every lane sums, for each of its rows, the few slices of
// each cell that land near it. The volume is [y][x][z].
#include "rows.h"
#include "strip.h"

using namespace tt;

struct alignas(16) Cell {
  const float* slices;                    // less MAGIC_BITS
  float first_row, step;                  // where slice 0 lands, and rows a slice
  int taps;                               // slices that can land near one row
  float start_at, start_per_row, weight;  // the first tap, as a share of nz - taps
};

// TAPS is 0 where their number is not known at compile time.
template <int TAPS>
TT_INLINE void gather(const Cell& cell, float last_start, const float* rows, float* sum) {
  for (int r = 0; r < RAYS; ++r) {
    const float start =
        __fmaf_ru(unit_fma(rows[r], cell.start_per_row, cell.start_at), last_start, MAGIC);
    const float* slices = cell.slices + __float_as_int(start);
    const float miss = fmaf(start - MAGIC, cell.step, cell.first_row - rows[r]);
    float total = 0;
#pragma unroll(TAPS ? TAPS : 1)
    for (int tap = 0; tap < (TAPS ? TAPS : cell.taps); ++tap) {
      total = fmaf(hat(tap ? fmaf(tap, cell.step, miss) : miss), __ldg(slices + tap), total);
    }
    sum[r] = fmaf(cell.weight, total, sum[r]);
  }
}

extern "C" __global__ void __launch_bounds__(32 * COLUMNS * VIEWS, 32 / (COLUMNS * VIEWS))
    voxel_forward(const float* __restrict__ volumes, float* projections,
                  const Pose<float>* __restrict__ poses, Grid g) {
  __shared__ Cell queues[VIEWS][COLUMNS][32];
  Cell* queue = queues[threadIdx.z][threadIdx.y];
  const int lane = threadIdx.x;
  const OwnRows own(g);
  const Pose<float>& pose = poses[min(own.view, g.views - 1)];
  const Strip strip(pose, g, min(own.u, g.nu - 1));
  const float rise = pose.row.z, lowest = -(g.nz / 2);

  float rows[RAYS], sum[RAYS] = {};
  for (int r = 0; r < RAYS; ++r) rows[r] = own.row(r);
  for (int group = 0; group < max(g.nx, g.ny); group += 32) {
    __syncthreads();
    if (!own.exists || group >= strip.slabs) continue;
    const float i = group + lane - strip.slabs / 2, first = strip.first_cell(i);
    for (int k = 0; k < strip.width; ++k) {
      const float j = first + k, weight = strip.weight(i, j);
      const bool kept = weight > 0 && group + lane < strip.slabs;
      const unsigned ballot = __ballot_sync(WARP, kept);
      if (kept) {
        const float inverse = reciprocal(strip.scale(i, j)), step = rise * inverse;
        const float first_row = fmaf(lowest, rise, strip.row(i, j)) * inverse,
                    period = reciprocal(step);
        const int taps = int(fminf(2 * fabsf(period), g.nz - 1)) + 1;
        const float scale = reciprocal(max(g.nz - taps, 1));
        const int cell = int(j) + strip.cells / 2;
        const int x = strip.along_x ? group + lane : cell, y = strip.along_x ? cell : group + lane;
        const float* slices = volumes + ((own.item * g.ny + y) * g.nx + x) * g.nz;
        queue[rank(ballot, lane)] = {slices - MAGIC_BITS,
                                     first_row,
                                     step,
                                     taps,
                                     -fmaf(first_row, period, fabsf(period)) * scale,
                                     period * scale,
                                     weight};
      }
      __syncwarp();
      for (int next = 0; next < __popc(ballot); ++next) {
        const Cell cell = queue[next];
        const float last_start = g.nz - cell.taps;
        if (cell.taps == 2) {
          gather<2>(cell, last_start, rows, sum);
        } else if (cell.taps == 3) {
          gather<3>(cell, last_start, rows, sum);
        } else {
          gather<0>(cell, last_start, rows, sum);
        }
      }
      __syncwarp();
    }
  }
  for (int r = 0; r < RAYS; ++r) own.store(projections, g, r, sum[r]);
}
