// Siddon's forward projection for a cone beam on an upright panel, whose rays share one xy path
// a column. Constants: those of rows.h.
//
// The lanes of a warp first work out 32 slabs of its column's path, one each, and queue the cells;
// then every lane takes its rays through the queue. Over a short run of slabs a ray can cross only
// the nearest z face, so it needs only the two slices around that.
//
// The volume is [y][x][pitch], with slice 0 at index 2 and at least two zeros after the last.
#include "../pencil.h"
#include "rows.h"

using namespace tt;

// Where a ray meets a z face.
struct Face {
  unsigned below;  // the index of the slice under it
  float height;    // above the source
};

// A `Visit` is a cell in the queue, and a `Run` is a ray in a run of slabs. Places along the path
// count slabs from the first of the 32, which is `distance` slabs from the source. A level ray on a
// face meets it at NaN, and both forms then give it to the upper slice.
#if WIDTH == 1
// Loads are cheap, so a ray reads both slices of every cell.
struct alignas(16) Visit {
  unsigned column;  // where the cell's voxels begin, in fours
  float middle, share, inverse_share;

  static TT_INLINE Visit of(unsigned cell, int pitch, float middle, float share) {
    return {cell * (pitch / 4), middle, share, reciprocal(share)};
  }
};

struct Run {
  struct Four {
    Pack slices[4];
  };
  const Four* below;
  float sign, crossing;  // 1 if the ray rises; and where it meets the face, times that

  TT_INLINE void begin(const Pack* volume, Face face, float period, float distance, float) {
    below = settled(reinterpret_cast<const Four*>(volume + face.below));
    sign = copysignf(1, period), crossing = fmaf(face.height, fabsf(period), -sign * distance);
  }

  TT_INLINE void visit(const Pack*, Visit cell, Pack& sum) const {
    const Pack* pair = below[cell.column].slices;
    const Pack lower = pair[0].load(), upper = pair[1].load();
    const float under = unit_fma(fmaf(-sign, cell.middle, crossing), cell.inverse_share, 0.5f);
    for (int k = 0; k < WIDTH; ++k) {
      sum.item[k] += cell.share * fmaf(under, lower.item[k] - upper.item[k], upper.item[k]);
    }
  }

  TT_INLINE void end(const Pack*, Pack&) const {}
};
#else
// Loads are wide, so a ray takes one a cell, from the slice in which it enters that cell. It takes
// one more after the run, for the rest of the cell in which it crossed the face.
struct alignas(8) Visit {
  unsigned column;  // where the cell's voxels begin
  float share;

  static TT_INLINE Visit of(unsigned cell, int pitch, float, float share) {
    return {cell * pitch, share};
  }
};

struct Run {
  unsigned before, after;  // its slices on either side of the face
  unsigned crossed;        // the last column that it entered before the face
  // Slabs to go to the face. It stops at the first value below zero, which is what the ray still
  // owes in `crossed`. A ray that begins the run past the face has -0.
  float left;

  TT_INLINE void begin(const Pack*, Face face, float period, float distance, float start) {
    const unsigned falls = period < 0;
    const float ahead = fmaf(face.height, period, -(distance + start));
    *this = {face.below + falls, face.below + 1 - falls, 0, ahead > 0 ? ahead : -0.f};
  }

  TT_INLINE void visit(const Pack* volume, Visit cell, Pack& sum) {
    const unsigned bits = __float_as_uint(left);  // as such, greater than any share if negative
    const bool ahead = int(bits) >= 0;
    if (ahead) crossed = cell.column, left -= cell.share;
    sum.add(volume[cell.column + (ahead ? before : after)].load(),
            __uint_as_float(min(bits, __float_as_uint(cell.share))));
  }

  TT_INLINE void end(const Pack* volume, Pack& sum) const {
    if (left < 0) sum.add(volume[crossed + after].load(), -left);
  }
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

extern "C" __global__ void __launch_bounds__(32 * COLUMNS * VIEWS,
                                             TT_RESIDENT(BLOCKS) * 8 / (COLUMNS * VIEWS))
    upright_forward(const Pack* __restrict__ volumes, float* projections,
                    const Pencil* __restrict__ pencils, Grid g, Sharing sharing, int pitch) {
  __shared__ Visit queues[VIEWS][COLUMNS][64];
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
              highest_row = min(first_row + 32 * RAYS, g.nv) - 1 - pencil.level_row;
  const float steepest = fmaxf(fabsf(lowest_row), fabsf(highest_row));
  const int longest = max(1, int(fminf(0.99f / fabsf(steepest * per_row), 32)));
  const int run = ceil_div(32, ceil_div(32, longest));

  // Heights are scaled to 0 and 1 at the faces one slice beyond the volume, as in Track.
  const float faces = g.nz + 2, lowest = g.bottom - 1;
  const float source_height = (pencil.source_z - lowest) / faces;
  narrow(track, source, per_row, lowest_row, highest_row, lowest - pencil.source_z,
         lowest + faces - pencil.source_z);
  const Pack* volume = settled(volumes + Long(own.place) * g.ny * g.nx * pitch);
  Pack sums[RAYS] = {};
  float rise[RAYS], period[RAYS];
  for (int r = 0; r < RAYS; ++r) {
    // Adding zero makes -0 positive, so that a level ray counts as rising.
    const float slope = __fadd_rn((own.row(r) - pencil.level_row) * per_row, 0);
    rise[r] = slope / faces, period[r] = 1 / slope;
  }

  for (int group = 0; group < max(g.nx, g.ny); group += 32) {
    __syncthreads();
    const int first = group - track.slabs / 2;
    if (!own.exists || first >= track.end || first + 32 <= track.first) continue;

    const float i = first + lane, face = track.nearest_face(i) - MAGIC;
    const float split = line.before(i, face);
    const float shares[2] = {split, 1 - split};
    int cells[2];
    bool kept[2];
    unsigned ballots[2];
    for (int k = 0; k < 2; ++k) {
      cells[k] = int(face) + track.cells / 2 - (line.rises() ? 1 - k : k);
      kept[k] =
          shares[k] > 1e-30f && unsigned(cells[k]) < track.cells && group + lane < track.slabs;
      ballots[k] = __ballot_sync(WARP, kept[k]);
    }
    int place = rank(ballots[0], lane) + rank(ballots[1], lane);
    for (int k = 0; k < 2; ++k) {
      unsigned x = line.along_x ? group + lane : cells[k],
               y = line.along_x ? cells[k] : group + lane;
      if (kept[k]) {
        queue[place++] = Visit::of(y * g.nx + x, pitch, lane + 0.5f * (split + k), shares[k]);
      }
    }
    // Where the first cell of the queue begins: the line may enter the volume among these slabs.
    const float entry =
        __shfl_sync(WARP, kept[0] ? lane : lane + split, __ffs(ballots[0] | ballots[1]) - 1);
    __syncwarp();

    const float distance = first - source;
    int next = 0;
    for (int slab = 0; slab < 32; slab += run) {
      const int last = min(slab + run, 32);
      const int end = rank(ballots[0], last) + rank(ballots[1], last);
      const float middle = distance + 0.5f * (slab + last);
      Run rays[RAYS];
      for (int r = 0; r < RAYS; ++r) {
        const float z = fmaf(unit_fma(middle, rise[r], source_height), faces, MAGIC);
        const Face nearest = {__float_as_uint(z) - MAGIC_BITS,
                              (z + (lowest - MAGIC)) - pencil.source_z};
        rays[r].begin(volume, nearest, period[r], distance, fmaxf(slab, entry));
      }
#pragma unroll 2
      for (; next < end; ++next) {
        const Visit cell = queue[next];
        for (int r = 0; r < RAYS; ++r) rays[r].visit(volume, cell, sums[r]);
      }
      for (int r = 0; r < RAYS; ++r) rays[r].end(volume, sums[r]);
    }
  }

  for (int r = 0; r < RAYS; ++r) {
    sums[r] = sums[r].times(line.unit(g, (own.row(r) - pencil.level_row) * pencil.dz_per_v));
  }
  own.store<1>(sums, projections, pencils, g, sharing);
}
