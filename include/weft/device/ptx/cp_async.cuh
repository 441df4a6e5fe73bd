// Asynchronous copies from global to shared memory, by single threads. They need sm_80.
#pragma once

#include "weft/device/ptx/builtins.cuh"

namespace weft::device {

// Starts to fill 16 bytes with `bytes` from global memory, and zeros after them.
DEVICE void cp_async_16(void* to, const void* from, int bytes) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from), "r"(bytes)
               : "memory");
}

// The same through L1, for data that the block reads again.
DEVICE void cp_async_16_cached(void* to, const void* from, int bytes) {
  asm volatile("cp.async.ca.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from), "r"(bytes)
               : "memory");
}

DEVICE void cp_async_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits until all but this thread's last `Pending` commits have landed.
template <int Pending>
DEVICE void cp_async_wait() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

DEVICE void cp_async_wait_all() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// Arrives at `mbarrier` when this thread's copies so far have landed.
DEVICE void cp_async_mbarrier_arrive(unsigned long long* mbarrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(shared_address(mbarrier)) : "memory");
}

}  // namespace weft::device
