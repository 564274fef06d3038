// A ray model along a list of half lines, for `project_rays`. Constants: MODEL; REAL; GIVEN, the
// type of the rays' numbers.
//
// Rays are [scan][ray][6], integrals [item][ray] and volumes [item][z][y][x], all as the caller has
// them: the rays of a list have no order that another layout could serve. Grid's `views` counts
// the rays.
#include "../../half_line.h"
#include "../device.h"

using namespace tt;

TT_INLINE Box<Long> whole_box(const Grid& g) { return {g, 1, g.nx, Long(g.nx) * g.ny}; }

// The offset of an item's voxel at the origin.
TT_INLINE Long volume_of(Long item, const Grid& g) {
  return item * g.nx * g.ny * g.nz - whole_box(g).first_offset();
}

// A thread owns one ray of one item.
struct OwnLine {
  Long index = Long(blockIdx.x) * blockDim.x + threadIdx.x;

  TT_INLINE HalfLine<REAL> line(const GIVEN* rays, const Grid& g, const Frame& frame) const {
    return {rays + 6 * (g.first_view(index / g.views) + index % g.views), frame};
  }
};

extern "C" __global__ void __launch_bounds__(64)
    gather_lines(const REAL* __restrict__ volumes, REAL* integrals, const GIVEN* rays, Grid g,
                 Frame frame, Long count) {
  const OwnLine own;
  if (own.index >= count) return;
  const HalfLine<REAL> line = own.line(rays, g, frame);
  const REAL* volume = volumes + volume_of(own.index / g.views, g);
  REAL sum = 0;
  line.walk<Walk>(whole_box(g), g, [&](Long at, REAL w) { sum += w * __ldg(volume + at); });
  integrals[own.index] = sum * Walk::unit(line.ray, g);
}

// Adds to the volumes with atomics, so the rounding varies from run to run.
extern "C" __global__ void __launch_bounds__(64)
    scatter_lines(const REAL* __restrict__ integrals, REAL* volumes, const GIVEN* rays, Grid g,
                  Frame frame, Long count) {
  const OwnLine own;
  if (own.index >= count) return;
  const HalfLine<REAL> line = own.line(rays, g, frame);
  REAL* volume = volumes + volume_of(own.index / g.views, g);
  const REAL value = integrals[own.index] * Walk::unit(line.ray, g);
  line.walk<Walk>(whole_box(g), g, [&](Long at, REAL w) { atomicAdd(volume + at, w * value); });
}

// The same sum in a fixed order. A block owns 32^3 voxels, and each of its 64 threads 8^3 of those.
// The threads first try a ray each against the block's voxels, and then all walk those that pass.
extern "C" __global__ void __launch_bounds__(64)
    scatter_lines_in_order(const REAL* __restrict__ integrals, REAL* volumes, const GIVEN* rays,
                           Grid g, Frame frame) {
  __shared__ bool near[64];
  Digits block;
  const int x = block.next(ceil_div(g.nx, 32)) * 32, y = block.next(ceil_div(g.ny, 32)) * 32;
  const int z = block.next(ceil_div(g.nz, 32)) * 32;
  Box<Long> box = whole_box(g);
  auto narrow = [](Range<Long>& range, int first) {
    range.low += first, range.high = min(range.high, range.low + 8);
    return range.low < range.high;
  };
  const bool exists = narrow(box.x, x + threadIdx.x % 4 * 8) &&
                      narrow(box.y, y + threadIdx.x / 4 % 4 * 8) &&
                      narrow(box.z, z + threadIdx.x / 16 * 8);
  const Vec<REAL> middle = voxel_centre<REAL>(g, x + 16, y + 16, z + 16);
  const REAL radius = REAL(1.75) * (17 + g.reach);  // to a corner, where 1.75 exceeds sqrt(3)
  REAL* volume = volumes + volume_of(block.rest, g);
  integrals += Long(block.rest) * g.views, rays += 6LL * g.first_view(block.rest);

  for (int first = 0; first < g.views; first += 64) {
    const HalfLine<REAL> tried(rays + 6LL * min(first + int(threadIdx.x), g.views - 1), frame);
    const Vec<REAL> to = middle + tried.ray.origin * REAL(-1), d = tried.ray.direction;
    const Vec<REAL> miss = to + d * -to.dot(d);
    __syncthreads();
    near[threadIdx.x] = !tried.usable || miss.dot(miss) < radius * radius;
    __syncthreads();
    for (int i = first; exists && i < min(first + 64, g.views); ++i) {
      if (!near[i - first]) continue;
      const HalfLine<REAL> line(rays + 6LL * i, frame);
      const REAL value = integrals[i] * Walk::unit(line.ray, g);
      line.walk<Walk>(box, g, [&](Long at, REAL w) { volume[at] += w * value; });
    }
  }
}

// The derivative of <integrals, model(volumes)> with respect to each ray. A thread owns one ray of
// one scan, and sums over the `items` that have it.
extern "C" __global__ void __launch_bounds__(64)
    line_gradients(const REAL* __restrict__ volumes, const REAL* __restrict__ integrals,
                   GIVEN* gradients, const GIVEN* rays, Grid g, Frame frame, Long count,
                   Long items) {
  const Long index = OwnLine().index, first = index / g.views * items;
  if (index >= count) return;
  const HalfLine<REAL> line(rays + 6 * index, frame);
  double sum[6] = {};
  for (Long item = first; item < first + items; ++item) {
    const REAL* volume = volumes + volume_of(item, g);
    line.add_derivative<Walk>(sum, frame, whole_box(g), g,
                              integrals[item * g.views + index % g.views],
                              [&](Long at) { return __ldg(volume + at); });
  }
  for (int i = 0; i < 6; ++i) gradients[6 * index + i] = sum[i];
}
