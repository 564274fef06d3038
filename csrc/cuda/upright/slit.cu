// The exact transpose of Siddon's model for a panel of few rows and many views, as on a helix.
// Constants: those of passages.h; WIDTH; ROWS a lane; BLOCKS of 256 threads a multiprocessor.
//
// A warp owns a column of voxels, whose sums are in shared memory, and each lane owns rows of the
// panel. From one view to the next, a row's ray passes the column at almost the same height. So for
// a run of views it stays within the two slices around one face, and a lane keeps the sums for
// those two in registers. Projections are as upright/adjoint.cu lays them out.
#include "passages.h"

using namespace tt;

struct alignas(16) Passage {
  float inverse_span, entry, share, source_z;  // entry = 0.5 - middle / span
};

// Adds the chords in `queue` to the column, whose first slice is at `bottom`. They have one level
// row, and each ray of theirs is within half a slice of the `reference` chord's.
TT_INLINE void gather(const Passage* queue, const Pack* const* columns, int count,
                      const Chord& reference, const Grid& g, float bottom, int slices, Pack* sums) {
  float faces[ROWS], periods[ROWS];
  Pack totals[ROWS] = {}, befores[ROWS] = {};
  for (int r = 0; r < ROWS; ++r) {
    const float row = 32 * r + int(threadIdx.x) - reference.level_row;
    faces[r] = rintf(fmaf(row, reference.middle, reference.source_z)), periods[r] = reciprocal(row);
  }
  const int last = min(32 * (ROWS - 1) + int(threadIdx.x), g.nv - 1);
#pragma unroll 4
  for (int next = 0; next < count; ++next) {
    const Passage p = queue[next];
    const Pack* rays = columns[next];
    for (int r = 0; r < ROWS; ++r) {
      // The share of the passage before the ray meets its face. For a level ray on the face that is
      // NaN, which saturates to 0: such a ray belongs to the upper slice.
      const float before = unit_fma((faces[r] - p.source_z) * p.inverse_span, periods[r], p.entry);
      const Pack ray = rays[r + 1 < ROWS ? 32 * r + int(threadIdx.x) : last].load();
      totals[r].add(ray, p.share), befores[r].add(ray, p.share * before);
    }
  }

  // Rows that are this far apart have other faces, so they can add their sums at the same time.
  const int apart = int(fminf(1.01f * reciprocal(reference.middle), 31)) + 1;
  const int own_turn = threadIdx.x - quotient(threadIdx.x, apart) * apart;
  for (int r = 0; r < ROWS; ++r) {
    totals[r].add(befores[r], -1);  // now the sum after the face
    const int falls = periods[r] < 0, above = int(faces[r] - bottom);
    const bool exists = 32 * r + threadIdx.x < g.nv;
    for (int turn = 0; turn < apart; ++turn) {
      for (int side = 0; side < 2; ++side) {
        const unsigned slice = above - side;
        if (exists && turn == own_turn && slice < slices) {
          sums[slice].add(side == falls ? totals[r] : befores[r], 1);
        }
        __syncwarp();
      }
    }
  }
}

// Shared memory holds `depth` packs for each warp.
extern "C" __global__ void __launch_bounds__(32 * TILE_X * TILE_Y,
                                             TT_RESIDENT(BLOCKS) * 8 / (TILE_X * TILE_Y))
    slit_adjoint(const Pack* __restrict__ columns, float* volumes,
                 const Pencil* __restrict__ pencils, Grid g, Sharing sharing, int reach,
                 int depth) {
  extern __shared__ __align__(16) float memory[];
  __shared__ Passage queues[TILE_Y * TILE_X][32];
  __shared__ const Pack* starts[TILE_Y * TILE_X][32];
  const int lane = threadIdx.x, warp = threadIdx.z * TILE_X + threadIdx.y;
  Digits block;
  const Cell own = own_cell(block, Sector(g, sharing));
  const int first_slice = block.next(ceil_div(g.nz, depth)) * depth;
  if (own.x >= g.nx || own.y >= g.ny) return;
  pencils += Group(sharing, block.rest).first_walk;
  columns += Long(block.rest) * g.views * g.nu * g.nv;
  const int slices = min(depth, g.nz - first_slice);
  const float bottom = first_slice + g.bottom;
  Pack* const sums = reinterpret_cast<Pack*>(memory) + warp * depth;
  for (int z = lane; z < slices; z += 32) sums[z] = {};

  for_chords(pencils, g, reach, own, [&](const Chord& chord) {
    // The first and the last ray, in rows from the level row, and their heights.
    const float low = -chord.level_row, high = g.nv - 1 - chord.level_row;
    const bool seen = fmaf(high, chord.middle, chord.source_z) > bottom - 1 &&
                      fmaf(low, chord.middle, chord.source_z) < bottom + slices + 1;
    for (unsigned left = __ballot_sync(WARP, chord.exists && seen); left;) {
      const int leader = __ffs(left >> 14 ? left >> 14 << 14 : left) - 1;  // near the middle
      Chord reference;
      reference.middle = __shfl_sync(WARP, chord.middle, leader);
      reference.source_z = __shfl_sync(WARP, chord.source_z, leader);
      reference.level_row = __shfl_sync(WARP, chord.level_row, leader);
      const float lift = chord.source_z - reference.source_z,
                  rise = chord.middle - reference.middle;
      const float apart = fmaxf(fabsf(fmaf(low, rise, lift)), fabsf(fmaf(high, rise, lift))) +
                          0.5f * chord.span * fmaxf(-low, high);
      const bool is_near = apart < 0.495f && chord.level_row == reference.level_row;
      const unsigned taken = left & __ballot_sync(WARP, is_near || lane == leader);
      if (taken >> lane & 1) {
        const float inverse_span = reciprocal(chord.span);
        const int place = rank(taken, lane);
        queues[warp][place] = {inverse_span, 0.5f - chord.middle * inverse_span, chord.share,
                               chord.source_z};
        starts[warp][place] = columns + chord.column;
      }
      __syncwarp();
      gather(queues[warp], starts[warp], __popc(taken), reference, g, bottom, slices, sums);
      left &= ~taken;
    }
  });

  const Group group(sharing, block.rest);
  for (int k = 0; k < WIDTH; ++k) {
    for (int z = lane; z < slices && group.item(k) >= 0; z += 32) {
      const Long slice = group.item(k) * g.nz + first_slice + z;
      put(volumes + (slice * g.ny + own.y) * g.nx + own.x, sums[z].item[k], sharing.adds);
    }
  }
}
