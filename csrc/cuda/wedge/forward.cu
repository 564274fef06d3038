// The transpose of wedge/back.cu, as a gather: no atomics, the same bits on every run. Constants:
// TURNS, SPAN and RAYS a warp; WARPS a block.
//
// A warp owns 32 RAYS rows of SPAN columns, in the views of one direction from TURNS half turns.
// Those share their cells, and the sum of weights that each voxel is divided by. Its lanes first
// try 32 cells, and list those in its strip. For each of these they divide a stretch of voxels, and
// then gather from that for their rows. The volume has the helix's axis fastest.
#include "../../wedge.h"
#include "../device.h"

using namespace tt;

constexpr int DEPTH = 128;  // slices in a stretch
static_assert(SPAN == 4, "since the columns are a multiple of that");
static_assert(TURNS % 2 == 0, "so that a warp's first half turn is an even one");

struct alignas(16) Visit {
  float weights[SPAN];
  float height;      // of the cell's first voxel, above the middle source of the warp's first view
  float ahead;       // as in `Sight`
  float heights[2];  // likewise, but never under a millionth
  unsigned cell;     // where its voxels begin
  int begin, end;    // of the slices that the warp's rows can see
};

// The slices among [begin, end) that lie between two heights, counted from the first slice's.
TT_INLINE void between(float a, float b, float per_height, int& begin, int& end) {
  const float low = begin, high = end;
  begin = __float2int_ru(clamp(fminf(a * per_height, b * per_height), low, high));
  end = __float2int_rd(clamp(fmaxf(a * per_height, b * per_height) + 1, low, high));
}

extern "C" __global__ void __launch_bounds__(32 * WARPS)
    wedge_forward(const float* __restrict__ volumes, float* projections, Wedge<float> w,
                  int first_turn, int turns) {
  __shared__ Visit lists[WARPS][32];
  __shared__ float stretches[WARPS][DEPTH];
  Visit* const list = lists[threadIdx.y];
  float* const stretch = stretches[threadIdx.y];
  const int lane = threadIdx.x;
  Digits block;
  const int u = (block.next(ceil_div(w.columns, SPAN * WARPS)) * WARPS + threadIdx.y) * SPAN;
  const int direction = block.next(w.half_turn);
  const int v = block.next(ceil_div(w.rows, 32 * RAYS)) * 32 * RAYS;
  first_turn += block.next(ceil_div(turns, TURNS)) * TURNS;
  if (u >= w.columns || !w.has(direction)) return;
  volumes += block.rest * w.voxels(), projections += block.rest * w.pixels();

  const int first_view = direction + first_turn * w.half_turn;
  const float cosine = cosf(w.angle(direction)), sine = sinf(w.angle(direction));
  const float half_feed = w.climb * w.angle(w.half_turn), per_height = 1 / w.z.z;
  const float middle = u + 0.5f * (SPAN - w.columns), fall = -1 / (w.FALL * w.reach);
  auto weight = [&](float from_middle) {
    const float risen = unit_fma(fabsf(from_middle), fall, 1 / w.FALL);
    return risen * risen * fmaf(risen, -2, 3);
  };
  // The rows from the level one between which a row has a share. The outer two have all beyond.
  auto lowest = [&](int row) { return (row > 0 ? row - 1 : w.middle() - w.reach) - w.level; };
  auto highest = [&](int row) {
    return (row + 1 < w.rows ? row + 1 : w.middle() + w.reach) - w.level;
  };

  // A cell's offset is linear in its slab i and its place j within that.
  const float per_x = w.y.x * cosine - w.x.x * sine, per_y = w.y.y * cosine - w.x.y * sine;
  const bool along_x = fabsf(per_y) >= fabsf(per_x);
  const float per_i = along_x ? per_x : per_y, period = 1 / (along_x ? per_y : per_x);
  const float start = (middle - w.y.constant * cosine + w.x.constant * sine) * period;
  const int slabs = along_x ? w.counts[0] : w.counts[1],
            cells = along_x ? w.counts[1] : w.counts[0];
  const float half = 0.5f * (SPAN + 1) * fabsf(period);
  const int width = int(fminf(2 * half, cells - 1)) + 1;

  float sums[TURNS][RAYS][SPAN] = {};
  for (int tried = 0; tried < slabs * width; tried += 32) {
    const int i = (tried + lane) / width;
    const float first = ceilf(fmaf(i, -per_i * period, start) - half);
    const int j = int(clamp(first, 0.f, float(cells - width))) + (tried + lane - i * width);
    const Vec<int> cell = {along_x ? i : j, along_x ? j : i, 0};
    const Vec<float> index = {float(cell.x), float(cell.y), 0};
    const auto sight = w.sight(w.x(index), w.y(index), cosine, sine);
    Visit found = {{},
                   w.z(index) - w.climb * w.angle(first_view),
                   sight.ahead,
                   {fmaxf(sight.heights[0], 1e-6f), fmaxf(sight.heights[1], 1e-6f)},
                   unsigned(cell.x * w.strides[0] + cell.y * w.strides[1]),
                   0,
                   w.counts[2]};
    for (int c = 0; c < SPAN; ++c)
      found.weights[c] = hat(sight.offset - middle + (0.5f * (SPAN - 1) - c));
    const float tallest = fmaxf(found.heights[0], found.heights[1]);
    const float span = fabsf(found.ahead) + w.span(tallest), travel = (TURNS - 1) * half_feed;
    between(fminf(travel, 0) - span - found.height, fmaxf(travel, 0) + span - found.height,
            per_height, found.begin, found.end);
    const bool kept =
        i < slabs && fabsf(sight.offset - middle) < 0.5f * (SPAN + 1) && found.begin < found.end;
    __syncwarp();
    list[lane] = found;
    __syncwarp();

    for (unsigned left = __ballot_sync(WARP, kept); left; left &= left - 1) {
      const Visit own = list[__ffs(left) - 1];
      const float nearness[2] = {reciprocal(own.heights[0]), reciprocal(own.heights[1])};
      const float reach = fabsf(own.ahead) + w.span(fmaxf(own.heights[0], own.heights[1]));
      for (int bottom = own.begin; bottom < own.end; bottom += DEPTH) {
        const int top = min(bottom + DEPTH, own.end);
        for (int z = bottom; z < top; z += 32) {
          const float value = z + lane < top ? __ldg(volumes + (own.cell + z + lane)) : 0;
          const float base = own.height + first_turn * half_feed + w.climb * w.angle(direction);
          int k, end;
          w.half_turns(direction, fmaf(z + 15.5f, w.z.z, base), reach + 15.5f * fabsf(w.z.z), k,
                       end);
          const float height = fmaf(z + lane, w.z.z, own.height);
          float total = 0;
#pragma unroll 1
          for (; k < end; ++k) {
            const float above =
                fmaf(first_turn - k, half_feed, height) + (k & 1 ? own.ahead : -own.ahead);
            total += w.fade(direction + k * w.half_turn) *
                     weight(fmaf(above, k & 1 ? nearness[1] : nearness[0], w.level - w.middle()));
          }
          stretch[z - bottom + lane] = value * reciprocal(fmaxf(total, w.FAINT));
        }
        __syncwarp();

#pragma unroll
        for (int k = 0; k < TURNS; ++k) {
          const float above = own.height - k * half_feed + (k & 1 ? own.ahead : -own.ahead);
          const float height = own.heights[k & 1], step = w.z.z * nearness[k & 1];
          const float first_row = fmaf(above, nearness[k & 1], w.level);
#pragma unroll
          for (int r = 0; r < RAYS; ++r) {
            const int row = v + 32 * r + lane;
            int z = bottom, end = top;
            between(fmaf(lowest(row), height, -above), fmaf(highest(row), height, -above),
                    per_height, z, end);
            float total = 0;
#pragma unroll 1
            for (; z < end; ++z) {
              const float at = fmaf(z, step, first_row);
              total += stretch[z - bottom] * weight(at - w.middle()) *
                       hat(clamp(at, 0.f, w.rows - 1.f) - row);
            }
            for (int c = 0; c < SPAN; ++c) sums[k][r][c] += total * own.weights[c];
          }
        }
        __syncwarp();
      }
    }
  }

#pragma unroll
  for (int k = 0; k < TURNS; ++k) {
    const int view = first_view + k * w.half_turn;
#pragma unroll
    for (int i = 0; i < RAYS * SPAN; ++i) {
      const int row = v + 32 * (i / SPAN) + lane, column = u + i % SPAN;
      if (!w.holds(view) || row >= w.rows) continue;
      projections[(Long(view - w.first) * w.rows + row) * w.columns +
                  (k & 1 ? w.columns - 1 - column : column)] =
          sums[k][i / SPAN][i % SPAN] * w.fade(view);
    }
  }
}
