// Copies of boxes by the tensor memory accelerator, through a tensor map of three or four axes. They need sm_90.
//
// One thread starts each. Coordinates are in elements, the innermost first. What lies outside the tensor is read as
// zeros, and is not written. A box in shared memory is aligned to 128 bytes, or to 8 times its swizzle.
#pragma once

#include "weft/device/ptx/builtins.cuh"

namespace weft::device {

DEVICE void prefetch_tensor_map(const void* map) { asm volatile("prefetch.tensormap [%0];" ::"l"(map) : "memory"); }

// Brings a box into L2, which is safe before the wait for earlier kernels.
DEVICE void tma_prefetch(const void* map, int x, int y, int z) {
  asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global [%0, {%1, %2, %3}];" ::"l"(map), "r"(x), "r"(y), "r"(z)
               : "memory");
}

// The whole box counts as bytes that have come to `mbarrier`.
DEVICE void tma_load(void* to, const void* map, int x, int y, int z, unsigned long long* mbarrier) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4}], [%5];" ::
          "r"(shared_address(to)),
      "l"(map), "r"(x), "r"(y), "r"(z), "r"(shared_address(mbarrier))
      : "memory");
}

DEVICE void tma_load(void* to, const void* map, int x, int y, int z, int w, unsigned long long* mbarrier) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4, %5}], "
      "[%6];" ::"r"(shared_address(to)),
      "l"(map), "r"(x), "r"(y), "r"(z), "r"(w), "r"(shared_address(mbarrier))
      : "memory");
}

// The same in each block of the cluster whose rank is a bit of `ranks`.
DEVICE void tma_load_multicast(void* to, const void* map, int x, int y, int z, unsigned long long* mbarrier,
                               unsigned short ranks) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster "
      "[%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(shared_address(to)),
      "l"(map), "r"(x), "r"(y), "r"(z), "r"(shared_address(mbarrier)), "h"(ranks)
      : "memory");
}

DEVICE void tma_store(const void* map, int x, int y, int z, const void* from) {
  asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4];" ::"l"(map), "r"(x),
               "r"(y), "r"(z), "r"(shared_address(from))
               : "memory");
}

DEVICE void tma_store_commit() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

// Waits until all but this thread's last `Pending` commits have read their shared memory.
template <int Pending>
DEVICE void tma_store_wait_read() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Pending) : "memory");
}

}  // namespace weft::device
