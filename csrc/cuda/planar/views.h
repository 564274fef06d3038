// For planar/back.cu: a view as a block of 16 x 16 cells sees it, and each model's weights.
//
// A thread takes four cells. `Local::fill` takes the centre of the block's first cell.
// `Local::gather` adds to the cell number 2 dy + dx at (dx apart.x, dy apart.y) from `own` within
// the block, whose first cell has the corner `first` in the volume.
#pragma once

#include "../window.h"
#include "images.h"

namespace tt {

// A ray's packs in a tile are PITCH from the next one's. That is odd, to keep neighbours in
// different banks.
constexpr int PITCH = PACKS | 1;

// A view's rays in shared memory. A ray model has a `Record` of four floats for each. It fills the
// gap that PITCH leaves, if there is one, and otherwise the records follow all the packs.
struct Tile {
  static constexpr bool HAS_GAP = PITCH > PACKS;
  static constexpr int RECORD_PITCH = HAS_GAP ? 4 * PITCH : 4;  // in floats
  Pack* packs;
  float* records;

  // Each tile has room for `size` rays, which is a multiple of four.
  TT_INLINE Tile(float* memory, int number, int size) {
    memory += number * size * (PITCH * PACK + (FOLLOWS_RAYS && !HAS_GAP ? 4 : 0));
    packs = reinterpret_cast<Pack*>(memory), records = memory + (HAS_GAP ? WIDTH : size * PACK);
  }
};

// In the ray models the four are neighbours, which share each ray's loads. In the voxel-driven ones
// eight lanes take 4 x 2 cells at a time, whose shadow is short enough for the banks.
constexpr int APART_X = FOLLOWS_RAYS ? 1 : 4, APART_Y = FOLLOWS_RAYS ? 1 : 2;

using Sums = Pack[4][PACKS];

#if MODEL == FDK
using View = Pose<float>;

struct Local {
  Window window;
  Affine<float> scale, depth;
  float bend, middle;

  TT_INLINE void fill(const Pose<float>& pose, Vec<float> start, const Grid& g) {
    const Outlook<1> view(pose, start, g);
    scale = view.scale, depth = pose.depth.from(start);
    window = Window::bilinear<1>(view.column, scale, view.columns);
    bend = pose.bend, middle = view.middle - window.first;
  }

  TT_INLINE void gather(Tile tile, Cell own, Cell apart, Vec<float>, const Grid&,
                        Sums& sums) const {
    const Affine<float> starts = window.start, scales = scale, depths = depth;
    float columns[4], weights[4];
    for (int cell = 0; cell < 4; ++cell) {
      const float x = own.x + cell % 2 * apart.x, y = own.y + cell / 2 * apart.y;
      columns[cell] = starts.flat(x, y) * reciprocal(scales.flat(x, y));
      weights[cell] = reciprocal(depths.flat(x, y) * depths.flat(x, y));
    }
    if (bend != 0) {
      for (float& u : columns) u = fmaf(u - middle, Curl(u - middle, bend).column, middle);
    }
    for (int cell = 0; cell < 4; ++cell) {
      const Split u(columns[cell]);
      const float right = weights[cell] * u.fraction;
      const Pack* rays = tile.packs + u.cell() * PITCH;
      for (int p = 0; p < PACKS; ++p) {
        sums[cell][p].add(rays[p], weights[cell] - right);
        sums[cell][p].add(rays[PITCH + p], right);
      }
    }
  }
};
#elif MODEL == FOOTPRINT
using View = Pose<float>;

struct Local {
  Window window;
  Affine<float> scale;
  float bend, middle;

  TT_INLINE void fill(const Pose<float>& pose, Vec<float> start, const Grid& g) {
    const Outlook<1> view(pose, start, g);
    window = Window::solid<1>(view.column, view.scale, view.columns, {1, 1, 0}, g);
    window.start = shifted(view.column, view.scale, window.first);
    scale = view.scale, bend = pose.bend, middle = view.middle - window.first;
  }

  TT_INLINE void gather(Tile tile, Cell own, Cell apart, Vec<float>, const Grid&,
                        Sums& sums) const {
    const Affine<float> columns = window.start, scales = scale;
#pragma unroll
    for (int cell = 0; cell < 4; ++cell) {
      const float x = own.x + cell % 2 * apart.x, y = own.y + cell / 2 * apart.y;
      const Cast cast = Cast::of({columns.x, columns.y, columns.flat(x, y)},
                                 {scales.x, scales.y, scales.flat(x, y)}, bend, middle);
      cast.for_columns(window.size, [&](int u, float share) {
        for (int p = 0; p < PACKS; ++p) {
          sums[cell][p].add(tile.packs[u * PITCH + p], share * cast.nearness);
        }
      });
    }
  }
};
#else
// A `Record` is what `weigh` needs of a ray, for the square whose first cell has the corner (x, y).
#if MODEL == SIDDON
using View = Pencil;

struct alignas(16) Record {
  float major, offset, inverse_minor;
  int along_x;

  TT_INLINE Record(const Pencil& pencil, const Grid& g, int u) {
    const Line line(pencil, g, u);
    major = line.major, offset = line.offset, inverse_minor = line.inverse_minor;
    along_x = line.along_x;
  }

  TT_INLINE void weigh(float x, float y, const Grid&, float* weights) const {
    const float i = along_x ? x : y, j = along_x ? y : x;
    for (int slab = 0; slab < 2; ++slab) {
      float shares[3];
      for (int k = 0; k < 3; ++k) {
        shares[k] = Line::before(major, offset, inverse_minor, slab ? i + 1 : i, k ? j + k : j);
      }
      for (int k = 0; k < 2; ++k) weights[2 * k + slab] = fabsf(shares[k] - shares[k + 1]);
    }
    if (!along_x) exchange(weights[1], weights[2]);
  }
};
#elif MODEL == JOSEPH
using View = Pose<float>;

struct alignas(16) Record {
  float at, slope;  // of the minor coordinate, over the major one
  int along_x;

  TT_INLINE Record(const View& pose, const Grid& g, int u) {
    const Sampling::Samples<float> samples(ray_of(pose, g, u, 0), g);
    along_x = !samples.axis;
    at = along_x ? samples.at.y : samples.at.x, slope = samples.step.x * samples.step.y;
  }

  TT_INLINE void weigh(float x, float y, const Grid&, float* weights) const {
    const float miss = fmaf(along_x ? x : y, slope, at - (along_x ? y : x));
    weights[0] = hat(miss), weights[1] = hat(miss + slope);
    weights[2] = hat(miss - 1), weights[3] = hat(miss + slope - 1);
    if (!along_x) exchange(weights[1], weights[2]);
  }
};
#else
using View = Pose<float>;

struct alignas(16) Record {
  float at_x, at_y, step_x, step_y;

  TT_INLINE Record(const View& pose, const Grid& g, int u) {
    const Sampling::Samples<float> samples(ray_of(pose, g, u, 0), g);
    at_x = samples.at.x, at_y = samples.at.y, step_x = samples.step.x, step_y = samples.step.y;
  }

  // A sample that sees the square is within 1.5 of its middle along x and along y.
  TT_INLINE void weigh(float x, float y, const Grid&, float* weights) const {
    x = at_x - x, y = at_y - y;
    const bool along_x = fabsf(step_x) >= fabsf(step_y);
    const float period = reciprocal(along_x ? step_x : step_y);
    const float middle = (0.5f - (along_x ? x : y)) * period, half = 1.5f * fabsf(period);
    for (int cell = 0; cell < 4; ++cell) weights[cell] = 0;
#pragma unroll 1
    for (float k = ceilf(middle - half); k < middle + half; k += 1) {
      const float own_x = fmaf(k, step_x, x), own_y = fmaf(k, step_y, y);
      for (int cell = 0; cell < 4; ++cell) {
        weights[cell] += hat(cell % 2 ? own_x - 1 : own_x) * hat(cell / 2 ? own_y - 1 : own_y);
      }
    }
  }
};
#endif

struct Local {
  Window window;
  Affine<float> scale;

  TT_INLINE void fill(const Pose<float>& pose, Vec<float> start, const Grid& g) {
    const Outlook<1> outlook(pose, start, g);
    scale = outlook.scale;
    window =
        Window::of<1>(outlook.column, scale, outlook.columns, {REACH + 0.5f, REACH + 0.5f, 0}, g);
  }

  TT_INLINE void gather(Tile tile, Cell own, Cell, Vec<float> first, const Grid& g,
                        Sums& sums) const {
    const float x = own.x + 0.5f, y = own.y + 0.5f;
    const int start = ceiling(window.start.flat(x, y), reciprocal(scale.flat(x, y)));
    const Pack* ray = tile.packs + start * PITCH;
    const float* numbers = tile.records + start * Tile::RECORD_PITCH;
#pragma unroll 1
    for (int left = window.taps; left > 0; --left, ray += PITCH, numbers += Tile::RECORD_PITCH) {
      const Record record = *reinterpret_cast<const Record*>(numbers);
      float weights[4];
      record.weigh(first.x + own.x, first.y + own.y, g, weights);
      for (int p = 0; p < PACKS; ++p) {
        const Pack pack = ray[p];
        for (int cell = 0; cell < 4; ++cell) sums[cell][p].add(pack, weights[cell]);
      }
    }
  }
};
#endif

}  // namespace tt
