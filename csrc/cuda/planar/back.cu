// Every model from projections to images, for planar scans, as gathers. Constants: those of
// images.h.
//
// A block owns 16 x 16 cells. Each of its eight warps copies its shadow on one view into shared
// memory, while all take the eight views before. A thread owns four cells of a whole group of
// images in every fourth view: the quarters of a warp add up at the end.
#include "../staging.h"
#include "views.h"

using namespace tt;

constexpr int ROUND = 64;  // views that are prepared at a time

// One walk of one group, in a copy of the projections: its rays' records if the model has any, and
// then their packs as [pack][u].
template <class Float>
struct Row {
  Float *records, *packs;

  TT_INLINE Row(Float* copy, unsigned place, int walk, const Grid& g) {
    const int before = FOLLOWS_RAYS ? 4 * g.nu : 0, floats = before + 4 * ceil_div(WIDTH * g.nu, 4);
    records = copy + (Long(place) * g.views + walk) * floats, packs = records + before;
  }

  TT_INLINE Float* pack(int p, int u, const Grid& g) const { return packs + (p * g.nu + u) * PACK; }
};

// A thread owns a ray, and multiplies it by what a weight of 1 stands for.
extern "C" __global__ void interleave_rays(const float* __restrict__ projections, float* rays,
                                           const Pose<float>* __restrict__ poses,
                                           const View* __restrict__ views, Grid g,
                                           Sharing sharing) {
  Digits block;
  const int u = block.next(ceil_div(g.nu, blockDim.x)) * blockDim.x + threadIdx.x;
  const int walk = block.next(g.views);
  if (u >= g.nu) return;
  const Group group(sharing, block.rest);
  const Row<float> copy(rays, block.rest, walk, g);
#if !FOLLOWS_RAYS
  const float unit = MODEL == FDK ? 1 : unit_in_slice(poses[group.first_walk + walk], g, u);
#else
  const float unit = Walk::unit(ray_of(poses[group.first_walk + walk], g, u, 0), g);
  reinterpret_cast<Record*>(copy.records)[u] = Record(views[group.first_walk + walk], g, u);
#endif
  for (int p = 0; p < PACKS; ++p) {
    Pack pack;
    for (int k = 0; k < PACK; ++k) {
      const Long row = row_of(group, poses, g, walk, p * PACK + k);
      pack.item[k] = row < 0 ? 0 : projections[row + u];
    }
    *reinterpret_cast<Pack*>(copy.pack(p, u, g)) = pack.times(unit);
  }
}

TT_INLINE void stage(const Window& window, Row<const float> row, Tile tile, const Grid& g) {
  const int first = window.first, count = window.size;
  row.packs = settled(row.packs);
#pragma unroll 1
  for (int at = threadIdx.x % 32; at < count; at += 32) {
    const int u = clamp(first + at, 0, g.nu - 1);  // beyond the panel are zeros on the last ray
    for (int p = 0; p < PACKS; ++p) {
      copy_or_clear<PACK>(tile.packs[at * PITCH + p].item, row.pack(p, u, g), u == first + at);
    }
    if (FOLLOWS_RAYS) {
      copy_or_clear<4>(tile.records + at * Tile::RECORD_PITCH, row.records + 4 * u, true);
    }
  }
}

// Shared memory holds 16 tiles of `size` rays, which the caller has made large enough.
extern "C" __global__ void __launch_bounds__(256, WIDTH > 8 ? 2 : 3)
    planar_back(const float* __restrict__ rays, float* volumes,
                const Pose<float>* __restrict__ poses, Grid g, Sharing sharing, int size) {
  extern __shared__ __align__(16) float memory[];
  __shared__ Local locals[ROUND];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, quarter = lane / 8;
  // Each quarter of a warp keeps the sums for one of the four cells.
  const Cell place = {warp % 2 * 8 + lane % 4 * (APART_X > 1 ? 1 : 2) + quarter % 2 * APART_X,
                      warp / 2 * 4 + lane / 4 % 2 * (APART_Y > 1 ? 1 : 2) + quarter / 2 * APART_Y};
  Digits block;
  const Cell square = own_square(block, g, sharing);

  auto gather = [&](int quarters, Pack* kept) {
    const Cell corner = square.turned_square(16, quarters, g), own = place.turned(quarters, 16, 16);
    const Vec<float> first = {float(corner.x - g.nx / 2), float(corner.y - g.ny / 2), 0};
    const Cell apart = quarters % 2 ? Cell{APART_Y, APART_X} : Cell{APART_X, APART_Y};
    Sums sums = {};
    for (int round = 0; round < g.views; round += ROUND) {
      const int count = min(ROUND, g.views - round);
      __syncthreads();
      if (threadIdx.x < count) {
        const unsigned walk = Group(sharing, block.rest).first_walk + round + threadIdx.x;
        locals[threadIdx.x].fill(poses[walk], voxel_centre<float>(g, corner.x, corner.y, 0), g);
      }
      for (int step = -8; step < count; step += 8) {
        finish_copies();
        __syncthreads();
        const int next = step + 8 + warp;
        if (next < count) {
          stage(locals[next].window, Row(rays, block.rest, round + next, g),
                Tile(memory, next % 16, size), g);
        }
        for (int i = step + quarter; step >= 0 && i < min(step + 8, count); i += 4) {
          if (!locals[i].window.size) continue;
          locals[i].gather(Tile(memory, i % 16, size), {own.x & ~apart.x, own.y & ~apart.y}, apart,
                           first, g, sums);
        }
      }
    }
#pragma unroll
    for (int k = 0; k < WIDTH; ++k) {
#pragma unroll
      for (int cell = 0; cell < 4; ++cell) {
        float total = sums[cell][k / PACK].item[k % PACK];
        total += __shfl_xor_sync(WARP, total, 8);
        total += __shfl_xor_sync(WARP, total, 16);
        if (cell == 2 * bool(own.y & apart.y) + bool(own.x & apart.x))
          kept[k / PACK].item[k % PACK] += total;
      }
    }
  };
  auto store = [&](const Pack* kept, int k, Cell cell, bool adds) {
    const Group group(sharing, block.rest);
#pragma unroll
    for (int p = 0; p < PACKS; ++p) {
      const Long image = group.item(p * PACK + k);
      if (image >= 0) put(volumes + (image * g.ny + cell.y) * g.nx + cell.x, kept[p].item[k], adds);
    }
  };
  backproject<PACKS>({square.x + place.x, square.y + place.y}, g, sharing, gather, store);
}
