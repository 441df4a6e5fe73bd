// The host's stand-in for weft/device/ptx/cp_async.cuh.
#pragma once

#include "weft/device/ptx/mbarrier.cuh"

namespace weft::device {

DEVICE void cp_async_16(void* to, const void* from, int bytes) {
  if (bytes > 0 && reinterpret_cast<uintptr_t>(from) % 16 != 0) machine->fault("a vector access is misaligned");
  memcpy(memset(to, 0, 16), from, bytes);
}
DEVICE void cp_async_16_cached(void* to, const void* from, int bytes) { cp_async_16(to, from, bytes); }
DEVICE void cp_async_commit() {}
template <int>
DEVICE void cp_async_wait() {}
DEVICE void cp_async_wait_all() {}
DEVICE void cp_async_mbarrier_arrive(unsigned long long* mbarrier) { mbarrier_arrive(mbarrier); }

}  // namespace weft::device
