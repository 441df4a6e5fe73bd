// Relaxed atomic operations on a word of shared memory.
#pragma once

#include "weft/device/ptx/builtins.cuh"

namespace weft::device {

// In global or shared memory. It returns the old value, and orders no other access.
DEVICE unsigned atomic_add(unsigned* word, unsigned addend) { return atomicAdd(word, addend); }

DEVICE void atomic_min(unsigned* word, unsigned value) { atomicMin(word, value); }
DEVICE unsigned atomic_load(const unsigned* word) { return *static_cast<const volatile unsigned*>(word); }

}  // namespace weft::device
