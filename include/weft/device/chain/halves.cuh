// The arithmetic of a chain whose factors are 16-bit floats. See layers.cuh.
#pragma once

#include "weft/device/gemm/epilogue.cuh"

namespace weft::device {

struct HalfArithmetic {
  using Sum = f32;
  static constexpr int lanes = 2;

  template <class Term, int Width>
  static DEVICE void from_shared(Sum* sums, u64 left, u64 right) {
    Wgmma<Width>::template shared<same<typename Term::A, bf16>, false, !Term::Right::in_k>(sums, left, right, true);
  }

  template <class Term, int Width>
  static DEVICE void from_registers(Sum* sums, const u32* left, u64 right) {
    Wgmma<Width>::template registers<same<typename Term::A, bf16>, !Term::Right::in_k>(sums, left, right, true);
  }

  template <class T, class Wide>
  static DEVICE u32 encode(const Lanes<Wide, lanes>& values) {
    return encode_halves<T>(values);
  }
};

}  // namespace weft::device
