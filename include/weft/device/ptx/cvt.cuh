// Conversions between floating-point formats.
#pragma once

#include "weft/device/ptx/builtins.cuh"

namespace weft::device {

DEVICE float decode_f16(unsigned short bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

DEVICE unsigned encode_f16_pair(float low, float high) {
  unsigned pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}
DEVICE unsigned encode_bf16_pair(float low, float high) {
  unsigned pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

// The nearest bytes in the low half, under the low half of `upper`. It saturates, and NaN gives 0. It needs sm_75, and
// is one instruction on sm_90.
template <bool IsSigned>
DEVICE unsigned round_and_pack(float low, float high, unsigned upper) {
  const int a = __float2int_rn(high), b = __float2int_rn(low);
  if constexpr (IsSigned)
    asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, %0;" : "+r"(upper) : "r"(a), "r"(b));
  else
    asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %0;" : "+r"(upper) : "r"(a), "r"(b));
  return upper;
}

#if __CUDA_ARCH__ >= 890
#define HAS_FP8_CONVERSIONS
DEVICE unsigned e4m3_pair_to_f16(unsigned short bits) {
  unsigned pair;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(bits));
  return pair;
}
DEVICE float decode_e4m3(unsigned short bits) { return decode_f16(e4m3_pair_to_f16(bits)); }
DEVICE unsigned saturate_to_e4m3(float low, float high = 0) {
  unsigned short pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  return pair;
}
DEVICE unsigned saturate_to_e5m2(float value) {
  unsigned short pair;
  asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(0.f), "f"(value));
  return pair;
}
#endif

}  // namespace weft::device
