// The weighted backprojection of a helix, after Stierstorfer and others (Phys. Med. Biol. 49,
// 2004). torch_tigre/_geometry/wedge.py describes the views.
//
// The views that are a half turn apart share a direction. A voxel takes a bilinear sample of each
// one that sees it, and the mean of those with weights that fall to zero towards the outer rows.
#pragma once

#include "core.h"

namespace tt {

// Packed by torch_tigre/_backends/wedge.py. Lengths across the axis are in columns, and heights in
// rows at the axis. The first view has the angle 0, and its middle column's source the height 0.
template <class R>
struct Wedge {
  // A voxel's place, from its indices among those in hand. The third axis is nearest to the
  // helix's.
  Affine<R> x, y, z;
  R curvature;  // one over the helix's radius
  R climb;      // in each radian
  R level;      // the row whose rays are level
  R reach;      // rows from the middle one, at which a weight has fallen to zero
  Long strides[3];
  int counts[3];
  int is_flat;
  int half_turn, views;  // of the whole wedge
  int first, held;       // of the views in hand
  int rows, columns;

  static constexpr float FALL = 0.5f;  // the share of the reach in which a weight falls
  static constexpr int FADE = 12;      // weights rise over a half turn's 1 / FADE at either end
  // Weights that add up to less than this are not made up to 1, so that a voxel fades out where the
  // helix ends.
  static constexpr float FAINT = 1e-4f;

  TT_INLINE Long voxels() const { return Long(counts[0]) * counts[1] * counts[2]; }
  TT_INLINE Long pixels() const { return Long(held) * rows * columns; }
  TT_INLINE bool is_upright() const { return x.z == 0 && y.z == 0; }
  TT_INLINE bool holds(int view) const { return unsigned(view - first) < unsigned(held); }
  TT_INLINE R middle() const { return R(0.5) * (rows - 1); }
  TT_INLINE R angle(int view) const { return R(3.14159265358979323846) * view / half_turn; }

  // Whether any view of a direction is in hand.
  TT_INLINE bool has(int direction) const {
    return (direction + half_turn - first % half_turn) % half_turn < held;
  }

  // How a line of points along the axis appears in the views of one direction. Each pair is for the
  // even half turns and for the odd ones, which look the other way.
  struct Sight {
    R offset;      // from the axis, in the even ones
    R ahead;       // how much further the source has climbed than that of the middle column
    R heights[2];  // of a row. They are 0 or less behind the source.

    TT_INLINE R height(bool odd) const { return odd ? heights[1] : heights[0]; }
  };

  TT_INLINE Sight sight(R offset, R depth) const {
    const R sine = clamp(offset * curvature, R(-0.999), R(0.999)), cosine = sqrt(1 - sine * sine);
    const R flat = is_flat ? cosine : 1;
    return {offset,
            climb * asin(sine),
            {flat * mad(depth, curvature, cosine), flat * mad(-depth, curvature, cosine)}};
  }

  TT_INLINE Sight sight(R at_x, R at_y, R cosine, R sine) const {
    return sight(at_y * cosine - at_x * sine, -at_x * cosine - at_y * sine);
  }

  TT_INLINE bool is_seen(const Sight& s) const { return fabs(s.offset) < R(0.5) * (columns + 1); }
  TT_INLINE R column(const Sight& s, bool odd) const {
    return R(0.5) * (columns - 1) + (odd ? -s.offset : s.offset);
  }

  TT_INLINE R fade(int view) const {
    return lesser(lesser(view + 1, views - view) * (R(FADE) / half_turn), R(1));
  }

  // A smooth step, which is within 0.01 of the paper's squared cosine.
  TT_INLINE R weight(R row) const {
    const R risen = clamp((reach - fabs(row - middle())) * (1 / (FALL * reach)), R(0), R(1));
    return risen * risen * (3 - 2 * risen);
  }

  // The half turns [begin, end) that may see heights within `span` of this one in a direction.
  TT_INLINE void half_turns(int direction, R height, R span, int& begin, int& end) const {
    const R period = 1 / (climb * angle(half_turn)),
            own = (height - climb * angle(direction)) * period;
    const R count = ceil_div(views - direction, half_turn), more = span * fabs(period);
    begin = ceil_int(clamp(own - more, R(0), count));
    end = floor_int(clamp(own + more + 1, R(0), count));
  }

  // The most that a point with a weight is above or below its source, for rows of this height.
  TT_INLINE R span(R height) const { return height * (reach + fabs(level - middle())); }

  // Likewise from the source of the middle column, in any view of a direction.
  TT_INLINE R span(const Sight& s) const {
    return fabs(s.ahead) + span(greater(s.heights[0], s.heights[1]));
  }

  TT_INLINE R row(int view, const Sight& s, bool odd, R height) const {
    return level + (height - climb * angle(view) + (odd ? s.ahead : -s.ahead)) / s.height(odd);
  }

  // The factor that makes weights with this sum add up to 1.
  static TT_INLINE R scale(R total) { return quick_inverse(greater(total, R(FAINT))); }

  // Calls visit(view, odd, row, weight) for the views in hand that see a point in one direction.
  // Returns the `scale` for the weights of all the views.
  template <class Visit>
  TT_INLINE R for_views(int direction, const Sight& s, R height, Visit visit) const {
    int begin, end;
    half_turns(direction, height, span(s), begin, end);
    R total = 0;
    for (int k = begin; k < end; ++k) {
      const int view = direction + k * half_turn;
      const bool odd = k & 1;
      if (!(s.height(odd) > 0)) continue;
      const R at = row(view, s, odd, height), own = weight(at) * fade(view);
      total += own;
      if (own > 0 && holds(view)) visit(view, odd, clamp(at, R(0), R(rows - 1)), own);
    }
    return scale(total);
  }

  // As `for_views`, but calls visit(pixel, weight), with the pixel's offset among those in hand.
  // Beyond the first and the last column are zeros.
  template <class Visit>
  TT_INLINE R walk(int direction, const Sight& s, R height, Visit visit) const {
    return for_views(direction, s, height, [&](int view, bool odd, R row, R own) {
      const R u = column(s, odd);
      const int left = floor_int(u), low = int(row);
      const R across[2] = {left >= 0 ? left + 1 - u : 0, left + 1 < columns ? u - left : 0};
      const R up[2] = {own * (low + 1 - row), own * (row - low)};
      const Long corner = (Long(view - first) * rows + low) * columns + left;
      for (int j = 0; j < 2; ++j) {
        for (int i = 0; i < 2; ++i) {
          if (across[i] * up[j] > 0) visit(corner + j * columns + i, across[i] * up[j]);
        }
      }
    });
  }
};

static_assert(sizeof(Wedge<float>) == 128 && sizeof(Wedge<double>) == 192);

}  // namespace tt
