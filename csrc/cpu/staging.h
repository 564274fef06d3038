// Copies between the caller's arrays and the staged ones, in which the lanes are interleaved.
//
// Both are seen as [group][plane][line][place]: y, x and z of a volume, or view, u and v of
// projections. Each lane has strides of its own in the caller's array, so it may be turned or
// mirrored. _backends/cpu/staging.py describes them.
#pragma once

#include "../core.h"
#include "threads.h"
#include "vectors.h"

namespace tt {

// How one lane lies in a group of the caller's array, in numbers.
struct Lane {
  Long turn;   // its column of `Staging::plane_starts`
  Long start;  // from there to place 0 of line 0
  Long line_stride, place_stride;
  Long first_place, end_place;  // it has nothing in the others, which include any padding
};

struct Staging {
  void *plain, *staged;
  Long groups, planes, lines, places;
  int lanes;
  Long group_stride, plane_stride, line_stride, place_stride;  // staged, in elements of `lanes`
  Long groups_per_scan, plain_scan_stride, plain_group_stride;
  const Lane* lane_table;
  const Long* plane_starts;  // [plane][turn], in an item of the caller's array, or -1 for none
  int turns;
  bool planes_overlap;  // whether different planes hold the same element, as a volume's turns do
  int threads;
  Watch* watch;

  // Fills the staged array, with zeros where a lane has nothing. If ADDS_BACK it is the transpose
  // of that, and adds the staged array to the caller's.
  template <class T, bool ADDS_BACK>
  void run() const {
    const Long height = ADDS_BACK && planes_overlap ? planes : SIDE;
    const Long stacks = (planes + height - 1) / height, depths = (places + DEPTH - 1) / DEPTH;
    parallel_for(groups * stacks * depths, threads, *watch, [&](Long task, Worker& worker) {
      const Long group = task / depths / stacks, front = task % depths * DEPTH;
      const Long bottom = task / depths % stacks * height, top = std::min(planes, bottom + height);
      for (Long plane = bottom; plane < top; plane += SIDE) {
        for (Long line = 0; line < lines; line += SIDE) {
          for (Long place = front; place < std::min(places, front + DEPTH); ++place) {
            worker.check();
            with_lanes<1, 2, 4>(std::min(lanes, 4), [&](auto width) {
              copy_block<T, ADDS_BACK, decltype(width)::value>(group, plane, line, place);
            });
          }
        }
      }
    });
  }

 private:
  // A square block of planes and lines uses whole cache lines of the caller's array, however its
  // lane is turned.
  static constexpr Long SIDE = 64;
  // A task has this many places, and all their planes if those overlap. It is then the only one to
  // add to its elements, since a lane and its mirror image share none beyond their first four.
  static constexpr Long DEPTH = 4;

  // It takes WIDTH lanes at a time.
  template <class T, bool ADDS_BACK, int WIDTH>
  void copy_block(Long group, Long first_plane, Long line, Long place) const {
    T* const own = static_cast<T*>(plain) + group / groups_per_scan * plain_scan_stride +
                   group % groups_per_scan * plain_group_stride;
    T* const block = static_cast<T*>(staged) +
                     (group * group_stride + line * line_stride + place * place_stride) * lanes;
    const Long count = std::min(SIDE, lines - line), step = line_stride * lanes;
    T nothing = 0;  // it stands in for all that a lane lacks
    for (int first = 0; first < lanes; first += WIDTH) {
      for (Long plane = first_plane; plane < std::min(planes, first_plane + SIDE); ++plane) {
        T* at[WIDTH];
        Long steps[WIDTH];
        for (int k = 0; k < WIDTH; ++k) {
          const Lane& lane = lane_table[first + k];
          const Long start = plane_starts[plane * turns + lane.turn];
          const Long offset = lane.start + line * lane.line_stride + place * lane.place_stride;
          const bool exists = start >= 0 && place >= lane.first_place && place < lane.end_place;
          at[k] = exists ? own + (start + offset) : &nothing;
          steps[k] = exists ? lane.line_stride : 0;
        }
        T* const elements = block + plane * plane_stride * lanes + first;
        for (Long i = 0; i < count; ++i) {
          T values[WIDTH];
          for (int k = 0; k < WIDTH; ++k) {
            values[k] = ADDS_BACK ? elements[i * step + k] : at[k][i * steps[k]];
          }
          for (int k = 0; k < WIDTH; ++k) {
            ADDS_BACK ? at[k][i * steps[k]] += values[k] : elements[i * step + k] = values[k];
          }
        }
      }
    }
  }
};

}  // namespace tt
