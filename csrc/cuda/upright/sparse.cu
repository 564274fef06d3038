// Siddon's forward projection on an upright panel, for shared walks in which a column has few rays,
// or few to a slice. Constants: those of rays.h.
//
// It walks as oblique/forward.cu does, but takes its weights in x and y from `Line`, as the
// transpose does. It needs half the registers of upright/forward.cu, so there are twice as many
// threads to hide the waits for a volume that is too large for the caches.
#include "../pencil.h"
#include "../rays.h"

using namespace tt;

// The next face that a ray meets along a minor axis, which is mirrored if the ray falls along it.
struct Face {
  float sign, at;
  int stride;

  // Starts from a face that is `near` the ray, and returns the offset of the ray's cell.
  TT_INLINE int enter(float near, bool is_passed, Range<int> cells) {
    const float next = clamp(is_passed ? near + sign : near, cells.low - 1.f, cells.high + 1.f);
    at = sign * next, stride = sign > 0 ? cells.stride : -cells.stride;
    return (int(next) - (sign > 0)) * cells.stride;
  }
};

TT_INLINE Pack project(const Pack* volume, Box<int> box, const Pencil& pencil, const Grid& g, int u,
                       int v) {
  const Line line(pencil, g, u);
  if (!line.along_x) exchange(box.x, box.y);
  const float source = line.along_x ? pencil.source_x : pencil.source_y, source_z = pencil.source_z;
  const float unit = line.unit(g, (v - pencil.level_row) * pencil.dz_per_v);
  // Adding zero makes -0 positive, so that a level ray counts as rising. If it lies on a face it
  // meets that at NaN, which saturates to 0, and so it belongs to the upper slice.
  const float per_row = pencil.dz_per_v / (line.along_x ? line.major : -line.major);
  const float slope = __fadd_rn((v - pencil.level_row) * per_row, 0), period = 1 / slope;
  auto meets_side = [&](float j) { return fmaf(line.major, j, -line.offset) * line.inverse_minor; };
  auto meets_height = [&](float z) { return fmaf(z - source_z, period, source); };

  Face b = {line.rises() ? 1.f : -1.f}, c = {period > 0 ? 1.f : -1.f};
  float sides[2] = {meets_side(box.y.low), meets_side(box.y.high)};
  float heights[2] = {meets_height(box.z.low), meets_height(box.z.high)};
  if (b.sign < 0) exchange(sides[0], sides[1]);
  if (c.sign < 0) exchange(heights[0], heights[1]);
  const float begin = fmaxf(box.x.low, fmaxf(sides[0], heights[0]));
  const float stop = fminf(box.x.high, fminf(sides[1], heights[1]));
  const int first = begin < stop ? __float2int_rd(begin) : 0;
  const int end = begin < stop ? __float2int_ru(stop) : 0;

  float i = first;
  const float j = rintf(fmaf(line.minor, i, line.offset) * reciprocal(line.major));
  const float z = rintf(fmaf(i - source, slope, source_z));
  int offset = first * box.x.stride + b.enter(j, line.before(i, j) == 0, box.y) +
               c.enter(z, !(meets_height(z) > i), box.z);
  volume = settled(volume);
  const float major = b.sign * line.major;
  // Slabs to go to the face in z. It stays below the period, so its rounding adds up to little.
  float ahead = fmaf(c.sign * c.at - source_z, period, source - i);
  Pack sum = {};
  in_step<1>(first, end, [&] {
    const float to_b = Line::before(major, line.offset, line.inverse_minor, i, b.at);
    const Minor up = {__saturatef(ahead), c.stride, ahead, fabsf(period)};
    cross_slab(volume, offset, {to_b, b.stride, b.at}, up, sum);
    offset += box.x.stride, i += 1, ahead -= 1;
  });
  return sum.times(unit);
}

extern "C" __global__ void __launch_bounds__(PIXELS* VIEWS,
                                             TT_RESIDENT(BLOCKS) * 256 / (PIXELS * VIEWS))
    sparse_forward(const Pack* __restrict__ volumes, float* projections,
                   const Pencil* __restrict__ pencils, Grid g, Sharing sharing, int pitch) {
  project_own_ray(volumes, projections, pencils, g, sharing, pitch,
                  [&](const Pack* volume, const Box<int>& box, const Pencil& pencil, int u, int v) {
                    return project(volume, box, pencil, g, u, v);
                  });
}
