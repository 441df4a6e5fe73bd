// The blocks of a cluster, and each other's shared memory. They need sm_90.
#pragma once

#include "weft/device/ptx/builtins.cuh"

namespace weft::device {

DEVICE unsigned cluster_rank() {
  unsigned rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}

// Among all threads of the cluster. It orders their accesses to shared memory.
DEVICE void cluster_barrier() {
  warp_barrier();
  asm volatile("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;" ::: "memory");
}

// A quicker one, which orders only the setting up of mbarriers.
DEVICE void cluster_barrier_relaxed() {
  warp_barrier();
  asm volatile(
      "fence.mbarrier_init.release.cluster; barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;" ::
          : "memory");
}

// Where the block `rank` has what this one has at `address`. That block must not have ended.
DEVICE unsigned mapa(const void* address, unsigned rank) {
  unsigned remote;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(shared_address(address)), "r"(rank));
  return remote;
}

DEVICE void mbarrier_arrive_remote(unsigned long long* mbarrier, unsigned rank) {
  asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(mapa(mbarrier, rank)) : "memory");
}

DEVICE unsigned ld_remote(const unsigned* address, unsigned rank) {
  unsigned value;
  asm volatile("ld.shared::cluster.u32 %0, [%1];" : "=r"(value) : "r"(mapa(address, rank)) : "memory");
  return value;
}
DEVICE unsigned long long ld_remote(const unsigned long long* address, unsigned rank) {
  unsigned long long value;
  asm volatile("ld.shared::cluster.u64 %0, [%1];" : "=l"(value) : "r"(mapa(address, rank)) : "memory");
  return value;
}

// Sends 16 bytes to the block `rank`, where they count as bytes that have come to `mbarrier`.
DEVICE void st_async_v4(void* address, unsigned rank, const int* values, unsigned long long* mbarrier) {
  asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.s32 [%0], {%1, %2, %3, %4}, [%5];" ::"r"(
                   mapa(address, rank)),
               "r"(values[0]), "r"(values[1]), "r"(values[2]), "r"(values[3]), "r"(mapa(mbarrier, rank))
               : "memory");
}
DEVICE void st_async_v4(void* address, unsigned rank, const float* values, unsigned long long* mbarrier) {
  asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%1, %2, %3, %4}, [%5];" ::"r"(
                   mapa(address, rank)),
               "f"(values[0]), "f"(values[1]), "f"(values[2]), "f"(values[3]), "r"(mapa(mbarrier, rank))
               : "memory");
}

}  // namespace weft::device
