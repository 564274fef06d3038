// A helix's backprojection and its transpose, for a volume in any pose, as gathers. Constant: REAL.
#include "../../beam.h"
#include "../../wedge.h"
#include "../device.h"

using namespace tt;

// A thread owns a voxel.
extern "C" __global__ void gather_wedge(const REAL* __restrict__ projections, REAL* volumes,
                                        Wedge<REAL> w, Long voxels) {
  const Long voxel = Long(blockIdx.x) * blockDim.x + threadIdx.x;
  if (voxel >= voxels) return;
  auto along = [&](int axis) { return REAL(voxel / w.strides[axis] % w.counts[axis]); };
  const Vec<REAL> index = {along(0), along(1), along(2)};
  projections += voxel / w.voxels() * w.pixels();
  REAL total = 0;
  for (int direction = 0; direction < w.half_turn; ++direction) {
    const auto sight =
        w.sight(w.x(index), w.y(index), cos(w.angle(direction)), sin(w.angle(direction)));
    if (!w.is_seen(sight)) continue;
    REAL sum = 0;
    const REAL scale = w.walk(direction, sight, w.z(index),
                              [&](Long at, REAL own) { sum += own * projections[at]; });
    total += sum * scale;
  }
  volumes[voxel] = total;
}

// A thread owns a pixel, and tries the voxels between the rays of its diagonal neighbours. The
// first and the last row also stand in for those beyond them.
extern "C" __global__ void scatter_wedge_in_order(const REAL* __restrict__ volumes,
                                                  REAL* projections, Wedge<REAL> w, Long pixels) {
  const Long pixel = Long(blockIdx.x) * blockDim.x + threadIdx.x;
  if (pixel >= pixels) return;
  const Long own = pixel % w.pixels();
  const int u = own % w.columns, v = own / w.columns % w.rows;
  const int view = w.first + own / w.columns / w.rows, direction = view % w.half_turn;
  const REAL cosine = cos(w.angle(direction)), sine = sin(w.angle(direction));
  const REAL sign = view / w.half_turn % 2 ? -1 : 1;
  volumes += pixel / w.pixels() * w.voxels();

  // From a step in the helix's coordinates to one in the voxels' indices.
  const Vec<REAL> a = w.x.gradient(), b = w.y.gradient(), c = w.z.gradient();
  auto in_voxels = [&](Vec<REAL> p) {
    return (b.cross(c) * p.x + c.cross(a) * p.y + a.cross(b) * p.z) * (1 / a.dot(b.cross(c)));
  };
  auto ray = [&](REAL column, REAL row) {
    const REAL offset = column - REAL(0.5) * (w.columns - 1);
    const auto middle = w.sight(offset, 0);
    const REAL height =
        w.climb * w.angle(view) + middle.ahead + (row - w.level) * middle.heights[0];
    const REAL flat = w.is_flat ? sqrt(middle.heights[0]) : 1;
    const Vec<REAL> point = {-sign * sine * offset - w.x.constant,
                             sign * cosine * offset - w.y.constant, height - w.z.constant};
    return Ray<REAL>{
        in_voxels(point),
        in_voxels({-sign * cosine, -sign * sine, (row - w.level) * w.curvature * flat}), 0};
  };
  // A row bows between two columns, by less than this many rows.
  const REAL bow = REAL(0.02) + 8 * (w.span(1) + fabs(w.climb)) * w.curvature * w.curvature;
  const REAL low = (v > 0 ? v - 1 : lesser(w.middle() - w.reach, REAL(-1))) - bow;
  const REAL high = (v + 1 < w.rows ? v + 1 : greater(w.middle() + w.reach, REAL(w.rows))) + bow;
  Ray<REAL> corners[4];
  for (int i = 0; i < 4; ++i) corners[i] = ray(u + (i & 1 ? 1 : -1), i & 2 ? high : low);

  REAL sum = 0;
  const Vec<int> counts = {w.counts[0], w.counts[1], w.counts[2]};
  for_points_between(corners, ray(u, v).direction, counts, Vec<REAL>{}, [&](Vec<int> at) {
    const Vec<REAL> index = {REAL(at.x), REAL(at.y), REAL(at.z)};
    const auto sight = w.sight(w.x(index), w.y(index), cosine, sine);
    REAL weight = 0;
    const REAL scale =
        w.for_views(direction, sight, w.z(index), [&](int other, bool odd, REAL row, REAL share) {
          if (other != view) return;
          weight = share * greater(1 - fabs(row - v), REAL(0)) *
                   greater(1 - fabs(w.column(sight, odd) - u), REAL(0));
        });
    if (weight > 0) {
      sum +=
          weight * scale * volumes[at.x * w.strides[0] + at.y * w.strides[1] + at.z * w.strides[2]];
    }
  });
  projections[pixel] = sum;
}
