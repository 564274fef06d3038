// The forward projection of the ray models in float32, for any pose with the source outside the
// volume. Constants: MODEL; WIDTH; PARALLEL; PAIRS (1 if each voxel is stored with the one above it,
// which halves the interpolated model's loads); ROWS, COLUMNS and VIEWS a block; SWEEP.
//
// A thread owns a ray, and lanes run along v. The volume is [y][x][pitch] with two zeros all round, so
// the inner loops have no bounds to check. The lanes of a warp take each step together, which keeps
// their reads in a few cache lines.
#include "../rays.h"
#include "crossings.h"

using namespace tt;

#define PAIRS (MODEL == INTERPOLATED && WIDTH == 1)
using Voxel = Items<WIDTH + PAIRS>;

constexpr int AT_ONCE = UNROLL ? UNROLL : MODEL == SIDDON ? 2 : (MODEL == JOSEPH ? 4 : 8) / WIDTH;

// One axis, mirrored so that the ray only rises along it. Faces count from the ray's origin.
struct Axis {
  float origin, period, low, high, face;
  int stride, base;

  TT_INLINE Axis(float at, float signed_period, Range<int> cells) {
    const bool falls = signed_period < 0;
    origin = falls ? -at : at, period = fabsf(signed_period);
    low = falls ? -cells.high : cells.low, high = falls ? -cells.low : cells.high;
    stride = falls ? -cells.stride : cells.stride, base = falls ? -cells.stride : 0;
  }

  TT_INLINE float crossing(float plane) const { return __fmul_rn(plane - origin, period); }

  // Finds the voxel that the ray is in just after t, and returns its offset.
  TT_INLINE int enter(float t) {
    float above = rintf(fmaf(t, reciprocal(period), origin));
    above = clamp(above + (crossing(above) <= t), low - 1, high + 1);
    face = above - origin;
    return base + (int(above) - 1) * stride;
  }

  // Moves on if the ray meets the face within this slab. The compiler would take two more selects.
  TT_INLINE void advance(float share, int& offset) {
    asm("{ .reg .pred p; setp.lt.ftz.f32 p, %2, 0f3F800000; @p add.s32 %0, %0, %3; @p add.ftz.f32 "
        "%1, %1, 0f3F800000; }"
        : "+r"(offset), "+f"(face)
        : "f"(share), "r"(stride));
  }
};

#if MODEL == SIDDON
TT_INLINE Pack siddon(const Pack* volume, const Box<int>& box, const Crossings& ray) {
  Axis a(ray.origin.x, ray.period.x, box.x), b(ray.origin.y, ray.period.y, box.y);
  Axis c(ray.origin.z, ray.period.z, box.z);
  if (b.period < a.period) exchange(a, b);
  if (c.period < a.period) exchange(a, c);
  const float begin = fmaxf(a.crossing(a.low), fmaxf(b.crossing(b.low), c.crossing(c.low)));
  const float stop = fminf(a.crossing(a.high), fminf(b.crossing(b.high), c.crossing(c.high)));
  const int first = begin < stop ? __float2int_rd(__fadd_rd(begin, a.origin)) : 0;
  const int end = begin < stop ? __float2int_ru(__fadd_ru(stop, a.origin)) : 0;

  float wall = first - a.origin;
  Pack sum = {};
  int offset = a.base + first * a.stride + b.enter(wall) + c.enter(wall);
  volume = settled(volume);
  in_step<AT_ONCE>(first, end, [&] {
    const float to_b = unit_fma(b.face, b.period, -wall), to_c = unit_fma(c.face, c.period, -wall);
    const float early = fminf(to_b, to_c), late = fmaxf(to_b, to_c);
    const int second = offset + (to_b < to_c ? b.stride : c.stride);
    // It pays to skip a load of weight zero only if the load is a wide one.
    sum.add(volume[offset].load(), early);
    if (WIDTH < 4 || early < 1) sum.add(volume[second].load(), late - early);
    b.advance(to_b, offset);
    c.advance(to_c, offset);
    if (WIDTH < 4 || late < 1) sum.add(volume[offset].load(), 1 - late);
    offset += a.stride;
    wall += 1;
  });
  return sum.times(ray.unit);
}
#elif MODEL == INTERPOLATED
TT_INLINE Pack interpolated(const Voxel* volume, const Box<int>& box, const Ray<float>& ray,
                             const Grid& g) {
  const Sampling::Samples<float> samples(ray, g);
  int first, end;
  samples.clip(box, first, end);
  const int per_x = box.x.stride, per_y = box.y.stride;
  const unsigned start = settled(-unsigned(MAGIC_BITS) * (per_x + per_y + 1));
  const Voxel* const corners[4] = {settled(volume), settled(volume + per_x),
                                   settled(volume + per_y), settled(volume + per_x + per_y)};
  float k = first;
  Pack sum = {};
#if MERGE && !PAIRS
  // A step takes two samples if they lie in one cell, and so share their loads.
  const Vec<float> step = samples.step;
  auto take = [&](float limit) {
    const Vec<float> p = samples(k);
    const Split x(p.x), y(p.y), z(p.z);
    const int at = x.bits() * per_x + y.bits() * per_y + z.bits() + start;
    Split x2 = x, y2 = y, z2 = z;
    x2.fraction += step.x, y2.fraction += step.y, z2.fraction += step.z;
    const float both = max(__float_as_uint(x2.fraction), max(__float_as_uint(y2.fraction), __float_as_uint(z2.fraction))) <= 0x3f800000u && k + 1 < limit;
    const Bilinear weights(x, y), more(x2, y2);
    const float high = both * z2.fraction, low = both - high;
    for (int i = 0; i < 4; ++i) {
      const float upper = weights.corner[i] * z.fraction;
      sum.add(corners[i][at].load(), fmaf(more.corner[i], low, weights.corner[i] - upper));
      sum.add(corners[i][at + 1LL].load(), fmaf(more.corner[i], high, upper));
    }
    k += 1 + both;
  };
  for (int limit = warp_latest(first, end); __any_sync(WARP, k < end); limit += MERGE) {
    const float stop = min(limit, end);
#pragma unroll 1
    while (k < stop) take(end);
  }
  return sum.times(Sampling::unit(ray, g));
#endif
  in_step<AT_ONCE>(first, end, [&] {
    const Vec<float> p = samples(k);
    const Split x(p.x), y(p.y), z(p.z);
    const int at = x.bits() * per_x + y.bits() * per_y + z.bits() + start;
#if PAIRS
    float columns[4];
    for (int i = 0; i < 4; ++i) {
      const Voxel pair = corners[i][at].load();
      columns[i] = z.blend(pair.item[0], pair.item[1]);
    }
    sum.item[0] += y.blend(x.blend(columns[0], columns[1]), x.blend(columns[2], columns[3]));
#else
    const Bilinear weights(x, y);
    for (int i = 0; i < 4; ++i) {
      const float upper = weights.corner[i] * z.fraction;
      sum.add(corners[i][at].load(), weights.corner[i] - upper);
      sum.add(corners[i][at + 1LL].load(), upper);
    }
#endif
    k += 1;
  });
  return sum.times(Sampling::unit(ray, g));
}
#else
TT_INLINE Pack joseph(const Pack* volume, const Box<int>& box, const Ray<float>& ray,
                       const Grid& g, bool turned) {
  const Sampling::Samples<float> samples(ray, g, turned);
  int first, end;
  samples.clip(box, first, end);
  Vec<float> at = samples.at, step = samples.step;
  Vec<int> strides = {box.x.stride, box.y.stride, 1};
  if (samples.axis == 1)
    exchange(at.x, at.y), exchange(step.x, step.y), exchange(strides.x, strides.y);
  if (samples.axis == 2)
    exchange(at.x, at.z), exchange(step.x, step.z), exchange(strides.x, strides.z);
  const int per_slab = int(step.x) * strides.x;
  unsigned slab = settled(first * per_slab - unsigned(MAGIC_BITS) * (strides.y + strides.z));
  const Pack* const corners[4] = {settled(volume), settled(volume + strides.z),
                                   settled(volume + strides.y),
                                   settled(volume + strides.y + strides.z)};
  float k = first;
  Pack sum = {};
  in_step<AT_ONCE>(first, end, [&] {
    const Split b(fmaf(k, step.y, at.y)), c(fmaf(k, step.z, at.z));
    const int offset = b.bits() * strides.y + c.bits() * strides.z + slab;
    if (WIDTH == 1) {
      auto voxel = [&](int i) { return corners[i][offset].load().item[0]; };
      sum.item[0] += b.blend(c.blend(voxel(0), voxel(1)), c.blend(voxel(2), voxel(3)));
    } else {
      const Bilinear weights(c, b);
      for (int i = 0; i < 4; ++i) sum.add(corners[i][offset].load(), weights.corner[i]);
    }
    k += 1, slab += per_slab;
  });
  return sum.times(samples.interval * ray.length(g));
}
#endif

extern "C" __global__ void __launch_bounds__(PIXELS * VIEWS,
                                             TT_RESIDENT(BLOCKS ? BLOCKS : MODEL == SIDDON   ? 8
                                                         : MODEL == JOSEPH ? 5
                                                                           : 4) * 256 / (PIXELS * VIEWS))
    oblique_forward(const Voxel* __restrict__ volumes, float* projections,
                    const Pose<float>* __restrict__ poses, Grid g, Sharing sharing, int pitch) {
  auto project = [&](const Voxel* volume, const Box<int>& box, const Pose<float>& pose, int u,
                     int v) {
#if MODEL == SIDDON
    return siddon(volume, box, Crossings(pose, g, u, v));
#elif MODEL == INTERPOLATED
    return interpolated(volume, box, ray_of(pose, g, u, v), g);
#else
    const Ray<float> ray = ray_of(pose, g, u, v);
    Pack sum = joseph(volume, box, ray, g, false);
    if (sharing.turn() == 1 && __any_sync(WARP, is_tied(ray, g))) {
      const Pack turned = joseph(volume, box, ray, g, true);
      for (int lane = 1; lane < WIDTH; lane += 2) sum.item[lane] = turned.item[lane];
    }
    return sum;
#endif
  };
  project_own_ray(volumes, projections, poses, g, sharing, pitch, project);
}
