// For planar/back.cu: a view as a block of 16 x 16 cells sees it, and each model's sum over its
// rays.
//
// `Local::fill` takes the centre of the block's first cell. `Local::gather` adds to a thread's four
// cells, 2 dy + dx at (dx APART_X, dy APART_Y) from `own` within the block, whose first cell has
// the corner `first` in the volume.
#pragma once

#include "images.h"

namespace tt {

constexpr int PITCH = PACKS | 1;  // of a tile's rays: odd, to keep neighbours in different banks

#if MODEL == FDK
// Each cell reads its own two rays. Eight lanes take 4 x 2 cells at a time, whose shadow is short.
constexpr int APART_X = 4, APART_Y = 2;
using View = Pose<float>;

struct Local {
  Window window;
  Affine<float> scale, depth;

  TT_INLINE void fill(const Pose<float>& pose, const View&, Vec<float> start, const Grid& g) {
    scale = pose.scale.from(start), depth = pose.depth.from(start);
    window = Window::bilinear<1>(pose.column.from(start), scale, Pixels::columns(g));
  }

  TT_INLINE void gather(const Pack* tile, Vec<float> own, Vec<float>, const Grid&,
                        Pack (*sum)[PACKS]) const {
    const Affine<float> columns = window.start, scales = scale, depths = depth;
    for (int cell = 0; cell < 4; ++cell) {
      const float x = own.x + cell % 2 * APART_X, y = own.y + cell / 2 * APART_Y;
      const Split u(columns.flat(x, y), reciprocal(scales.flat(x, y)));
      const float weight = reciprocal(depths.flat(x, y) * depths.flat(x, y)),
                  right = weight * u.fraction;
      const Pack* rays = tile + u.cell() * PITCH;
      for (int p = 0; p < PACKS; ++p) {
        sum[cell][p].add(rays[p], weight - right);
        sum[cell][p].add(rays[PITCH + p], right);
      }
    }
  }
};
#else
// Cells are taken in pairs that lie along the rays, and so share their loads. `Pair` gives a ray's
// weights for the cell with the corner (x, y), and for the next one along x or y.
constexpr int APART_X = 1, APART_Y = 1;

#if MODEL == SIDDON
using View = Pencil;

template <bool ALONG_X>
struct Pair {
  const Pencil pencil;
  const float x, y;

  TT_INLINE void operator()(float u, const Grid& g, float* weights) const {
    const Line line(pencil, g, u);
    for (int k = 0; k < 2; ++k) {
      const float own_x = k && ALONG_X ? x + 1 : x, own_y = k && !ALONG_X ? y + 1 : y;
      const float i = line.along_x ? own_x : own_y, j = line.along_x ? own_y : own_x;
      weights[k] = fabsf(line.before(i, j) - line.before(i, j + 1));
    }
  }
};
#else
using View = Pose<float>;

template <bool ALONG_X>
struct Pair {
  const View& pose;
  const float x, y;

  TT_INLINE void operator()(float u, const Grid& g, float* weights) const {
    Sampling::Samples<float> samples(pose.flat_ray(g, u, 0), g);
    Vec<float> step = samples.step, p = {samples.at.x - x, samples.at.y - y, 0};
#if MODEL == JOSEPH
    for (int k = 0; k < 2; ++k, (ALONG_X ? p.x : p.y) -= 1) {
      weights[k] =
          hat(samples.axis ? fmaf(-p.y * step.y, step.x, p.x) : fmaf(-p.x * step.x, step.y, p.y));
    }
#else
    if (!ALONG_X) exchange(step.x, step.y), exchange(p.x, p.y);
    const float per_step = reciprocal(float(g.step) * float(g.step));
    const float middle = -per_step * fmaf(p.x - 0.5f, step.x, p.y * step.y);
    const float half = per_step * (1.5f * fabsf(step.x) + fabsf(step.y));
    weights[0] = weights[1] = 0;
#pragma unroll 1
    for (float k = ceilf(middle - half); k < middle + half; k += 1) {
      const float along = fmaf(k, step.x, p.x), across = hat(fmaf(k, step.y, p.y));
      weights[0] += hat(along) * across, weights[1] += hat(along - 1) * across;
    }
#endif
  }
};
#endif

struct Local {
  Window window;
  Affine<float> scale;
  View view;
  bool along_x;

  TT_INLINE void fill(const Pose<float>& pose, const View& rays, Vec<float> start, const Grid& g) {
    const Affine<float> column = pose.column.from(start);
    scale = pose.scale.from(start), view = rays;
    const Affine<float> across =
        shifted(column, scale, column.flat(8, 8) * reciprocal(scale.flat(8, 8)));
    along_x = fabsf(across.x) < fabsf(across.y);
    window = Window::of<1>(column, scale, Pixels::columns(g),
                           {REACH + 0.5f * along_x, REACH + 0.5f * !along_x, 0}, g);
  }

  TT_INLINE void gather(const Pack* tile, Vec<float> own, Vec<float> first, const Grid& g,
                        Pack (*sum)[PACKS]) const {
    const float x = first.x + own.x, y = first.y + own.y;
    if (along_x) {
      pairs<true>(tile, own, x, y, g, sum);
    } else {
      pairs<false>(tile, own, x, y, g, sum);
    }
  }

  template <bool ALONG_X>
  TT_INLINE void pairs(const Pack* tile, Vec<float> own, float x, float y, const Grid& g,
                       Pack (*sum)[PACKS]) const {
    const Pair<ALONG_X> both[2] = {{view, x, y}, {view, ALONG_X ? x : x + 1, ALONG_X ? y + 1 : y}};
    const Pack* rays[2];
    float columns[2];
    for (int i = 0; i < 2; ++i) {
      const float middle_x = own.x + (ALONG_X ? 0.5f : i), middle_y = own.y + (ALONG_X ? i : 0.5f);
      const int start = ceiling(window.start.flat(middle_x, middle_y),
                                reciprocal(scale.flat(middle_x, middle_y)));
      rays[i] = tile + start * PITCH, columns[i] = window.first + start;
    }
#pragma unroll 1
    for (int left = window.taps; left > 0; --left) {
      for (int i = 0; i < 2; ++i) {
        float weights[2];
        both[i](columns[i], g, weights);
        for (int p = 0; p < PACKS; ++p) {
          const Pack pack = rays[i][p];
          for (int k = 0; k < 2; ++k) sum[ALONG_X ? 2 * i + k : 2 * k + i][p].add(pack, weights[k]);
        }
        rays[i] += PITCH, columns[i] += 1;
      }
    }
  }
};
#endif

}  // namespace tt
