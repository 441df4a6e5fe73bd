// The arithmetic of a chain whose factors are 8-bit integers. See layers.cuh.
//
// A word of a left fragment has four neighbouring columns, where tensor cores give a thread two. So the weights are
// loaded in interleaved runs of 16 columns. See gemm/interleaved.cuh.
#pragma once

#include "weft/device/gemm/interleaved.cuh"
#include "weft/device/ptx/wgmma_bytes.cuh"

namespace weft::device {

struct IntegerArithmetic {
  using Sum = i32;
  static constexpr int lanes = 4;

  template <class Term, int Width>
  static DEVICE void from_shared(Sum* sums, u64 left, u64 right) {
    ByteWgmma<Width>::template shared<typename Term::A, i8>(sums, left, right, true);
  }

  template <class Term, int Width>
  static DEVICE void from_registers(Sum* sums, const u32* left, u64 right) {
    ByteWgmma<Width>::template registers<typename Term::A>(sums, left, right, true);
  }

  // Floats are steps that have yet to be rounded.
  template <class T, class Wide>
  static DEVICE u32 encode(const Lanes<Wide, lanes>& values) {
    if constexpr (same<Wide, f32>) {
      return round_word<T>(&values.lane[0]);
    } else {
      Packed<T, lanes, 4> packed = {};
      EACH(i, lanes) packed.set(i, values[i]);
      return packed.words[0];
    }
  }
};

}  // namespace weft::device
