// The host's stand-in for weft/device/ptx/mbarrier.cuh.
#pragma once

#include "weft/device/ptx/builtins.cuh"

namespace weft::device {

struct HostMbarrier {
  uint16_t count;
  uint16_t pending;
  int bytes : 31;  // announced and not yet come; negative if they came first
  unsigned phase : 1;

  static HostMbarrier& at(void* mbarrier) { return *static_cast<HostMbarrier*>(mbarrier); }

  void update(int arrivals, int more_bytes) {
    if (arrivals > pending) machine->fault("an mbarrier gets too many arrivals");
    pending -= arrivals;
    bytes += more_bytes;
    ++machine->arrivals;
    if (pending == 0 && bytes == 0) pending = count, phase ^= 1;
  }
};

DEVICE void mbarrier_init(unsigned long long* mbarrier, unsigned count) {
  HostMbarrier::at(mbarrier) = {uint16_t(count), uint16_t(count), 0, 0};
}
DEVICE void mbarrier_arrive(unsigned long long* mbarrier) { HostMbarrier::at(mbarrier).update(1, 0); }
DEVICE void mbarrier_expect_tx(unsigned long long* mbarrier, unsigned bytes) {
  HostMbarrier::at(mbarrier).update(0, bytes);
}
DEVICE void mbarrier_arrive_expect_tx(unsigned long long* mbarrier, unsigned bytes) {
  HostMbarrier::at(mbarrier).update(1, bytes);
}
DEVICE void mbarrier_arrive_as_warp(unsigned long long* mbarrier) {
  warp_barrier();
  if (thread_index() % 32 == 0) mbarrier_arrive(mbarrier);
}

// The lanes look together, and none goes on to change the mbarrier before all have.
DEVICE void mbarrier_wait(unsigned long long* mbarrier, unsigned parity) {
  for (warp_barrier(); HostMbarrier::at(mbarrier).phase == parity;) machine->stall();
  warp_barrier();
}

}  // namespace weft::device
