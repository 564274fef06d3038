// The transpose of oblique/voxel_back.cu on an upright panel, as a gather: no atomics, the same
// bits on every run. Constants: those of rows.h, and SPAN.
//
// A warp owns 32 RAYS rows of SPAN detector columns. Its lanes first try 32 cells in and beside
// their strip, slab by slab, and queue those in it; then every lane sums, for each of its rows, the
// few slices of each cell that land near it. The volume is [y][x][pitch].
#include "../strip.h"
#include "rows.h"

using namespace tt;

constexpr int STRETCH = 32;  // slabs that the warps of a block take between two barriers

struct alignas(16) Visit {
  unsigned column;                            // where the cell's voxels begin, less MAGIC_BITS
  int taps;                                   // slices that can land near one row
  float first_row, step;                      // where slice 0 lands, and rows a slice
  float start_at, start_per_row, last_start;  // the first tap, as a share of nz - taps
  float weights[SPAN];
};

// TAPS is 0 where their number is not known at compile time.
template <int TAPS>
TT_INLINE void gather(const Pack* volume, const Visit& cell, const float* rows, Pack* sums) {
  for (int r = 0; r < RAYS; ++r) {
    const float start =
        __fmaf_ru(unit_fma(rows[r], cell.start_per_row, cell.start_at), cell.last_start, MAGIC);
    const Pack* slices = volume + (cell.column + __float_as_uint(start));
    const float miss = fmaf(start - MAGIC, cell.step, cell.first_row - rows[r]);
    Pack total = slices->load().times(hat(miss));
#pragma unroll(TAPS ? TAPS : 1)
    for (int tap = 1; tap < (TAPS ? TAPS : cell.taps); ++tap) {
      total.add(slices[tap].load(), hat(fmaf(tap, cell.step, miss)));
    }
    for (int c = 0; c < SPAN; ++c) sums[r * SPAN + c].add(total, cell.weights[c]);
  }
}

extern "C" __global__ void __launch_bounds__(32 * COLUMNS * VIEWS,
                                             TT_RESIDENT(BLOCKS) * 8 / (COLUMNS * VIEWS))
    voxel_forward(const Pack* __restrict__ volumes, float* projections,
                  const Pose<float>* __restrict__ poses, Grid g, Sharing sharing, int pitch) {
  __shared__ Visit queues[VIEWS][COLUMNS][32];
  Visit* queue = queues[threadIdx.z][threadIdx.y];
  const int lane = threadIdx.x;
  const OwnRows own(g, SPAN);
  if (!own.block_exists(g)) return;
  const Pose<float>& pose = own.view(poses, g, sharing);
  const Strip<SPAN> strip(pose, g, min(own.u, g.nu - 1));
  const float rise = pose.row.z, lowest = g.bottom;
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
      found.step = rise * nearness;
      found.first_row = fmaf(fmaf(lowest, rise, strip.row(i, j)), nearness, strip.level);
      const float last_row = fmaf(g.nz - 1, found.step, found.first_row);
      kept &= fmaxf(found.first_row, last_row) > own.first_row - 1 &&
              fminf(found.first_row, last_row) < own.first_row + 32 * RAYS;
      const unsigned ballot = __ballot_sync(WARP, kept);
      if (kept) {
        const float period = reciprocal(found.step);
        found.taps = int(fminf(2 * fabsf(period), g.nz - 1)) + 1;
        found.last_start = g.nz - found.taps;
        const float scale = reciprocal(fmaxf(found.last_start, 1));
        found.start_at = -fmaf(found.first_row, period, fabsf(period)) * scale;
        found.start_per_row = period * scale;
        const int cell = int(j) + strip.cells / 2;
        const int x = strip.along_x ? group + slab : cell, y = strip.along_x ? cell : group + slab;
        found.column = unsigned(y * g.nx + x) * pitch - MAGIC_BITS;
        queue[rank(ballot, lane)] = found;
      }
      __syncwarp();
      for (int next = 0; next < __popc(ballot); ++next) {
        const Visit cell = queue[next];
        if (cell.taps == 2) {
          gather<2>(volume, cell, rows, sums);
        } else if (cell.taps == 3) {
          gather<3>(volume, cell, rows, sums);
        } else {
          gather<0>(volume, cell, rows, sums);
        }
      }
      __syncwarp();
    }
  }
  own.store<SPAN>(sums, projections, poses, g, sharing);
}
