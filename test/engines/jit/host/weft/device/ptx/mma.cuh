// The host's stand-in for weft/device/ptx/mma.cuh.
#pragma once

#include "weft/device/ptx/cvt.cuh"

namespace weft::device {

// The lanes spread their fragments out as matrices, by the tables of PTX's manual.
template <bool IsBf16>
DEVICE void mma_m16n8k16(float* c, const unsigned* a, const unsigned* b) {
  static float left[16][16], right[16][8];
  const int group = thread_index() % 32 / 4, pair = thread_index() % 4 * 2;
  EACH(i, 8) left[group + i / 2 % 2 * 8][pair + i % 2 + i / 4 * 8] = half_of<IsBf16>(a[i / 2], i % 2);
  EACH(i, 4) right[pair + i % 2 + i / 2 * 8][group] = half_of<IsBf16>(b[i / 2], i % 2);
  warp_barrier();
  EACH(i, 4)
    EACH(k, 16) c[i] += left[group + i / 2 * 8][k] * right[k][pair + i % 2];
  warp_barrier();
}

template <bool IsBf16>
DEVICE void mma_m16n8k8(float* c, const unsigned* a, unsigned b) {
  const unsigned left[] = {a[0], a[1], 0, 0}, right[] = {b, 0};
  mma_m16n8k16<IsBf16>(c, left, right);
}

// The sum is rounded towards zero, as tensor cores do.
DEVICE void mma_m16n8k8_tf32(float* c, const unsigned* a, const unsigned* b) {
  static float left[16][8], right[8][8];
  const int group = thread_index() % 32 / 4, member = thread_index() % 4;
  const auto truncate = [](float& target, unsigned bits) { memcpy(&target, &(bits &= ~0x1fffu), sizeof bits); };
  EACH(i, 4) truncate(left[group + i % 2 * 8][member + i / 2 * 4], a[i]);
  EACH(i, 2) truncate(right[member + i * 4][group], b[i]);
  warp_barrier();
  EACH(i, 4) {
    double sum = c[i];
    EACH(k, 8) sum += double(left[group + i / 2 * 8][k]) * right[k][2 * member + i % 2];
    c[i] = fabs(float(sum)) > fabs(sum) && isfinite(float(sum)) ? nextafterf(float(sum), 0) : float(sum);
  }
  warp_barrier();
}

}  // namespace weft::device
