// Elements in a form that sorts as an unsigned integer. The lesser key comes first.
#pragma once

#include "weft/device/math.cuh"

namespace weft::device {

template <class T>
using SortKey = Conditional<sizeof(T) == 4, u32, u64>;

template <bool Largest, bool NanFirst, class T>
DEVICE SortKey<T> sort_key(T value) {
  using Key = SortKey<T>;
  constexpr Key sign = Key(1) << (8 * sizeof(Key) - 1);
  if (is_nan(value)) return NanFirst ? 0 : ~Key(0);
  const Key bits = bit_cast<Key>(value == 0 ? T(0) : value);  // the two zeros are equal
  const Key rising = is_integer<T> || bits < sign ? bits ^ sign : ~bits;
  return Largest ? ~rising : rising;
}

// The inverse of `sort_key<true>` on floats.
DEVICE f32 from_falling_key(u32 key) { return bit_cast<f32>(key >> 31 ? key : key ^ 0x7fffffffu); }

// A key and a position in one word, which sorts by the key first.
DEVICE u64 keyed(u32 key, u32 position) { return u64(key) << 32 | position; }
DEVICE u32 key_in(u64 entry) { return entry >> 32; }
DEVICE u32 position_in(u64 entry) { return u32(entry); }

}  // namespace weft::device
