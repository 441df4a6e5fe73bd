// A barrier among the blocks of a cooperative launch, on a counter in global memory.
#pragma once

#include "weft/device/ptx/builtins.cuh"

namespace weft::device {

// A block arrives after a barrier, and whoever counts it sees its writes.
DEVICE void arrive(unsigned long long* count) {
  if (threadIdx.x == 0) asm volatile("red.release.gpu.global.add.u64 [%0], 1;" ::"l"(count) : "memory");
}
DEVICE void await_arrivals(const unsigned long long* count, unsigned long long wanted) {
  for (unsigned long long seen = 0; threadIdx.x == 0 && seen < wanted;) {
    asm volatile("ld.acquire.gpu.global.u64 %0, [%1];" : "=l"(seen) : "l"(count) : "memory");
  }
  __syncthreads();
}

}  // namespace weft::device
