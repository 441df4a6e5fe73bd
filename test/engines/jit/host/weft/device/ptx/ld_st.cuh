// The host's stand-in for weft/device/ptx/ld_st.cuh.
#pragma once

#include "weft/device/ptx/builtins.cuh"

namespace weft::device {

enum Caching { normal, bypass_l1, evict_first, in_order };

DEVICE void copy_words(void* to, const void* from, const void* global, int count) {
  if (reinterpret_cast<uintptr_t>(global) % (4 * count) != 0) machine->fault("a vector access is misaligned");
  memcpy(to, from, 4 * count);
}
template <Caching, int Count>
DEVICE void read_words(unsigned* w, const void* from) {
  copy_words(w, from, from, Count);
}
template <Caching, int Count>
DEVICE void write_words(void* to, const unsigned* w) {
  copy_words(to, w, to, Count);
}

DEVICE long long read_unchanging_or(const long long* table, int index, long long otherwise) {
  return table != nullptr ? table[index] : otherwise;
}

DEVICE void prefetch(const void*) {}
DEVICE void prefetch_to_l1(const void*) {}

}  // namespace weft::device
