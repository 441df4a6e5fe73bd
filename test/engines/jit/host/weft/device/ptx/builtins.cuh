// The host's stand-in for weft/device/ptx/builtins.cuh.
#pragma once

// NOLINTBEGIN(modernize-deprecated-headers): kernels call the overloads of the global namespace.
#include <math.h>
#include <stdint.h>
#include <string.h>
// NOLINTEND(modernize-deprecated-headers)

#include "engines/jit/host/machine.hpp"

extern "C" {
weft::test::Machine* machine;
}

// NOLINTBEGIN(bugprone-macro-parentheses): these declare names.
#define DEVICE inline
#define SHARED static
#define DYNAMIC_SHARED(name, bytes) alignas(1024) static char name[bytes]
#define KERNEL(name, ...) void name(const Arguments& at)
#define EACH(index, count) for (int index = 0; index < (count); ++index)
// NOLINTEND(bugprone-macro-parentheses)

namespace weft::device {

DEVICE unsigned thread_index() { return machine->thread; }
DEVICE unsigned block_index() { return machine->block; }
DEVICE unsigned block_count() { return machine->blocks; }

DEVICE void barrier() { machine->barrier(); }
DEVICE void warp_barrier() { machine->exchange(0, 0); }

template <class T>
DEVICE T shuffle_xor(T value, int mask) {
  uint64_t bits = 0;
  memcpy(&bits, &value, sizeof value);
  bits = machine->exchange(bits, mask);
  memcpy(&value, &bits, sizeof value);
  return value;
}

DEVICE unsigned shuffle_uniform(unsigned value) { return value; }

template <class T>
DEVICE T rsqrt(T x) {
  return 1 / sqrt(x);
}

}  // namespace weft::device
