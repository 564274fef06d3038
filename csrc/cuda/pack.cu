// Copies a slab of volumes from [z][y][x] to packs that are [y][x][z], with zeros around them.
// Constant: WIDTH.
//
// A block moves 8 x 8 columns of 64 floats through shared memory. A square of that size is read in
// whole sectors of memory, whichever way it is turned. If the lanes are turns that go all the way
// round, the turned squares have the same numbers in another order. So the blocks then cover only a
// `Sector`, and each writes them all.
#include "sharing.h"

using namespace tt;

// Packed by torch_tigre/_backends/cuda/packing.py. `Grid::nz` counts the slab's slices.
struct Padding {
  int margin;        // cells of zeros on each side, in x and in y
  int before;        // zeros below the slab
  int pitch;         // packs in a column
  int first_slice;   // of the slab
  int slices;        // of each volume
  int across, down;  // squares that the blocks cover
  int pairs;         // 1 if the lanes are a voxel and the one above it, for a walk of one lane
};

constexpr int DEPTH = 64 / WIDTH;

extern "C" __global__ void __launch_bounds__(256)
    pack_volumes(const float* __restrict__ volumes, float* packs, Grid g, Sharing sharing,
                 Padding padding) {
  __shared__ float tile[64][65];
  const int margin = padding.margin, outer = margin > 0;  // a square before the first, for zeros
  Digits block;
  Cell corner;
  corner.x = 8 * (block.next(padding.across) - outer);
  corner.y = 8 * (block.next(padding.down) - outer);
  const int bottom = DEPTH * block.next(ceil_div(padding.pitch, DEPTH));
  const Group group(sharing, block.rest);

  const Cell own = {int(threadIdx.x % 8), int(threadIdx.x / 8 % 8)};
  const Long slice = Long(g.ny) * g.nx;
#pragma unroll
  for (int lane = 0; lane < WIDTH; ++lane) {
    const int quarters = lane * sharing.turn();
    const Cell first = corner.turned_square(8, quarters, g), to = own.turned(-quarters, 8, 8);
    const int x = first.x + own.x, y = first.y + own.y;
    const Long item = padding.pairs ? group.first : group.item(lane);
    const bool inside = unsigned(x) < g.nx && unsigned(y) < g.ny && item >= 0;
    const int lowest = bottom - padding.before + lane * padding.pairs + threadIdx.x / 64;
    const float* column =
        volumes + (item * padding.slices + padding.first_slice + lowest) * slice + y * g.nx + x;
#pragma unroll
    for (int z = 0; z < DEPTH; z += 4) {
      tile[8 * to.y + to.x][(z + threadIdx.x / 64) * WIDTH + lane] =
          inside && unsigned(lowest + z) < g.nz ? column[z * slice] : 0;
    }
  }
  __syncthreads();

  const int nx = g.nx + 2 * margin, ny = g.ny + 2 * margin, at = threadIdx.x % 64;
  const Long pitch = Long(padding.pitch) * WIDTH;
  packs += Long(block.rest) * ny * nx * pitch + bottom * WIDTH + at;
  if (bottom + at / WIDTH >= padding.pitch) return;
  const int copies = WIDTH * sharing.turn() == 4 ? WIDTH : 1;
  for (int copy = 0; copy < copies; ++copy) {
    const int from = at - at % WIDTH + (at + copy) % WIDTH;
#pragma unroll
    for (int first = 0; first < 64; first += 4) {
      const int i = first + threadIdx.x / 64;
      const Cell cell = {corner.x + i % 8, corner.y + i / 8};
      const Cell to = Cell{cell.x + margin, cell.y + margin}.turned(copy * sharing.turn(), nx, ny);
      // Where squares overlap after a turn, their blocks write the same numbers.
      if (unsigned(to.x) < nx && unsigned(to.y) < ny)
        packs[(to.y * nx + to.x) * pitch] = tile[i][from];
    }
  }
}
