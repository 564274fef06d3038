// Every model from images to projections, for planar scans. Constants: those of images.h;
// VIEWS a block, with a warp for each; SWEEP; BLOCKS of 256 threads a multiprocessor.
//
// PACKS neighbouring lanes own a ray, one pack of images each. A group of images is stored twice,
// as [x][y][WIDTH] and [y][x][WIDTH], with two cells of zeros all round. Each ray reads the copy in
// which its neighbours' cells are next to its own. The warps of a block share L1, and SWEEP blocks
// of neighbouring views start together to share L2.
#include "images.h"

using namespace tt;

constexpr int RAYS = 32 / PACKS;              // a warp
[[maybe_unused]] constexpr int STRETCH = 32;  // slabs between two barriers

// A thread owns one pack of one cell.
extern "C" __global__ void interleave_images(const float* __restrict__ volumes, Pack* packs, Grid g,
                                             Sharing sharing) {
  const int size = (g.ny + 4) * (g.nx + 4) * PACKS;
  Digits block;
  const int at = block.next(ceil_div(size, blockDim.x)) * blockDim.x + threadIdx.x;
  if (at >= size) return;
  const unsigned x = at / PACKS % (g.nx + 4) - 2, y = at / PACKS / (g.nx + 4) - 2;
  const Group group(sharing, block.rest);
  Pack pack = {};
  for (int k = 0; k < PACK; ++k) {
    const Long image = group.item(at % PACKS * PACK + k);
    const Cell cell = Cell{int(x), int(y)}.turned(k * sharing.turn(), g.nx, g.ny);
    if (x < g.nx && y < g.ny && image >= 0)
      pack.item[k] = volumes[(image * g.ny + cell.y) * g.nx + cell.x];
  }
  packs += 2 * Long(block.rest) * size;
  packs[((x + 2) * (g.ny + 4) + y + 2) * PACKS + at % PACKS] = packs[size + at] = pack;
}

// The copy for a ray that runs mostly along x, or along y: [slab][cell], in centred coordinates.
struct Copy {
  const Pack* __restrict__ origin;
  int pitch;

  TT_INLINE Copy(const Pack* packs, const Grid& g, bool along_x) {
    const int slabs = along_x ? g.nx : g.ny, cells = along_x ? g.ny : g.nx;
    pitch = (cells + 4) * PACKS;
    origin = settled(packs + (along_x ? 0 : (slabs + 4) * pitch) + (slabs / 2 + 2) * pitch +
                     (cells / 2 + 2) * PACKS);
  }
};

#if MODEL == SIDDON
using View = Pencil;

TT_INLINE Pack project(const Pack* packs, const Pencil& pencil, const Grid& g, int u) {
  const Line line(pencil, g, u);
  const Track track(line, g);
  const Copy copy(packs, g, line.along_x);

  // All lanes take the same slabs, which keeps their reads together.
  int first = track.first < track.end ? track.first : g.nx + g.ny;
  int end = track.first < track.end ? track.end : -g.nx - g.ny;
  first = max(warp_least<PACKS>(first), -(track.slabs / 2));
  end = min(-warp_least<PACKS>(-end), track.slabs - track.slabs / 2);

  const float sign = line.rises() ? 1 : -1, offset = line.rises() ? 0 : 1;
  Pack sum = {};
  for (int stretch = 0; stretch < max(g.nx, g.ny); stretch += STRETCH) {
    __syncthreads();  // the warps keep in step
    const int from = max(first, stretch - track.slabs / 2);
    unsigned slab = settled(from * copy.pitch - unsigned(MAGIC_BITS) * PACKS);
    float i = from;
#pragma unroll 8
    for (int left = min(end, stretch + STRETCH - track.slabs / 2) - from; left > 0; --left) {
      const float face = track.nearest_face(i),
                  below = fmaf(line.before(i, face - MAGIC), sign, offset);
      const Pack* above = copy.origin + int(__float_as_uint(face) * PACKS + slab);
      if (below > 0) sum.add(above[-PACKS].load(), below);
      if (below < 1) sum.add(above->load(), 1 - below);
      slab += copy.pitch;
      i += 1;
    }
  }
  return sum.times(line.unit(g, 0));
}
#elif FOLLOWS_RAYS
using View = Pose<float>;

TT_INLINE Pack project(const Pack* packs, const View& pose, const Grid& g, int u) {
  const Ray<float> ray = ray_of(pose, g, u, 0);
  Sampling::Samples<float> samples(ray, g);
  int first, end;
  samples.clip(Box<int>(g, 0, 0, 0), first, end);
  const bool along_x =
      MODEL == JOSEPH ? !samples.axis : fabsf(samples.step.x) >= fabsf(samples.step.y);
  if (!along_x) exchange(samples.at.x, samples.at.y), exchange(samples.step.x, samples.step.y);
  const Copy copy(packs, g, along_x);
  const unsigned start = settled(-unsigned(MAGIC_BITS) * (copy.pitch + PACKS));
  Pack sum = {};
#pragma unroll 2
  for (float k = first; k < end; k += 1) {
    const Split i(samples(k).x), j(samples(k).y);
    const Pack* corner = copy.origin + int(i.bits() * copy.pitch + j.bits() * PACKS + start);
    const Bilinear weights(j, i);
    for (int n = 0; n < (MODEL == JOSEPH ? 2 : 4); ++n) {  // Joseph's lie in the middle of a slab
      sum.add(corner[n / 2 * copy.pitch + n % 2 * PACKS].load(), weights.corner[n]);
    }
  }
  return sum.times(Sampling::unit(ray, g));
}
#else
using View = Pose<float>;

TT_INLINE Pack project(const Pack* packs, const View& pose, const Grid& g, int u) {
  const Strip<1> strip(pose, g, u);
  const Copy copy(packs, g, strip.along_x);
  Pack sum = {};
  for (int slab = -(strip.slabs / 2); slab < strip.slabs - strip.slabs / 2; ++slab) {
    float j = strip.first_cell(slab);
    const Pack* cell = copy.origin + slab * copy.pitch + int(j) * PACKS;
#pragma unroll 1
    for (int k = 0; k < strip.width; ++k, j += 1, cell += PACKS) {
      float weight, nearness;
      if (!strip.weigh(slab, j, &weight, nearness)) continue;
      sum.add(cell->load(), MODEL == FDK ? weight : weight * reciprocal(nearness));
    }
  }
  return MODEL == FDK ? sum : sum.times(unit_in_slice(pose, g, u));
}
#endif

extern "C" __global__ void __launch_bounds__(32 * VIEWS, TT_RESIDENT(BLOCKS) * 8 / VIEWS)
    planar_forward(const Pack* __restrict__ packs, float* projections,
                   const View* __restrict__ views, Grid g, Sharing sharing) {
  Digits block;
  int walk = block.next(SWEEP) * VIEWS;
  const int u = block.next(ceil_div(g.nu, RAYS)) * RAYS + threadIdx.y;
  walk += block.next(ceil_div(g.views, SWEEP * VIEWS)) * SWEEP * VIEWS;
  if (walk >= g.views) return;
  walk += threadIdx.z;
  packs += 2 * Long(block.rest) * (g.ny + 4) * (g.nx + 4) * PACKS + threadIdx.x;
  const View& view = views[Group(sharing, block.rest).first_walk + min(walk, g.views - 1)];
  const Pack sum = project(packs, view, g, min(u, g.nu - 1));
  if (u >= g.nu || walk >= g.views) return;
  const Group group(sharing, settled(block.rest));  // anew, so that the walk has its registers
  for (int k = 0; k < PACK; ++k) {
    const Long row = row_of(group, views, g, walk, threadIdx.x * PACK + k);
    if (row >= 0) projections[row + u] = sum.item[k];
  }
}
