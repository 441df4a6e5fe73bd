// The warpgroup that turns tiles of 8-bit floats into the queries' type, which holds them exactly.
#pragma once

#include "weft/device/attention/persistent/loader.cuh"

namespace weft::device::attention::persistent {

template <class Problem, class Config>
class Widener {
  using OwnShared = Shared<Problem, Config>;
  using Half = typename Problem::Q::Element;

 public:
  static constexpr u32 arrivals = 4;
  // Of a staged tile. They are as many whether the widener has read it or the consumers.
  static constexpr u32 releases = OwnShared::takes_thin_strips ? thin_warps : arrivals;

  DEVICE explicit Widener(OwnShared& shared) : shared_(shared) {}

  // It also loads the queries. So the loader runs ahead while the consumers finish an item.
  DEVICE void run(const typename Problem::Arguments& at) {
    RingPosition<2> next_slot;
    bool follows_thin = false;
    for_each_item(at, shared_, [&](const Block<Problem, Config>& block) {
      next_slot.advance();
      const bool is_thin = block.is_thin();
      if (is_thin) {
        load_queries(block, query_position_);
      } else if (shuffle_uniform(block.item.has_tiles())) {
        // A thin strip has both the staged tiles and the ring of keys until its slot is free.
        if (follows_thin) shared_.items.acquire(next_slot);
        widen_item(block);
      }
      follows_thin = is_thin;
    });
    cp_async_wait_all();
  }

 private:
  using Chunk = Lanes<u32, 4>;

  DEVICE void widen_item(const Block<Problem, Config>& block) {
    source_ = block.first_staged();
    bool is_last = false;
#pragma unroll 1
    for (bool is_first = true; !is_last; is_first = false) {
      shared_.staged.wait(source_);
      shared_.first.acquire(target_);
      is_last = shuffle_uniform(shared_.staged_headers[source_.stage].is_last);
      if (thread_index() % 128 == 0) shared_.headers[target_.stage] = shared_.staged_headers[source_.stage];
      widen<typename Problem::K>(shared_.first);
      if constexpr (!Config::values_in_keys) {
        shared_.staged.wait(source_);
        shared_.second.acquire(target_);
        widen<typename Problem::V>(shared_.second);
      }
      target_.advance();
      if (is_first) load_queries(block, query_position_);
    }
  }

  template <class Fp8, bool AssumesFinite>
  static DEVICE Chunk widened(u32 low, u32 high) {
    Chunk halves;
    EACH(pair, 4) {
      const u32 four = pair < 2 ? low : high;
      halves[pair] = AssumesFinite ? finite_pair_to_bf16<Fp8>(four, pair % 2 * 2, pair % 2 * 2 + 1)
                                   : widen_pair<Half, Fp8>(four >> pair % 2 * 16);
    }
    return halves;
  }

  // Neighbouring threads take neighbouring rows, which the swizzle spreads over the banks. The zeros that fill the last
  // panel are widened too. Returns whether the thread's elements are all finite.
  template <class Tensor, bool AssumesFinite>
  static DEVICE bool widen_panel(char* target, const char* source, u32 panel) {
    using Tile = SharedTile<Config::width, Tensor::size>;
    using Fp8 = typename Tensor::Element;
    constexpr int sharers = 128 / Config::width, batch = 4 / sharers;
    const u32 row = thread_index() % Config::width, first = thread_index() % 128 / Config::width * batch;
    Chunk bytes[batch];
    EACH(i, batch) bytes[i] = *reinterpret_cast<const Chunk*>(source + Tile::offset(row, 4 * panel + first + i));
    u32 flags = 0;
    EACH(i, 2 * batch) {
      const u32 low = bytes[i / 2][i % 2 * 2], high = bytes[i / 2][i % 2 * 2 + 1];
      flags |= flag_non_finite<Fp8>(low);
      flags |= flag_non_finite<Fp8>(high);
      *reinterpret_cast<Chunk*>(target + Tile::offset(row, 8 * panel + 2 * first + i)) =
          widened<Fp8, AssumesFinite>(low, high);
    }
    return (flags & 0x80808080) == 0;
  }

  // The GPU has no conversion to bf16. The quick substitute takes finite numbers, so a thread with others starts over.
  template <class Tensor, class Ring>
  DEVICE void widen(Ring& ring) {
    constexpr int panels = SharedTile<Config::width, Tensor::size>::panels;
    constexpr bool assumes_finite = same<Half, bf16>;
    const char* source = shared_.staged[source_].bytes;
    char* target = ring[target_].bytes;
    bool is_finite = true;
    EACH(panel, panels) is_finite &= widen_panel<Tensor, assumes_finite>(target, source, panel);
    if (assumes_finite && !is_finite) {
#pragma unroll 1
      for (int panel = 0; panel < panels; ++panel) widen_panel<Tensor, false>(target, source, panel);
    }
    Block<Problem, Config>::Products::fence_tiles();
    mbarrier_arrive_as_warp(ring.full(target_));
    EACH(i, int(releases / arrivals)) shared_.staged.release(source_);
    source_.advance();
  }

  OwnShared& shared_;
  RingPosition<OwnShared::staged_tiles> source_;
  RingPosition<Config::stages> target_;
  RingPosition<1> query_position_;
};

}  // namespace weft::device::attention::persistent
