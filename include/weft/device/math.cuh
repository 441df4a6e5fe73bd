// Arithmetic beyond what CUDA has built in.
#pragma once

#include "weft/device/ptx/arithmetic.cuh"
#include "weft/device/types.cuh"

namespace weft::device {

template <class T>
DEVICE bool is_nan(T value) {
  return value != value;  // NOLINT(misc-redundant-expression)
}

// Both keep a NaN from either side.
template <class T>
DEVICE T maximum(T a, T b) {
  return a > b || is_nan(a) ? a : b;
}
template <class T>
DEVICE T minimum(T a, T b) {
  return a < b || is_nan(a) ? a : b;
}

// `x / scale` for a positive scale that is known at compile time, correctly rounded unless a remainder underflows. A
// division takes its slow path for each zero.
DEVICE f32 steps_of_scale(f32 x, f32 scale) {
  const f32 share = 1 / scale, guess = x * share;
  return fabs(guess) < f32(infinity()) ? fma(-fma(guess, scale, -x), share, guess) : guess;
}

// A product with the reciprocal, and one correction: as exact as a division, and far shorter when `count` is known
// or shared. The remainder is NaN if the total is not finite.
template <class T>
DEVICE T mean_of(T total, T count) {
  const T share = 1 / count;
  const T guess = total * share;
  const T remainder = fma(-guess, count, total);
  return !is_nan(remainder) ? fma(remainder, share, guess) : guess;
}

// ---- Approximations, for results that are rounded to 16 bits

DEVICE f32 approximate_exp(f32 x) { return approximate_exp2(x * 1.44269504f); }
DEVICE f32 approximate_sigmoid(f32 x) { return approximate_reciprocal(1 + approximate_exp2(x * -1.44269504f)); }

// The normal distribution function. The polynomial is a minimax fit of log2 of its tail, whose relative error
// stays under 4e-6 up to |x| = 4.2. It falls without bound from there.
DEVICE f32 approximate_normal_cdf(f32 x) {
  const f32 t = fabs(x);
  f32 p = -1.658599e-06f * t + 5.86710714e-05f;
  p = p * t - 0.00091181917f;
  p = p * t + 0.00844998187f;
  p = p * t - 0.0538704728f;
  p = p * t - 0.458528339f;
  p = p * t - 1.15123458f;
  const f32 tail = approximate_exp2(p * t - 0.999995959f);
  return x > 0 ? 1 - tail : tail;
}

}  // namespace weft::device
