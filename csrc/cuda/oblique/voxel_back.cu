// The voxel-driven backprojection in float32, for any pose. Constants: WIDTH; SLICES a block;
// UPRIGHT (1 if a voxel's column and weight do not depend on z); VECTOR (floats a copy: 4 needs
// aligned rows); BLOCKS a multiprocessor.
//
// A block owns 16 x 16 x SLICES voxels, and a thread one column of them. The block copies its
// shadow on the next view into shared memory, with zeros beyond the panel, while it samples this
// one's. So the inner loop has no bounds to check. Each lane of the walk has a tile of its own, so
// the projections need no packing. The caller chooses a pitch that keeps the rows that a warp spans
// in different banks.
#include "../rounds.h"
#include "../window.h"

using namespace tt;

// If UPRIGHT, a warp has 8 x 4 columns. Otherwise it has 4 x 4 x 2 voxels, whose shadow is small in
// any pose: two threads then share a column, and take every other slice.
constexpr int LAYERS = UPRIGHT ? 1 : 2, THREADS = 256 * LAYERS, OWN = SLICES / LAYERS;

// The pixels that a block needs of one view.
struct alignas(16) Shadow {
  int u, v, width, count;      // the last two in vectors
  const float* images[WIDTH];  // each lane's projection, if it has one
};

// A view as one block sees it: points count from the block's first voxel, and pixels from its tile.
struct alignas(16) Local {
  Affine<float> column, row, scale, depth;  // If UPRIGHT, the bend takes the place of column.z.
  Shadow shadow;
  float bend, middle, level;

  TT_INLINE bool seen() const { return shadow.count; }

  TT_INLINE void fill(const float* projections, const Pose<float>* poses, const Group& group,
                      int walk, Vec<float> first, const Grid& g) {
    const Pose<float>& pose = poses[group.first_walk + walk];
    const Outlook<SLICES> view(pose, first, g);
    scale = view.scale, depth = pose.depth.from(first);
    const Window across = Window::bilinear<SLICES>(view.column, scale, view.columns, VECTOR);
    const Window up = Window::bilinear<SLICES>(view.row, scale, view.rows);
    const int width = ceil_div(across.size, VECTOR);
    column = across.start, row = up.start,
    shadow = {across.first, up.first, width, width * up.size};
    bend = pose.bend, middle = view.middle - across.first, level = view.level - up.first;
    if (UPRIGHT) column.z = bend;
    for (int lane = 0; lane < WIDTH; ++lane) {
      const Long image = group.image(poses, walk, lane);
      shadow.images[lane] = image < 0 ? nullptr : projections + image * g.nv * g.nu;
    }
  }
};

// The lanes' tiles for one view, each of `size` floats.
struct Tiles {
  float* first;
  int pitch, size;

  TT_INLINE void stage(const Shadow shadow, const float* projections, const Grid& g) const {
#pragma unroll 1
    for (int i = threadIdx.x; i < shadow.count; i += THREADS) {
      const int row = quotient(i, shadow.width), column = (i - row * shadow.width) * VECTOR;
      const int u = shadow.u + column, v = shadow.v + row;
      const bool inside = unsigned(u) < g.nu && unsigned(v) < g.nv;
      const unsigned pixel = inside ? v * g.nu + u : 0;
      for (int lane = 0; lane < WIDTH; ++lane) {
        const bool exists = WIDTH == 1 || shadow.images[lane];
        copy_or_clear<VECTOR, false>(first + lane * size + row * pitch + column,
                                     (exists ? shadow.images[lane] : projections) + pixel,
                                     inside && exists);
      }
    }
  }

  // Each lane's weighted sum of two neighbours in a row.
  TT_INLINE Pack pair(const float* pixel, float left, float right) const {
    Pack sum;
    for (int lane = 0; lane < WIDTH; ++lane) {
      sum.item[lane] = fmaf(left, pixel[lane * size], right * pixel[lane * size + 1]);
    }
    return sum;
  }
};

#if UPRIGHT
TT_INLINE void sample(const Local& view, const Tiles& tiles, Cell own, Pack* sums) {
  const float inverse = reciprocal(view.scale.flat(own.x, own.y));
  const float depth = view.depth.flat(own.x, own.y), weight = reciprocal(depth * depth);
  const Items<4> across = reinterpret_cast<const Items<4>&>(view.column);  // in one load
  const auto [per_x, per_y, bend, constant] = across.item;
  float column = fmaf(per_x, own.x, fmaf(per_y, own.y, constant)) * inverse;
  float start = view.row.flat(own.x, own.y) * inverse, step = view.row.z * inverse;
  if (bend != 0) {
    const Curl curl(column - view.middle, bend);
    column = fmaf(column - view.middle, curl.column, view.middle);
    start = fmaf(start - view.level, curl.row, view.level), step *= curl.row;
  }
  const Split u(column);
  const float right = weight * u.fraction, left = weight - right;
  const SharedRows rows(tiles.first + u.cell(), tiles.pitch);
  if (__all_sync(WARP, step > 0 && step < 1)) {
    for (int s = 0; s < SLICES; s += 2) {  // two slices then lie within three rows
      const Split v(fmaf(s, step, start));
      Pack b[3];
      for (int i = 0; i < 3; ++i) b[i] = tiles.pair(rows(v, i), left, right);
      const float next = v.fraction + (step - 1);
      for (int k = 0; k < WIDTH; ++k) {
        const float below = b[1].item[k] - b[0].item[k];
        sums[s].item[k] += fmaf(v.fraction, below, b[0].item[k]);
        sums[s + 1].item[k] +=
            fmaf(next, next > 0 ? b[2].item[k] - b[1].item[k] : below, b[1].item[k]);
      }
    }
    return;
  }
  for (int s = 0; s < SLICES; ++s) {
    const Split v(fmaf(s, step, start));
    sums[s].add(tiles.pair(rows(v, 0), left, right), 1 - v.fraction);
    sums[s].add(tiles.pair(rows(v, 1), left, right), v.fraction);
  }
}
#else
template <bool CURVED>
TT_INLINE void sample(const Local& view, const Tiles& tiles, Cell own, Pack* sums) {
  const Vec<float> first = {float(own.x), float(own.y), float(threadIdx.x / 16 % 2)};
  const float column = view.column(first), row = view.row(first);
  const float scale = view.scale(first), depth = view.depth(first);
  const Vec<float> steps = Vec<float>{view.column.z, view.row.z, view.scale.z} * 2;
  const float deeper = 2 * view.depth.z, bend = view.bend, middle = view.middle, level = view.level;
  const SharedRows rows(tiles.first, tiles.pitch, MAGIC_BITS);
  for (int s = 0; s < OWN; ++s) {
    const float inverse = reciprocal(fmaf(s, steps.z, scale)), own_depth = fmaf(s, deeper, depth);
    const float across = fmaf(s, steps.x, column), up = fmaf(s, steps.y, row);
    Split u(across, inverse), v(up, inverse);
    if (CURVED) {
      const float aside = fmaf(across, inverse, -middle);
      const Curl curl(aside, bend);
      u = Split(fmaf(aside, curl.column, middle));
      v = Split(fmaf(fmaf(up, inverse, -level), curl.row, level));
    }
    const float *low = rows(v, 0, u.bits()), *high = rows(v, 1, u.bits());
    const float weight = reciprocal(own_depth * own_depth);
    if (WIDTH == 1) {
      sums[s].add({u.blend(v.blend(low[0], high[0]), v.blend(low[1], high[1]))}, weight);
      continue;
    }
    const Bilinear weights(u, v);
    for (int i = 0; i < 4; ++i) {
      const float* pixel = (i < 2 ? low : high) + i % 2;
      for (int lane = 0; lane < WIDTH; ++lane) {
        sums[s].item[lane] += weight * weights.corner[i] * pixel[lane * tiles.size];
      }
    }
  }
}

TT_INLINE void sample(const Local& view, const Tiles& tiles, Cell own, Pack* sums) {
  view.bend == 0 ? sample<false>(view, tiles, own, sums) : sample<true>(view, tiles, own, sums);
}
#endif

// Shared memory holds 2 WIDTH tiles of `size` floats, which the caller has made large enough.
extern "C" __global__ void __launch_bounds__(512 >> UPRIGHT, UPRIGHT ? BLOCKS : 2)
    voxel_back(const float* __restrict__ projections, float* volumes,
               const Pose<float>* __restrict__ poses, Grid g, Sharing sharing, int pitch,
               int size) {
  extern __shared__ __align__(16) float memory[];
  Digits block;
  const Cell square = own_square(block, g, sharing);
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const Cell place =
      UPRIGHT ? own_column() : Cell{warp % 4 * 4 + lane % 4, warp / 4 * 4 + lane / 4 % 4};
  const int z = block.next(ceil_div(g.nz, SLICES)) * SLICES;
  auto tiles = [&](int i) { return Tiles{memory + i * WIDTH * size, pitch, size}; };

  auto gather = [&](int quarters, Pack* sums) {
    const Cell corner = square.turned_square(16, quarters, g), own = place.turned(quarters, 16, 16);
    for_seen_views<Local>(
        g.views,
        [&](int walk) {
          Local local;
          local.fill(projections, poses, Group(sharing, block.rest), walk,
                     voxel_centre<float>(g, corner.x, corner.y, z), g);
          return local;
        },
        [&](const Local& view, int buffer) { tiles(buffer).stage(view.shadow, projections, g); },
        [&](const Local& view, int buffer) { sample(view, tiles(buffer), own, sums); });
  };
  const Cell own = {square.x + place.x, square.y + place.y};
  backproject_column<OWN, LAYERS>(volumes, block.rest, own, UPRIGHT ? z : z + lane / 16, g, sharing,
                                  gather);
}
