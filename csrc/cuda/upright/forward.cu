// Siddon's forward projection for a cone beam on an upright panel, whose rays share one xy path
// a column. Constants: those of rows.h.
//
// The threads of a column first work out LANES slabs of its path, one each, and queue the cells;
// then every thread takes its rays through the queue. Over a short run of slabs a ray can cross only
// the nearest z face. So it takes one load a cell, from the slice in which it enters that cell, and
// one more after the run, for the rest of the cell in which it crossed.
//
// The volume is [y][x][pitch], with slice 0 at index 2 and at least two zeros after the last.
#include "../pencil.h"
#include "rows.h"

using namespace tt;

constexpr int CELLS_AT_ONCE = UNROLL;

#if WIDTH == 1
struct Four { float slices[4]; };
struct alignas(16) Visit { unsigned column; float middle, share, inverse_share; };
#else
struct alignas(8) Visit {
  unsigned column;  // where the cell's voxels begin
  float share;      // of a slab that the path spends in the cell
};
#endif

// Narrows a track to the slabs in which some ray between two rows lies between two heights. The
// ray of row a is a h above the source, where h rises by `per_row` a slab. Most rays cross a thin
// run of slices in a small part of their path.
TT_INLINE void narrow(Track& track, float source, float per_row, float lowest_row,
                      float highest_row, float low, float high) {
  float least = 0, most = 1e9f;  // of h
  if (lowest_row > 0) most = high / lowest_row;
  if (lowest_row < 0) least = high / lowest_row;
  if (highest_row > 0) least = fmaxf(least, low / highest_row);
  if (highest_row < 0) most = fminf(most, low / highest_row);
  const float a = source + least / per_row, b = source + most / per_row;
  track.first = max(track.first, __float2int_rd(fminf(a, b)));
  track.end = least < most ? min(track.end, __float2int_ru(fmaxf(a, b))) : -track.slabs;
}

// A ray in a run of slabs.
struct Run {
  unsigned before, after;  // its slices on either side of the face
  unsigned crossed;        // the last column that it entered before the face
  // Slabs to go to the face. It stops at the first value below zero, which is what the ray still
  // owes in `crossed`. A ray that begins the run past the face has -0.
  float left;

  TT_INLINE void visit(const Pack* volume, Visit cell, Pack& sum) {
    const unsigned bits = __float_as_uint(left);  // as such, greater than any share if negative
    const bool ahead = int(bits) >= 0;
    if (ahead) crossed = cell.column, left -= cell.share;
    sum.add(volume[cell.column + (ahead ? before : after)].load(),
            __uint_as_float(min(bits, __float_as_uint(cell.share))));
  }
};

extern "C" __global__ void __launch_bounds__(LANES * COLUMNS * VIEWS,
                                             TT_RESIDENT(BLOCKS) * 256 / (LANES * COLUMNS * VIEWS))
    upright_forward(const Pack* __restrict__ volumes, float* projections,
                    const Pencil* __restrict__ pencils, Grid g, Sharing sharing, int pitch) {
  __shared__ Visit queues[VIEWS][COLUMNS][2 * LANES + 2];  // two more keep neighbours off one bank
  Visit* queue = queues[threadIdx.z][threadIdx.y];
  const int lane = threadIdx.x;
  const OwnRows own(g);
  if (!own.block_exists(g)) return;
  const int first_row = own.first_row;

  const Pencil pencil = own.view(pencils, g, sharing);
  const Line line(pencil, g, min(own.u, g.nu - 1));
  Track track(line, g);
  const float source = line.along_x ? pencil.source_x : pencil.source_y;
  const float per_row = pencil.dz_per_v / (line.along_x ? line.major : -line.major);
  const float lowest_row = first_row - pencil.level_row,
              highest_row = min(first_row + LANES * RAYS, g.nv) - 1 - pencil.level_row;
  const float steepest = fmaxf(fabsf(lowest_row), fabsf(highest_row));
  const int longest = max(1, int(fminf(0.99f / fabsf(steepest * per_row), LANES)));
  const int run = ceil_div(LANES, ceil_div(LANES, longest));

  // Heights are scaled to 0 and 1 at the faces one slice beyond the volume, as in Track.
  const float faces = g.nz + 2, lowest = g.bottom - 1;
  const float source_height = (pencil.source_z - lowest) / faces;
  narrow(track, source, per_row, lowest_row, highest_row, lowest - pencil.source_z,
         lowest + faces - pencil.source_z);
  const Pack* volume = settled(volumes + Long(own.place) * g.ny * g.nx * pitch);
  Pack sums[RAYS] = {};
  const Pack* by_face = settled(volume - int(lowest) - MAGIC_BITS);
  float rise[RAYS], period[RAYS], sign[RAYS];
  for (int r = 0; r < RAYS; ++r) {
    // Adding zero makes -0 positive, so that a level ray counts as rising.
    const float slope = __fadd_rn((own.row(r) - pencil.level_row) * per_row, 0);
    rise[r] = slope / faces, period[r] = 1 / slope, sign[r] = copysignf(1, slope);
  }

  for (int group = 0; group < max(g.nx, g.ny); group += LANES) {
    __syncthreads();
    const int first = group - track.slabs / 2;
    const bool meets = own.exists && first < track.end && first + LANES > track.first;
    if (!__any_sync(WARP, meets)) continue;

    const float i = first + lane, face = track.nearest_face(i) - MAGIC;
    const float split = line.before(i, face);
    const float shares[2] = {split, 1 - split};
    int cells[2];
    bool kept[2];
    unsigned ballots[2];
    for (int k = 0; k < 2; ++k) {
      cells[k] = int(face) + track.cells / 2 - (line.rises() ? 1 - k : k);
      kept[k] = meets && shares[k] > 1e-30f && unsigned(cells[k]) < track.cells &&
                group + lane < track.slabs;
      ballots[k] = OwnRows::ballot(kept[k]);
    }
    int place = rank(ballots[0], lane) + rank(ballots[1], lane);
    for (int k = 0; k < 2; ++k) {
      unsigned x = line.along_x ? group + lane : cells[k],
               y = line.along_x ? cells[k] : group + lane;
#if WIDTH == 1
      if (kept[k]) queue[place++] = {(y * g.nx + x) * (pitch / 4), lane + 0.5f * (split + k), shares[k], reciprocal(shares[k])};
#else
      if (kept[k]) queue[place++] = {(y * g.nx + x) * pitch, shares[k]};
#endif
    }
    // Where the first cell of the queue begins: the line may enter the volume among these slabs.
    const float entry = __shfl_sync(WARP, kept[0] ? lane : lane + split,
                                    __ffs(ballots[0] | ballots[1]) - 1, LANES);
    __syncwarp();

    const float distance = first - source;
    int next = 0;
    for (int slab = 0; slab < LANES; slab += run) {
      const int last = min(slab + run, LANES);
      const int end = rank(ballots[0], last) + rank(ballots[1], last);
      const float middle = distance + 0.5f * (slab + last), begin = distance + fmaxf(slab, entry);
#if WIDTH == 1
      const Four* below[RAYS];
      float crossing[RAYS];  // where the ray meets its face, in slabs from `first`, times its sign
      for (int r = 0; r < RAYS; ++r) {
        float z = fmaf(unit_fma(middle, rise[r], source_height), faces, MAGIC + lowest);
        below[r] = settled(reinterpret_cast<const Four*>(by_face + __float_as_int(z)));
        crossing[r] = fmaf((z - MAGIC) - pencil.source_z, fabsf(period[r]), -sign[r] * distance);
      }
#pragma unroll CELLS_AT_ONCE
      for (; next < end; ++next) {
        const Visit cell = queue[next];
        for (int r = 0; r < RAYS; ++r) {
          const float* pair = below[r][cell.column].slices;
          const float lower = __ldg(pair), upper = __ldg(pair + 1);
          // NaN, for a level ray on the face, saturates to 0: such a ray belongs to the upper
          // slice.
          const float under =
              unit_fma(fmaf(-sign[r], cell.middle, crossing[r]), cell.inverse_share, 0.5f);
          sums[r].item[0] = fmaf(cell.share, fmaf(under, lower - upper, upper), sums[r].item[0]);
        }
      }
#else
      Run rays[RAYS];
      for (int r = 0; r < RAYS; ++r) {
        const float z = fmaf(unit_fma(middle, rise[r], source_height), faces, MAGIC);
        const unsigned below = __float_as_int(z) - MAGIC_BITS, falls = period[r] < 0;
        // A level ray on the face gets NaN, and so is past it: it belongs to the upper slice.
        const float left = fmaf((z + (lowest - MAGIC)) - pencil.source_z, period[r], -begin);
        rays[r] = {below + falls, below + 1 - falls, 0, left > 0 ? left : -0.f};
      }
#pragma unroll CELLS_AT_ONCE
      for (; next < end; ++next) {
        const Visit cell = queue[next];
        for (int r = 0; r < RAYS; ++r) rays[r].visit(volume, cell, sums[r]);
      }
      for (int r = 0; r < RAYS; ++r) {
        const Run& ray = rays[r];
        if (ray.left < 0) sums[r].add(volume[ray.crossed + ray.after].load(), -ray.left);
      }
#endif
    }
  }

  for (int r = 0; r < RAYS; ++r) {
    sums[r] = sums[r].times(line.unit(g, (own.row(r) - pencil.level_row) * pencil.dz_per_v));
  }
  own.store<1>(sums, projections, pencils, g, sharing);
}
