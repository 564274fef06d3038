// A helix's backprojection in float32, for a volume with one axis along the helix's. Constants:
// SLICES a block; BLOCKS a multiprocessor.
//
// A block owns 16 x 16 x SLICES voxels, and a thread one column of them. It takes the views of one
// direction after another, so a voxel's mean over them stays in registers. The block's shadow on
// each view is copied to shared memory, unless it is too large for the tile.
#include "../../wedge.h"
#include "../rounds.h"

using namespace tt;

constexpr int RUN = 4;  // slices that are skipped together, if a view sees none of them

// A view as one block sees it.
struct alignas(16) Local {
  int direction, odd, runs;  // the last has a bit for each run of slices that it may see
  float fade;
  int u, v, width, rows;  // the pixels that the block needs. The width is a multiple of 4.
  const float* image;     // or null if the view is not in hand, and only its weights count
  float height;           // of the block's first voxel, above the middle column's source
  int is_staged;
  float cosine, sine;

  TT_INLINE bool seen() const { return runs; }
};

// Bounds on the block's voxels, by the arithmetic of intervals.
TT_INLINE Local look(const Wedge<float>& w, Vec<float> first, int direction, int half_turn,
                     const float* projections, int pitch, int size) {
  Local local = {direction, half_turn & 1};
  const int view = direction + half_turn * w.half_turn;
  if (view >= w.views || !w.has(direction)) return local;
  local.cosine = cosf(w.angle(direction)), local.sine = sinf(w.angle(direction));
  local.fade = w.fade(view), local.height = w.z(first) - w.climb * w.angle(view);
  local.image = w.holds(view) ? projections + Long(view - w.first) * w.rows * w.columns : nullptr;

  const float sign = local.odd ? -1 : 1, cosine = sign * local.cosine, sine = sign * local.sine;
  const Vec<float> centre = first + Vec<float>{7.5f, 7.5f, 0};
  auto spread = [&](float of_x, float of_y) {
    return 7.5f * (fabsf(of_x * w.x.x + of_y * w.y.x) + fabsf(of_x * w.x.y + of_y * w.y.y));
  };
  const float offset = w.y(centre) * cosine - w.x(centre) * sine;
  const float aside = spread(-sine, cosine) + 0.01f + 1e-6f * w.columns;
  const float depth = -w.x(centre) * cosine - w.y(centre) * sine, along = spread(cosine, sine);
  const float column = offset + 0.5f * (w.columns - 1);
  if (column + aside <= -1 || column - aside >= w.columns) return local;
  local.u = int(clamp(column - aside, 0.f, w.columns - 2.f)) & -4;
  local.width = (int(clamp(column + aside, 0.f, w.columns - 2.f)) + 5 & -4) - local.u;

  // The height of a row rises with the depth, and falls away from the axis.
  const float tallest = w.sight(fmaxf(fabsf(offset) - aside, 0), depth + along).heights[0];
  const float shortest = fmaxf(w.sight(fabsf(offset) + aside, depth - along).heights[0], 1e-6f);
  if (!(tallest > 0)) return local;
  const float a = w.sight(offset - aside, 0).ahead, b = w.sight(offset + aside, 0).ahead;
  const float height = local.height + 7.5f * (w.z.x + w.z.y) - 0.5f * (a + b);
  const float slack = 7.5f * (fabsf(w.z.x) + fabsf(w.z.y)) + 0.5f * fabsf(a - b) + 0.01f;
  float lowest = 1e30f, highest = -1e30f;
  for (int run = 0; run < SLICES / RUN; ++run) {
    const float middle = height + (run * RUN + 0.5f * (RUN - 1)) * w.z.z;
    const float half = 0.5f * (RUN - 1) * fabsf(w.z.z) + slack;
    const float low = w.level + __fdividef(middle - half, middle < half ? shortest : tallest);
    const float high = w.level + __fdividef(middle + half, middle < -half ? tallest : shortest);
    if (high <= w.middle() - w.reach || low >= w.middle() + w.reach) continue;
    local.runs |= 1 << run, lowest = fminf(lowest, low), highest = fmaxf(highest, high);
  }
  local.v = int(clamp(lowest - 0.01f, 0.f, fmaxf(w.rows - 2, 0)));
  local.rows = min(int(clamp(highest + 0.01f, 0.f, w.rows - 1.f)) + 2, w.rows) - local.v;
  local.is_staged =
      local.image && local.width <= pitch && local.rows * pitch <= size && local.rows > 1;
  return local;
}

TT_INLINE void stage(const Local& view, float* tile, int pitch, int columns) {
  const int width = view.width / 4, count = view.is_staged ? width * view.rows : 0;
  const float* corner = view.image + view.v * columns + view.u;
#pragma unroll 1
  for (int i = threadIdx.x; i < count; i += 256) {
    const int row = quotient(i, width), column = 4 * (i - row * width);
    copy_or_clear<4, false>(tile + row * pitch + column, corner + (row * columns + column), true);
  }
}

// One thread's sums over the views of the direction in hand.
struct Means {
  float samples[SLICES], weights[SLICES];

  // The first voxel lands in the row `start`, and the others `step` apart. read(row) gives the two
  // values on either side of a place among the view's `rows`.
  template <class Read>
  TT_INLINE void add(const Wedge<float>& w, const Local& view, float start, float step, Read read) {
    // The share of the way up the rows stays just short of the last, whose next is not there.
    const float places = (view.rows - 1) * 0.9999999f, scale = reciprocal(fmaxf(view.rows - 1, 1));
    const float share_at = (start - view.v) * scale, share_per_slice = step * scale;
    const float from_middle = start - w.middle(), fall = -reciprocal(w.FALL * w.reach);
    const float three = 3 * view.fade, minus_two = -2 * view.fade;
    const int runs = view.runs;
#pragma unroll
    for (int run = 0; run < SLICES / RUN; ++run) {
      if (!(runs >> run & 1)) continue;
#pragma unroll
      for (int s = run * RUN; s < (run + 1) * RUN; ++s) {
        const float risen = unit_fma(fabsf(fmaf(s, step, from_middle)), fall, 1 / w.FALL);
        const float weight = risen * risen * fmaf(risen, minus_two, three);
        samples[s] += weight * read(Split(unit_fma(s, share_per_slice, share_at), places));
        weights[s] += weight;
      }
    }
  }

  TT_INLINE void finish(float* sums) {
    for (int s = 0; s < SLICES; ++s) {
      sums[s] += samples[s] * Wedge<float>::scale(weights[s]);
      samples[s] = weights[s] = 0;
    }
  }
};

// Shared memory holds two tiles of `size` floats. Projections are aligned to 16 bytes.
extern "C" __global__ void __launch_bounds__(256, TT_RESIDENT(BLOCKS))
    wedge_back(const float* __restrict__ projections, float* volumes, Wedge<float> w, int pitch,
               int size) {
  extern __shared__ __align__(16) float memory[];
  Digits block;
  Vec<int> corner;
  corner.x = 16 * block.next(ceil_div(w.counts[0], 16));
  corner.y = 16 * block.next(ceil_div(w.counts[1], 16));
  corner.z = SLICES * block.next(ceil_div(w.counts[2], SLICES));
  projections += block.rest * w.pixels();
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const int own_x = warp % 2 * 8 + lane % 8, own_y = warp / 2 * 4 + lane / 8;
  const Vec<float> first = {float(corner.x), float(corner.y), float(corner.z)};
  const Vec<float> own = first + Vec<float>{float(own_x), float(own_y), 0};
  const float x = w.x(own), y = w.y(own), lift = own_x * w.z.x + own_y * w.z.y;

  // The half turns that can see the block in any direction. A source is up to a quarter turn ahead
  // of its view, and the view a quarter turn from the middle direction.
  const Vec<float> centre = first + Vec<float>{7.5f, 7.5f, 0.5f * (SLICES - 1)};
  auto extent = [](Affine<float> f) {
    return 7.5f * (fabsf(f.x) + fabsf(f.y)) + 0.5f * SLICES * fabsf(f.z);
  };
  const float far = hypotf(fabsf(w.x(centre)) + extent(w.x), fabsf(w.y(centre)) + extent(w.y));
  const float quarter = w.climb * w.angle(w.half_turn) / 2;
  int begin, end;
  w.half_turns(
      0, w.z(centre) - quarter,
      extent(w.z) + w.span(1 + far * w.curvature) + fabsf(w.sight(far, 0).ahead) + fabsf(quarter),
      begin, end);
  const int count = end - begin;

  float sums[SLICES] = {};
  Means means = {};
  Wedge<float>::Sight sight = {};
  int direction = -1;
  for_seen_views<Local>(
      w.half_turn * count,
      [&](int i) { return look(w, first, i / count, begin + i % count, projections, pitch, size); },
      [&](const Local& view, int buffer) { stage(view, memory + buffer * size, pitch, w.columns); },
      [&](const Local& view, int buffer) {
        if (view.direction != direction) {
          means.finish(sums);
          direction = view.direction, sight = w.sight(x, y, view.cosine, view.sine);
        }
        // Behind the source, a voxel lands far beyond the rows.
        const float height = sight.height(view.odd),
                    nearness = height > 1e-6f ? reciprocal(height) : 0;
        const float above = view.height + lift + (view.odd ? sight.ahead : -sight.ahead);
        const float start = nearness > 0 ? fmaf(above, nearness, w.level) : 1e9f;
        const float step = w.z.z * nearness, column = w.column(sight, view.odd) - view.u;
        const float u = clamp(floorf(column), 0.f, view.width - 2.f);
        const float left = hat(column - u), right = hat(column - u - 1);
        auto blend = [&](Split v, const float* low, const float* high) {
          return v.blend(fmaf(left, low[0], right * low[1]), fmaf(left, high[0], right * high[1]));
        };
        if (view.is_staged) {
          const SharedRows rows(memory + buffer * size + int(u), pitch);
          means.add(w, view, start, step,
                    [&](Split v) { return blend(v, rows(v, 0), rows(v, 1)); });
        } else {
          const float* pixels = view.image + view.v * w.columns + view.u + int(u);
          const int next = view.rows > 1 ? w.columns : 0;
          const bool is_held = view.image;
          means.add(w, view, start, step, [&](Split v) {
            const float* low = pixels + v.cell() * w.columns;
            return is_held ? blend(v, low, low + next) : 0;
          });
        }
      });
  means.finish(sums);

  if (corner.x + own_x >= w.counts[0] || corner.y + own_y >= w.counts[1]) return;
  volumes += block.rest * w.voxels() + (corner.x + own_x) * w.strides[0] +
             (corner.y + own_y) * w.strides[1];
#pragma unroll
  for (int s = 0; s < SLICES; ++s) {
    if (corner.z + s < w.counts[2]) volumes[(corner.z + s) * w.strides[2]] = sums[s];
  }
}
