// Small tools that the CUDA kernels share.
#pragma once

#include "../core.h"

namespace tt {

[[maybe_unused]] constexpr unsigned WARP = 0xffffffffu;

// The least value among the lanes of a warp that are a multiple of APART from this one.
template <int APART = 1, class T>
TT_INLINE T warp_least(T value) {
  for (int distance = APART; distance < 32; distance *= 2) {
    value = min(value, __shfl_xor_sync(WARP, value, distance));
  }
  return value;
}

// For |x| < 2^22, x + MAGIC is rounded to a whole number, which its bits hold as MAGIC_BITS + x.
// That costs a quarter of a float-to-int conversion.
[[maybe_unused]] constexpr float MAGIC = 12582912.f;
[[maybe_unused]] constexpr int MAGIC_BITS = 0x4b400000;

// A number, or a product, as its floor and its fraction.
struct Split {
  float whole, fraction;  // whole is MAGIC plus the floor

  TT_INLINE Split(float x) : whole(__fadd_rd(x, MAGIC)), fraction(x + (MAGIC - whole)) {}
  TT_INLINE Split(float a, float b)
      : whole(__fmaf_rd(a, b, MAGIC)), fraction(fmaf(a, b, MAGIC - whole)) {}

  TT_INLINE unsigned bits() const { return __float_as_uint(whole); }
  TT_INLINE int cell() const { return bits() - MAGIC_BITS; }
  TT_INLINE float blend(float low, float high) const { return fmaf(fraction, high - low, low); }
};

// The weights of the four corners around a place, with the first axis fastest.
struct Bilinear {
  float corner[4];

  TT_INLINE Bilinear(Split a, Split b) {
    corner[3] = a.fraction * b.fraction;
    corner[2] = b.fraction - corner[3], corner[1] = a.fraction - corner[3];
    corner[0] = (1 - b.fraction) - corner[1];
  }
};

TT_INLINE int ceiling(float a, float b) {
  return __float_as_int(__fmaf_ru(a, b, MAGIC)) - MAGIC_BITS;
}

// 1 / x to one unit in the last place, in one instruction.
TT_INLINE float reciprocal(float x) {
  float result;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

// a * b + c, limited to [0, 1], and 0 for NaN. The compiler would make two instructions of it.
TT_INLINE float unit_fma(float a, float b, float c) {
  float result;
  asm("fma.rn.ftz.sat.f32 %0, %1, %2, %3;" : "=f"(result) : "f"(a), "f"(b), "f"(c));
  return result;
}

TT_INLINE float hat(float x) { return unit_fma(fabsf(x), -1, 1); }

// a / b for 0 <= a < 2^20, without an integer division.
TT_INLINE int quotient(int a, int b) { return Split(a + 0.5f, reciprocal(b)).cell(); }

// Keeps the compiler from taking an address apart and redoing its arithmetic at every use.
template <class T>
TT_INLINE T* settled(T* pointer) {
  asm("" : "+l"(pointer));
  return pointer;
}

TT_INLINE unsigned settled(unsigned offset) {
  asm("" : "+r"(offset));
  return offset;
}

// So many blocks of 256 threads a multiprocessor, or as many as it holds.
#if __CUDA_ARCH__ < 800
#define TT_RESIDENT(blocks) ((blocks) < 4 ? (blocks) : 4)
#elif __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900 || __CUDA_ARCH__ == 1000
#define TT_RESIDENT(blocks) (blocks)
#else
#define TT_RESIDENT(blocks) ((blocks) < 6 ? (blocks) : 6)
#endif

// Grids are one-dimensional, since only that axis can exceed 65,535 blocks. This reads the block's
// number as digits of a mixed radix, fastest first. What is left at the end is the slowest digit.
struct Digits {
  unsigned rest = blockIdx.x;

  TT_INLINE int next(unsigned radix) {
    unsigned digit = rest % radix;
    rest /= radix;
    return digit;
  }
};

// The number of lanes below `lane` that are set in a ballot. `lane` may be 32.
TT_INLINE int rank(unsigned ballot, int lane) { return __popc(ballot & ((1ull << lane) - 1)); }

// N items of a batch, side by side in memory and moved by one instruction.
template <int N>
struct alignas(4 * N) Items {
  float item[N];

  TT_INLINE void add(Items other, float weight) {
    for (int i = 0; i < N; ++i) item[i] += weight * other.item[i];
  }

  TT_INLINE Items times(float weight) const {
    Items result;
    for (int i = 0; i < N; ++i) result.item[i] = weight * item[i];
    return result;
  }

  // From global memory, for N of 1, 2 or 4.
  TT_INLINE Items load() const {
    if constexpr (N == 4) {
      const float4 all = __ldg(reinterpret_cast<const float4*>(item));
      return {all.x, all.y, all.z, all.w};
    } else if constexpr (N == 2) {
      const float2 both = __ldg(reinterpret_cast<const float2*>(item));
      return {both.x, both.y};
    } else {
      return {__ldg(item)};
    }
  }
};

}  // namespace tt
