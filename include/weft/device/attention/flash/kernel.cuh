// Attention on tensor cores, for 16-bit data. No sum is shared between blocks, so results repeat bit for bit.
#pragma once

#include "weft/device/attention/flash/producer.cuh"
#include "weft/device/ptx/setmaxnreg.cuh"

namespace weft::device::attention::flash {

// Config: see block.cuh. Pass: `Forward` or a `Backward`.
template <class Problem, class Config, class Pass>
DEVICE void flash_attention(const typename Problem::Arguments& at) {
  using OwnBlock = Block<Problem, Config>;
  constexpr u32 consumer_warps = 4 * Config::consumers;
  constexpr bool moves_registers = Config::consumers > 1;

  DYNAMIC_SHARED(memory, Config::shared_bytes);
  auto& shared = *reinterpret_cast<typename OwnBlock::Shared*>(memory);
  // Each producer thread arrives for its copies, and each producer warp for the header.
  shared.first.init(producer_threads + producer_threads / 32, consumer_warps);
  shared.second.init(producer_threads, consumer_warps);
  if (thread_index() < Config::consumers) mbarrier_init(&shared.turns[thread_index()], 4);
  if constexpr (Config::uses_tma) fence_proxy_async();
  barrier();

  await_earlier_kernels();
  const OwnBlock block = OwnBlock::of(at, block_index(), shared);
  if (!block.outer.has(0)) return;
  const u32 warpgroup = shuffle_uniform(thread_index() / 128);
  if (warpgroup == Config::consumers) {
    if constexpr (moves_registers) setmaxnreg_dec<Config::producer_registers>();
    Producer<OwnBlock>(block).run();
  } else {
    if constexpr (moves_registers) setmaxnreg_inc<Config::consumer_registers>();
    Pass::consume(block, warpgroup);
  }
}

}  // namespace weft::device::attention::flash
