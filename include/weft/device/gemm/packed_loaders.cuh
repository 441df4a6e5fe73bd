// The loaders of a matmul by a packed weight. Its stages may be deeper than 64, so that a row's bytes fill a line.
#pragma once

#include "weft/device/gemm/loaders.cuh"
#include "weft/device/gemm/packed_weight.cuh"

namespace weft::device {

// The 16-bit factor, as one tile after another for each 64 of k.
template <class Config, class Loader>
class DeepLoader : public Loader {
 public:
  using Loader::Loader;

  template <class Arguments>
  DEVICE void load(const Arguments& at, char* tile, typename Loader::Index k, u64* full) const {
    EACH(part, Config::depth / tile_depth)
      Loader::load(at, tile + part * Config::height * line_bytes, k + part * tile_depth, full);
  }
};

// The weight's bytes as they are. A row's part is a line of 32, 64 or 128 bytes, under TMA's swizzle of that width.
//
// Weight: also `has_maps`, and with those `map(at, set)` and `is_batched`.
template <class Config, class Weight>
class PackedLoader {
 public:
  using Index = typename Weight::Index;

  static constexpr bool uses_tma = Weight::has_maps, in_k = true;
  static constexpr int per_byte = elements_per_byte<Weight::format>, row_bytes = Config::depth / per_byte;
  static constexpr int chunks = row_bytes / 16;

  static DEVICE u32 offset(u32 line, u32 chunk) {
    return line * row_bytes + (chunk ^ line * row_bytes / 128 % chunks) * 16;
  }

  template <class Arguments>
  DEVICE PackedLoader(const Arguments&, const Strip<Index>& strip) : strip_(strip) {}

  template <class Arguments>
  static DEVICE void prepare(const Arguments& at) {
    if constexpr (uses_tma) {
      if (elect_one())
        EACH(set, Config::sets) prefetch_tensor_map(&Weight::map(at, set));
    }
  }

  // With TMA one thread calls these, and else a warpgroup.
  template <class Arguments>
  DEVICE void load(const Arguments& at, char* tile, Index k, u64* full) const {
    EACH(set, Config::sets) {
      char* const own = tile + set * lines * row_bytes;
      if constexpr (uses_tma) {
        tma_load(own, &Weight::map(at, set), k / per_byte, strip_.first, batch(), full);
      } else {
        for_each_chunk(at, set, k, [&](u32 to, const void* from, int bytes) { cp_async_16(own + to, from, bytes); });
      }
    }
  }

  template <class Arguments>
  DEVICE void prefetch(const Arguments& at, Index k) const {
    if constexpr (uses_tma)
      EACH(set, Config::sets) tma_prefetch(&Weight::map(at, set), k / per_byte, strip_.first, batch());
  }

 private:
  static constexpr int lines = Config::width / Config::sets, pass_lines = 128 / chunks;

  DEVICE Index batch() const { return Weight::is_batched ? strip_.batch : 0; }

  template <class Arguments, class Visit>
  DEVICE void for_each_chunk(const Arguments& at, int set, Index k, const Visit& visit) const {
    const u32 chunk = thread_index() % chunks;
    const Index byte = k / per_byte + 16 * chunk, end = strip_.end_k / per_byte;
    EACH(pass, lines / pass_lines) {
      const u32 line = pass * pass_lines + thread_index() % 128 / chunks;
      const Index n = strip_.first + line;
      visit(offset(line, chunk), Weight::Data::address(at, set, {strip_.batch, n, byte}),
            n < strip_.end && byte < end ? int(minimum<Index>(end - byte, 16)) : 0);
    }
  }

  Strip<Index> strip_;
};

}  // namespace weft::device
