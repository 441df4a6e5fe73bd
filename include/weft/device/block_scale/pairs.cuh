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

// E2M1 nibbles at the bits `Shift` and 16 + `Shift`. In the place of a half's bits they are too small by 2^126 or 2^14.
template <class Half, int Shift>
DEVICE u32 e2m1_pair(u32 codes) {
  if constexpr (same<Half, bf16>) {  // a product makes two copies, one for the magnitude and one for the sign
    return (codes & 15 * both_halves << Shift) * (0x1040 >> Shift) & 0x81c0 * both_halves;
  } else {  // those would overlap
    return mask_and_flip(codes << (12 - Shift), sign_bits, codes << (9 - Shift) & 0xe00 * both_halves);
  }
}

// Dequantizes the pairs of one block. Each result is rounded once, as that of `block_dequantize` is.
template <BlockFormat Format, class Half, class Scale>
struct PairDecoder {
  static constexpr bool is_bf16 = same<Half, bf16>;
  static constexpr bool scales_halves =
      Format == BlockFormat::nvfp4 || same<Scale, Half> || (Format == BlockFormat::mxfp4 && is_bf16);

  u32 factor;   // the scale in both halves, or as an f32 if a half would not hold it
  u32 offsets;  // what INT4's nibbles need added: in its lower half those at bit 0, and in its upper those at bit 4

  static DEVICE PairDecoder of(Scale scale, f32 zero_point) {
    const f32 offset = zero_point * -0x1p-6f - 0x1p-3f;
    return {factor_of(scale),
            is_bf16 ? encode_pair<Half>(offset, offset) : encode_pair<Half>(-1032 - zero_point, -72 - zero_point)};
  }

  // The codes lie at the bits `Low` and 16 + `High`, among any others. Both are 0, or for nibbles also 4. Only INT4
  // can have 0 and 4.
  template <int Low = 0, int High = 0>
  DEVICE u32 decode(u32 codes) const {
    static_assert(Low == High || (Format == BlockFormat::int4 && Low == 0));
    if constexpr (Format == BlockFormat::mxfp8) {
      const Packed<f8_e4m3, 4, 4> bytes = {{codes}};
      return scaled(to<f32>(bytes[0]), to<f32>(bytes[2]));
    } else if constexpr (Format == BlockFormat::nvfp4) {
      return scaled(e2m1_pair<Half, Low>(codes));
    } else if constexpr (Format == BlockFormat::mxfp4) {
      return scaled(multiply_pair<Half>(e2m1_pair<Half, Low>(codes), (is_bf16 ? 0x7e80 : 0x7400) * both_halves));
    } else {
      return scaled(int4_pair<Low, High>(codes));
    }
  }

  // Two's complement nibbles, less the zero point, with no scale. It is exact for every i8.
  template <int Low, int High>
  DEVICE u32 int4_pair(u32 codes) const {
    constexpr u32 places = 1 << Low | 1 << (16 + High);  // with its top bit flipped, a nibble is its element plus 8
    if constexpr (is_bf16) {
      // Its fraction has only 7 bits, but up to 255 the bits of a bf16 count steps of 2^-133.
      constexpr u32 powers = 0x7f00 * both_halves - (Low << 7) - (High << 23);  // 2^(127 - Low) and 2^(127 - High)
      return fma_pair<true>(mask_and_flip(codes, 15 * places, 8 * places), powers, offsets);
    } else {
      constexpr u32 bases = 0x6400 * both_halves - (Low << 10) - (High << 26);  // in 1024 or 64 each place is worth 1
      return fma_pair<false>(mask_and_flip(codes, 15 * places, 8 * places | bases), 0x3c00 * both_halves,
                             Low == High ? same_halves(offsets, offsets, Low != 0) : offsets);
    }
  }

 private:
  static DEVICE u32 factor_of(Scale scale) {
    if constexpr (!scales_halves) {
      return bit_cast<u32>(decode_scale<f32>(scale));
    } else if constexpr (Format == BlockFormat::nvfp4) {
      const f32 raised = decode_scale<f32>(scale) * (is_bf16 ? 0x1p119f : 0x1p7f);
      return encode_pair<Half>(raised, raised);
    } else if constexpr (Format == BlockFormat::mxfp4) {
      // E8M0 is the exponent of a bf16, but its 0 is a subnormal. Its 255 is an infinity, of which the FMA makes NaN.
      const u32 powers = maximum<u32>(u32(scale & 0xff) * (both_halves << 7), both_halves << 6);
      return fma_pair<true>(powers, 0, powers);
    } else {
      return scale.bits * both_halves;
    }
  }

  DEVICE u32 scaled(f32 a, f32 b) const {
    return encode_pair<Half>(a * bit_cast<f32>(factor), b * bit_cast<f32>(factor));
  }

  DEVICE u32 scaled(u32 pair) const {
    if constexpr (scales_halves) return multiply_pair<Half>(pair, factor);
    const Packed<Half, 2, 4> elements = {{pair}};
    return scaled(to<f32>(elements[0]), to<f32>(elements[1]));
  }
};

}  // namespace weft::device
