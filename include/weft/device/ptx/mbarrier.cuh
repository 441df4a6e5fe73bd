// Barriers in shared memory. A phase completes when `count` arrivals, and all the bytes that they announced, have come.
// They need sm_80.
#pragma once

#include "weft/device/ptx/builtins.cuh"

namespace weft::device {

DEVICE void mbarrier_init(unsigned long long* mbarrier, unsigned count) {
  asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_address(mbarrier)), "r"(count) : "memory");
}

DEVICE void mbarrier_arrive(unsigned long long* mbarrier) {
  asm volatile("{ .reg .b64 state; mbarrier.arrive.shared.b64 state, [%0]; }" ::"r"(shared_address(mbarrier))
               : "memory");
}

// Announces `bytes` that TMA will bring. It needs sm_90.
DEVICE void mbarrier_expect_tx(unsigned long long* mbarrier, unsigned bytes) {
  asm volatile("mbarrier.expect_tx.shared.b64 [%0], %1;" ::"r"(shared_address(mbarrier)), "r"(bytes) : "memory");
}

// The same, and then an arrival.
DEVICE void mbarrier_arrive_expect_tx(unsigned long long* mbarrier, unsigned bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(shared_address(mbarrier)), "r"(bytes)
               : "memory");
}

// One arrival, when all of the warp's threads have come.
DEVICE void mbarrier_arrive_as_warp(unsigned long long* mbarrier) {
  warp_barrier();
  if (thread_index() % 32 == 0) mbarrier_arrive(mbarrier);
}

// Waits for a phase of this parity, which is 0 for the first. Until that one completes, a wait for 1 returns at once.
// To debug a dumped kernel that hangs, define WEFT_TRAP_LONG_WAITS.
DEVICE void mbarrier_wait(unsigned long long* mbarrier, unsigned parity) {
#if __CUDA_ARCH__ >= 900
#define POLL "try_wait"
#else
#define POLL "test_wait"
#endif
#ifdef WEFT_TRAP_LONG_WAITS
  const long long start = clock64();
  for (unsigned done = 0; !done;) {
    asm volatile("{ .reg .pred p; mbarrier." POLL ".parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                 : "=r"(done)
                 : "r"(shared_address(mbarrier)), "r"(parity)
                 : "memory");
    if (clock64() - start > 1ll << 31) __trap();
  }
#else
  asm volatile("{ .reg .pred done; again: mbarrier." POLL
               ".parity.shared.b64 done, [%0], %1; @!done bra again; }" ::"r"(shared_address(mbarrier)),
               "r"(parity)
               : "memory");
#endif
#undef POLL
}

}  // namespace weft::device
