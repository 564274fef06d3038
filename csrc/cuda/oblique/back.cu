// The exact transpose of oblique/forward.cu as a gather: no atomics, the same bits on every run.
// Constants: MODEL and PARALLEL; SLICES a thread, taken in groups of GROUP.
//
// A block owns 16 x 16 x SLICES voxels, and a thread one column of them. For each view the block
// prepares the rays of its shadow in shared memory, and each group of voxels then tries the few
// that can meet it. A group shares a ray's load, and its passage in x and y.
#include "../window.h"
#include "crossings.h"

using namespace tt;

constexpr int ROUND = 32;  // views that are prepared at a time, by one warp
constexpr int GROUPS = SLICES / GROUP;

struct alignas(16) Record {
  Vec<float> vector;
  float number;
};

#if MODEL == SIDDON
// A ray is one record: its value, and what differs from ray to ray. In a cone beam that is half its
// periods, and in a parallel beam twice its origin.
struct Model {
  Vec<float> centre, half_period;  // twice the first voxel's centre; from the source in a cone beam

  TT_INLINE Model(const Pose<float>& pose, Vec<float> point, const Grid& g) {
    const Vec<float> source = PARALLEL ? Vec<float>{} : Crossings::source(pose, g);
    centre = {2 * (point.x - source.x), 2 * (point.y - source.y), 2 * (point.z - source.z)};
    if (PARALLEL) half_period = Crossings(pose, g, 0, 0).period * 0.5f;
  }

  static TT_INLINE void prepare(const Pose<float>& pose, const Grid& g, int u, int v, float value,
                                Record* record, int) {
    const Crossings ray(pose, g, u, v);
    *record = {PARALLEL ? ray.origin * 2.f : ray.period * 0.5f, value * ray.unit};
  }

  TT_INLINE void add(const Record* record, int, int slice, float* sum) const {
    const Record ray = *record;
    const Vec<float> h = PARALLEL ? half_period : ray.vector,
                     o = PARALLEL ? ray.vector : Vec<float>{};
    const float x = PARALLEL ? centre.x - o.x : centre.x, y = PARALLEL ? centre.y - o.y : centre.y;
    const float near = fmaxf(fmaf(x, h.x, -fabsf(h.x)), fmaf(y, h.y, -fabsf(h.y)));
    const float far = fminf(fmaf(x, h.x, fabsf(h.x)), fmaf(y, h.y, fabsf(h.y)));
    for (int s = slice; s < slice + GROUP; ++s) {
      const float z = PARALLEL ? centre.z + 2 * s - o.z : centre.z + 2 * s;
      const float enter = fmaxf(near, fmaf(z, h.z, -fabsf(h.z)));
      sum[s] = fmaf(unit_fma(enter, -1, fminf(far, fmaf(z, h.z, fabsf(h.z)))), ray.number, sum[s]);
    }
  }
};
#else
// A ray is two records: its samples, its value, and the samples a voxel of its major axis.
constexpr float ALONG = MODEL == JOSEPH ? 0.5f : 1;  // the reach along the major axis
constexpr int USUAL = MODEL == JOSEPH ? 1 : 5;       // samples within that, at the default step

struct Model {
  Vec<float> cell;  // of the first voxel, where voxel centres are whole numbers

  TT_INLINE Model(const Pose<float>&, Vec<float> point, const Grid&)
      : cell{point.x - 0.5f, point.y - 0.5f, point.z - 0.5f} {}

  static TT_INLINE void prepare(const Pose<float>& pose, const Grid& g, int u, int v, float value,
                                Record* record, int size) {
    const Ray<float> ray = pose.flat_ray(g, u, v);
    const Sampling::Samples<float> samples(ray, g);
    const Vec<float> step = samples.step;
    record[0] = {samples.at, value * Sampling::unit(ray, g)};
    record[size] = {step, reciprocal(major(step, step))};
  }

  TT_INLINE void add(const Record* record, int size, int slice, float* sum) const {
    const Record a = record[0], b = record[size];
    const Vec<float> step = b.vector;
    const Vec<float> p = {a.vector.x - cell.x, a.vector.y - cell.y, a.vector.z - (cell.z + slice)};
    const float reach = fabsf(b.number) * major(step, {ALONG, ALONG, ALONG + 0.5f * (GROUP - 1)});
    const float middle = -b.number * major(step, {p.x, p.y, p.z - 0.5f * (GROUP - 1)});
    const float first = ceilf(middle - reach), count = middle + reach - first;
    const Vec<float> start = {fmaf(first, step.x, p.x), fmaf(first, step.y, p.y),
                              fmaf(first, step.z, p.z)};
    float weights[GROUP] = {};
    auto sample = [&](float k) {
      const Vec<float> at = {fmaf(k, step.x, start.x), fmaf(k, step.y, start.y),
                             fmaf(k, step.z, start.z)};
      const float across = hat(at.x) * hat(at.y);
      for (int i = 0; i < GROUP; ++i)
        weights[i] = fmaf(across, hat(i ? at.z - i : at.z), weights[i]);
    };
    for (int k = 0; k < USUAL; ++k) sample(k);
#pragma unroll 1
    for (float k = USUAL; k < count; k += 1) sample(k);
    for (int i = 0; i < GROUP; ++i) sum[slice + i] = fmaf(weights[i], a.number, sum[slice + i]);
  }

  // The part of `of` along the axis in which `step` is longest.
  static TT_INLINE float major(Vec<float> step, Vec<float> of) {
    if (MODEL == JOSEPH) return fabsf(step.x) == 1 ? of.x : fabsf(step.y) == 1 ? of.y : of.z;
    if (fabsf(step.z) > fmaxf(fabsf(step.x), fabsf(step.y))) return of.z;
    return fabsf(step.x) >= fabsf(step.y) ? of.x : of.y;
  }
};
#endif

struct Local {
  Window u, v;
  Affine<float> scale;
  int view;
};

// COLUMNS is 0 where their number is not known at compile time.
template <int COLUMNS>
TT_INLINE void gather(const Model& model, const Local& local, const Record** rows, int pitch,
                      int size, float* sum) {
  const int columns = COLUMNS ? COLUMNS : local.u.taps;
#pragma unroll 1
  for (int left = local.v.taps; left > 0; --left) {
#pragma unroll(COLUMNS ? COLUMNS : 1)
    for (int column = 0; column < columns; ++column) {
      for (int i = 0; i < GROUPS; ++i) model.add(rows[i] + column, size, GROUP * i, sum);
    }
    for (int i = 0; i < GROUPS; ++i) rows[i] += pitch;
  }
}

// Shared memory holds `size` rays, which the caller has made large enough.
extern "C" __global__ void __launch_bounds__(256, 4)
    oblique_back(const float* __restrict__ projections, float* volumes,
                 const Pose<float>* __restrict__ poses, Grid g, int size) {
  extern __shared__ Record tile[];
  __shared__ Local locals[ROUND];
  __shared__ int seen;
  const OwnColumn own;
  Digits block;
  const int x = block.next(ceil_div(g.nx, 16)) * 16, y = block.next(ceil_div(g.ny, 16)) * 16;
  const int z = block.next(ceil_div(g.nz, SLICES)) * SLICES;
  poses += g.first_view(block.rest);

  float sum[SLICES] = {};
  for (int round = 0; round < g.views; round += ROUND) {
    __syncthreads();
    if (threadIdx.x < ROUND) {  // lists the views that see the block
      const int view = round + threadIdx.x;
      const Pose<float>& pose = poses[min(view, g.views - 1)];
      const Vec<float> first = voxel_centre<float>(g, x, y, z);
      const Vec<float> reach = {REACH, REACH, REACH + 0.5f * (GROUP - 1)};
      const Affine<float> scale = pose.scale.from(first);
      const Window u =
          Window::of<SLICES>(pose.column.from(first), scale, Pixels::columns(g), reach, g);
      const Window v = Window::of<SLICES>(pose.row.from(first), scale, Pixels::rows(g), reach, g);
      const bool kept = view < g.views && u.size && v.size;
      const unsigned ballot = __ballot_sync(WARP, kept);
      if (kept) locals[rank(ballot, threadIdx.x)] = {u, v, scale, view};
      if (threadIdx.x == 0) seen = __popc(ballot);
    }
    __syncthreads();

    for (int next = 0, end = seen; next < end; ++next) {
      const Local& local = locals[next];
      const int width = local.u.size, count = width * local.v.size;
      const int first_u = local.u.first, first_v = local.v.first;
      const int pitch =
          ((width + 7 - PITCH) & ~7) + PITCH;  // keeps neighbouring rows in other banks
      const Pose<float> pose = poses[local.view];
      const float* image =
          settled(projections + (Long(block.rest) * g.views + local.view) * g.nv * g.nu);
      if (next) __syncthreads();
#pragma unroll 2
      for (int i = threadIdx.x; i < count; i += 256) {
        const int row = quotient(i, width), column = i - row * width;
        const int u = first_u + column, v = first_v + row;
        const float value =
            unsigned(u) < g.nu && unsigned(v) < g.nv ? __ldg(image + (v * g.nu + u)) : 0;
        Model::prepare(pose, g, u, v, value, tile + row * pitch + column, size);
      }
      __syncthreads();

      const Model model(pose, voxel_centre<float>(g, x + own.x, y + own.y, z), g);
      const float column = own(local.u.start), row = own(local.v.start), scale = own(local.scale);
      const Record* rows[GROUPS];
      for (int i = 0; i < GROUPS; ++i) {
        const float s = GROUP * i + 0.5f * (GROUP - 1),
                    inverse = reciprocal(fmaf(s, local.scale.z, scale));
        rows[i] = tile + ceiling(fmaf(s, local.v.start.z, row), inverse) * pitch +
                  ceiling(fmaf(s, local.u.start.z, column), inverse);
      }
      if (MODEL == SIDDON && local.u.taps == 2) {
        gather<2>(model, local, rows, pitch, size, sum);
      } else if (MODEL == SIDDON && local.u.taps == 3) {
        gather<3>(model, local, rows, pitch, size, sum);
      } else {
        gather<0>(model, local, rows, pitch, size, sum);
      }
    }
  }
  store_column<SLICES>(sum, volumes, block.rest, x + own.x, y + own.y, z, g);
}
