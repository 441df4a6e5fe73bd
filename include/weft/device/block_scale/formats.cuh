// The elements and scales of the block-scaled formats: how they are decoded and encoded.
#pragma once

#include "weft/device/convert.cuh"

namespace weft::device {

enum class BlockFormat { mxfp8, nvfp4, int4 };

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

// The elements i and i + 4 times their scale, as two halves in one word. `i % 8` is less than 4.
// Nibbles are decoded two at a time, where `Half` holds the scale exactly.
template <BlockFormat Format, class Half, class Bytes, class Scale>
DEVICE u32 dequantize_pair(const Bytes& bytes, int i, Scale scale) {
  const f32 factor = decode_scale<f32>(scale);
  if constexpr (Format == BlockFormat::nvfp4 || same<Scale, Half>) {
    constexpr bool is_bf16 = same<Half, bf16>;
    constexpr u32 both = 0x10001, minus_zero = 0x8000 * both;
    const u32 nibbles = bytes.words[i / 8] >> i % 8 * 4;
    u32 pair;
    if constexpr (Format == BlockFormat::int4) {
      // The last bit of 128 in bf16, and of 1024 in f16, is worth 1. The offset is 8 more, which flips the sign bit.
      constexpr u32 offset = (is_bf16 ? 0x4308 : 0x6408) * both, one = (is_bf16 ? 0x3f80 : 0x3c00) * both;
      pair = fma_pair<is_bf16>(mask_and_flip(nibbles, 15 * both, offset), one, offset | minus_zero);
    } else {
      // In the place of a half's bits it is too small by 2^126 or 2^14.
      const u32 small = mask_and_flip(nibbles << 12, minus_zero, (nibbles & 7 * both) << (is_bf16 ? 6 : 9));
      pair = fma_pair<is_bf16>(small, (is_bf16 ? 0x7e80 : 0x7400) * both, minus_zero);
    }
    return fma_pair<is_bf16>(pair, encode_pair<Half>(factor, factor), minus_zero);
  } else {
    return encode_pair<Half>(decode_element<Format>(bytes, i) * factor, decode_element<Format>(bytes, i + 4) * factor);
  }
}

// The scale of a block whose largest magnitude is `amax`.
template <BlockFormat Format, class Scale>
DEVICE Scale encode_scale(f32 amax) {
  if constexpr (same<Scale, i8>) {
    // 448 is 1.75 * 2^8, so a fraction above 0.75 carries into the exponent.
    const int code = int((bit_cast<u32>(amax) + 0x1fffff) >> 23) - 8;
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
