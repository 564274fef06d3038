// The forward projection of the ray models in float32, for any pose with the source outside the
// volume. Constants: those of rays.h; MODEL; PARALLEL.
#include "../rays.h"
#include "crossings.h"

using namespace tt;

// In a walk of one lane, the interpolated model has each voxel stored with the one above it, which
// halves its loads.
#define PAIRS (MODEL == INTERPOLATED && WIDTH == 1)
#if PAIRS
using Voxel = Items<2>;
#else
using Voxel = Pack;
#endif

// Steps that are unrolled, and blocks of 256 threads a multiprocessor.
[[maybe_unused]] constexpr int AT_ONCE = WIDTH > 2         ? 1
                                         : MODEL == SIDDON ? 2
                                                           : (MODEL == JOSEPH ? 4 : 8) / WIDTH;
constexpr int RESIDENT = MODEL == SIDDON                 ? (WIDTH > 1 ? 6 : 8)
                         : MODEL == JOSEPH && WIDTH == 1 ? 5
                                                         : 4;

#if MODEL == SIDDON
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
};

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
    cross_slab(volume, offset, {to_b, b.stride, b.face}, {to_c, c.stride, c.face}, sum);
    offset += a.stride, wall += 1;
  });
  return sum.times(ray.unit);
}
#elif PAIRS
TT_INLINE Pack interpolated(const Voxel* volume, const Box<int>& box, const Ray<float>& ray,
                            const Grid& g) {
  const Sampling::Samples<float> samples(ray, g);
  int first, end;
  samples.clip(box, first, end);
  const int per_x = box.x.stride, per_y = box.y.stride;
  const unsigned start = settled(-unsigned(MAGIC_BITS) * (per_x + per_y + 1));
  const Voxel* const corners[4] = {settled(volume), settled(volume + per_x),
                                   settled(volume + per_y), settled(volume + per_x + per_y)};
  float k = first, sum = 0;
  in_step<AT_ONCE>(first, end, [&] {
    const Vec<float> p = samples(k);
    const Split x(p.x), y(p.y), z(p.z);
    const int at = x.bits() * per_x + y.bits() * per_y + z.bits() + start;
    float columns[4];
    for (int i = 0; i < 4; ++i) {
      const Voxel pair = corners[i][at].load();
      columns[i] = z.blend(pair.item[0], pair.item[1]);
    }
    sum += y.blend(x.blend(columns[0], columns[1]), x.blend(columns[2], columns[3]));
    k += 1;
  });
  return {sum * Sampling::unit(ray, g)};
}
#elif MODEL == INTERPOLATED
constexpr int STRETCH = 16;  // samples after which the lanes of a warp wait for each other

// Wide loads set the pace, so two things save them. A step takes two samples if they lie between
// the same eight voxels. And the four of those that lie ahead are read with the next step's, if
// they are among them.
TT_INLINE Pack interpolated(const Pack* volume, const Box<int>& box, const Ray<float>& ray,
                            const Grid& g) {
  Sampling::Samples<float> samples(ray, g);
  int first, end;
  samples.clip(box, first, end);
  // From here on x is the axis along which the ray moves faster, and it rises along that.
  Vec<float>&at = samples.at, &step = samples.step;
  int ahead = box.x.stride, aside = box.y.stride;
  if (fabsf(step.y) > fabsf(step.x)) {
    exchange(at.x, at.y), exchange(step.x, step.y), exchange(ahead, aside);
  }
  if (step.x < 0) at.x = -at.x, step.x = -step.x, ahead = -ahead;
  const unsigned start = settled(-unsigned(MAGIC_BITS) * (ahead + aside + 1));
  const Pack* const sides[2] = {settled(volume), settled(volume + aside)};

  Pack sum = {};
  auto add = [&](int offset, const float* weights) {
    for (int i = 0; i < 4; ++i) sum.add((sides[i / 2] + offset)[i % 2].load(), weights[i]);
  };
  float k = first, owed[4] = {};
  int owed_at = box.first_offset() - 2 * (box.x.stride + box.y.stride + 1);  // among the zeros
  for (int limit = warp_latest(first, end); __any_sync(WARP, k < end); limit += STRETCH) {
#pragma unroll 1
    for (const float stop = min(limit, end); k < stop;) {
      const Vec<float> p = samples(k);
      const Split x(p.x), y(p.y), z(p.z);
      const int offset = x.bits() * ahead + y.bits() * aside + z.bits() + start;
      Split x2 = x, y2 = y, z2 = z;
      x2.fraction += step.x, y2.fraction += step.y, z2.fraction += step.z;
      // As unsigned numbers, the bits of a negative fraction are greater than those of 1.
      const unsigned furthest =
          max(__float_as_uint(x2.fraction),
              max(__float_as_uint(y2.fraction), __float_as_uint(z2.fraction)));
      const float both = furthest <= __float_as_uint(1.f) && k + 1 < end;
      const Bilinear one(z, y), other(z2, y2);
      if (offset != owed_at) add(owed_at, owed);
      const float carried = offset == owed_at, far = both * x2.fraction;
      float near[4];
      for (int i = 0; i < 4; ++i) {
        const float whole = fmaf(carried, owed[i], fmaf(both, other.corner[i], one.corner[i]));
        owed[i] = fmaf(far, other.corner[i], x.fraction * one.corner[i]);
        near[i] = whole - owed[i];
      }
      add(offset, near);
      owed_at = offset + ahead, k += 1 + both;
    }
  }
  add(owed_at, owed);
  return sum.times(Sampling::unit(ray, g));
}
#else
TT_INLINE Pack joseph(const Pack* volume, const Box<int>& box, const Ray<float>& ray, const Grid& g,
                      bool turned) {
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

extern "C" __global__ void __launch_bounds__(PIXELS* VIEWS,
                                             TT_RESIDENT(RESIDENT) * 256 / (PIXELS * VIEWS))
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
