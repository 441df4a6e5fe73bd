// Copies of pixels by the tensor memory accelerator, through a tensor map in im2col mode. They need sm_90.
#pragma once

#include "weft/device/ptx/builtins.cuh"

namespace weft::device {

// One thread starts it. It walks the map's windows from the one that starts at `origin` in `sample`, on into the next
// rows and samples. From each it copies the pixel `shift` after its start, from `channel` on. What lies outside the
// tensor is read as zeros, and counts as bytes that have come to `mbarrier`. Positions have the outermost axis first.
template <int Rank>
DEVICE void tma_load_im2col(void* to, const void* map, int sample, const int (&origin)[Rank],
                            const unsigned short (&shift)[Rank], int channel, unsigned long long* mbarrier) {
  const unsigned target = shared_address(to), signal = shared_address(mbarrier);
  if constexpr (Rank == 1) {
    asm volatile(
        "cp.async.bulk.tensor.3d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes "
        "[%0], [%1, {%3, %4, %5}], [%2], {%6};" ::"r"(target),
        "l"(map), "r"(signal), "r"(channel), "r"(origin[0]), "r"(sample), "h"(shift[0])
        : "memory");
  } else if constexpr (Rank == 2) {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes "
        "[%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};" ::"r"(target),
        "l"(map), "r"(signal), "r"(channel), "r"(origin[1]), "r"(origin[0]), "r"(sample), "h"(shift[1]), "h"(shift[0])
        : "memory");
  } else {
    asm volatile(
        "cp.async.bulk.tensor.5d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes "
        "[%0], [%1, {%3, %4, %5, %6, %7}], [%2], {%8, %9, %10};" ::"r"(target),
        "l"(map), "r"(signal), "r"(channel), "r"(origin[2]), "r"(origin[1]), "r"(origin[0]), "r"(sample), "h"(shift[2]),
        "h"(shift[1]), "h"(shift[0])
        : "memory");
  }
}

}  // namespace weft::device
