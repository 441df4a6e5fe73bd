// Attention over a cache, for sequences of any lengths. A block stays on its multiprocessor and takes item after item.
// No block waits for another: a kernel before this one may list the items, and one after it merge the splits.
//
// Config, besides what block.cuh and loader.cuh list:
//   moves_registers, consumer_registers, helper_registers
#pragma once

#include "weft/device/attention/idle_rows.cuh"
#include "weft/device/attention/persistent/consumer.cuh"
#include "weft/device/attention/persistent/merge.cuh"
#include "weft/device/attention/persistent/widener.cuh"
#include "weft/device/ptx/setmaxnreg.cuh"

namespace weft::device::attention::persistent {

template <class Problem, class Config>
DEVICE void init_barriers(Shared<Problem, Config>& shared) {
  using OwnLoader = Loader<Problem, Config>;
  constexpr bool widens = Shared<Problem, Config>::widens;
  constexpr u32 consumer_warps = 4 * Config::consumers, widened = Widener<Problem, Config>::arrivals;
  shared.items.init(1, consumer_warps + (widens ? 8 : 4));
  shared.queries.init(128, consumer_warps);
  shared.first.init(widens ? widened : OwnLoader::key_arrivals, consumer_warps);
  if constexpr (!Config::values_in_keys)
    shared.second.init(widens ? widened : OwnLoader::value_arrivals, consumer_warps);
  if constexpr (widens) shared.staged.init(OwnLoader::key_arrivals, Widener<Problem, Config>::releases);
  if constexpr (Shared<Problem, Config>::takes_thin_strips) shared.shares.init(thin_warps - 1, 1);
  if constexpr (Config::is_wide) shared.handover.init(4, 4);
  if constexpr (Config::box > 0) fence_proxy_async();
  barrier();
}

template <class Problem, class Config>
DEVICE void persistent_attention(const typename Problem::Arguments& at) {
  using OwnShared = Shared<Problem, Config>;
  static_assert(sizeof(OwnShared) <= Config::shared_bytes);
  DYNAMIC_SHARED(memory, Config::shared_bytes);
  auto& shared = *reinterpret_cast<OwnShared*>(memory);
  init_barriers(shared);
  if constexpr (Config::box > 0) {
    if (thread_index() < 2) prefetch_tensor_map(&Config::map(at, thread_index()));
  }

  await_earlier_kernels();
  const u32 warpgroup = shuffle_uniform(thread_index() / 128);
  if (warpgroup < Config::consumers) {
    if constexpr (Config::moves_registers) setmaxnreg_inc<Config::consumer_registers>();
    if constexpr (Problem::clears_idle_rows) {  // while the first tiles are on their way
      clear_idle_rows<Problem>(at, thread_index() / 32 * Config::blocks + block_index(),
                               4 * Config::consumers * Config::blocks);
    }
    Consumer<Problem, Config>(shared, warpgroup).run(at);
  } else if (!OwnShared::widens || warpgroup == Config::consumers) {
    if constexpr (Config::moves_registers) setmaxnreg_dec<Config::helper_registers>();
    Loader<Problem, Config>(at, shared).run();
  } else if constexpr (OwnShared::widens) {
    if constexpr (Config::moves_registers) setmaxnreg_dec<Config::helper_registers>();
    Widener<Problem, Config>(shared).run(at);
  }
}

}  // namespace weft::device::attention::persistent
