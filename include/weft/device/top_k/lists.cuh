// What the passes of a top-k share. Between them the workspace holds sorted lists of entries, [rows, lists, length].
#pragma once

#include "weft/device/kernel.cuh"
#include "weft/device/select/sort_key.cuh"

namespace weft::device {

// The greatest key, at a position past the end, comes after every element.
template <class Key>
struct alignas(2 * sizeof(Key)) SortEntry {
  Key key;
  u32 position;
};

template <class Key>
DEVICE bool precedes(SortEntry<Key> a, SortEntry<Key> b) {
  return a.key < b.key || (a.key == b.key && a.position < b.position);
}

template <class Key>
DEVICE SortEntry<Key> shuffle_xor(SortEntry<Key> entry, int mask) {
  return {shuffle_xor(entry.key, mask), shuffle_xor(entry.position, mask)};
}

// Config:   the compute type T, `k`, `largest`, `nan_first`, and the extents `rows` and `columns`.
// Element:  a functor of {row, column} that returns one element.
// Epilogue: a functor of {row, rank} that is given a value and its index.
template <class Config, class Element, class Epilogue>
struct TopK : Config {
  using Index = typename Config::Index;
  using T = typename Config::T;
  using Key = SortKey<T>;
  using Entry = SortEntry<Key>;

  static DEVICE Entry first_of(Entry a, Entry b) { return precedes(a, b) ? a : b; }
  static DEVICE Entry entry_of(T value, Index column) {
    return {sort_key<Config::largest, Config::nan_first>(value), u32(column)};
  }

  template <class Arguments>
  static DEVICE Entry entry_at(const Arguments& at, Index row, Index column) {
    return column < Config::columns(at) ? entry_of(element_at(at, row, column), column) : Entry{~Key(0), u32(column)};
  }

  // A Pass has the extents `source` and `target`, which are offsets in the workspace, the `length` of the lists that it
  // makes, and `is_last`.
  template <class Pass, class Arguments>
  static DEVICE const Entry* source(const Arguments& at) {
    return reinterpret_cast<const Entry*>(at.workspace + u64(Pass::source(at)));
  }

  // The last pass reads the value again, since a key keeps neither the sign of a zero nor the bits of a NaN.
  template <class Pass, class Arguments>
  static DEVICE void put(const Arguments& at, u64 index, Entry entry) {
    if constexpr (Pass::is_last) {
      const Point<Index, 2> point = {Index(index / Pass::length), Index(index % Pass::length)};
      if (point[1] >= Config::k) return;
      const Lanes<T, 1> value = {element_at(at, point[0], entry.position)};
      Epilogue::apply(at, point, 1, Epilogue::load(at, point, 1), tuple_of(value, Lanes<i32, 1>{i32(entry.position)}));
    } else {
      reinterpret_cast<Entry*>(at.workspace + u64(Pass::target(at)))[index] = entry;
    }
  }

 private:
  template <class Arguments>
  static DEVICE T element_at(const Arguments& at, Index row, Index column) {
    return Element::apply(at, {row, column}, 1, Element::load(at, {row, column}, 1)).first[0];
  }
};

}  // namespace weft::device
