// Copies between the caller's arrays and the staged ones, in which the lanes are interleaved.
//
// Both are seen as [group][plane][line][place]: y, x and z of a volume, or view, u and v of
// projections. Each lane has strides of its own in the caller's array, so it may be turned or
// mirrored. _backends/cpu/staging.py describes them.
#pragma once

#include "../core.h"
#include "threads.h"

namespace tt {

// How one lane lies in the caller's array.
struct Lane {
  Long line_stride, place_stride;
  Long first_place;  // the lane has no part in places before this one
};

struct Staging {
  void *plain, *staged;
  Long groups, planes, lines, places;
  Long group_stride, plane_stride, line_stride, place_stride;  // in staged elements of `lanes`
  int lanes;
  const Lane* lane_table;
  // A line starts in the caller's array at the sum of these, unless the second is negative.
  const Long* group_starts;  // [group]
  const Long* plane_starts;  // [plane][lane]
  bool planes_overlap;       // whether different planes hold the same element, as turns do
  int threads;
  Watch* watch;

  // Fills the staged array. Where a lane has nothing, it gets zeros.
  template <class T>
  void stage() const {
    for_blocks<T>(true, [](const T* from, Long from_step, T* to, Long to_step, Long count) {
      for (Long i = 0; i < count; ++i) to[i * to_step] = from ? from[i * from_step] : 0;
    });
  }

  // Adds the staged array to the caller's: the transpose of `stage`.
  template <class T>
  void add_back() const {
    for_blocks<T>(!planes_overlap, [](T* to, Long to_step, const T* from, Long step, Long count) {
      for (Long i = 0; to && i < count; ++i) to[i * to_step] += from[i * step];
    });
  }

 private:
  // A cache line holds 16 floats. A block of 16 planes and 16 lines uses whole cache lines of the
  // caller's array, however its lane is turned, and fits into the first-level cache.
  static constexpr Long SIDE = 16;
  // A task has this many places. It must be two at least, since a lane and its mirror image share
  // elements among their first two.
  static constexpr Long DEPTH = 4;

  // Calls copy(plain, its step, staged, its step, count) for short runs across the lines. The first
  // is null where a lane has nothing. Unless it may `split_planes`, a task has all of them.
  template <class T, class Copy>
  void for_blocks(bool split_planes, Copy copy) const {
    const Long depths = (places + DEPTH - 1) / DEPTH, height = split_planes ? SIDE : planes;
    const Long stacks = (planes + height - 1) / height;
    parallel_for(groups * stacks * depths, threads, *watch, [&](Long task, Worker& worker) {
      const Long group = task / depths / stacks, front = task % depths * DEPTH;
      const Long bottom = task / depths % stacks * height, top = std::min(planes, bottom + height);
      for (Long plane = bottom; plane < top; plane += SIDE) {
        for (Long line = 0; line < lines; line += SIDE) {
          worker.check();
          for (Long place = front; place < std::min(places, front + DEPTH); ++place) {
            copy_block<T>(group, plane, line, place, copy);
          }
        }
      }
    });
  }

  template <class T, class Copy>
  void copy_block(Long group, Long first_plane, Long line, Long place, Copy copy) const {
    T* const own = static_cast<T*>(plain) + group_starts[group];
    T* const block = static_cast<T*>(staged) +
                     (group * group_stride + line * line_stride + place * place_stride) * lanes;
    const Long count = std::min(SIDE, lines - line);
    for (int i = 0; i < lanes; ++i) {
      const Lane lane = lane_table[i];
      const Long offset = line * lane.line_stride + place * lane.place_stride;
      for (Long plane = first_plane; plane < std::min(planes, first_plane + SIDE); ++plane) {
        const Long start = plane_starts[plane * lanes + i];
        copy(start < 0 || place < lane.first_place ? nullptr : own + (start + offset),
             lane.line_stride, block + plane * plane_stride * lanes + i, line_stride * lanes,
             count);
      }
    }
  }
};

}  // namespace tt
