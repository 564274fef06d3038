// Vector instructions: the sets that are chosen between at run time, and the lanes of one element.
//
// The extension is compiled for the oldest processors of its kind, and a few loops are compiled
// once more for AVX2. Neither fuses a product with a sum, so both give the same bits.
#pragma once

#include <math.h>

#include <type_traits>

// Inlines all that a function calls, which the compiler would not do in a file as large as ours.
#ifdef __GNUC__
#define TT_FLATTEN __attribute__((flatten))
#else
#define TT_FLATTEN
#endif

namespace tt {

// What every processor of this kind has, such as SSE2 on x86-64 or NEON on Arm.
struct Baseline {
  static constexpr int REGISTER_BYTES = 16;

  // The floor of a number that an int can hold. SSE2 has no instruction for it, and the library's
  // function would keep a loop from being vectorised.
  static double round_down(double x) {
    const double truncated = int(x);
    return truncated - (truncated > x ? 1.0 : 0.0);
  }

  template <class Work>
  TT_FLATTEN static void run(const Work& work) {
    work();
  }
};

// MSVC cannot compile one function for other instructions than the rest, and GCC on Windows does
// not align its stack for AVX2.
#if defined(__GNUC__) && defined(__x86_64__) && !defined(_WIN32)

struct Avx2 {
  static constexpr int REGISTER_BYTES = 32;

  static double round_down(double x) { return floor(x); }

  // All that `work` calls is inlined here, and so is compiled for AVX2 in this place alone.
  template <class Work>
  TT_FLATTEN __attribute__((target("avx2"))) static void run(const Work& work) {
    work();
  }
};

// Calls work(Instructions{}), with the widest set that the processor has if `may_be_wide`.
template <class Work>
void with_instructions(bool may_be_wide, Work work) {
  if (may_be_wide && __builtin_cpu_supports("avx2")) return work(Avx2{});
  work(Baseline{});
}

#else

template <class Work>
void with_instructions(bool, Work work) {
  work(Baseline{});
}

#endif

// COUNT numbers that one instruction adds or multiplies. They may lie at any number's address.
template <class T, int COUNT>
struct Register {
#ifdef __GNUC__
  typedef T Type __attribute__((vector_size(COUNT * sizeof(T)), aligned(sizeof(T))));
#else
  using Type = T;  // the compiler may still vectorise the loop over the lanes
#endif
};

template <class T>
struct Register<T, 1> {
  using Type = T;
};

// One voxel or pixel of LANES arrays that share their weights, held in as few registers as can be.
template <class T, int LANES, class Instructions = Baseline>
struct Items {
  static constexpr int MOST = Instructions::REGISTER_BYTES / sizeof(T);
  using Part = typename Register<T, (LANES < MOST ? LANES : MOST)>::Type;
  static constexpr int PARTS = LANES * sizeof(T) / sizeof(Part);

  Part part[PARTS];

  template <class Weight>
  Items times(Weight weight) const {
    static_assert(sizeof(Items) == LANES * sizeof(T) && alignof(Items) <= sizeof(T));
    Items result;
    for (int i = 0; i < PARTS; ++i) result.part[i] = part[i] * T(weight);
    return result;
  }

  Items plus(const Items& other) const {
    Items result;
    for (int i = 0; i < PARTS; ++i) result.part[i] = part[i] + other.part[i];
    return result;
  }

  template <class Weight>
  void add(const Items& other, Weight weight) {
    for (int i = 0; i < PARTS; ++i) part[i] += other.part[i] * T(weight);
  }
};

// Calls work(std::integral_constant<int, lanes>{}), if `lanes` is one of CHOICES.
template <int... CHOICES, class Work>
void with_lanes(int lanes, Work work) {
  ((lanes == CHOICES ? work(std::integral_constant<int, CHOICES>{}) : void()), ...);
}

}  // namespace tt
