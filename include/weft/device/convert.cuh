// Conversions between the element types.
#pragma once

#include "weft/device/math.cuh"
#include "weft/device/ptx/cvt.cuh"

namespace weft::device {

// An inexact result gets an odd last bit, so that rounding it again to 16 bits is as good as rounding once.
DEVICE f32 round_to_odd(f64 value) {
  const f32 nearest = f32(value);
  if (f64(nearest) == value || is_nan(value)) return nearest;
  return bit_cast<f32>((bit_cast<u32>(nearest) - (fabs(f64(nearest)) > fabs(value))) | 1);
}

template <class Half>
DEVICE u32 encode_pair(f32 low, f32 high) {
  return same<Half, f16> ? encode_f16_pair(low, high) : encode_bf16_pair(low, high);
}

// Rounds to the nearest and saturates, but E5M2 keeps an infinity.
template <class Fp8>
DEVICE u32 encode_fp8(f32 value) {
  constexpr bool is_e4m3 = same<Fp8, f8_e4m3>;
  const u32 is_infinite = !is_e4m3 && fabs(value) == f32(infinity());
#ifdef HAS_FP8_CONVERSIONS
  return (is_e4m3 ? saturate_to_e4m3(value) : saturate_to_e5m2(value)) + is_infinite;
#else
  constexpr u32 fraction = is_e4m3 ? 3 : 2, bias = is_e4m3 ? 7 : 15, dropped = 23 - fraction;
  if (is_nan(value)) return 0x7f;
  const f32 size = minimum(f32(fabs(value)), is_e4m3 ? 448.f : 57344.f);
  const u32 bits = bit_cast<u32>(size);
  const u32 rounded = (bits + (1u << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
  const u32 normal = rounded - ((127 - bias) << fraction);
  const u32 subnormal = u32(rint(size * (1 << (bias - 1 + fraction))));
  return (bit_cast<u32>(value) >> 24 & 0x80) | ((bits >> 23 > 127 - bias ? normal : subnormal) + is_infinite);
#endif
}

// Floats round to the nearest. To an integer they truncate and saturate, and NaN gives 0.
template <class To, class From>
DEVICE To to(From value) {
  if constexpr (same<From, boolean>) {
    if constexpr (same<To, boolean>)
      return value;
    else
      return to<To>(value.bits != 0 ? 1 : 0);
  } else if constexpr (same<To, From>) {
    return value;
  } else if constexpr (same<From, f16>) {
    return to<To>(decode_f16(value.bits));
  } else if constexpr (same<From, bf16>) {
    return to<To>(bit_cast<f32>(u32(value.bits) << 16));
  } else if constexpr (same<From, f8_e5m2>) {
    return to<To>(decode_f16(value.bits << 8));
  } else if constexpr (same<From, f8_e4m3>) {
#ifdef HAS_FP8_CONVERSIONS
    return to<To>(decode_e4m3(value.bits));
#else
    const u32 magnitude = value.bits & 0x7f;  // in the place of an f16's, it is 256 times too small
    return to<To>(256 * decode_f16((value.bits & 0x80) << 8 | (magnitude == 0x7f ? 0x7fff : magnitude << 7)));
#endif
  } else if constexpr (is_byte_integer<From>) {
    return to<To>(i32(value));
  } else if constexpr (is_fp8<To>) {
    return {static_cast<unsigned char>(encode_fp8<To>(same<From, f64> ? round_to_odd(f64(value)) : f32(value)))};
  } else if constexpr (same<To, boolean>) {
    return {value != 0};
  } else if constexpr (is_half<To>) {
    const bool is_exact = same<From, f32> || (same<From, i32> && same<To, f16>);  // or overflows either way
    return {static_cast<unsigned short>(encode_pair<To>(is_exact ? f32(value) : round_to_odd(f64(value)), 0))};
  } else if constexpr (is_integer<To> && !is_integer<From>) {
    constexpr To highest = To(~0ull >> (65 - 8 * sizeof(To) - same<To, u8>)), lowest = To(~highest);
    return is_nan(value) ? 0 : value >= From(highest) ? highest : value <= From(lowest) ? lowest : To(value);
  } else {
    return To(value);
  }
}

// As `to<T>(rint(value))`, for an 8-bit integer.
template <class T>
DEVICE T nearest_byte(f32 value) {
  return T(round_and_pack<same<T, i8>>(value, value, 0));
}

// The same with a whole `zero_point` added. A sum whose last place is 1 rounds faster than `rint` does.
template <class T>
DEVICE T nearest_byte(f32 value, f32 zero_point) {
  constexpr f32 base = 0x1.8p23f;
  return nearest_byte<T>(add_rn(add_rn(value, base), zero_point - base));
}

// Two 8-bit floats as two of 16 bits, which hold them exactly.
template <class Half, class Fp8>
DEVICE u32 widen_pair(unsigned short bits) {
  u32 pair;  // of f16
  if constexpr (same<Fp8, f8_e5m2>) {
    pair = (bits & 0xffu) << 8 | (bits & 0xff00u) << 16;
  } else {
#ifdef HAS_FP8_CONVERSIONS
    pair = e4m3_pair_to_f16(bits);
#else
    using Byte = unsigned char;
    pair = encode_f16_pair(to<f32>(Fp8{Byte(bits)}), to<f32>(Fp8{Byte(bits >> 8)}));
#endif
  }
  return same<Half, f16> ? pair : encode_bf16_pair(decode_f16(pair), decode_f16(pair >> 16));
}

// Two of four finite 8-bit floats, as bf16. It is several times as quick as the way through f32.
// The bits move to their places, and a product makes up for the exponent's bias, also for subnormals.
template <class Fp8>
DEVICE u32 finite_pair_to_bf16(u32 four, int low, int high) {
  constexpr u32 both = 0x10001, sign = 0x8000;
  constexpr u32 shift = same<Fp8, f8_e4m3> ? 4 : 5, bias = same<Fp8, f8_e4m3> ? 7 : 15;
  const u32 placed = extend_byte_pair(four, low, high) << shift & (sign | 0x7f << shift) * both;
  return fma_pair<true>(placed, ((2 * 127 - bias) << 7) * both, sign * both);
}

// Unless four 8-bit floats are all finite, one of the result's bytes has its top bit set: the sum carries into a sign.
template <class Fp8>
DEVICE u32 flag_non_finite(u32 four) {
  return four ^ (four + (same<Fp8, f8_e4m3> ? 0x01010101 : 0x04040404));
}

}  // namespace weft::device
