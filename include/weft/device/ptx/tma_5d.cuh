// The loads of tma.cuh, through a tensor map of five axes. A box starts at 0 on all but the first and the last.
#pragma once

#include "weft/device/ptx/builtins.cuh"

namespace weft::device {

DEVICE void tma_prefetch_5d(const void* map, int first, int last) {
  asm volatile("cp.async.bulk.prefetch.tensor.5d.L2.global [%0, {%1, %3, %3, %3, %2}];" ::"l"(map), "r"(first),
               "r"(last), "r"(0)
               : "memory");
}

DEVICE void tma_load_5d(void* to, const void* map, int first, int last, unsigned long long* mbarrier) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %5, %5, %5, %3}], "
      "[%4];" ::"r"(shared_address(to)),
      "l"(map), "r"(first), "r"(last), "r"(shared_address(mbarrier)), "r"(0)
      : "memory");
}

DEVICE void tma_load_5d_multicast(void* to, const void* map, int first, int last, unsigned long long* mbarrier,
                                  unsigned short ranks) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster "
      "[%0], [%1, {%2, %5, %5, %5, %3}], [%4], %6;" ::"r"(shared_address(to)),
      "l"(map), "r"(first), "r"(last), "r"(shared_address(mbarrier)), "r"(0), "h"(ranks)
      : "memory");
}

}  // namespace weft::device
