// The transpose of oblique/voxel_back.cu on an upright panel, as a gather: no atomics, the same
// bits on every run. Constants: those of rows.h, and SPAN.
//
// A warp owns 32 RAYS rows of SPAN detector columns. Its lanes first try one cell of 32 slabs, and
// queue those in their strip; then every lane sums, for each of its rows, the few slices of
// each cell that land near it. The volume is [y][x][z].
#include "../strip.h"
#include "rows.h"

using namespace tt;

struct alignas(16) Cell {
  const float* slices;                        // less MAGIC_BITS
  float first_row, step;                      // where slice 0 lands, and rows a slice
  int taps;                                   // slices that can land near one row
  float start_at, start_per_row, last_start;  // the first tap, as a share of nz - taps
  float weights[SPAN];
};

// TAPS is 0 where their number is not known at compile time.
template <int TAPS>
TT_INLINE void gather(const Cell& cell, const float* rows, float (*sum)[SPAN]) {
  for (int r = 0; r < RAYS; ++r) {
    const float start =
        __fmaf_ru(unit_fma(rows[r], cell.start_per_row, cell.start_at), cell.last_start, MAGIC);
    const float* slices = cell.slices + __float_as_int(start);
    const float miss = fmaf(start - MAGIC, cell.step, cell.first_row - rows[r]);
    float total = 0;
#pragma unroll(TAPS ? TAPS : 1)
    for (int tap = 0; tap < (TAPS ? TAPS : cell.taps); ++tap) {
      total = fmaf(hat(tap ? fmaf(tap, cell.step, miss) : miss), __ldg(slices + tap), total);
    }
    for (int c = 0; c < SPAN; ++c) sum[r][c] = fmaf(cell.weights[c], total, sum[r][c]);
  }
}

extern "C" __global__ void __launch_bounds__(32 * COLUMNS * VIEWS, 32 / (COLUMNS * VIEWS))
    voxel_forward(const float* __restrict__ volumes, float* projections,
                  const Pose<float>* __restrict__ poses, Grid g) {
  __shared__ Cell queues[VIEWS][COLUMNS][32];
  Cell* queue = queues[threadIdx.z][threadIdx.y];
  const int lane = threadIdx.x;
  const OwnRows own(g, SPAN);
  const Pose<float>& pose = poses[g.first_view(own.item) + min(own.view, g.views - 1)];
  const Strip<SPAN> strip(pose, g, min(own.u, g.nu - 1));
  const float rise = pose.row.z, lowest = g.bottom;

  float rows[RAYS], sum[RAYS][SPAN] = {};
  for (int r = 0; r < RAYS; ++r) rows[r] = own.row(r);
  for (int group = 0; group < max(g.nx, g.ny); group += 32) {
    __syncthreads();
    if (!own.exists || group >= strip.slabs) continue;
    const float i = group + lane - strip.slabs / 2, first = strip.first_cell(i);
    for (int k = 0; k < strip.width; ++k) {
      const float j = first + k;
      Cell found;
      const bool kept = strip.weigh(i, j, found.weights) && group + lane < strip.slabs;
      const unsigned ballot = __ballot_sync(WARP, kept);
      if (kept) {
        const float inverse = reciprocal(strip.scale(i, j));
        found.step = rise * inverse;
        found.first_row = fmaf(lowest, rise, strip.row(i, j)) * inverse;
        const float period = reciprocal(found.step);
        found.taps = int(fminf(2 * fabsf(period), g.nz - 1)) + 1;
        found.last_start = g.nz - found.taps;
        const float scale = reciprocal(fmaxf(found.last_start, 1));
        found.start_at = -fmaf(found.first_row, period, fabsf(period)) * scale;
        found.start_per_row = period * scale;
        const int cell = int(j) + strip.cells / 2;
        const int x = strip.along_x ? group + lane : cell, y = strip.along_x ? cell : group + lane;
        found.slices = volumes + ((own.item * g.ny + y) * g.nx + x) * g.nz - MAGIC_BITS;
        queue[rank(ballot, lane)] = found;
      }
      __syncwarp();
      for (int next = 0; next < __popc(ballot); ++next) {
        const Cell cell = queue[next];
        if (cell.taps == 2) {
          gather<2>(cell, rows, sum);
        } else if (cell.taps == 3) {
          gather<3>(cell, rows, sum);
        } else {
          gather<0>(cell, rows, sum);
        }
      }
      __syncwarp();
    }
  }
  for (int r = 0; r < RAYS; ++r) {
    for (int c = 0; c < SPAN; ++c) own.store(projections, g, r, c, sum[r][c]);
  }
}
