// The host's stand-in for weft/device/ptx/grid_barrier.cuh.
#pragma once

#include "weft/device/ptx/builtins.cuh"

namespace weft::device {

DEVICE void arrive(unsigned long long* count) { *count += machine->thread == 0; }
DEVICE void await_arrivals(const unsigned long long* count, unsigned long long wanted) {
  while (*count < wanted) machine->stall();
  barrier();
}

}  // namespace weft::device
