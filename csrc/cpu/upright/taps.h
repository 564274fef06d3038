// The innermost loop of the upright drivers, which is the same for every model.
//
// A column is the voxels above one (x, y), or the pixels of one u, and is adjacent in memory. Each
// element of an owner's column takes two weighted elements, its taps, from one or two columns of
// the other array. A tapped column has an element of padding at each end, for the taps that miss.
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

// If an element needs only one tap, both have its index. So a NaN reaches no further than it does
// in the generic drivers, which skip the weights that are zero.
template <class T>
struct Taps {
  alignas(32) int first[RUN], second[RUN];
  alignas(32) T first_weight[RUN], second_weight[RUN];

  // Makes element i `scale` times the linear interpolation at a position, where the elements from
  // `low` to `high` include the padding.
  void interpolate(int i, double position, double low, double high, T scale) {
    position = clamp(position, low, high);
    const double below = floor(position);
    const T upper = T(position - below);
    first[i] = int(below), second[i] = int(below) + (upper > 0);
    first_weight[i] = (1 - upper) * scale, second_weight[i] = upper * scale;
  }
};

// One column, or a blend of two, by the offsets of their elements 0.
template <class T, int COUNT>
struct Columns {
  Long offset[COUNT];
  T weight[COUNT];  // a single column has no use for it
};

// The blend of columns `left` and `left + 1`, at a `fraction` of the way and times `scale`. One of
// the two must be in `range`. If the other is not, or has no weight, the first stands in for it.
template <class T>
Columns<T, 2> between(int left, double fraction, double scale, Range<Long> range, Long base) {
  const bool has_left = range.holds(left), has_right = range.holds(left + 1) && fraction > 0;
  return {{base + (left + !has_left) * range.stride, base + (left + has_right) * range.stride},
          {T(has_left ? (1 - fraction) * scale : 0), T(has_right ? fraction * scale : 0)}};
}

// Adds the taps to a run of the owner's column, or in the transpose adds the run to the taps.
template <class T, int COUNT>
using Mix = void (*)(const Taps<T>&, Span, const Columns<T, COUNT>&, T* run, T* tapped);

template <class T, int COUNT, int LANES, class Instructions, bool TRANSPOSED>
void mix(const Taps<T>& given, Span span, const Columns<T, COUNT>& columns, T* run, T* tapped) {
  using Data = Items<T, LANES, Instructions>;
  Instructions::run([&] {
    // The compiler can keep copies in registers, since no store to the data changes them.
    const Taps<T>& taps = given;
    Data* const own = reinterpret_cast<Data*>(run);
    Data* const left = reinterpret_cast<Data*>(tapped) + columns.offset[0];
    Data* const right = reinterpret_cast<Data*>(tapped) + columns.offset[COUNT - 1];
    const T left_weight = columns.weight[0], right_weight = columns.weight[COUNT - 1];
    auto read = [&](int at) {
      if constexpr (COUNT == 1) return left[at].times(1);
      return left[at].times(left_weight).plus(right[at].times(right_weight));
    };
    for (Long i = span.begin, end = span.end; i < end; ++i) {
      const int first = taps.first[i], second = taps.second[i];
      const T first_weight = taps.first_weight[i], second_weight = taps.second_weight[i];
      if constexpr (!TRANSPOSED) {
        own[i].add(read(first).times(first_weight).plus(read(second).times(second_weight)), 1);
      } else if constexpr (COUNT == 1) {
        const Data value = own[i].times(1);
        left[first].add(value, first_weight), left[second].add(value, second_weight);
      } else {
        const Data a = own[i].times(first_weight), b = own[i].times(second_weight);
        left[first].add(a, left_weight), right[first].add(a, right_weight);
        left[second].add(b, left_weight), right[second].add(b, right_weight);
      }
    }
  });
}

template <class T, int COUNT, class Instructions>
Mix<T, COUNT> mix_for(int lanes, bool transposed) {
  Mix<T, COUNT> found = nullptr;
  with_lanes<1, 2, 4, 8, 16>(lanes, [&](auto count) {
    constexpr int LANES = decltype(count)::value;
    found = transposed ? mix<T, COUNT, LANES, Instructions, true>
                       : mix<T, COUNT, LANES, Instructions, false>;
  });
  return found;
}

}  // namespace tt
