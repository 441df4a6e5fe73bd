// The device code that top-k builds on. It follows the definition of `Key`, an unsigned type as wide as the data.
#pragma once

#include <string_view>

namespace weft::detail::jit {

inline constexpr std::string_view top_k_library = R"cuda(

// An element, in a form that sorts as an integer. Key 0 at a position past the end comes after every element.
struct alignas(2 * sizeof(Key)) Entry {
  Key key;
  u32 position;
};

template <bool Largest, bool NanFirst, class T>
DEVICE Key key_of(T value) {
  constexpr Key sign = Key(1) << (8 * sizeof(Key) - 1);
  if (value != value) return NanFirst ? ~Key(0) : 0;
  const Key bits = bit_cast<Key>(value == 0 ? T(0) : value);  // the two zeros are equal
  const Key rising = is_integer<T> || bits < sign ? bits ^ sign : ~bits;
  return Largest ? rising : ~rising;
}

DEVICE bool precedes(Entry a, Entry b) { return a.key > b.key || (a.key == b.key && a.position < b.position); }
DEVICE Entry first_of(Entry a, Entry b) { return precedes(a, b) ? a : b; }
DEVICE Entry shuffle_xor(Entry e, int mask) { return {device::shuffle_xor(e.key, mask), device::shuffle_xor(e.position, mask)}; }

// `lists` holds sorted lists of `length` entries, and each pair of them merges into one of the first `kept`.
// Returns where the entry at `index` goes, or `dropped`. It is found by a search in the other list of the pair.
template <class I>
DEVICE I merged_index(const Entry* lists, I index, Entry entry, I length, I kept, I dropped) {
  const Entry* other = lists + (index / length ^ 1) * length;
  I ahead = 0;
  for (I step = length / 2; step > 0; step /= 2) ahead += precedes(other[ahead + step - 1], entry) ? step : 0;
  const I place = index % length + ahead + precedes(other[ahead], entry);
  return place < kept ? index / length / 2 * kept + place : dropped;
}

// A block merges the `Count` entries of `tile`, in lists of `Length`, `Rounds` times over.
template <u32 Threads, u32 Count, u32 Length, u32 Longest, int Rounds>
DEVICE void merge_tile(Entry* tile) {
  barrier();
  if constexpr (Rounds > 0) {
    constexpr u32 kept = Length < Longest ? 2 * Length : Length, slots = (Count + Threads - 1) / Threads;
    Entry entries[slots] = {};
    u32 targets[slots];
    EACH(slot, int(slots)) {
      const u32 index = slot * Threads + thread_index();
      targets[slot] = Count;
      if (index < Count) targets[slot] = merged_index(tile, index, entries[slot] = tile[index], Length, kept, Count);
    }
    barrier();
    EACH(slot, int(slots)) if (targets[slot] < Count) tile[targets[slot]] = entries[slot];
    merge_tile<Threads, Count / Length / 2 * kept, kept, Longest, Rounds - 1>(tile);
  }
}
)cuda";

}  // namespace weft::detail::jit
