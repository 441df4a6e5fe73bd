// Adds up the sums of the blocks of a cluster that divide k, through their shared memory. Each makes only one tile.
//
// Warp w of the split w % splits collects that warp's sums, and adds them in a fixed order. So results repeat bit for
// bit. The others send theirs and are done. They send to an inbox if the block has room for one, and else to the
// memory of its ring, for which all must first have finished with that.
#pragma once

#include "weft/device/kernel.cuh"
#include "weft/device/ptx/cluster.cuh"
#include "weft/device/ptx/mbarrier.cuh"

namespace weft::device {

// Config: see gemm.cuh. A thread has `Count` sums of each slab.
template <class Config, class Sum, int Count>
class SplitSums {
  static constexpr int splits = Config::splits, peers = Config::cluster_m * Config::cluster_n, vectors = Count / 4;
  using Parcel = Lanes<Sum, 4>[Config::slabs][vectors][32];

 public:
  static constexpr int bytes = (4 * Config::consumers + splits - 1) / splits * (splits - 1) * sizeof(Parcel);

  static DEVICE bool collects(u32 warp) {
    if constexpr (splits == 1) {
      return true;
    } else {
      return cluster_rank() / peers == warp % splits;
    }
  }

  // All threads of the block call it, once they no longer use the ring.
  static DEVICE void await_rings() {
    if constexpr (splits > 1 && !Config::has_inbox) cluster_barrier_relaxed();
  }

  // `arrived` is the warp's own mbarrier, for one arrival.
  static DEVICE void add(Sum (&sums)[Config::slabs][Count], char* inbox, u64* arrived, u32 warp) {
    Parcel* const parcels = reinterpret_cast<Parcel*>(inbox) + warp / splits * (splits - 1);
    const u32 lane = thread_index() % 32, split = cluster_rank() / peers, owner = warp % splits;
    if (split != owner) {
      EACH(slab, Config::slabs)
        EACH(vector, vectors) {
          st_async_v4(&parcels[split - (split > owner)][slab][vector][lane], owner * peers + cluster_rank() % peers,
                      sums[slab] + 4 * vector, arrived);
        }
      return;
    }
    if (lane == 0) mbarrier_arrive_expect_tx(arrived, (splits - 1) * sizeof(Parcel));
    mbarrier_wait(arrived, 0);
    constexpr int unrolled = Config::slabs * Count <= 32 ? splits : 1;
#pragma unroll(unrolled)
    for (int other = 0; other < splits - 1; ++other) {
      EACH(slab, Config::slabs)
        EACH(vector, vectors) {
          const Lanes<Sum, 4> part = parcels[other][slab][vector][lane];
          EACH(i, 4) sums[slab][4 * vector + i] += part[i];
        }
    }
  }
};

}  // namespace weft::device
