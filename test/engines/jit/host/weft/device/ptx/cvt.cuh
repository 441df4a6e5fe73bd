// The host's stand-in for weft/device/ptx/cvt.cuh.
#pragma once

#include "weft/device/ptx/builtins.cuh"

namespace weft::device {

DEVICE float decode_f16(unsigned short bits) { return machine->decode_f16(bits); }
DEVICE unsigned encode_f16_pair(float a, float b) {
  return machine->encode_f16(a) | unsigned(machine->encode_f16(b)) << 16;
}
DEVICE unsigned encode_bf16_pair(float a, float b) {
  return machine->encode_bf16(a) | unsigned(machine->encode_bf16(b)) << 16;
}

template <bool IsSigned>
DEVICE unsigned round_and_pack(float low, float high, unsigned upper) {
  const auto byte = [](float value) {
    return isnan(value) ? 0 : int(fmin(fmax(rint(value), IsSigned ? -128.f : 0.f), IsSigned ? 127.f : 255.f)) & 0xff;
  };
  return upper << 16 | byte(high) << 8 | byte(low);
}

template <bool IsBf16>
DEVICE float half_of(unsigned pair, int index) {
  const unsigned bits = pair >> 16 * index << 16;
  float value;
  memcpy(&value, &bits, sizeof value);
  return IsBf16 ? value : machine->decode_f16(bits >> 16);
}

}  // namespace weft::device
