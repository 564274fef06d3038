// The numbers that a traced formula runs on: double for its value, and Dual for a derivative too.
// torch_tigre/_formulas/scalars.py has the same functions for NumPy and torch.
#pragma once

#include "../../core.h"

namespace tt {

using ::cos;
using ::sin;
using ::sqrt;

// A value, and how fast it changes.
struct Dual {
  double value, rate;
  TT_INLINE Dual(double value = 0, double rate = 0) : value(value), rate(rate) {}
};

TT_INLINE Dual operator-(Dual a) { return {-a.value, -a.rate}; }
TT_INLINE Dual operator+(Dual a, Dual b) { return {a.value + b.value, a.rate + b.rate}; }
TT_INLINE Dual operator-(Dual a, Dual b) { return {a.value - b.value, a.rate - b.rate}; }

TT_INLINE Dual operator*(Dual a, Dual b) {
  return {a.value * b.value, a.rate * b.value + a.value * b.rate};
}

TT_INLINE Dual operator/(Dual a, Dual b) {
  const double quotient = a.value / b.value;
  return {quotient, (a.rate - quotient * b.rate) / b.value};
}

TT_INLINE Dual sqrt(Dual a) {
  const double root = sqrt(a.value);
  return {root, a.rate / (2 * root)};
}

TT_INLINE Dual cos(Dual a) { return {cos(a.value), -sin(a.value) * a.rate}; }
TT_INLINE Dual sin(Dual a) { return {sin(a.value), cos(a.value) * a.rate}; }

TT_INLINE double value(double a) { return a; }
TT_INLINE double value(Dual a) { return a.value; }
TT_INLINE double with_value(double, double value) { return value; }
TT_INLINE Dual with_value(Dual a, double value) { return {value, a.rate}; }
TT_INLINE double where(bool condition, double a, double b) { return condition ? a : b; }
TT_INLINE Dual where(bool condition, Dual a, Dual b) { return condition ? a : b; }

}  // namespace tt
