// The exact transpose of upright/forward.cu, or of Joseph's model on such a scan, as a gather: no
// atomics, the same bits on every run. Constants: MODEL; SLICES a lane; TILE_X and TILE_Y warps a
// block; PATCH.
//
// A warp owns 32 SLICES slices of one column of voxels. Its lanes first try 32 pairs of a view and
// a detector column, one each, and queue those whose line crosses the cell; then every lane sums,
// for each of its slices, the few rays of that column that can pass through it.
//
// Projections are [view][u][v], so lanes read neighbours. Blocks are taken in squares of
// PATCH x PATCH, whose shadows share L2.
#include "../pencil.h"
#include "../transpose.h"

using namespace tt;

// Lays the projections out by column, each ray times its length in a slab.
extern "C" __global__ void weigh_columns(const float* __restrict__ projections, float* columns,
                                         const Pencil* __restrict__ pencils, Grid g) {
  transpose(columns, g.nv, g.nu, [&](Long image, int v, int u) {
    const unsigned item = unsigned(image) / g.views, view = unsigned(image) % g.views;
    const Pencil& pencil = pencils[g.first_view(item) + view];
    float unit = Line(pencil, g, u).unit(g, (v - pencil.level_row) * pencil.dz_per_v);
    return projections[(image * g.nv + v) * g.nu + u] * unit;
  });
}

// One detector column's passage through the cell. The ray that is a rows from the level row is
// a h above the source, where h runs from `near` to `near + span` across the cell.
struct alignas(16) Passage {
  const float* rays;                                 // the column, less MAGIC_BITS
  int taps;                                          // rays that can meet one slice
  float last_start;                                  // nv - taps
  float start_at, start_per_z, source_z, level_row;  // the first tap, as a share of last_start
  float inverse_span, entry, share, middle;  // entry = -near / span; middle = near + span / 2
};

// TAPS is 0 where their number is not known at compile time.
template <int TAPS>
TT_INLINE void gather(const Passage& p, float bottom, float* sum) {
  bottom -= p.source_z;  // exact, as source_z is rounded to allow
  for (int s = 0; s < SLICES; ++s) {
    float z = bottom + 32 * s;
    float start = __fmaf_ru(unit_fma(z, p.start_per_z, p.start_at), p.last_start, MAGIC);
    const float* rays = p.rays + __float_as_int(start);
    float row = (start - MAGIC) - p.level_row, total = 0;
#pragma unroll(TAPS ? TAPS : 1)
    for (int tap = 0; tap < (TAPS ? TAPS : p.taps); ++tap) {
#if MODEL == JOSEPH
      const float miss = fmaf(row, p.middle, -0.5f) - z;
      total = fmaf(hat(tap ? fmaf(tap, p.middle, miss) : miss), __ldg(rays + tap), total);
#else
      // The shares of the passage before the ray meets each face. For a level ray on a face one is
      // NaN, which saturates to 0: such a ray belongs to the upper slice.
      const float lower = z * p.inverse_span, upper = fmaf(z, p.inverse_span, p.inverse_span);
      const float period = reciprocal(tap ? row + tap : row);
      const float inside = unit_fma(upper, period, p.entry) - unit_fma(lower, period, p.entry);
      total = fmaf(fabsf(inside), __ldg(rays + tap), total);
#endif
    }
    sum[s] = fmaf(p.share, total, sum[s]);
  }
}

// `reach` bounds the number of detector columns that cross one cell in one view.
extern "C" __global__ void __launch_bounds__(32 * TILE_X * TILE_Y, 24 / (TILE_X * TILE_Y))
    upright_adjoint(const float* __restrict__ columns, float* volumes,
                    const Pencil* __restrict__ pencils, Grid g, int reach) {
  __shared__ Passage queues[TILE_Y][TILE_X][32];
  Passage* queue = queues[threadIdx.z][threadIdx.y];
  const int lane = threadIdx.x;
  Digits block;
  int x = block.next(PATCH) * TILE_X + threadIdx.y, y = block.next(PATCH) * TILE_Y + threadIdx.z;
  x += block.next(ceil_div(g.nx, PATCH * TILE_X)) * PATCH * TILE_X;
  y += block.next(ceil_div(g.ny, PATCH * TILE_Y)) * PATCH * TILE_Y;
  const int first_slice = block.next(ceil_div(g.nz, 32 * SLICES)) * 32 * SLICES;
  if (x >= g.nx || y >= g.ny) return;
  pencils += g.first_view(block.rest);
  const float cell_x = x - g.nx / 2, cell_y = y - g.ny / 2;
  const float bottom = first_slice + g.bottom, height = min(32 * SLICES, g.nz - first_slice);

  float sum[SLICES] = {};
  int view = lane / reach, column = lane % reach;
  for (int pairs = g.views * reach; pairs > 0; pairs -= 32) {
    const Pencil pencil = pencils[min(view, g.views - 1)];
    int u, last;
    pencil.shadow(g, cell_x, cell_y, u, last);
    u = min(u, g.nu) + column;
    const Line line(pencil, g, u);
    const float i = line.along_x ? cell_x : cell_y, j = line.along_x ? cell_y : cell_x;
#if MODEL == JOSEPH  // one sample, in the middle of the slab, which sees two slices
    const float a = 0.5f, b = 0.5f, slices = 2;
    const float share = hat(fmaf(line.minor, i + 0.5f, fmaf(-line.major, j + 0.5f, line.offset)) *
                            reciprocal(line.major));
#else
    const float a = line.before(i, j), b = line.before(i, j + 1), slices = 1, share = fabsf(a - b);
#endif

    const float source = line.along_x ? pencil.source_x : pencil.source_y;
    const float per_slab = pencil.dz_per_v * reciprocal(line.along_x ? line.major : -line.major);
    const float middle = (i - source + 0.5f * (a + b)) * per_slab,
                span = fabsf(a - b) * fabsf(per_slab);
    const float rows_per_z = reciprocal(middle), low = bottom - pencil.source_z;
    const float steepest = fminf(fmaxf(fabsf(low), fabsf(low + height)) / (middle - 0.5f * span),
                                 fmaxf(pencil.level_row, g.nv - pencil.level_row));
    // Rays further than this many rows from a slice's centre miss it. The last terms cover
    // rounding.
    const float half =
        0.5f * (slices + steepest * span) * rows_per_z + 1e-3f + 1e-6f * (g.nv + steepest);
    const float start_at = pencil.level_row + 0.5f * rows_per_z - half;
    const bool on_panel = start_at + low * rows_per_z < g.nv &&
                          start_at + (low + height) * rows_per_z + 2 * half > -1;

    const bool kept = view < g.views && u <= last && share > 1e-15f && on_panel;
    const unsigned ballot = __ballot_sync(WARP, kept);
    if (kept) {
      const int taps = min(int(2 * half) + 1, g.nv);
      const float scale = reciprocal(max(g.nv - taps, 1)), inverse_span = reciprocal(span);
      const float* rays = columns + ((Long(block.rest) * g.views + view) * g.nu + u) * g.nv;
      queue[rank(ballot, lane)] = {rays - MAGIC_BITS,
                                   taps,
                                   float(g.nv - taps),
                                   start_at * scale,
                                   rows_per_z * scale,
                                   pencil.source_z,
                                   pencil.level_row,
                                   inverse_span,
                                   0.5f - middle * inverse_span,
                                   share,
                                   middle};
    }
    __syncwarp();
    for (int next = 0; next < __popc(ballot); ++next) {
      const Passage passage = queue[next];
      if (passage.taps == 2) {
        gather<2>(passage, bottom + lane, sum);
      } else if (passage.taps == 1) {
        gather<1>(passage, bottom + lane, sum);
      } else if (passage.taps == 3) {
        gather<3>(passage, bottom + lane, sum);
      } else if (MODEL == JOSEPH && passage.taps == 4) {
        gather<4>(passage, bottom + lane, sum);
      } else if (MODEL == JOSEPH && passage.taps == 5) {
        gather<5>(passage, bottom + lane, sum);
      } else {
        gather<0>(passage, bottom + lane, sum);
      }
    }
    __syncwarp();
    view += 32 / reach, column += 32 % reach;
    if (column >= reach) view += 1, column -= reach;
  }

  for (int s = 0; s < SLICES; ++s) {
    int z = first_slice + 32 * s + lane;
    if (z < g.nz) volumes[((Long(block.rest) * g.nz + z) * g.ny + y) * g.nx + x] = sum[s];
  }
}
