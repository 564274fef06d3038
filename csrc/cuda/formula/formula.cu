// Runs one formula of the geometry for every view, in one launch where torch would take hundreds.
//
// The constant FORMULA is written by torch_tigre/_formulas/symbols.py. It gives the function
// `formula`, from INPUTS numbers to OUTPUTS numbers, and says how they are grouped: into ARGUMENTS
// arrays of the lengths ARGUMENT_WIDTHS, and RESULTS arrays of the lengths RESULT_WIDTHS. A row is
// one view of one scan. Arithmetic is in double, whatever the arrays' types.
#include "dual.h"

using namespace tt;

// An array of float32 or float64, with strides in elements. Without data, it is all constants.
struct Array {
  void* data;
  Long per_scan, per_view, per_number, is_double;

  TT_INLINE Long offset(Long row, Long views, int number) const {
    return row / views * per_scan + row % views * per_view + number * per_number;
  }

  TT_INLINE double read(Long at) const {
    return is_double ? static_cast<const double*>(data)[at] : static_cast<const float*>(data)[at];
  }
};

// Packed by torch_tigre/_formulas/device.py. Results are contiguous.
struct Call {
  Array arguments[ARGUMENTS];
  double constants[INPUTS];
  void* results[RESULTS];
  Long rows, views, is_double;

  template <class Number>
  TT_INLINE void read(Long row, Number* inputs) const {
    constexpr int widths[] = {ARGUMENT_WIDTHS};
    int place = 0;
#pragma unroll
    for (int a = 0; a < ARGUMENTS; ++a) {
      const Array& array = arguments[a];
      const Long first = array.data ? array.offset(row, views, 0) : 0;
#pragma unroll
      for (int i = 0; i < widths[a]; ++i, ++place) {
        inputs[place] = array.data ? array.read(first + i * array.per_number) : constants[place];
      }
    }
  }

  // Calls visit(array, offset, place) for each of a row's results, where `place` counts them all.
  template <class Visit>
  TT_INLINE void for_results(Long row, Visit visit) const {
    constexpr int widths[] = {RESULT_WIDTHS};
    int place = 0;
#pragma unroll
    for (int r = 0; r < RESULTS; ++r) {
#pragma unroll
      for (int i = 0; i < widths[r]; ++i, ++place) visit(results[r], row * widths[r] + i, place);
    }
  }

  TT_INLINE void write(void* array, Long at, double number) const {
    if (is_double) {
      static_cast<double*>(array)[at] = number;
    } else {
      static_cast<float*>(array)[at] = number;
    }
  }
};

TT_INLINE Long thread_index() { return Long(blockIdx.x) * blockDim.x + threadIdx.x; }

// A thread owns a row.
extern "C" __global__ void __launch_bounds__(32) values(Call call) {
  const Long row = thread_index();
  if (row >= call.rows) return;
  double inputs[INPUTS], outputs[OUTPUTS];
  call.read(row, inputs);
  formula(inputs, outputs);
  call.for_results(row, [&](void* array, Long at, int i) { call.write(array, at, outputs[i]); });
}

#if DIFFERENTIABLE
// A thread owns the derivatives of one row's results with respect to one of its first `count`
// inputs. With `rates`, which is [row][count], a row has one thread, which moves them all at once
// and writes the results' rates. Otherwise the results hold gradients, in double, and `gradients`,
// also [row][count], gets those of the inputs.
extern "C" __global__ void __launch_bounds__(32)
    derivatives(Call call, Long count, const double* rates, void* gradients) {
  const Long index = thread_index(), row = rates ? index : index / count;
  if (row >= call.rows) return;
  Dual inputs[INPUTS], outputs[OUTPUTS];
  call.read(row, inputs);
#pragma unroll
  for (int i = 0; i < INPUTS; ++i) {
    inputs[i].rate = i >= count ? 0 : rates ? rates[row * count + i] : i == index % count;
  }
  formula(inputs, outputs);
  double sum = 0;
  call.for_results(row, [&](void* array, Long at, int i) {
    if (rates) {
      call.write(array, at, outputs[i].rate);
    } else if (array) {
      sum += static_cast<const double*>(array)[at] * outputs[i].rate;
    }
  });
  if (!rates) call.write(gradients, index, sum);
}
#endif
