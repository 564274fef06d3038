// The transpose of the footprint model on an upright panel, as a gather. Constants: WIDTH; SLICES a
// block; BLOCKS a multiprocessor.
//
// A block owns 16 x 16 x SLICES voxels, and a thread one column of them. A face between two voxels
// lands in one row, which both of them need. So a thread reads about one row for each voxel, in the
// few columns of its cell's shadow. Projections are packs in [view][v][u], and so are the tiles.
#include "../cast.h"
#include "../rounds.h"
#include "../window.h"

using namespace tt;

// A view as one block sees it: points count from the block's first voxel, and pixels from its tile.
struct alignas(16) Local {
  int u, v, width, count;            // of the tile's pixels
  Affine<float> column, row, scale;  // Their z is zero but for the row's. These two take its place:
  TT_INLINE float bend() const { return column.z; }
  TT_INLINE float middle() const { return scale.z; }
  float level;
  unsigned image;  // where its pixels begin among the group's

  TT_INLINE bool seen() const { return count; }

  static TT_INLINE Local of(const Pose<float>& pose, int walk, Vec<float> first, const Grid& g) {
    const Outlook<SLICES> view(pose, first, g);
    const Window across =
        Window::solid<SLICES>(view.column, view.scale, view.columns, {1, 1, 0}, g);
    const Window up = Window::solid<SLICES>(view.row, view.scale, view.rows, {0, 0, 1}, g);
    Local local = {across.first,
                   up.first,
                   across.size,
                   across.size * up.size,
                   shifted(view.column, view.scale, across.first),
                   shifted(view.row, view.scale, up.first),
                   view.scale,
                   view.level - up.first,
                   unsigned(walk) * g.nv * g.nu};
    local.column.z = pose.bend, local.scale.z = view.middle - across.first;
    return local;
  }
};

// Copies a view's pixels into a tile, with zeros beyond the panel.
TT_INLINE void stage(const Local& view, const Pack* packs, Pack* tile, int pitch, const Grid& g) {
  const int first_u = view.u, first_v = view.v, width = view.width, count = view.count;
  packs += view.image;
#pragma unroll 1
  for (int i = threadIdx.x; i < count; i += 256) {
    const int row = quotient(i, width), column = i - row * width;
    const int u = first_u + column, v = first_v + row;
    const bool inside = unsigned(u) < g.nu && unsigned(v) < g.nv;
    copy_or_clear<WIDTH, false>(tile[row * pitch + column].item,
                                packs[inside ? unsigned(v * g.nu + u) : 0].item, inside);
  }
}

// Adds three columns. A column after the first is read only if it has a weight, so
// it may lie beyond the tile. The voxels' faces land `step` rows apart from `start` on.
TT_INLINE void sample(const SharedRows& rows, const float* weights, float start, float step,
                      Pack* sums) {
  auto read = [&](Split v, int above) {
    const Pack* pixels = reinterpret_cast<const Pack*>(rows(v, above));
    Pack sum = pixels->times(weights[0]);
    for (int c = 1; c < 3; ++c) {
      if (weights[c] > 0) sum.add(pixels[c], weights[c]);
    }
    return sum;
  };
  Split low(start);
  Pack below = read(low, 0);
#pragma unroll
  for (int s = 0; s < SLICES; ++s) {
    const Split high(fmaf(s + 1, step, start));
    const Pack above = read(high, 0);
    const Ends ends(low, high, step);
    sums[s].add(below, ends.low), sums[s].add(above, ends.high);
#pragma unroll 1
    for (int between = high.bits() - low.bits() - 1; between > 0; --between) {
      sums[s].add(read(low, between), 1);
    }
    low = high, below = above;
  }
}

TT_INLINE void sample(const Local& view, const Pack* tile, int pitch, Cell own, Pack* sums) {
  const Affine<float> column = view.column, row = view.row, scale = view.scale;
  const float inverse = reciprocal(scale.flat(own.x, own.y));
  const Cast cast =
      Cast::of({column.x, column.y, column.flat(own.x, own.y)},
               {scale.x, scale.y, scale.flat(own.x, own.y)}, view.bend(), view.middle());
  // Rows count from the lower edge of the tile's first, and so does the first voxel's lower face.
  float centre = row.flat(own.x, own.y) * inverse;
  if (view.bend() != 0) {
    centre = fmaf(centre - view.level, cast.nearness * scale.flat(own.x, own.y), view.level);
  }
  const float step = row.z * cast.nearness, start = fmaf(-0.5f, step, centre + 0.5f);
  const float weight = cast.nearness * reciprocal(row.z);  // its square, over the step

  int u = 0, end = view.width;
  cast.across.cover(u, end);
#pragma unroll 1
  for (; u < end; u += 3) {
    float weights[3];
    cast.across.shares<3>(u, weight, weights);
    for (int c = 1; c < 3; ++c) weights[c] = u + c < end ? weights[c] : 0;
    sample(SharedRows(tile[u].item, WIDTH * pitch), weights, start, step, sums);
  }
}

// Shared memory holds two tiles of `size` packs, which the caller has made large enough.
extern "C" __global__ void __launch_bounds__(256, BLOCKS)
    footprint_back(const Pack* __restrict__ packs, float* volumes,
                   const Pose<float>* __restrict__ poses, Grid g, Sharing sharing, int pitch,
                   int size) {
  extern __shared__ __align__(16) float memory[];
  Pack* const tiles = reinterpret_cast<Pack*>(memory);
  Digits block;
  const Cell square = own_square(block, g, sharing), place = own_column();
  const int z = block.next(ceil_div(g.nz, SLICES)) * SLICES;
  packs += Long(block.rest) * g.views * g.nv * g.nu;

  auto gather = [&](int quarters, Pack* sums) {
    const Cell corner = square.turned_square(16, quarters, g), own = place.turned(quarters, 16, 16);
    for_seen_views<Local>(
        g.views,
        [&](int walk) {
          return Local::of(poses[Group(sharing, block.rest).first_walk + walk], walk,
                           voxel_centre<float>(g, corner.x, corner.y, z), g);
        },
        [&](const Local& view, int buffer) { stage(view, packs, tiles + buffer * size, pitch, g); },
        [&](const Local& view, int buffer) {
          sample(view, tiles + buffer * size, pitch, own, sums);
        });
  };
  const Cell own = {square.x + place.x, square.y + place.y};
  backproject_column<SLICES, 1>(volumes, block.rest, own, z, g, sharing, gather);
}
