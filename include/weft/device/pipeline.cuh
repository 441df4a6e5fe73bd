// The ring of stages in shared memory by which producer warps feed consumer warps.
//
//   producer:  fill(ring.acquire(position)), arrive at ring.full(position), position.advance() ... ring.drain(position)
//   consumer:  use(ring.wait(position)), ring.release(position), position.advance()
#pragma once

#include "weft/device/ptx/cluster.cuh"
#include "weft/device/ptx/mbarrier.cuh"
#include "weft/device/types.cuh"

namespace weft::device {

// Each thread keeps its own.
template <int Stages>
struct RingPosition {
  u32 stage = 0, phase = 0;

  DEVICE void advance() {
    if (++stage == Stages) stage = 0, phase ^= 1;
  }
  DEVICE void skip(u32 count) {
    phase ^= (stage + count) / Stages % 2;
    stage = (stage + count) % Stages;
  }
};

// `Peers` blocks of neighbouring ranks in a cluster multicast into each other's rings. A stage is then empty only when
// the consumers of all of them have released it. Whole warps call the functions.
template <class Stage, int Stages, int Peers = 1>
class Pipeline {
 public:
  using Position = RingPosition<Stages>;

  // All threads call it, and then meet at a barrier of the block or, with peers, of the cluster.
  DEVICE void init(u32 producer_arrivals, u32 consumer_warps) {
    if (thread_index() != 0) return;
    EACH(stage, Stages) {
      mbarrier_init(&full_[stage], producer_arrivals);
      mbarrier_init(&empty_[stage], consumer_warps * Peers);
    }
  }

  DEVICE Stage& acquire(Position position) {
    mbarrier_wait(&empty_[position.stage], position.phase ^ 1);
    return stages_[position.stage];
  }

  DEVICE u64* full(Position position) { return &full_[position.stage]; }

  // A block may not end while its peers can still signal it, so a producer waits for the last releases.
  DEVICE void drain(Position position) {
    if constexpr (Peers > 1) {
      for (int stage = 0; stage < Stages; ++stage, position.advance()) acquire(position);
    }
  }

  DEVICE Stage& wait(Position position) {
    mbarrier_wait(&full_[position.stage], position.phase);
    return stages_[position.stage];
  }

  // A stage that the thread has waited for.
  DEVICE Stage& operator[](Position position) { return stages_[position.stage]; }

  DEVICE void release(Position position) {
    if constexpr (Peers == 1) {
      mbarrier_arrive_as_warp(&empty_[position.stage]);
    } else {
      const u32 lane = thread_index() % 32;
      warp_barrier();
      if (lane < Peers) mbarrier_arrive_remote(&empty_[position.stage], cluster_rank() / Peers * Peers + lane);
    }
  }

  // The memory of all stages, for other uses once the last has been consumed.
  DEVICE void* memory() { return stages_; }

 private:
  Stage stages_[Stages];
  u64 full_[Stages];
  u64 empty_[Stages];
};

}  // namespace weft::device
