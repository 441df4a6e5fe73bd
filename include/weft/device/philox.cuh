// The device twin of core/philox.hpp.
//
// Lanes whose indices provably differ only in their last three bits share one `philox`, once the compiler has unrolled
// them. A kernel can also call it itself, and take each element's `bits_of` the result.
#pragma once

#include "weft/device/ptx/arithmetic.cuh"
#include "weft/device/types.cuh"

namespace weft::device {

struct Random {
  u32 word[4];
};

DEVICE Random philox(u64 key, u64 low, u64 high) {
  u32 a = u32(low), b = u32(low >> 32), c = u32(high), d = u32(high >> 32);
  EACH(round, 10) {
    constexpr u32 first = 0xD2511F53u, second = 0xCD9E8D57u;
    const u32 old_a = a;
    a = mul_hi(second, c) ^ b ^ (u32(key) + round * 0x9E3779B9u);
    b = second * c;
    c = mul_hi(first, old_a) ^ d ^ (u32(key >> 32) + round * 0xBB67AE85u);
    d = first * old_a;
  }
  return {{a, b, c, d}};
}

// It selects, since an index that is unknown at compile time would move the words out of registers.
DEVICE u32 word_of(const Random& random, u32 index) {
  const u32 front = index & 1 ? random.word[1] : random.word[0], back = index & 1 ? random.word[3] : random.word[2];
  return index & 2 ? back : front;
}

DEVICE int bits_of(const Random& random, u32 index) {
  return int(word_of(random, index / 2) >> (index % 2 * 16) & 0xFFFFu);
}

DEVICE int random_bits(u64 seed, u64 offset, u64 index) { return bits_of(philox(seed, index / 8, offset), u32(index)); }

}  // namespace weft::device
