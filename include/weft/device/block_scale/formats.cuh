// The elements and scales of the block-scaled formats: how they are decoded and encoded.
#pragma once

#include "weft/device/convert.cuh"

namespace weft::device {

enum class BlockFormat { mxfp8, nvfp4, int4, mxfp4 };

template <BlockFormat Format>
constexpr int elements_per_byte = Format == BlockFormat::mxfp8 ? 1 : 2;

// Only E8M0 is stored in an i8. Its least value is a subnormal f32.
template <class T, class Scale>
DEVICE T decode_scale(Scale scale) {
  if constexpr (same<Scale, i8>) {
    return bit_cast<f32>(u32(scale & 0xff) << 23 | (scale == 0 || scale == -1) << 22);
  } else {
    return to<T>(scale);
  }
}

// The element `i` of a run of bytes, without its scale.
template <BlockFormat Format, class Bytes>
DEVICE f32 decode_element(const Bytes& bytes, int i) {
  if constexpr (Format == BlockFormat::mxfp8) {
    return to<f32>(bytes[i]);
  } else {
    const int nibble = bytes[i / 2] >> i % 2 * 4 & 15;
    if (Format == BlockFormat::int4) return (nibble ^ 8) - 8;
    return 0x1p14f * decode_f16((nibble & 8) << 12 | (nibble & 7) << 9);  // E2M1 in the place of an f16's bits
  }
}

// The scale of a block whose largest magnitude is `amax`.
template <BlockFormat Format, class Scale>
DEVICE Scale encode_scale(f32 amax) {
  if constexpr (same<Scale, i8>) {
    // The largest element is 1.75 * 2^8 or 1.5 * 2^2. A greater fraction than that carries into the exponent.
    constexpr bool is_8_bits = Format == BlockFormat::mxfp8;
    const int code = int((bit_cast<u32>(amax) + (is_8_bits ? 0x1fffff : 0x3fffff)) >> 23) - (is_8_bits ? 8 : 2);
    return i8(amax < f32(infinity()) ? maximum(code, 0) : 255);
  } else {
    return to<Scale>(amax / (Format == BlockFormat::int4 ? 7.f : 6.f));
  }
}

// It rounds to the nearest and saturates. E2M1 has steps of 0.5 up to 2, of 1 up to 4, and then of 2.
template <BlockFormat Format>
DEVICE int encode_nibble(f32 value) {
  if (is_nan(value)) return 0;
  if (Format == BlockFormat::int4) return int(rint(minimum(maximum(value, -8.f), 7.f))) & 15;
  const f32 size = minimum(f32(fabs(value)), 6.f);
  const f32 steps = size < 2 ? 2 * size : size < 4 ? size : size / 2;
  return int(rint(steps)) + (size < 2 ? 0 : size < 4 ? 2 : 4) + (bit_cast<u32>(value) >> 31) * 8;
}

}  // namespace weft::device
