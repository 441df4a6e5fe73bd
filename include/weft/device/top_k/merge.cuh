// The passes of a merge sort whose lists stop growing at k. The counts and lengths of lists are powers of two.
//
// Problem: a `TopK`.
// Pass:    also threads, and the `source_length` of the lists that it reads.
#pragma once

#include "weft/device/top_k/lists.cuh"

namespace weft::device {

// `lists` holds sorted lists of `length` entries, and each pair of them merges into one of the first `kept`.
// Returns where the entry at `index` goes, or `dropped`. It is found by a binary search in the other list of the pair.
template <class I, class Entry>
DEVICE I merged_index(const Entry* lists, I index, Entry entry, I length, I kept, I dropped) {
  const Entry* other = lists + (index / length ^ 1) * length;
  I ahead = 0;
  for (I step = length / 2; step > 0; step /= 2) ahead += precedes(other[ahead + step - 1], entry) ? step : 0;
  const I place = index % length + ahead + precedes(other[ahead], entry);
  return place < kept ? index / length / 2 * kept + place : dropped;
}

// A block merges the `Count` entries of `tile`, in lists of `Length`, `Rounds` times over.
template <u32 Threads, u32 Count, u32 Length, u32 Longest, int Rounds, class Entry>
DEVICE void merge_rounds(Entry* tile) {
  barrier();
  if constexpr (Rounds > 0) {
    constexpr u32 kept = Length < Longest ? 2 * Length : Length;
    constexpr int slots = (Count + Threads - 1) / Threads;
    Entry entries[slots] = {};
    u32 targets[slots];
    EACH(slot, slots) {
      const u32 index = slot * Threads + thread_index();
      targets[slot] = Count;
      if (index < Count) {
        entries[slot] = tile[index];
        targets[slot] = merged_index(tile, index, entries[slot], Length, kept, Count);
      }
    }
    barrier();
    EACH(slot, slots) {
      if (targets[slot] < Count) tile[targets[slot]] = entries[slot];
    }
    merge_rounds<Threads, Count / Length / 2 * kept, kept, Longest, Rounds - 1>(tile);
  }
}

// Each block merges a tile in shared memory: a part of a long row, or several short rows.
//
// Pass: also `tile_size`, `rounds`, the `source_lists` in a row, and `is_first` if it reads the elements themselves.
template <class Problem, class Pass, class Arguments>
DEVICE void merge_tiles(const Arguments& at) {
  using Entry = typename Problem::Entry;
  constexpr u32 threads = Pass::threads, size = Pass::tile_size;
  constexpr u32 kept = (size / Pass::source_length >> Pass::rounds) * Pass::length;
  constexpr u64 row_entries = u64(Pass::source_lists) * Pass::source_length;
  constexpr u64 row_results = u64(Pass::source_lists >> Pass::rounds) * Pass::length;
  await_earlier_kernels();
  const auto entry_at = [&](u64 index) {
    if constexpr (Pass::is_first) {
      return Problem::entry_at(at, index / row_entries, index % row_entries);
    } else {
      return Problem::template source<Pass>(at)[index];
    }
  };

  SHARED Entry tile[size];
  EACH(slot, int(size / threads)) {
    const u64 index = u64(block_index()) * size + slot * threads + thread_index();
    tile[slot * threads + thread_index()] = index < Problem::rows(at) * row_entries ? entry_at(index) : Entry{};
  }
  merge_rounds<threads, size, Pass::source_length, Pass::length, Pass::rounds>(tile);
  for (u32 place = thread_index(); place < kept; place += threads) {
    const u64 index = u64(block_index()) * kept + place;
    if (index < Problem::rows(at) * row_results) Problem::template put<Pass>(at, index, tile[place]);
  }
}

// One round in the workspace, for lists too long for a tile. Each thread moves one entry.
template <class Problem, class Pass, class Arguments>
DEVICE void merge_lists(const Arguments& at) {
  constexpr u64 dropped = ~0ull;
  await_earlier_kernels();
  const auto* const lists = Problem::template source<Pass>(at);
  const u64 index = u64(block_index()) * Pass::threads + thread_index();
  const u64 target = merged_index<u64>(lists, index, lists[index], Pass::source_length, Pass::length, dropped);
  if (target != dropped) Problem::template put<Pass>(at, target, lists[index]);
}

}  // namespace weft::device
