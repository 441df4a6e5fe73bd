// The arithmetic of quantizing.
#pragma once

#include "weft/device/convert.cuh"

namespace weft::device {

DEVICE f32 larger_magnitude(f32 a, f32 b) { return maximum(f32(fabs(a)), f32(fabs(b))); }

// It takes `amax` to the largest value of `T`, and has a finite reciprocal.
template <class T>
DEVICE f32 scale_for(f32 amax) {
  constexpr f32 largest = same<T, f8_e4m3> ? 448 : same<T, f8_e5m2> ? 57344 : 127;
  return maximum(amax / largest, 0x1p-126f);
}

// The nearest values of `T`, in the two low bytes.
template <class T>
DEVICE u32 round_pair(f32 low, f32 high) {
#ifdef HAS_FP8_CONVERSIONS
  if constexpr (same<T, f8_e4m3>) return saturate_to_e4m3(low, high);
#endif
  const auto byte = [](f32 value) -> u32 { return bit_cast<u8>(to<T>(is_fp8<T> ? value : f32(rint(value)))); };
  return byte(low) | byte(high) << 8;
}

// The nearest values of `T` to four `steps`.
template <class T>
DEVICE u32 round_word(const f32* steps) {
  if constexpr (is_fp8<T>) {
    return same_halves(round_pair<T>(steps[0], steps[1]), round_pair<T>(steps[2], steps[3]), false);
  } else {
    return round_and_pack<same<T, i8>>(steps[0], steps[1], round_and_pack<same<T, i8>>(steps[2], steps[3], 0));
  }
}

}  // namespace weft::device
