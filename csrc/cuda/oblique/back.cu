// The exact transpose of oblique/forward.cu as a gather: no atomics, the same bits on every run.
// Constants: MODEL, WIDTH and PARALLEL; SLICES a thread; BLOCKS a multiprocessor.
//
// A block owns 16 x 16 x SLICES voxels, and a thread one column of them. For each view the block
// prepares the rays of its shadow in shared memory, and each pair of voxels then tries the few
// that can meet it. A pair shares a ray's load, and its passage in x and y. A shadow that is too
// large for shared memory is taken in bands of rows.
#include "../window.h"
#include "crossings.h"

using namespace tt;

constexpr int ROUND = 32;                          // views that are prepared at a time, by one warp
constexpr int GROUP = 2, GROUPS = SLICES / GROUP;  // slices that try the same rays

struct alignas(16) Record {
  Vec<float> vector;
  float number;
};

// A ray has so many records, `size` apart. The first holds its value, unless that is a whole pack,
// which comes after them.
constexpr int RECORDS = MODEL == INTERPOLATED ? 2 : 1;
constexpr bool HAS_PACK = WIDTH > 1 || MODEL == JOSEPH;

TT_INLINE void set_value(Record* record, int size, Vec<float> vector, Pack value) {
  *record = {vector, value.item[0]};
  if (HAS_PACK) *reinterpret_cast<Pack*>(record + RECORDS * size) = value;
}

TT_INLINE Pack value_of(const Record* record, int size, float number) {
  return HAS_PACK ? *reinterpret_cast<const Pack*>(record + RECORDS * size) : Pack{number};
}

// What to do about rays for which `is_tied` holds. The lanes of odd turns leave them out at first,
// and then take them alone.
enum Ties { NONE, LEAVE, TAKE };

#if MODEL == SIDDON
// The record holds what differs from ray to ray: its periods in a cone beam, and its origin in a
// parallel beam. Distances are doubled, so that faces lie 1 from a voxel's centre, and lengths
// along a ray count LONGEST slabs as 1.
constexpr float LONGEST = 4;

struct Model {
  Vec<float> centre, period;  // of the first voxel, from the source in a cone beam

  TT_INLINE Model(const Pose<float>& pose, Vec<float> point, Cell, const Grid& g) {
    const Vec<float> source = PARALLEL ? Vec<float>{} : Crossings::source(pose, g);
    centre = {2 * (point.x - source.x), 2 * (point.y - source.y), 2 * (point.z - source.z)};
    if (PARALLEL) period = Crossings(pose, g, 0, 0).period * (0.5f / LONGEST);
  }

  static TT_INLINE bool prepare(const Pose<float>& pose, const Grid& g, int u, int v, Pack value,
                                Record* record, int size, Ties, Vec<float>) {
    const Crossings ray(pose, g, u, v);
    set_value(record, size, PARALLEL ? ray.origin * 2.f : ray.period * (0.5f / LONGEST),
              value.times(LONGEST * ray.unit));
    return false;
  }

  // Whether a ray through these voxels may take more than LONGEST slabs to cross their column.
  TT_INLINE bool is_steep() const {
    if (PARALLEL) return fminf(fabsf(period.x), fabsf(period.y)) > 0.5f;
    return fabsf(centre.z) + 2 * SLICES > LONGEST * (fmaxf(fabsf(centre.x), fabsf(centre.y)) - 1);
  }

  TT_INLINE void add(const Record* record, int size, int slice, bool may_be_steep,
                     Pack* sums) const {
    const Record ray = *record;
    const Vec<float> h = PARALLEL ? period : ray.vector, o = PARALLEL ? ray.vector : Vec<float>{};
    const float x = PARALLEL ? centre.x - o.x : centre.x, y = PARALLEL ? centre.y - o.y : centre.y;
    const float near = fmaxf(fmaf(x, h.x, -fabsf(h.x)), fmaf(y, h.y, -fabsf(h.y)));
    const float far = fminf(fmaf(x, h.x, fabsf(h.x)), fmaf(y, h.y, fabsf(h.y)));
    const float length = unit_fma(near, -1, far);
    const Pack value = HAS_PACK && !(length > 0) ? Pack{} : value_of(record, size, ray.number);
    float before[GROUP + 1];  // the ray's passage before it meets each face across z
    for (int i = 0; i <= GROUP; ++i) {
      const float face = centre.z + (2 * (slice + i) - 1), z = PARALLEL ? face - o.z : face;
      before[i] =
          may_be_steep ? fminf(fmaxf(z * h.z, near), far) : fminf(unit_fma(z, h.z, -near), length);
    }
    for (int i = 0; i < GROUP; ++i) sums[slice + i].add(value, fabsf(before[i + 1] - before[i]));
  }
};
#elif MODEL == JOSEPH
// The record holds the ray's two minor coordinates at the block's first voxel, and their slopes.
// The last bit of the first is set if the major axis is y, and that of the second if it is z.
struct Model {
  float x, y;  // of the thread's column within the block

  TT_INLINE Model(const Pose<float>&, Vec<float>, Cell own, const Grid&) : x(own.x), y(own.y) {}

  // Returns whether some of the ray was left out.
  static TT_INLINE bool prepare(const Pose<float>& pose, const Grid& g, int u, int v, Pack value,
                                Record* record, int size, Ties ties, Vec<float> first) {
    const Ray<float> ray = ray_of(pose, g, u, v);
    const Sampling::Samples<float> samples(ray, g, ties == TAKE);
    const bool tied = ties != NONE && is_tied(ray, g);
    for (int lane = 0; lane < WIDTH; ++lane) {
      if ((tied && lane % 2) != (ties == TAKE)) value.item[lane] = 0;
    }
    const int axis = samples.axis;
    const Vec<float> at = leading(samples.at, axis), step = leading(samples.step, axis);
    const Vec<float> corner = leading(first + Vec<float>{-0.5f, -0.5f, -0.5f}, axis);
    const float b = step.x * step.y, c = step.x * step.z;
    *record = {{marked(fmaf(corner.x, b, at.y - corner.y), axis == 1),
                marked(fmaf(corner.x, c, at.z - corner.z), axis == 2), b},
               c};
    *reinterpret_cast<Pack*>(record + size) = value.times(ray.length(g) * samples.interval);
    return tied && ties == LEAVE;
  }

  static TT_INLINE float marked(float number, bool mark) {
    return __uint_as_float((__float_as_uint(number) & ~1u) | mark);
  }

  TT_INLINE void add(const Record* record, int size, int slice, bool, Pack* sums) const {
    const Record ray = *record;
    const float b = ray.vector.x, c = ray.vector.y, b_slope = ray.vector.z, c_slope = ray.number;
    float weights[GROUP];
    if (__float_as_uint(c) & 1) {
      for (int i = 0; i < GROUP; ++i) {
        weights[i] = hat(fmaf(slice + i, b_slope, b - y)) * hat(fmaf(slice + i, c_slope, c - x));
      }
    } else {
      const bool along_y = __float_as_uint(b) & 1;
      const float slab = along_y ? y : x, height = fmaf(slab, c_slope, c);
      const float across = hat(fmaf(slab, b_slope, b - (along_y ? x : y)));
      for (int i = 0; i < GROUP; ++i) weights[i] = across * hat(height - (slice + i));
    }
    if (!(weights[0] + weights[1] > 0)) return;
    const Pack value = value_of(record, size, 0);
    for (int i = 0; i < GROUP; ++i) sums[slice + i].add(value, weights[i]);
  }
};
#else
// The records hold a ray's samples, and how many there are to a voxel of its major axis.
constexpr int USUAL = 5;  // samples within reach of a voxel, at the default step

struct Model {
  Vec<float> cell;  // of the first voxel, where voxel centres are whole numbers

  TT_INLINE Model(const Pose<float>&, Vec<float> point, Cell, const Grid&)
      : cell{point.x - 0.5f, point.y - 0.5f, point.z - 0.5f} {}

  static TT_INLINE bool prepare(const Pose<float>& pose, const Grid& g, int u, int v, Pack value,
                                Record* record, int size, Ties, Vec<float>) {
    const Ray<float> ray = ray_of(pose, g, u, v);
    const Sampling::Samples<float> samples(ray, g);
    const Vec<float> step = samples.step;
    set_value(record, size, samples.at, value.times(ray.length(g) * samples.interval));
    record[size] = {step, reciprocal(major(step, step))};
    return false;
  }

  TT_INLINE void add(const Record* record, int size, int slice, bool, Pack* sums) const {
    const Record a = record[0], b = record[size];
    const Vec<float> step = b.vector;
    const Vec<float> p = {a.vector.x - cell.x, a.vector.y - cell.y, a.vector.z - (cell.z + slice)};
    const float reach = fabsf(b.number) * major(step, {1, 1, 1 + 0.5f * (GROUP - 1)});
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
    const Pack value = value_of(record, size, a.number);
    for (int i = 0; i < GROUP; ++i) sums[slice + i].add(value, weights[i]);
  }

  // The part of `of` along the axis in which `step` is longest.
  static TT_INLINE float major(Vec<float> step, Vec<float> of) {
    if (fabsf(step.z) > fmaxf(fabsf(step.x), fabsf(step.y))) return of.z;
    return fabsf(step.x) >= fabsf(step.y) ? of.x : of.y;
  }
};
#endif

// A view as one block sees it.
struct Local {
  Window u, v;
  Affine<float> scale;
  int walk, pitch;             // the pitch keeps the rays that a warp reads in different banks
  const float* images[WIDTH];  // each lane's projection, if it has one
};

// Some rows of a block's shadow, in shared memory.
struct Band {
  Record* records;
  int size;  // rays that there is room for
  int pitch;
  int first, end;  // rows, counted from the shadow's first

  // Returns whether this thread left some of a ray out.
  TT_INLINE bool prepare(const Pose<float>& pose, const Local& local, Vec<float> corner,
                         const Grid& g, Ties ties) const {
    const int width = local.u.size, count = width * (end - first);
    const int first_u = local.u.first, first_v = local.v.first + first;
    bool left_out = false;
#pragma unroll(WIDTH > 1 ? 1 : 2)
    for (int i = threadIdx.x; i < count; i += 256) {
      const int row = quotient(i, width), column = i - row * width;
      const int u = first_u + column, v = first_v + row;
      const bool inside = unsigned(u) < g.nu && unsigned(v) < g.nv;
      Pack value;
      for (int lane = 0; lane < WIDTH; ++lane) {
        const float* image = local.images[lane];
        value.item[lane] = inside && (WIDTH == 1 || image) ? __ldg(image + (v * g.nu + u)) : 0;
      }
      // Far beyond its sides, a curved panel has no rays.
      left_out |= Model::prepare(pose, g, clamp(u, 0, g.nu - 1), v, value,
                                 records + row * pitch + column, size, ties, corner);
    }
    return left_out;
  }

  // For a band that is the whole shadow. COLUMNS is 0 where it is not known at compile time.
  template <int COLUMNS>
  TT_INLINE void gather_all(const Model& model, const Local& local, const Cell* starts,
                            Pack* sums) const {
    const int columns = COLUMNS ? COLUMNS : local.u.taps;
    const Record* rows[GROUPS];
    for (int i = 0; i < GROUPS; ++i) rows[i] = records + starts[i].y * pitch + starts[i].x;
#pragma unroll 1
    for (int left = local.v.taps; left > 0; --left) {
#pragma unroll(COLUMNS ? COLUMNS : 1)
      for (int column = 0; column < columns; ++column) {
        for (int i = 0; i < GROUPS; ++i)
          model.add(rows[i] + column, size, GROUP * i, !COLUMNS, sums);
      }
      for (int i = 0; i < GROUPS; ++i) rows[i] += pitch;
    }
  }

  // `own` is the thread's column within the block.
  TT_INLINE void gather(const Model& model, const Local& local, Cell own, Pack* sums) const {
    const float column = local.u.start.flat(own.x, own.y), row = local.v.start.flat(own.x, own.y);
    const float scale = local.scale.flat(own.x, own.y);
    Cell starts[GROUPS];  // each group's first pixel
    for (int i = 0; i < GROUPS; ++i) {
      const float s = GROUP * i + 0.5f * (GROUP - 1),
                  inverse = reciprocal(fmaf(s, local.scale.z, scale));
      starts[i] = {ceiling(fmaf(s, local.u.start.z, column), inverse),
                   ceiling(fmaf(s, local.v.start.z, row), inverse)};
    }
    if (end - first < local.v.size) {
#pragma unroll
      for (int i = 0; i < GROUPS; ++i) {
#pragma unroll 1
        for (int v = max(starts[i].y, first); v < min(starts[i].y + local.v.taps, end); ++v) {
          const Record* record = records + (v - first) * pitch + starts[i].x;
#pragma unroll 1
          for (int left = local.u.taps; left > 0; --left)
            model.add(record++, size, GROUP * i, true, sums);
        }
      }
#if MODEL == SIDDON
    } else if (local.u.taps == 2 && !model.is_steep()) {
      gather_all<2>(model, local, starts, sums);
    } else if (local.u.taps == 3 && !model.is_steep()) {
      gather_all<3>(model, local, starts, sums);
#endif
    } else {
      gather_all<0>(model, local, starts, sums);
    }
  }
};

// The pitch, modulo 8, at which a warp's loads collide least. Eight neighbouring lanes load
// together, and their cells are 4 x 2, or 2 x 4 after an odd number of turns. Two of them collide
// if their rays differ, and are a multiple of 8 apart in memory.
TT_INLINE int best_residue(const Local& local, bool is_turned) {
  const float nearness = reciprocal(local.scale.constant);
  auto rates = [&](Affine<float> pixel) {  // pixels a cell, along the longer side and the shorter
    const Affine<float> a = shifted(pixel, local.scale, pixel.constant * nearness);
    return Vec<float>{is_turned ? a.y : a.x, is_turned ? -a.x : a.y, 0} * nearness;
  };
  const Vec<float> across = rates(local.u.start), up = rates(local.v.start);
  float collisions[8] = {};
#pragma unroll 1
  for (int offset = 1; offset <= 10; ++offset) {
    const float y = offset > 3, x = offset - 7 * y, pairs = (4 - fabsf(x)) * (2 - y);
    const float columns = x * across.x + y * across.y;
    const Split rows(x * up.x + y * up.y);
    for (int side = 0; side < 2; ++side) {
      const float apart = rows.cell() + side;
      const float weight = apart ? pairs * (side ? rows.fraction : 1 - rows.fraction) : 0;
      for (int residue = 0; residue < 8; ++residue) {
        const float place = fmaf(residue, apart, columns);
        collisions[residue] += weight * hat(place - ((place + 8 * MAGIC) - 8 * MAGIC));
      }
    }
  }
  int best = 0;
  float least = collisions[0];
  for (int residue = 1; residue < 8; ++residue) {
    if (collisions[residue] < least) least = collisions[residue], best = residue;
  }
  return best;
}

// Lists the walks from `round` on that see the block. One warp calls it, and gets their number.
TT_INLINE int list_walks(Local* locals, const float* projections, const Pose<float>* poses,
                         const Group& group, const Grid& g, int round, Vec<float> first,
                         bool is_turned) {
  Local local;
  local.walk = min(round + int(threadIdx.x), g.views - 1);
  const Outlook<SLICES> view(poses[group.first_walk + local.walk], first, g);
  const Vec<float> reach = {REACH, REACH, REACH + 0.5f * (GROUP - 1)};
  local.u = Window::of<SLICES>(view.column, view.scale, view.columns, reach, g);
  local.v = Window::of<SLICES>(view.row, view.scale, view.rows, reach, g);
  local.scale = view.scale;
  for (int lane = 0; lane < WIDTH; ++lane) {
    const Long image = group.image(poses, local.walk, lane);
    local.images[lane] = image < 0 ? nullptr : projections + image * g.nv * g.nu;
  }
  local.pitch = local.u.size + ((best_residue(local, is_turned) - local.u.size) & 7);
  const bool kept = round + threadIdx.x < g.views && local.u.size && local.v.size;
  const unsigned ballot = __ballot_sync(WARP, kept);
  if (kept) locals[rank(ballot, threadIdx.x)] = local;
  return __popc(ballot);
}

// Shared memory holds `size` rays, which the caller has made enough for a row of any shadow.
extern "C" __global__ void __launch_bounds__(256, BLOCKS)
    oblique_back(const float* __restrict__ projections, float* volumes,
                 const Pose<float>* __restrict__ poses, Grid g, Sharing sharing, int size) {
  extern __shared__ Record tile[];
  __shared__ Local locals[ROUND];
  __shared__ int seen;
  Digits block;
  const Cell square = own_square(block, g, sharing), place = own_column();
  const int z = block.next(ceil_div(g.nz, SLICES)) * SLICES;
  const unsigned first_walk = Group(sharing, block.rest).first_walk;
  const Ties usual = MODEL == JOSEPH && sharing.turn() == 1 ? LEAVE : NONE;

  auto gather = [&](int quarters, Pack* sums) {
    const Cell corner = square.turned_square(16, quarters, g), own = place.turned(quarters, 16, 16);
    for (int round = 0; round < g.views; round += ROUND) {
      __syncthreads();
      if (threadIdx.x < ROUND) {
        const int count =
            list_walks(locals, projections, poses, Group(sharing, block.rest), g, round,
                       voxel_centre<float>(g, corner.x, corner.y, z), quarters % 2);
        if (threadIdx.x == 0) seen = count;
      }
      __syncthreads();

      Ties ties = usual;
      for (int next = 0, end = seen, row = 0; next < end;) {
        const Local& local = locals[next];
        const Pose<float> pose = poses[first_walk + local.walk];
        const int pitch = local.pitch;
        const Band band = {tile, size, pitch, row, min(row + quotient(size, pitch), local.v.size)};
        __syncthreads();
        bool again =
            band.prepare(pose, local, voxel_centre<float>(g, corner.x, corner.y, z), g, ties);
        again = usual == NONE ? (__syncthreads(), false) : __syncthreads_or(again);
        const Vec<float> voxel = voxel_centre<float>(g, corner.x + own.x, corner.y + own.y, z);
        band.gather(Model(pose, voxel, own, g), local, own, sums);
        ties = again ? TAKE : usual;
        if (!again) row = band.end < local.v.size ? band.end : 0, next += !row;
      }
    }
  };
  const Cell own = {square.x + place.x, square.y + place.y};
  backproject_column<SLICES, 1>(volumes, block.rest, own, z, g, sharing, gather);
}
