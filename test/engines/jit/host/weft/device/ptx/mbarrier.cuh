// The host's stand-in for weft/device/ptx/mbarrier.cuh.
#pragma once

#include "weft/device/ptx/builtins.cuh"

namespace weft::device {

// It holds the count that completes a phase in its upper half, and the arrivals so far in its lower.
DEVICE void mbarrier_init(unsigned long long* mbarrier, unsigned count) { *mbarrier = uint64_t(count) << 32; }
DEVICE void mbarrier_arrive(unsigned long long* mbarrier) { ++*mbarrier, ++machine->arrivals; }
DEVICE void mbarrier_arrive_as_warp(unsigned long long* mbarrier) {
  if (thread_index() % 32 == 0) mbarrier_arrive(mbarrier);
}
DEVICE void mbarrier_wait(unsigned long long* mbarrier, unsigned parity) {
  while (uint32_t(*mbarrier) / (*mbarrier >> 32) % 2 == parity) machine->yield();
}

}  // namespace weft::device
