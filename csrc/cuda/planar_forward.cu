// Siddon's forward projection for planar scans. Constants: WIDTH; COLUMNS and VIEWS a block.
//
// PACKS neighbouring lanes own a ray, one pack of images each. Images are [group][y][x][WIDTH] with
// two cells of zeros all round. Their pitch is odd, so that cells which are neighbours along either
// axis fall into different cache banks.
#include "planar.h"

using namespace tt;

TT_INLINE int pitch_of(const Grid& g) { return (g.nx + 4) | 1; }

// A thread owns one pack of one cell.
extern "C" __global__ void interleave_images(const float* __restrict__ volumes, Pack* packs, Grid g,
                                             Long images) {
  const int pitch = pitch_of(g), size = (g.ny + 4) * pitch * PACKS;
  Digits block;
  const int at = block.next(ceil_div(size, blockDim.x)) * blockDim.x + threadIdx.x;
  if (at >= size) return;
  const unsigned x = at / PACKS % pitch - 2, y = at / PACKS / pitch - 2;
  Pack pack = {};
  for (int k = 0; k < PACK; ++k) {
    Long image = Long(block.rest) * WIDTH + at % PACKS * PACK + k;
    if (x < g.nx && y < g.ny && image < images)
      pack.item[k] = volumes[(image * g.ny + y) * g.nx + x];
  }
  packs[Long(block.rest) * size + at] = pack;
}

extern "C" __global__ void __launch_bounds__(PACKS * COLUMNS * VIEWS)
    planar_forward(const Pack* __restrict__ packs, float* projections,
                   const Pencil* __restrict__ pencils, Grid g, Long images) {
  Digits block;
  const int u = block.next(ceil_div(g.nu, COLUMNS)) * COLUMNS + threadIdx.y;
  const int view = block.next(ceil_div(g.views, VIEWS)) * VIEWS + threadIdx.z;
  const Line line(pencils[min(view, g.views - 1)], g, min(u, g.nu - 1));
  const Track track(line, g);

  // All lanes take the same slabs, which keeps their reads together.
  int first = track.first < track.end ? track.first : g.nx + g.ny;
  int end = track.first < track.end ? track.end : -g.nx - g.ny;
  for (int distance = PACKS; distance < 32; distance *= 2) {
    first = min(first, __shfl_xor_sync(WARP, first, distance));
    end = max(end, __shfl_xor_sync(WARP, end, distance));
  }
  first = max(first, -(track.slabs / 2));
  end = min(end, track.slabs - track.slabs / 2);

  const int row = pitch_of(g) * PACKS;
  const int per_slab = line.along_x ? PACKS : row, per_cell = line.along_x ? row : PACKS;
  const Pack* origin = packs + (Long(block.rest) * (g.ny + 4) + g.ny / 2 + 2) * row +
                       (g.nx / 2 + 2) * PACKS + threadIdx.x;
  const Pack* __restrict__ early = origin - (line.rises() ? per_cell : 0);
  const Pack* __restrict__ late = origin - (line.rises() ? 0 : per_cell);
  unsigned slab = first * per_slab - unsigned(MAGIC_BITS) * per_cell;
  float i = first;
  Pack sum = {};
#pragma unroll 4
  for (int left = end - first; left > 0; --left) {
    const float face = track.nearest_face(i), split = line.before(i, face - MAGIC);
    const int at = __float_as_uint(face) * per_cell + slab;
    if (split > 0) sum.add(early[at], split);
    if (split < 1) sum.add(late[at], 1 - split);
    slab += per_slab;
    i += 1;
  }

  const float unit = line.unit(g, 0);
  for (int k = 0; k < PACK; ++k) {
    Long image = Long(block.rest) * WIDTH + threadIdx.x * PACK + k;
    if (u < g.nu && view < g.views && image < images) {
      projections[row_of(g, image, view) + u] = sum.item[k] * unit;
    }
  }
}
