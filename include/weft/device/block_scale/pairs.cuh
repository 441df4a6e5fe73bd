// Dequantizing a weight in registers, two elements to a word of halves, as tensor cores take them.
#pragma once

#include "weft/device/block_scale/formats.cuh"
#include "weft/device/ptx/arithmetic.cuh"
#include "weft/device/vector.cuh"

namespace weft::device {

// A dequantized pair is too small by this power of two, which saves an instruction. Sums must be multiplied by it.
template <BlockFormat Format, class Half>
constexpr f32 pair_gain = Format == BlockFormat::nvfp4                     ? 128
                          : Format == BlockFormat::int4&& same<Half, bf16> ? 64
                                                                           : 1;

constexpr u32 both_halves = 0x10001, sign_bits = 0x8000 * both_halves;

template <class Half>
DEVICE u32 multiply_pair(u32 a, u32 b) {
  return fma_pair<same<Half, bf16>>(a, b, sign_bits);
}

// Two's complement nibbles at the bits 0 and 16 + `Shift`, less the zero point. It is exact for every i8.
template <class Half, int Shift>
DEVICE u32 int4_pair(u32 codes, f32 zero_point) {
  constexpr u32 places = 1 | 1 << (16 + Shift);  // with its top bit flipped, a nibble is 8 more than its element
  if constexpr (same<Half, bf16>) {
    // Its fraction has only 7 bits, but up to 255 the bits of a bf16 count steps of 2^-133.
    constexpr u32 powers = 0x7f00 * both_halves - (Shift << 23);  // 2^127 and 2^(127 - Shift)
    const f32 offset = zero_point * -0x1p-6f - 0x1p-3f;
    return fma_pair<true>(mask_and_flip(codes, 15 * places, 8 * places), powers, encode_pair<Half>(offset, offset));
  } else {
    constexpr u32 bases = 0x6400 * both_halves - (Shift << 26);  // 1024 and 1024 >> Shift: each place is worth 1
    const u32 offsets = encode_pair<Half>(-1032 - zero_point, -8 - (1024 >> Shift) - zero_point);
    return fma_pair<false>(mask_and_flip(codes, 15 * places, 8 * places | bases), 0x3c00 * both_halves, offsets);
  }
}

// E2M1 nibbles at the bits 0 and 16. In the place of a half's bits they are too small by 2^126 or 2^14.
template <class Half>
DEVICE u32 e2m1_pair(u32 codes) {
  constexpr int place = same<Half, bf16> ? 6 : 9;
  return mask_and_flip(codes << 12, sign_bits, codes << place & 7 * both_halves << place);
}

// The codes lie at the bits 0 and 16 + `Shift`, among any others. Only INT4 can have a shift, of 4. Each result is
// rounded once, as that of `block_dequantize` is. The compiler shares the work on a scale among the pairs of a block.
template <BlockFormat Format, class Half, int Shift, class Scale>
DEVICE u32 dequantize_pair(u32 codes, Scale scale, f32 zero_point) {
  constexpr bool is_bf16 = same<Half, bf16>;
  const f32 factor = decode_scale<f32>(scale);
  if constexpr (Format == BlockFormat::mxfp8) {
    const Packed<f8_e4m3, 4, 4> bytes = {{codes}};
    return encode_pair<Half>(to<f32>(bytes[0]) * factor, to<f32>(bytes[2]) * factor);
  } else if constexpr (Format == BlockFormat::nvfp4) {
    const f32 raised = factor * (is_bf16 ? 0x1p119f : 0x1p7f);
    return multiply_pair<Half>(e2m1_pair<Half>(codes), encode_pair<Half>(raised, raised));
  } else {
    const u32 pair = Format == BlockFormat::int4
                         ? int4_pair<Half, Shift>(codes, zero_point)
                         : multiply_pair<Half>(e2m1_pair<Half>(codes), (is_bf16 ? 0x7e80 : 0x7400) * both_halves);
    if constexpr (same<Scale, Half>) {
      return multiply_pair<Half>(pair, permute_bytes(scale.bits, 0, 0x1010));
    } else if constexpr (Format == BlockFormat::mxfp4 && is_bf16) {
      // E8M0 is the exponent of a bf16, but its 0 is a subnormal. Its 255 is an infinity, of which the FMA makes NaN.
      const u32 powers = maximum<u32>(u32(scale & 0xff) * (both_halves << 7), both_halves << 6);
      return multiply_pair<Half>(pair, fma_pair<true>(powers, 0, powers));
    } else {  // a half would not hold the scale
      const Packed<Half, 2, 4> elements = {{pair}};
      return encode_pair<Half>(to<f32>(elements[0]) * factor, to<f32>(elements[1]) * factor);
    }
  }
}

}  // namespace weft::device
