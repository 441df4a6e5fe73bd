// The sum or the mean of each channel of a convolution's result, as a squeeze-and-excitation block takes it. Where a
// sample has several tiles, a second launch adds up their parts in a fixed order.
#pragma once

#include "weft/device/window/window.cuh"

namespace weft::device {

struct NoTotals {
  static constexpr bool exist = false;
};

// Config:    as for `GroupedConvolution`.
// Pointwise: a functor of {sample, 0, 0, channel} and width 1 that is given the total.
template <class Config, class Pointwise, bool IsMean, bool HasOneTile>
struct ChannelTotals {
  using Index = typename Config::Index;
  static constexpr bool exist = true;

  // `tile` counts through all samples.
  template <class Arguments>
  static DEVICE void put(const Arguments& at, Index tile, Index channel, f32 part) {
    if constexpr (HasOneTile) {
      finish(at, tile, channel, part);
    } else {
      parts(at)[u64(tile) * Config::channels + channel] = part;
    }
  }

  // The second launch. A block of 8 warps takes 32 channels of a sample.
  template <class Arguments>
  static DEVICE void join(const Arguments& at) {
    constexpr u32 warps = 8, blocks = (Config::channels + 31) / 32;
    DYNAMIC_SHARED(scratch, 32 * warps * sizeof(f32));
    const Index tiles = Config::tiles(at).sizes[1] * Config::tiles(at).sizes[2];
    const Index sample = block_index() / blocks, channel = block_index() % blocks * 32 + thread_index() % 32;
    await_earlier_kernels();
    Lanes<f32, 1> sum = {};
#pragma unroll 8
    for (Index tile = thread_index() / 32; tile < tiles && channel < Config::channels; tile += warps)
      sum[0] += parts(at)[u64(sample * tiles + tile) * Config::channels + channel];
    all_reduce<warps, 32, plus>(sum, scratch);
    if (thread_index() < 32 && channel < Config::channels) finish(at, sample, channel, sum[0]);
  }

 private:
  static DEVICE f32 plus(f32 a, f32 b) { return a + b; }

  template <class Arguments>
  static DEVICE f32* parts(const Arguments& at) {
    return reinterpret_cast<f32*>(at.workspace);
  }

  template <class Arguments>
  static DEVICE void finish(const Arguments& at, Index sample, Index channel, f32 sum) {
    const Lanes<f32, 1> total = {IsMean ? mean_of(sum, f32(Config::Y::output(at) * Config::X::output(at))) : sum};
    evaluate<Pointwise>(at, Point<Index, 4>{sample, 0, 0, channel}, 1, tuple_of(total));
  }
};

}  // namespace weft::device
