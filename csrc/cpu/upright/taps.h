// The innermost loops of the upright drivers, which move the data once a model has its weights.
//
// A column is the voxels above one (x, y), or the pixels of one u, and is adjacent in memory. Each
// element of an owner's column takes weighted elements, its taps, from a few columns of the other
// array. A tapped column has an element of padding at each end, for the taps that miss.
//
// Taps come in pairs of neighbours. Where one of a pair is enough, both have its index. So a NaN
// spreads no further than in the generic drivers, which skip the weights that are zero.
#pragma once

#include "../../core.h"
#include "../vectors.h"

namespace tt {

// A column is worked on in runs of at most this many elements, which stay in the first-level cache.
constexpr int RUN = 128;

// The elements [begin, end) of a run.
struct Span {
  int begin, end;

  bool is_empty() const { return begin >= end; }

  // Widened to multiples of 8, so that a vectorised loop over it leaves no remainder.
  Span rounded() const { return {begin & ~7, (end + 7) & ~7}; }

  // Those of its elements i for which low <= at + i * step <= high, or a few more.
  Span within(double at, double step, double low, double high) const {
    low -= 1e-3, high += 1e-3;  // far more than the callers' rounding errors
    const double at_begin = at + begin * step, at_end = at + end * step;
    const double least = lesser(at_begin, at_end), most = greater(at_begin, at_end);
    if (least >= low && most <= high) return *this;
    if (!(least <= high && most >= low)) return {0, 0};
    const double period = 1 / step, a = (low - at) * period, b = (high - at) * period;
    return {ceil_int(greater(lesser(a, b), double(begin))),
            floor_int(lesser(greater(a, b), end - 1.0)) + 1};
  }
};

// Siddon's taps in a few consecutive segments, each of which is within one column of voxels. Taking
// them together keeps a ray's sum in a register, and spaces out the writes to any one voxel.
template <class T>
struct Segments {
  static constexpr int COUNT = 8;

  Long offset[COUNT];                    // of each column's element 0
  alignas(32) int cell[COUNT + 1][RUN];  // a ray's slice where each segment begins or ends
  alignas(32) T before[COUNT][RUN], after[COUNT][RUN];  // its lengths in those two slices

  template <class Data>
  void gather(Span span, Data* run, const Data* tapped) const {
    const Data* column[COUNT];
    for (int j = 0; j < COUNT; ++j) column[j] = tapped + offset[j];
    for (Long i = span.begin; i < span.end; ++i) {
      Data first = column[0][cell[0][i]].times(before[0][i]);
      Data second = column[0][cell[1][i]].times(after[0][i]);
      for (int j = 1; j < COUNT; ++j) {
        first.add(column[j][cell[j][i]], before[j][i]);
        second.add(column[j][cell[j + 1][i]], after[j][i]);
      }
      run[i].add(first.plus(second), 1);
    }
  }

  template <class Data>
  void scatter(Span span, const Data* run, Data* tapped) const {
    Data* column[COUNT];
    for (int j = 0; j < COUNT; ++j) column[j] = tapped + offset[j];
    for (Long i = span.begin; i < span.end; ++i) {
      const Data value = run[i].times(1);
      for (int j = 0; j < COUNT; ++j) column[j][cell[j][i]].add(value, before[j][i]);
      for (int j = 0; j < COUNT; ++j) column[j][cell[j + 1][i]].add(value, after[j][i]);
    }
  }
};

// The taps of a bilinear interpolation between two neighbouring columns.
template <class T>
struct Bilinear {
  Long left, right;  // the offsets of the columns' elements 0
  T left_weight, right_weight;
  alignas(32) int lower[RUN], upper[RUN];
  alignas(32) T lower_weight[RUN], upper_weight[RUN];

  // Chooses the columns around a position, which must be less than one column outside `range`.
  void set_across(double position, double scale, Range<Long> range, Long base) {
    const int cell = floor_int(position);
    const double fraction = position - cell;
    const bool has_left = range.holds(cell), has_right = range.holds(cell + 1) && fraction > 0;
    left = base + (cell + !has_left) * range.stride;
    right = base + (cell + has_right) * range.stride;
    left_weight = T(has_left ? (1 - fraction) * scale : 0);
    right_weight = T(has_right ? fraction * scale : 0);
  }

  // Chooses the taps of element i. The cells `low` and `high` are the padding.
  template <class Instructions>
  void set_along(int i, double position, T scale, double low, double high) {
    position = clamp(position, low, high);
    const double cell = Instructions::round_down(position);
    const T fraction = T(position - cell);
    lower[i] = int(cell), upper[i] = int(cell) + (fraction > 0);
    lower_weight[i] = (1 - fraction) * scale, upper_weight[i] = fraction * scale;
  }

  template <class Data>
  void gather(Span span, Data* run, const Data* tapped) const {
    const Data *const a = tapped + left, *const b = tapped + right;
    const T of_a = left_weight, of_b = right_weight;
    for (Long i = span.begin; i < span.end; ++i) {
      const Data below = a[lower[i]].times(of_a).plus(b[lower[i]].times(of_b));
      const Data above = a[upper[i]].times(of_a).plus(b[upper[i]].times(of_b));
      run[i].add(below.times(lower_weight[i]).plus(above.times(upper_weight[i])), 1);
    }
  }

  template <class Data>
  void scatter(Span span, const Data* run, Data* tapped) const {
    Data *const a = tapped + left, *const b = tapped + right;
    const T of_a = left_weight, of_b = right_weight;
    for (Long i = span.begin; i < span.end; ++i) {
      const Data below = run[i].times(lower_weight[i]), above = run[i].times(upper_weight[i]);
      a[lower[i]].add(below, of_a), b[lower[i]].add(below, of_b);
      a[upper[i]].add(above, of_a), b[upper[i]].add(above, of_b);
    }
  }
};

// Adds taps to a run of the owner's column, or in the transpose adds the run to them. It is called
// through a pointer, so that the walks need not be compiled for each number of lanes.
template <class T, class Taps>
using Mix = void (*)(const Taps&, Span, T* run, T* tapped);

template <class T, class Taps, int LANES, class Instructions, bool TRANSPOSED>
void mix(const Taps& taps, Span span, T* run, T* tapped) {
  using Data = Items<T, LANES, Instructions>;
  Data *const own = reinterpret_cast<Data*>(run), *const other = reinterpret_cast<Data*>(tapped);
  Instructions::run(
      [&] { TRANSPOSED ? taps.scatter(span, own, other) : taps.gather(span, own, other); });
}

template <class T, class Taps, class Instructions>
Mix<T, Taps> mix_for(int lanes, bool transposed) {
  Mix<T, Taps> found = nullptr;
  with_lanes<1, 2, 4, 8, 16>(lanes, [&](auto count) {
    constexpr int LANES = decltype(count)::value;
    found = transposed ? mix<T, Taps, LANES, Instructions, true>
                       : mix<T, Taps, LANES, Instructions, false>;
  });
  return found;
}

}  // namespace tt
