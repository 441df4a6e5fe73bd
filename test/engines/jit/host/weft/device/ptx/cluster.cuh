// The host's stand-in for weft/device/ptx/cluster.cuh.
#pragma once

#include "weft/device/ptx/mbarrier.cuh"

namespace weft::device {

DEVICE unsigned cluster_rank() { return block_index() % machine->cluster; }
DEVICE void cluster_barrier() { machine->cluster_barrier(); }
DEVICE void cluster_barrier_relaxed() { cluster_barrier(); }

DEVICE char* remote(const void* address, unsigned rank) { return machine->peer_shared(rank) + shared_address(address); }

DEVICE void mbarrier_arrive_remote(unsigned long long* mbarrier, unsigned rank) {
  HostMbarrier::at(remote(mbarrier, rank)).update(1, 0);
}
template <class T>
DEVICE T ld_remote(const T* address, unsigned rank) {
  return *reinterpret_cast<const T*>(remote(address, rank));
}
DEVICE void st_async_v4(void* address, unsigned rank, const void* values, unsigned long long* mbarrier) {
  memcpy(remote(address, rank), values, 16);
  HostMbarrier::at(remote(mbarrier, rank)).update(0, -16);
}

}  // namespace weft::device
