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
#define DYNAMIC_SHARED(name, bytes) char* const name = machine->dynamic_shared(bytes)
#define KERNEL(name, ...) void name(const Parameter& parameter)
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

template <class T>
DEVICE T shuffle(T value, int lane) {
  return shuffle_xor(value, (lane ^ thread_index()) % 32);
}

DEVICE unsigned ballot(bool holds) {
  static unsigned bits;
  const unsigned own = 1u << thread_index() % 32;
  bits = holds ? bits | own : bits & ~own;
  warp_barrier();
  const unsigned all = bits;
  warp_barrier();
  return all;
}

DEVICE unsigned popcount(unsigned bits) { return __builtin_popcount(bits); }
DEVICE unsigned shuffle_uniform(unsigned value) { return value; }
DEVICE bool elect_one() { return thread_index() % 32 == 0; }

// Only for dynamic shared memory.
DEVICE unsigned shared_address(const void* address) {
  return static_cast<const char*>(address) - machine->dynamic_shared(0);
}

// Where the 16-byte chunk at `address` lies in shared memory under a swizzle of 0, 32, 64 or 128 bytes.
DEVICE unsigned swizzled(unsigned address, unsigned bytes) {
  return bytes == 0 ? address : address ^ (address >> 7 & (bytes / 16 - 1)) << 4;
}

template <class T>
DEVICE T rsqrt(T x) {
  return 1 / sqrt(x);
}

}  // namespace weft::device
