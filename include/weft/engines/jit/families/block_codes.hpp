// The codes of the block-scaled formats, as device functions.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "weft/engines/jit/codegen/skeleton.hpp"
#include "weft/ops/block_scale.hpp"

namespace weft::detail::jit {

inline constexpr std::string_view block_codes_source = R"cuda(

enum class Format { mxfp8, nvfp4, int4 };
constexpr Format format = Format::$format;
constexpr int per_byte = $per_byte;
constexpr Index block_size = $block_size;
using Byte = $byte;
using Scale = $scale;

// Only E8M0 is stored in an i8. Its least value is a subnormal f32.
template <class T, class Stored>
DEVICE T scale_value(Stored scale) {
  if constexpr (same<Stored, i8>) return bit_cast<f32>(u32(scale & 0xff) << 23 | (scale == 0 || scale == -1) << 22);
  else return to<T>(scale);
}

template <class Bytes>
DEVICE f32 element_value(const Bytes& bytes, int i) {
  if constexpr (format == Format::mxfp8) {
    return to<f32>(bytes[i]);
  } else {
    const int nibble = bytes[i / 2] >> i % 2 * 4 & 15;
    if (format == Format::int4) return (nibble ^ 8) - 8;
    return 0x1p14f * decode_f16((nibble & 8) << 12 | (nibble & 7) << 9);  // E2M1 in the place of an f16's bits
  }
}

// The elements i and i + 4 times their scale, as two halves of type T. `i % 8` is less than 4.
// Nibbles are decoded two at a time, where T holds the scale exactly.
template <class T, class Bytes>
DEVICE u32 scaled_pair(const Bytes& bytes, int i, Scale scale) {
  const f32 factor = scale_value<f32>(scale);
  if constexpr (format == Format::nvfp4 || same<Scale, T>) {
    constexpr bool is_bf16 = same<T, bf16>;
    constexpr u32 both = 0x10001, minus_zero = 0x8000 * both;
    const u32 nibbles = bytes.words[i / 8] >> i % 8 * 4;
    u32 pair;
    if constexpr (format == Format::int4) {
      // The last bit of 128 in bf16, and of 1024 in f16, is worth 1. The offset is 8 more, which flips the sign bit.
      constexpr u32 offset = (is_bf16 ? 0x4308 : 0x6408) * both, one = (is_bf16 ? 0x3f80 : 0x3c00) * both;
      pair = fma_pair<is_bf16>(mask_and_flip(nibbles, 15 * both, offset), one, offset | minus_zero);
    } else {
      // In the place of a half's bits it is too small by 2^126 or 2^14.
      const u32 small = mask_and_flip(nibbles << 12, minus_zero, (nibbles & 7 * both) << (is_bf16 ? 6 : 9));
      pair = fma_pair<is_bf16>(small, (is_bf16 ? 0x7e80 : 0x7400) * both, minus_zero);
    }
    return fma_pair<is_bf16>(pair, encode_pair<T>(factor, factor), minus_zero);
  } else {
    return encode_pair<T>(element_value(bytes, i) * factor, element_value(bytes, i + 4) * factor);
  }
}

template <class Stored>
DEVICE Stored scale_for(f32 amax) {
  if constexpr (same<Stored, i8>) {
    // 448 is 1.75 * 2^8, so a fraction above 0.75 carries into the exponent.
    const int code = int((bit_cast<u32>(amax) + 0x1fffff) >> 23) - 8;
    return i8(amax < f32(infinity()) ? maximum(code, 0) : 255);
  } else {
    return to<Stored>(amax / (format == Format::int4 ? 7.f : 6.f));
  }
}

// E2M1 has steps of 0.5 up to 2, of 1 up to 4, and then of 2.
DEVICE int nearest_nibble(f32 value) {
  if (value != value) return 0;
  if (format == Format::int4) return int(rint(minimum(maximum(value, -8.f), 7.f))) & 15;
  const f32 size = minimum(f32(fabs(value)), 6.f);
  return int(rint(size < 2 ? 2 * size : size < 4 ? size : size / 2)) + (size < 2 ? 0 : size < 4 ? 2 : 4) +
         (bit_cast<u32>(value) >> 31) * 8;
}
)cuda";

inline std::string block_codes(BlockFormat format, std::int64_t block_size, DataType scale_type) {
  return fill(block_codes_source, {{"format", format},
                                   {"per_byte", info(format).per_byte},
                                   {"block_size", block_size},
                                   {"byte", info(format).data},
                                   {"scale", scale_type}});
}

}  // namespace weft::detail::jit
