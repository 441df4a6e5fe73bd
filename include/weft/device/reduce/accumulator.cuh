// What each reduction mode computes.
#pragma once

#include "weft/device/vector.cuh"

namespace weft::device {

enum class ReductionMode { sum, mean, product, min, max, amax, norm1, norm2 };

// `Width` running results of type T. `Data` is the operand's type, from whose extremes min and max start.
template <ReductionMode Mode, class T, class Data, int Width>
struct Accumulator {
  using Values = Lanes<T, Width>;
  // Integers overflow as unsigned ones do.
  using Wrapping = Conditional<is_integer<T>, Conditional<same<T, i64>, u64, u32>, T>;

  Values values;

  DEVICE Accumulator() {
    EACH(i, Width) values[i] = identity();
  }
  DEVICE T operator[](int i) const { return values[i]; }

  static DEVICE T identity() {
    if constexpr (Mode == ReductionMode::min) {
      return to<T>(to<Data>(infinity()));
    } else if constexpr (Mode == ReductionMode::max && !same<Data, boolean>) {
      return to<T>(to<Data>(-infinity()));
    } else {
      return Mode == ReductionMode::product ? 1 : 0;
    }
  }

  static DEVICE T combine(T a, T b) {
    if constexpr (Mode == ReductionMode::min) {
      return minimum(a, b);
    } else if constexpr (Mode == ReductionMode::max || Mode == ReductionMode::amax) {
      return maximum(a, b);
    } else if constexpr (Mode == ReductionMode::product) {
      return T(Wrapping(a) * Wrapping(b));
    } else {
      return T(Wrapping(a) + Wrapping(b));
    }
  }

  // What an element contributes.
  static DEVICE T term(T element) {
    if constexpr (Mode == ReductionMode::norm2) {
      return element * element;
    } else if constexpr (Mode != ReductionMode::amax && Mode != ReductionMode::norm1) {
      return element;
    } else if constexpr (is_integer<T>) {
      return T(element < 0 ? -Wrapping(element) : Wrapping(element));
    } else {
      return fabs(element);
    }
  }

  DEVICE void add(int lane, T element) { values[lane] = combine(values[lane], term(element)); }
  DEVICE void merge(const Values& partial) {
    EACH(i, Width) values[i] = combine(values[i], partial[i]);
  }

  // Turns the combination of all `count` elements into the result.
  template <class Count>
  DEVICE void finish(Count count) {
    if constexpr (Mode == ReductionMode::mean) {
      EACH(i, Width) values[i] = mean_of(values[i], T(count));
    } else if constexpr (Mode == ReductionMode::norm2) {
      EACH(i, Width) values[i] = sqrt(values[i]);
    }
  }
};

}  // namespace weft::device
