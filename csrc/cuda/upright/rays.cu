// Siddon's forward projection on an upright panel, for walks of several lanes. Constants: WIDTH;
// PIXELS and VIEWS a block; SWEEP.
//
// A thread owns a ray, and the lanes of a warp run along v and take each slab together. Loads are
// wide and threads are many, which hides the waits for a volume that is too large for the caches.
// The volume is [y][x][pitch], with two zeros all round.
#include "../pencil.h"
#include "../rays.h"

using namespace tt;

// The next face that a ray meets along an axis other than its major one.
struct Face {
  float at, sign;  // in centred coordinates; and 1 if the ray rises along the axis, or else -1
  int stride;      // of the cells, times that sign

  // `near` is a face next to the ray, and `is_passed` whether the ray has already met it.
  TT_INLINE int enter(float near, bool is_passed, Range<int> cells) {
    at = clamp(is_passed ? near + sign : near, cells.low - 1.f, cells.high + 1.f);
    stride = sign > 0 ? cells.stride : -cells.stride;
    return (int(at) - (sign > 0)) * cells.stride;
  }
};

TT_INLINE Pack project(const Pack* volume, Box<int> box, const Pencil& pencil, const Grid& g, int u,
                       int v) {
  const Line line(pencil, g, u);
  if (!line.along_x) exchange(box.x, box.y);
  const float source = line.along_x ? pencil.source_x : pencil.source_y, source_z = pencil.source_z;
  const float dz = (v - pencil.level_row) * pencil.dz_per_v, unit = line.unit(g, dz);
  // Adding zero makes -0 positive, so that a level ray counts as rising. If it lies on a face it
  // meets that at NaN, which saturates to 0, and so it belongs to the upper slice.
  const float slope = __fadd_rn(dz * reciprocal(line.along_x ? line.major : -line.major), 0);
  const float period = reciprocal(slope);
  auto across = [&](float j) { return fmaf(line.major, j, -line.offset); };
  auto meets = [&](float z) { return fmaf(z - source_z, period, source); };

  Face b = {0, line.rises() ? 1.f : -1.f}, c = {0, period > 0 ? 1.f : -1.f};
  const float b_ends[2] = {across(box.y.low) * line.inverse_minor,
                           across(box.y.high) * line.inverse_minor};
  const float c_ends[2] = {meets(box.z.low), meets(box.z.high)};
  const float begin =
      fmaxf(box.x.low, fmaxf(b.sign > 0 ? b_ends[0] : b_ends[1], c.sign > 0 ? c_ends[0] : c_ends[1]));
  const float stop = fminf(
      box.x.high, fminf(b.sign > 0 ? b_ends[1] : b_ends[0], c.sign > 0 ? c_ends[1] : c_ends[0]));
  const int first = begin < stop ? __float2int_rd(begin) : 0;
  const int end = begin < stop ? __float2int_ru(stop) : 0;

  float i = first;
  const float j = rintf(fmaf(line.minor, i, line.offset) * reciprocal(line.major));
  const float z = rintf(fmaf(i - source, slope, source_z));
  int offset = first * box.x.stride + b.enter(j, line.before(i, j) == 0, box.y) +
               c.enter(z, !(meets(z) > i), box.z);
  float crossing = meets(c.at);
  volume = settled(volume);
  Pack sum = {};
#if DEFER
  const int run = warp_least(int(clamp(0.99f * fabsf(period), 1.f, float(DEFER))));
  auto walk = [&](int count) {
#pragma unroll 1
    for (; count > 0; count -= run) {
      int owed_at = 0;
      float owed = 0;
#pragma unroll(UNROLL)
      for (int left = min(count, run); left > 0; --left) {
        const float to_b = line.before(i, b.at), to_c = unit_fma(i, -1, crossing);
        sum.add(volume[offset].load(), fminf(to_b, to_c));
        const bool z_first = to_c <= to_b;
        if (to_c < 1 && z_first) offset += c.stride, owed_at = offset, owed = to_b - to_c;
        if (to_b < 1) {
          offset += b.stride, b.at += b.sign;
          sum.add(volume[offset].load(), (z_first ? 1 : to_c) - to_b);
        }
        if (to_c < 1 && !z_first) offset += c.stride, owed_at = offset, owed = 1 - to_c;
        if (to_c < 1) crossing = 1e30f;
        offset += box.x.stride, i += 1;
      }
      if (owed > 0) sum.add(volume[owed_at].load(), owed);
      if (crossing == 1e30f) c.at += c.sign, crossing = meets(c.at);
    }
  };
  const int early = clamp(warp_latest(first, end) - first, 0, end - first);
  walk(early);
  __syncwarp();
  walk(end - first - early);
#else
  in_step<UNROLL>(first, end, [&] {
    const float to_b = line.before(i, b.at), to_c = unit_fma(i, -1, crossing);
    const float early = fminf(to_b, to_c), late = fmaxf(to_b, to_c);
    const int second = offset + (to_b < to_c ? b.stride : c.stride);
    sum.add(volume[offset].load(), early);
    if (early < 1) sum.add(volume[second].load(), late - early);
    if (to_b < 1) offset += b.stride, b.at += b.sign;
    if (to_c < 1) offset += c.stride, c.at += c.sign, crossing = meets(c.at);
    if (late < 1) sum.add(volume[offset].load(), 1 - late);
    offset += box.x.stride, i += 1;
  });
#endif
  return sum.times(unit);
}

extern "C" __global__ void __launch_bounds__(PIXELS * VIEWS,
                                             TT_RESIDENT(BLOCKS) * 256 / (PIXELS * VIEWS))
    upright_rays(const Pack* __restrict__ volumes, float* projections,
                 const Pencil* __restrict__ pencils, Grid g, Sharing sharing, int pitch) {
  project_own_ray(volumes, projections, pencils, g, sharing, pitch,
                  [&](const Pack* volume, const Box<int>& box, const Pencil& pencil, int u, int v) {
                    return project(volume, box, pencil, g, u, v);
                  });
}
