// How the generic ray kernels share out their work. Constant: INDEX.
#pragma once

#include "../../core.h"

namespace tt {

// Chosen by `_spread` in torch_tigre/_backends/cuda/generic.py.
struct Spread {
  // Whether the volume is [y][x][z], with lanes along v. Otherwise it is [z][y][x], as the caller
  // has it, with lanes along u. Either way a warp's accesses are close together in memory.
  int in_columns;
  // Each ray is cut into this many, a power of two, so that few rays still give enough threads.
  int pieces;

  TT_INLINE Box<INDEX> box(const Grid& g) const {
    return in_columns ? Box<INDEX>(g, g.nz, INDEX(g.nz) * g.nx, 1)
                      : Box<INDEX>(g, 1, g.nx, INDEX(g.nx) * g.ny);
  }
};

}  // namespace tt
