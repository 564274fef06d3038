// Copies a slab of volumes from [z][y][x] to packs that are [y][x][z], with zeros around them.
// Constant: WIDTH.
//
// A block moves 8 x 8 columns of 64 floats through shared memory. A square of that size is read in
// whole sectors of memory, whichever way it is turned.
#include "sharing.h"

using namespace tt;

// Packed by torch_tigre/_backends/cuda/copies.py. `Grid::nz` counts the slab's slices.
struct Padding {
  int margin;       // cells of zeros on each side, in x and in y
  int before;       // zeros below the slab
  int pitch;        // packs in a column
  int first_slice;  // of the slab
  int slices;       // of each volume
  int pairs;        // 1 if the lanes are a voxel and the one above it, for a walk of one lane
};

constexpr int DEPTH = 64 / WIDTH;

extern "C" __global__ void __launch_bounds__(256)
    pack_volumes(const float* __restrict__ volumes, float* packs, Grid g, Sharing sharing,
                 Padding padding) {
  __shared__ float tile[64][65];
  const int margin = padding.margin, outer = margin > 0;  // a square before the first, for zeros
  Digits block;
  Cell corner;
  corner.x = 8 * (block.next(ceil_div(g.nx + margin, 8) + outer) - outer);
  corner.y = 8 * (block.next(ceil_div(g.ny + margin, 8) + outer) - outer);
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
  const int x = corner.x + margin + threadIdx.x / 64, y = corner.y + margin;
  packs += ((Long(block.rest) * ny + y) * nx + x) * pitch + bottom * WIDTH + at;
  if (bottom + at / WIDTH >= padding.pitch) return;
#pragma unroll
  for (int j = 0; j < 8; ++j, packs += nx * pitch) {
    for (int i = 0; i < 8; i += 4) {
      if (unsigned(x + i) < nx && unsigned(y + j) < ny) {
        packs[i * pitch] = tile[8 * j + i + threadIdx.x / 64][at];
      }
    }
  }
}
