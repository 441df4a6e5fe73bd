// Single instructions that the compiler would not choose by itself.
#pragma once

#include "weft/device/ptx/builtins.cuh"

namespace weft::device {

// The compiler never contracts these into an FMA.
DEVICE float add_rn(float a, float b) { return __fadd_rn(a, b); }
DEVICE double add_rn(double a, double b) { return __dadd_rn(a, b); }
DEVICE float mul_rn(float a, float b) { return __fmul_rn(a, b); }
DEVICE double mul_rn(double a, double b) { return __dmul_rn(a, b); }

// The compiler finishes its work on `value` before this.
DEVICE void pin(unsigned& value) { asm volatile("" : "+r"(value)::"memory"); }
DEVICE void pin(float& value) { asm volatile("" : "+f"(value)::"memory"); }

// Both keep a NaN from either side.
DEVICE float maximum(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
DEVICE float minimum(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

// Each is within 2 ulp. The first two flush subnormals.
DEVICE float approximate_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
DEVICE float approximate_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
DEVICE float approximate_quotient(float a, float b) {
  asm("div.full.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

// a * b + c on two halves each. It needs sm_80.
template <bool IsBf16>
DEVICE unsigned fma_pair(unsigned a, unsigned b, unsigned c) {
  if constexpr (IsBf16)
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  else
    asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  return a;
}

// The larger of two halves each, or a NaN from either side. It needs sm_80.
template <bool IsBf16>
DEVICE unsigned maximum_pair(unsigned a, unsigned b) {
  if constexpr (IsBf16)
    asm("max.NaN.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  else
    asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

// (a & mask) ^ flips, of which the compiler would make two instructions.
DEVICE unsigned mask_and_flip(unsigned a, unsigned mask, unsigned flips) {
  asm("lop3.b32 %0, %0, %1, %2, 0x6a;" : "+r"(a) : "r"(mask), "r"(flips));
  return a;
}

DEVICE unsigned mul_hi(unsigned a, unsigned b) { return __umulhi(a, b); }
DEVICE unsigned leading_zeros(unsigned word) { return __clz(int(word)); }
// Byte i of the result is the one of the eight in `a` and `b` that nibble i of `places` names.
DEVICE unsigned permute_bytes(unsigned a, unsigned b, unsigned places) { return __byte_perm(a, b, places); }

// Two bytes of a word, each with its sign extended to 16 bits.
DEVICE unsigned extend_byte_pair(unsigned word, int low, int high) {
  asm("prmt.b32 %0, %0, 0, %1;" : "+r"(word) : "r"(0x8080 + low * 0x11 + high * 0x1100));
  return word;
}

// `total` plus one byte of a word. It needs sm_61.
template <bool IsSigned>
DEVICE unsigned add_byte(unsigned total, unsigned word, int byte) {
  if constexpr (IsSigned)
    asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(total) : "r"(word), "r"(1 << 8 * byte));
  else
    asm("dp4a.u32.u32 %0, %1, %2, %0;" : "+r"(total) : "r"(word), "r"(1 << 8 * byte));
  return total;
}

// The lower or the upper halves of two words, as one.
DEVICE unsigned same_halves(unsigned a, unsigned b, bool upper) { return __byte_perm(a, b, upper ? 0x7632 : 0x5410); }

}  // namespace weft::device
