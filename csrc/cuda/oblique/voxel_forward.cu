// The transpose of oblique/voxel_back.cu for any pose, as a gather: no atomics, the same bits on
// every run. Constants: WIDTH; ROWS and COLUMNS a thread; SWEEP.
//
// A thread owns a patch of pixels. The voxels that land on it lie in a pyramid, so it tries those
// within the pyramid's bounds, plane by plane along its major axis. The pixels of a patch share
// each voxel's load and projection. Lanes run along v and take each plane together, and the volume
// is [y][x][pitch], with fewer than 2^31 packs.
#include "../arc.h"
#include "../sharing.h"

using namespace tt;

// Bounds on the pyramid along one minor axis. They are gathered in two planes, and then become the
// straight lines through those: a value at plane 0, and a slope.
struct Bounds {
  float low[2] = {1e8f, 1e8f}, high[2] = {-1e8f, -1e8f};

  TT_INLINE void include(float at, float slope, const float* planes) {
    for (int i = 0; i < 2; ++i) {
      const float position = fmaf(planes[i], slope, at);
      low[i] = fminf(low[i], position), high[i] = fmaxf(high[i], position);
    }
  }

  // Turns them into lines, and narrows the planes [first, last] to those in which they hold cells.
  TT_INLINE void settle(const float* planes, Range<int> cells, float& first, float& last) {
    auto line = [&](float* ends, float sign, float limit) {
      ends[1] = (ends[1] - ends[0]) / (planes[1] - planes[0]);
      ends[0] = fmaf(-planes[0], ends[1], ends[0]);
      const float crossing = (limit - ends[0]) / ends[1];
      if (sign * ends[1] > 0) last = fminf(last, crossing);
      if (sign * ends[1] < 0) first = fmaxf(first, crossing);
    };
    line(low, 1, cells.high), line(high, -1, cells.low - 1);
  }

  // MAGIC plus a plane's first cell.
  TT_INLINE float begin(float plane, float least) const {
    return __fadd_ru(fmaxf(fmaf(plane, low[1], low[0]), least), MAGIC);
  }

  TT_INLINE float end(float plane, float most) const {
    return fminf(fmaf(plane, high[1], high[0]), most);
  }
};

// A block has 128 patches of two views. SWEEP blocks of neighbouring views start together to share
// L2.
extern "C" __global__ void __launch_bounds__(256, WIDTH < 4 ? 3 : 2)
    voxel_oblique(const Pack* __restrict__ volumes, float* projections,
                  const Pose<float>* __restrict__ poses, Grid g, Sharing sharing, int pitch) {
  Digits block;
  int view = block.next(SWEEP) * 2 + threadIdx.z;
  const int u =
      (block.next(ceil_div(g.nu, COLUMNS * blockDim.y)) * blockDim.y + threadIdx.y) * COLUMNS;
  view += block.next(ceil_div(g.views, 2 * SWEEP)) * 2 * SWEEP;
  const int v = (block.next(ceil_div(g.nv, ROWS * blockDim.x)) * blockDim.x + threadIdx.x) * ROWS;
  if (view >= g.views) return;  // a whole warp at a time
  const Pose<float>& pose = poses[Group(sharing, block.rest).first_walk + view];

  const Vec<float> ahead =
      ray_of(pose, g, u + 0.5f * (COLUMNS - 1), v + 0.5f * (ROWS - 1)).direction;
  const int axis =
      fabsf(ahead.z) > fmaxf(fabsf(ahead.x), fabsf(ahead.y)) ? 2 : fabsf(ahead.y) > fabsf(ahead.x);
  const Box<int> whole(g, pitch, pitch * g.nx, 1), box = leading(whole, axis);
  const Pack* volume = volumes + Long(block.rest) * g.nx * g.ny * pitch - whole.first_offset();

  // From here on, voxel centres are whole numbers.
  const float planes[2] = {box.x.low - 0.5f, box.x.high - 0.5f};
  Bounds b, c;
  for (int i = 0; i < 4; ++i) {
    const Ray<float> ray = ray_of(pose, g, u + (i & 1 ? COLUMNS : -1), v + (i & 2 ? ROWS : -1));
    const Vec<float> o = leading(ray.origin, axis) + Vec<float>{-0.5f, -0.5f, -0.5f},
                     d = leading(ray.direction, axis);
    if (d.x / leading(ahead, axis).x > 0.1f) {
      b.include(fmaf(-o.x, d.y / d.x, o.y), d.y / d.x, planes);
      c.include(fmaf(-o.x, d.z / d.x, o.z), d.z / d.x, planes);
    } else {  // pixels so wide that an edge of the pyramid turns back
      for (int side = -1; side < 2; side += 2) {
        b.include(side * 1e6f, 0, planes), c.include(side * 1e6f, 0, planes);
      }
    }
  }
  float first = box.x.low, last = box.x.high - 1;
  b.settle(planes, box.y, first, last), c.settle(planes, box.z, first, last);
  if (u >= g.nu || v >= g.nv || first > last) first = 1e7f, last = -1e7f;
  float plane = warp_least(ceilf(first));
  plane = fmaxf(plane, box.x.low);  // another lane's major axis may be longer

  auto local = [&](Affine<float> a) {  // of (b, plane, c)
    return leading(leading(a.from({0.5f, 0.5f, 0.5f}), axis), 1);
  };
  const Affine<float> scale = local(pose.scale), depth = local(pose.depth);
  const Affine<float> column = shifted(local(pose.column), scale, u),
                      row = shifted(local(pose.row), scale, v);
  const float b_least = box.y.low, b_most = box.y.high - 1, c_least = box.z.low,
              c_most = box.z.high - 1;
  Pack sums[ROWS][COLUMNS] = {};
  const unsigned per_b = box.y.stride, per_c = box.z.stride;
  unsigned corner = settled(unsigned(int(plane)) * box.x.stride - MAGIC_BITS * (per_b + per_c));
  volume = settled(volume);
  for (; plane <= last; plane += 1, corner += box.x.stride) {
    const float b_begin = b.begin(plane, b_least), b_end = b.end(plane, b_most);
    const float c_begin = c.begin(plane, c_least), c_end = c.end(plane, c_most);
    unsigned line = corner + __float_as_uint(b_begin) * per_b + __float_as_uint(c_begin) * per_c;
#pragma unroll 1
    for (float y = b_begin - MAGIC; y <= b_end; y += 1, line += per_b) {
      const float at_column = column.flat(y, plane), at_row = row.flat(y, plane);
      const float at_scale = scale.flat(y, plane), at_depth = depth.flat(y, plane);
      unsigned at = line;
#pragma unroll 1
      for (float z = c_begin - MAGIC; z <= c_end; z += 1, at += per_c) {
        const float inverse = reciprocal(fmaf(z, scale.z, at_scale)),
                    own_depth = fmaf(z, depth.z, at_depth);
        const float across = fmaf(z, column.z, at_column), up = fmaf(z, row.z, at_row);
        const Pack value = volume[int(at)].load();
        const float weight = reciprocal(own_depth * own_depth);
        for (int k = 0; k < COLUMNS; ++k) {
          const Pack share = value.times(weight * hat(fmaf(across, inverse, -k)));
          for (int r = 0; r < ROWS; ++r) sums[r][k].add(share, hat(fmaf(up, inverse, -r)));
        }
      }
    }
  }

  store_pixels<ROWS, COLUMNS>(
      sums[0], u, [&](int r) { return v + r; }, projections, g, Group(sharing, block.rest), poses,
      view);
}
