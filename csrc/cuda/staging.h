// Tiles in shared memory: filling them, and finding a sample's place in them.
#pragma once

#include "device.h"

namespace tt {

// Starts to copy N floats to shared memory, or zeros if not `inside`. Both ends are aligned to N.
// A copy that is not CACHED goes past L1, which suits long rows that no other block nearby reads.
template <int N, bool CACHED = true>
TT_INLINE void copy_or_clear(float* target, const float* source, bool inside) {
#if __CUDA_ARCH__ >= 800
  const unsigned address = __cvta_generic_to_shared(target), bytes = inside ? 4 * N : 0;
  if constexpr (CACHED || N < 4) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(address), "l"(source),
                 "n"(4 * N), "r"(bytes)
                 : "memory");
  } else {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(source),
                 "r"(bytes)
                 : "memory");
  }
#else
  using Vector = Items<N>;
  *reinterpret_cast<Vector*>(target) = inside ? *reinterpret_cast<const Vector*>(source) : Vector{};
#endif
}

// Waits for this thread's copies. Others see them after the next barrier.
TT_INLINE void finish_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

// Rows of a tile. The bits of a Split give an address in one instruction, as MAGIC_BITS is taken
// off beforehand, in 32-bit arithmetic that wraps around.
struct SharedRows {
  unsigned pitch, start;  // in bytes

  TT_INLINE SharedRows(const float* first, int floats, unsigned first_column = 0)
      : pitch(4 * floats),
        start(settled(unsigned(__cvta_generic_to_shared(first)) - MAGIC_BITS * pitch -
                      4 * first_column)) {}

  TT_INLINE const float* operator()(Split v, int above, unsigned column = 0) const {
    const unsigned address = v.bits() * pitch + start + 4 * column;
    return static_cast<const float*>(__cvta_shared_to_generic(address + above * pitch));
  }
};

}  // namespace tt
