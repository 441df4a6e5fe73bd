// Reductions across the threads of a block.
#pragma once

#include "weft/device/vector.cuh"

namespace weft::device {

// Joins `value` over teams of `Members` threads that lie `Stride` apart, and gives all members the same result.
// A team that spans warps goes through `scratch`, which the next call must not use.
template <int Members, int Stride, auto Join, class T, int Width>
DEVICE void all_reduce(Lanes<T, Width>& value, void* scratch) {
  constexpr u32 span = Members * Stride;
  EACH(bit, 5) {
    const u32 distance = 1u << bit;
    if (distance < Stride || distance >= span) continue;
    EACH(i, Width) value[i] = Join(value[i], shuffle_xor(value[i], distance));
  }
  if constexpr (Members > 1 && span > 32) {
    constexpr u32 teams = Stride < 32 ? Stride : 32;  // in one warp
    constexpr u32 step = Stride < 32 ? 32 : Stride;   // from a member to the next in another warp
    const u32 thread = thread_index();
    const u32 first = thread / span * span + thread % Stride;
    Lanes<T, Width>* partial = static_cast<Lanes<T, Width>*>(scratch);
    if (thread % 32 < teams) partial[thread / 32 * teams + thread % teams] = value;
    barrier();
    partial += first / 32 * teams + first % teams;
    value = partial[0];
    EACH(k, int(span / step) - 1) {
      const Lanes<T, Width> other = partial[(k + 1) * (step / 32 * teams)];
      EACH(i, Width) value[i] = Join(value[i], other[i]);
    }
  }
}

}  // namespace weft::device
