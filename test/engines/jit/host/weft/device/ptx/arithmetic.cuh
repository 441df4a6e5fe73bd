// The host's stand-in for weft/device/ptx/arithmetic.cuh.
#pragma once

#include "weft/device/ptx/cvt.cuh"

namespace weft::device {

// No FMA reaches across it.
template <class T>
DEVICE T opaque(T value) {
  const volatile T stored = value;
  return stored;
}
template <class T>
DEVICE T add_rn(T a, T b) {
  return opaque(a) + opaque(b);
}
template <class T>
DEVICE T mul_rn(T a, T b) {
  return opaque(a * b);
}

DEVICE void pin(unsigned&) {}
DEVICE void pin(float&) {}

DEVICE float flushed(float x) { return fabs(x) < 0x1p-126f ? x * 0 : x; }
DEVICE float approximate_exp2(float x) { return flushed(exp2(x)); }
DEVICE float approximate_reciprocal(float x) { return flushed(1 / flushed(x)); }
DEVICE float approximate_quotient(float a, float b) { return a / b; }

template <bool IsBf16>
DEVICE unsigned fma_pair(unsigned a, unsigned b, unsigned c) {
  const auto lane = [&](int i) -> unsigned {
    const double sum = double(half_of<IsBf16>(a, i)) * half_of<IsBf16>(b, i) + half_of<IsBf16>(c, i);
    return IsBf16 ? machine->encode_bf16(sum) : machine->encode_f16(sum);
  };
  return lane(0) | lane(1) << 16;
}
template <bool IsBf16>
DEVICE unsigned maximum_pair(unsigned a, unsigned b) {
  const auto lane = [&](int i) {
    const float own = half_of<IsBf16>(a, i);
    return (own > half_of<IsBf16>(b, i) || isnan(own) ? a : b) & 0xffffu << 16 * i;
  };
  return lane(0) | lane(1);
}
DEVICE unsigned mask_and_flip(unsigned a, unsigned mask, unsigned flips) { return (a & mask) ^ flips; }
DEVICE unsigned mul_hi(unsigned a, unsigned b) { return uint64_t(a) * b >> 32; }
DEVICE unsigned leading_zeros(unsigned word) { return word == 0 ? 32 : __builtin_clz(word); }
DEVICE unsigned permute_bytes(unsigned a, unsigned b, unsigned places) {
  unsigned result = 0;
  EACH(i, 4) result |= ((uint64_t(b) << 32 | a) >> (places >> 4 * i & 7) * 8 & 0xff) << 8 * i;
  return result;
}
DEVICE unsigned extend_byte_pair(unsigned word, int low, int high) {
  const auto extended = [word](int byte) { return (((word >> 8 * byte & 0xff) ^ 0x80) - 0x80) & 0xffff; };
  return extended(low) | extended(high) << 16;
}
template <bool IsSigned>
DEVICE unsigned add_byte(unsigned total, unsigned word, int byte) {
  return total + (IsSigned ? int(static_cast<signed char>(word >> 8 * byte)) : int(word >> 8 * byte & 0xff));
}

DEVICE unsigned same_halves(unsigned a, unsigned b, bool upper) {
  return upper ? a >> 16 | (b & 0xffff0000) : (a & 0xffff) | b << 16;
}

}  // namespace weft::device
