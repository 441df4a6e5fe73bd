// How the blocks that split a chain's head get each other's columns of its result.
#pragma once

#include "weft/device/chain/layers.cuh"

namespace weft::device {

// A thread sends its `Words` to the thread with the same index in each other block. It happens once in a block's life.
template <int Splits, int Words>
struct WarpInbox {
  static_assert(Words % 4 == 0);

  // `all` gets the words of each block, by rank. `arrived` is the warp's own mbarrier, for one arrival.
  DEVICE void gather(const u32* own, u32* all, u64* arrived) {
    const u32 lane = thread_index() % 32, rank = cluster_rank();
    EACH(distance, Splits - 1) {
      const u32 other = (rank + 1 + distance) % Splits;
      EACH(vector, Words / 4) {
        Lanes<i32, 4> words;
        EACH(i, 4) words[i] = i32(own[4 * vector + i]);
        st_async_v4(&parcels[rank - (rank > other)][vector][lane], other, &words.lane[0], arrived);
      }
    }
    if (lane == 0) mbarrier_arrive_expect_tx(arrived, sizeof parcels);
    mbarrier_wait(arrived, 0);
    EACH(split, Splits)
      EACH(vector, Words / 4) {
        const Lanes<u32, 4> words = parcels[minimum<u32>(split - (u32(split) > rank), Splits - 2)][vector][lane];
        EACH(i, 4) all[split * Words + 4 * vector + i] = u32(split) == rank ? own[4 * vector + i] : words[i];
      }
  }

  Lanes<u32, 4> parcels[Splits - 1][Words / 4][32];
};

}  // namespace weft::device
