// Loads and stores in global memory.
#pragma once

#include "weft/device/ptx/builtins.cuh"

namespace weft::device {

// No access to a tensor is marked read-only (ld.global.nc), since the compiler may move those above the wait.
enum Caching { normal, bypass_l1, evict_first, in_order };

template <int Count>
struct alignas(4 * Count) Words {
  unsigned word[Count];
};

template <Caching Hint, int Count>
DEVICE void read_words(unsigned* w, const void* from) {
  if constexpr (Count == 4 && Hint == bypass_l1) {
    asm volatile("ld.global.L1::no_allocate.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3])
                 : "l"(from)
                 : "memory");
  } else if constexpr (Count == 4 && Hint == evict_first) {
    asm volatile("ld.global.cs.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3])
                 : "l"(from)
                 : "memory");
  } else if constexpr (Count == 4 && Hint == in_order) {
    asm volatile("ld.relaxed.cta.global.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3])
                 : "l"(from)
                 : "memory");
  } else if constexpr (Count == 4) {
    asm volatile("ld.global.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3])
                 : "l"(from)
                 : "memory");
  } else {
    const Words<Count> words = *static_cast<const Words<Count>*>(from);
    EACH(k, Count) w[k] = words.word[k];
  }
}

template <Caching Hint, int Count>
DEVICE void write_words(void* to, const unsigned* w) {
  if constexpr (Count == 4 && Hint == evict_first) {
    asm volatile("st.global.cs.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(w[0]), "r"(w[1]), "r"(w[2]), "r"(w[3])
                 : "memory");
  } else if constexpr (Count == 4) {
    asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(w[0]), "r"(w[1]), "r"(w[2]), "r"(w[3])
                 : "memory");
  } else {
    Words<Count> words;
    EACH(k, Count) words.word[k] = w[k];
    *static_cast<Words<Count>*>(to) = words;
  }
}

// table[index], or `otherwise` if there is no table. It is dropped if its result is not used.
DEVICE long long read_unchanging_or(const long long* table, int index, long long otherwise) {
  asm("{ .reg .pred p; setp.ne.u64 p, %1, 0; @p ld.global.nc.s64 %0, [%2]; }"
      : "+l"(otherwise)
      : "l"(table), "l"(table + index));
  return otherwise;
}

// Brings memory into L2, which all writes go through. So this alone is safe before the wait.
DEVICE void prefetch(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

// Brings 32 bytes into L1, which no other kernel's writes reach.
DEVICE void prefetch_to_l1(const void* address) { asm volatile("prefetch.global.L1 [%0];" ::"l"(address) : "memory"); }

}  // namespace weft::device
