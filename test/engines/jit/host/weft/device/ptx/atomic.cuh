// The host's stand-in for weft/device/ptx/atomic.cuh. Only one thread runs at a time.
#pragma once

#include "weft/device/ptx/builtins.cuh"

namespace weft::device {

DEVICE unsigned atomic_add(unsigned* word, unsigned addend) { return (*word += addend) - addend; }
DEVICE void atomic_min(unsigned* word, unsigned value) { *word = value < *word ? value : *word; }
DEVICE unsigned atomic_load(const unsigned* word) { return *word; }

}  // namespace weft::device
