// Attention's forward pass in small blocks on mma.sync: for narrow heads on short windows, and for f32 data.
#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <vector>

#include "weft/engines/jit/families/attention_problem.hpp"

namespace weft::detail::jit {

/// See device/attention/flash/light.cuh.
class LightAttentionWriter : AttentionProblem {
  using Op = Attention;

 public:
  /// Packed heads have one entry of the block mask.
  explicit LightAttentionWriter(const Dataflow& flow) : AttentionProblem(flow) {
    if (has(Op::block_mask)) packed_heads_ = std::gcd(packed_heads_, readers_of(input(Op::block_mask)));
  }

  /// The keys in a tile, the best guess first. There are none if the step is not of a kind that this kernel suits.
  std::vector<int> widths(const Gpu& gpu) const {
    if (gpu.architecture < 80 || !is_forward() || node_.compute != f32 || op_.dropout != 0) return {};
    for (const int port : {Op::q, Op::k, Op::v}) {
      if (input(port).type != input(Op::q).type || !can_copy(port) || input(port).dim(3) % 8 != 0) return {};
    }
    const std::int64_t head = std::max(input(Op::k).dim(3), input(Op::v).dim(3));
    if (!is_f32()) {
      if (!is_half(input(Op::q).type) || !Op::is_short_window(most_keys(), head)) return {};
      return {static_cast<int>(round_up(most_keys(), 16))};
    }
    // The tiled kernel splits the keys of few queries.
    const bool has_few_queries = sized(size_.queries).most() * packed_heads_ < height / 2;
    if (head > 128 || has_few_queries || (blocks().most() < gpu.multiprocessors / 2 && most_keys() > 512)) return {};
    return head > 64 ? std::vector{32, 16} : std::vector{48, 32};  // wider tiles would spill registers
  }

  /// The roofline of f32 is that of FMAs. On few windows that cuDNN takes too, only tuning prefers this kernel.
  double roofline_factor() const {
    const bool is_default =
        is_f32() || op_.guards_itself || Op::are_many_windows(sized(size_.batch).most() * size_.heads);
    return is_default ? 1.2 : 2.5;
  }

  Program program(int width, const Gpu& gpu) const {
    constexpr int threads = 128;
    Program program = start({"attention/flash/light.cuh"});
    const auto row_bytes = [&](int port) {
      return round_up(input(port).dim(3) * element_bytes(input(port).type), 128);
    };
    program.shared_bytes = static_cast<int>((height + width) * row_bytes(Op::k) + width * row_bytes(Op::v));
    Struct config("Config");
    config.constant("keys_are_outer", false)
        .constant("height", height)
        .constant("width", width)
        .constant("has_one_tile", most_keys() <= width)
        .constant("stages", 1)
        .constant("grain", static_cast<int>(std::gcd(op_.block_keys, 16)))
        .constant("uses_wgmma", false)
        .constant("shared_bytes", program.shared_bytes);
    // As many blocks as leave each thread its registers.
    const auto fitting = static_cast<int>(gpu.shared_memory_per_block) / (program.shared_bytes + 1024);
    const int residents = std::clamp(fitting, 1, is_f32() || width > 64 ? 3 : 5);
    program.add_kernel({"weft_light_attention", blocks(), threads, residents * threads},
                       template_id("attention::flash::light_attention", "Problem", program.define(config)));
    add_idle_rows_kernel(program);
    return program;
  }

 private:
  static constexpr int height = 64;

  bool is_f32() const { return input(Op::q).type == f32; }
  std::int64_t most_keys() const { return sized(size_.keys).most(); }
  SymInt blocks() const {
    return sized(size_.batch * size_.heads / packed_heads_) * ceil_div(sized(size_.queries * packed_heads_), height);
  }
};

inline void add_light_variants(Variants& variants) {
  const LightAttentionWriter writer(variants.flow());
  const Gpu& gpu = variants.target().gpu;
  for (const int width : writer.widths(gpu)) {
    variants.add(text("light attention, 64 x ", width), writer.roofline_factor(),
                 [width, gpu](const Dataflow& step) { return LightAttentionWriter(step).program(width, gpu); });
  }
}

}  // namespace weft::detail::jit
