// Siddon's forward projection for a cone beam on an upright panel, whose rays share one xy path
// a column. Constants: those of rows.h.
//
// A warp owns 32 RAYS rows of one column. Its lanes first work out 32 slabs of the path, one each,
// and queue the cells; then every lane takes its rays through the queue. Over a short run of slabs
// a ray can cross only the nearest z face, so it blends the same two slices throughout, and the
// inner loop has no branch and no index arithmetic.
//
// The volume is [y][x][pitch], with slice 0 at index 2 and at least two zeros after the last.
#include "../pencil.h"
#include "rows.h"

using namespace tt;

struct Four {
  float slices[4];
};

struct alignas(16) Cell {
  unsigned start;  // of its column of voxels, in units of four floats
  float middle, share, inverse_share;
};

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

extern "C" __global__ void __launch_bounds__(32 * COLUMNS * VIEWS, 32 / (COLUMNS * VIEWS))
    upright_forward(const float* __restrict__ volumes, float* projections,
                    const Pencil* __restrict__ pencils, Grid g, int pitch) {
  __shared__ Cell queues[VIEWS][COLUMNS][64];
  Cell* queue = queues[threadIdx.z][threadIdx.y];
  const int lane = threadIdx.x;
  const OwnRows own(g);
  const int first_row = own.first_row;

  const Pencil pencil = pencils[g.first_view(own.item) + min(own.view, g.views - 1)];
  const Line line(pencil, g, own.u);
  Track track(line, g);
  const float source = line.along_x ? pencil.source_x : pencil.source_y;
  const float per_row = pencil.dz_per_v / (line.along_x ? line.major : -line.major);
  const float lowest_row = first_row - pencil.level_row,
              highest_row = min(first_row + 32 * RAYS, g.nv) - 1 - pencil.level_row;
  const float steepest = fmaxf(fabsf(lowest_row), fabsf(highest_row));
  const int run = max(1, int(fminf(0.99f / fabsf(steepest * per_row), 32)));

  // Heights are scaled to 0 and 1 at the faces one slice beyond the volume, as in Track.
  const float faces = g.nz + 2, lowest = g.bottom - 1;
  const float source_height = (pencil.source_z - lowest) / faces;
  narrow(track, source, per_row, lowest_row, highest_row, lowest - pencil.source_z,
         lowest + faces - pencil.source_z);
  const float* below_lowest = volumes + own.item * g.ny * g.nx * pitch;
  const float* by_face = settled(below_lowest - int(lowest) - MAGIC_BITS);
  float sum[RAYS], rise[RAYS], period[RAYS], sign[RAYS];
  for (int r = 0; r < RAYS; ++r) {
    float slope = (own.row(r) - pencil.level_row) * per_row;
    sum[r] = 0;
    rise[r] = slope / faces;
    period[r] = 1 / fabsf(slope);
    sign[r] = copysignf(1, slope);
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
        queue[place++] = {(y * g.nx + x) * (pitch / 4), lane + 0.5f * (split + k), shares[k],
                          reciprocal(shares[k])};
      }
    }
    __syncwarp();

    const float distance = first - source;
    int next = 0;
    for (int slab = 0; slab < 32; slab += run) {
      const int last = min(slab + run, 32), end = rank(ballots[0], last) + rank(ballots[1], last);
      const float middle = distance + 0.5f * (slab + last);
      const Four* below[RAYS];
      float crossing[RAYS];  // where the ray meets its face, in slabs from `first`, times its sign
      for (int r = 0; r < RAYS; ++r) {
        float z = fmaf(unit_fma(middle, rise[r], source_height), faces, MAGIC + lowest);
        below[r] = settled(reinterpret_cast<const Four*>(by_face + __float_as_int(z)));
        crossing[r] = fmaf((z - MAGIC) - pencil.source_z, period[r], -sign[r] * distance);
      }
#pragma unroll 2
      for (; next < end; ++next) {
        const Cell cell = queue[next];
        for (int r = 0; r < RAYS; ++r) {
          const float* pair = below[r][cell.start].slices;
          float lower = __ldg(pair), upper = __ldg(pair + 1);
          // NaN, for a level ray on the face, saturates to 0: such a ray belongs to the upper
          // slice.
          float under =
              unit_fma(fmaf(-sign[r], cell.middle, crossing[r]), cell.inverse_share, 0.5f);
          sum[r] = fmaf(cell.share, fmaf(under, lower - upper, upper), sum[r]);
        }
      }
    }
  }

  for (int r = 0; r < RAYS; ++r) {
    const float dz = (own.row(r) - pencil.level_row) * pencil.dz_per_v;
    own.store(projections, g, r, 0, sum[r] * line.unit(g, dz));
  }
}
