// A view whose panel stands upright, seen from above: each column of pixels is one line in the
// xy plane. The upright and planar Siddon kernels take all their xy weights from Line::before,
// so that an operator and its transpose agree even on rays that lie along a face.
#pragma once

#include "arc.h"
#include "tuned.h"

namespace tt {

// The line of the column at u from the panel's centre is dx(u) y - dy(u) x = offset(u). On a
// flat panel those are linear in u. On a curved one they follow its `Arc`.
// Built by `_pencil` in torch_tigre/_backends/tables.py.
struct alignas(16) Pencil {
  float dx, dy, offset, dx_per_u, dy_per_u, offset_per_u;
  float source_x, source_y, source_z;
  float level_row, dz_per_v;  // the ray of row v has dz = (v - level_row) dz_per_v
  float bend;

  // Bounds on the columns whose rays see the cell [x, x + 1) x [y, y + 1). They pass through it, or
  // in Joseph's model within a cell of its centre along the minor axis.
  TT_INLINE void shadow(const Grid& g, float x, float y, int& first, int& last) const {
    x += 0.5f, y += 0.5f;
    float rate = dx_per_u * y - dy_per_u * x - offset_per_u;
    float u = (offset + dy * x - dx * y) * reciprocal(rate);
    float a = fabsf(dx + u * dx_per_u), b = fabsf(dy + u * dy_per_u), c = fabsf(dx_per_u),
          d = fabsf(dy_per_u);
    float width = MODEL == JOSEPH ? 2 * fmaxf(a, b) : a + b,
          turn = MODEL == JOSEPH ? fmaxf(c, d) : 0.5f * (c + d);
    float half = (0.501f + 2e-7f * (g.nx + g.ny)) * width * reciprocal(fabsf(rate) - turn);
    half += 2e-7f * g.nu;
    if (bend != 0) {
      // An angle grows more slowly than its tangent, and least slowly nearest to the middle.
      const float nearest = fmaxf(fabsf(u) - half, 0) * bend;
      half = half * reciprocal(fmaf(nearest, nearest, 1)) + 4e-7f * g.nu;
      u = atanf(u * bend) * reciprocal(bend);
    }
    u += 0.5f * (g.nu - 1);
    first = max(__float2int_ru(u - half), 0);
    last = min(__float2int_rd(u + half), g.nu - 1);
  }
};

static_assert(sizeof(Pencil) == 12 * sizeof(float));

// One column's line, as minor coordinate j over major coordinate i: major j - minor i = offset.
struct Line {
  bool along_x;
  float major, minor, offset, inverse_minor;

  TT_INLINE Line(const Pencil& p, const Grid& g, float column) {
    const Arc arc(column - 0.5f * (g.nu - 1), p.bend);
    auto at = [&](float middle, float per_u) {
      return fmaf(arc.sine, per_u, __fmul_rn(arc.cosine, middle));
    };
    const float dx = at(p.dx, p.dx_per_u), dy = at(p.dy, p.dy_per_u);
    along_x = (MODEL == JOSEPH ? LEAD * fabsf(dx) : fabsf(dx)) >= fabsf(dy);
    major = along_x ? dx : -dy;
    minor = along_x ? dy : -dx;
    offset = at(p.offset, p.offset_per_u);
    // With this sign of infinity, a line along a face belongs to the cell above: see before().
    inverse_minor = reciprocal(minor == 0 ? copysignf(0.f, major) : minor);
  }

  // The share of slab i that comes before the line crosses face j. Saturating turns NaN into 0.
  static TT_INLINE float before(float major, float offset, float inverse_minor, float i, float j) {
    return unit_fma(fmaf(major, j, -offset), inverse_minor, -i);
  }

  TT_INLINE float before(float i, float j) const {
    return before(major, offset, inverse_minor, i, j);
  }

  TT_INLINE bool rises() const { return (inverse_minor > 0) == (major > 0); }

  // The length in the user's unit of one slab's worth of the ray that has this dz.
  TT_INLINE float unit(const Grid& g, float dz) const {
    const Vec<float> direction = {along_x ? major : -minor, along_x ? minor : -major, dz};
    return reciprocal(fabsf(major) * rsqrtf(g.rounded.square(direction)));
  }
};

// A line's way through the slabs. Within a slab it can cross only the face nearest to its middle.
struct Track {
  int slabs, cells;  // along the major and the minor axis
  int first, end;    // slabs, in centred coordinates, outside which the line misses the volume
  float slope, at;  // the middle of slab i is at at + i slope, scaled to 0 and 1 at the outer faces

  TT_INLINE Track(const Line& line, const Grid& g)
      : slabs(line.along_x ? g.nx : g.ny), cells(line.along_x ? g.ny : g.nx) {
    // The outer faces lie one cell beyond the volume, so both their neighbours are outside it.
    float scale = 1.f / (cells + 2), rise = line.minor / line.major;
    slope = rise * scale;
    at = (line.offset / line.major + 0.5f * rise - lowest_face()) * scale;
    float period = copysignf(fminf(fabsf(1 / slope), 1e30f), slope);
    float a = -at * period, b = (1 - at) * period;
    first = max(__float2int_rd(fminf(a, b)), -(slabs / 2));
    end = __float2int_ru(fminf(fmaxf(a, b), slabs - slabs / 2));
  }

  TT_INLINE int lowest_face() const { return -(cells / 2) - 1; }

  // MAGIC plus the face nearest to the middle of slab i, limited to the outer faces.
  TT_INLINE float nearest_face(float i) const {
    return fmaf(unit_fma(i, slope, at), cells + 2, MAGIC + lowest_face());
  }
};

}  // namespace tt
