// Attention on tensor cores, forward and backward, for 16-bit data. It skips the tiles that the masks hide.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <optional>
#include <string>
#include <vector>

#include "weft/engines/jit/families/attention_problem.hpp"
#include "weft/engines/jit/families/flash_shape.hpp"

namespace weft::detail::jit {

class FlashWriter : AttentionProblem {
 public:
  struct Kernel {
    FlashPass pass;
    FlashShape shape;
  };
  using Kernels = std::vector<Kernel>;

  /// Packed heads fill each 16 rows evenly, and have one entry of the block mask.
  explicit FlashWriter(const Dataflow& flow) : AttentionProblem(flow) {
    packed_heads_ = std::gcd(packed_heads_,
                             has(Attention::block_mask) ? std::gcd(readers_of(input(Attention::block_mask)), 16) : 16);
  }

  /// The ways to run the step, the best guess first. There are none if it is not of a kind that these kernels take.
  std::vector<Kernels> variants(const Gpu& gpu) const {
    if (!is_served()) return {};
    std::vector<Kernels> all(max_variants);
    for (const FlashPass& each : passes(gpu)) {
      const std::vector<FlashShape> shapes = flash_shapes(each, gpu);
      if (shapes.empty()) return {};
      for (std::size_t index = 0; index < all.size(); ++index)
        all[index].push_back({each, shapes[index % shapes.size()]});
    }
    return all;
  }

  /// These kernels are ahead of cuDNN's on long causal sequences of wide heads. For a few single queries on a short
  /// cache they are as fast, and their results repeat. Elsewhere only tuning prefers them.
  double roofline_factor(const Gpu& gpu) const {
    const bool is_long = std::min(size_.queries, size_.keys) >= 4096;
    const bool is_wide = input(Attention::k).dim(3) % 128 == 0 && input(Attention::v).dim(3) % 128 == 0;
    const bool is_causal = op_.is_plain && op_.right == 0;
    const bool is_small_decode = size_.queries == 1 && has(Attention::seq_len_kv) && size_.keys < 1024 &&
                                 size_.batch * input(Attention::k).dim(1) <= gpu.multiprocessors;
    return gpu.architecture == 90 && is_forward() && (is_small_decode || (is_causal && is_long && is_wide)) ? 1.2 : 3;
  }

  Program program(const Kernels& kernels, const Gpu& gpu) const {
    Program program = start(
        {"attention/flash/kernel.cuh", is_forward() ? "attention/flash/forward.cuh" : "attention/flash/backward.cuh"});
    for (const auto& [pass, shape] : kernels) add_kernel(program, pass, shape, gpu);
    add_idle_rows_kernel(program);
    return program;
  }

 private:
  static constexpr int max_variants = 7;
  static constexpr int max_head_size = 256;

  bool can_load(int port) const {
    return is_half(input(port).type) && input(port).dim(3) <= max_head_size && can_copy(port);
  }

  bool is_served() const {
    using Op = SdpaBackward;
    if (node_.compute != f32) return false;
    if (!can_load(Op::q) || !can_load(Op::k) || !can_load(Op::v)) return false;
    return is_forward() || (can_load(Op::d_o) && !wants(Op::dbias));
  }

  FlashPass pass(FlashPass::Results results) const {
    const auto width = [&](int port) { return static_cast<int>(round_up(input(port).dim(3), 64)); };
    const auto run = [&](std::int64_t block, std::int64_t length) {
      return block > 0 ? std::min(block, length) : length;
    };
    FlashPass made = {results, width(Attention::k), width(Attention::v),
                      run(op_.block_queries, size_.queries) * packed_heads_, run(op_.block_keys, size_.keys)};
    if (made.keys_are_outer()) std::swap(made.outer_run, made.inner_run);
    return made;
  }

  /// dK and dV share a kernel if a thread has the registers for both.
  std::vector<FlashPass> passes(const Gpu& gpu) const {
    using Op = SdpaBackward;
    if (is_forward()) return {pass(FlashPass::o)};
    std::vector<FlashPass> all;
    if (wants(Op::dq)) all.push_back(pass(FlashPass::dq));
    const FlashPass both = pass(FlashPass::dk_and_dv);
    if (wants(Op::dk) && wants(Op::dv) && input(Op::k).dim(1) == input(Op::v).dim(1) &&
        !flash_shapes(both, gpu).empty()) {
      all.push_back(both);
      return all;
    }
    if (wants(Op::dk)) all.push_back(pass(FlashPass::dk));
    if (wants(Op::dv)) all.push_back(pass(FlashPass::dv));
    return all;
  }

  void choose_loads(Program& program, Struct& config, const FlashPass& pass, const FlashShape& shape,
                    const Gpu& gpu) const {
    using Op = SdpaBackward;
    const bool of_queries = pass.keys_are_outer();
    const int heads = of_queries ? static_cast<int>(packed_heads_) : 1;
    const std::optional<TensorMap> first = tensor_map(of_queries ? Op::q : Op::k, shape.width, heads);
    const std::optional<TensorMap> second = tensor_map(of_queries ? int{Op::d_o} : int{Op::v}, shape.width, heads);
    const bool uses_tma =
        gpu.architecture == 90 && !has(Op::page_table) && first && second && has_room_for_maps(program);
    config.constant("uses_tma", uses_tma);
    if (uses_tma) add_tensor_maps(program, config, *first, *second);
  }

  void add_kernel(Program& program, const FlashPass& pass, const FlashShape& shape, const Gpu& gpu) const {
    constexpr const char* names[] = {"o", "dq", "dk", "dv", "dk_dv"};
    const bool of_keys = pass.keys_are_outer();
    const std::int64_t readers =
        of_keys ? readers_of(input(pass.results == FlashPass::dv ? Attention::v : Attention::k)) : packed_heads_;
    const std::int64_t entries = size_.batch * size_.heads / readers;
    const SymInt tiles = ceil_div(sized(of_keys ? size_.keys : size_.queries * packed_heads_), shape.height());
    const std::int64_t grain = std::gcd(of_keys ? op_.block_queries * packed_heads_ : op_.block_keys, shape.width);
    Struct config(text("Config", program.stages.size()));
    config.constant("keys_are_outer", of_keys)
        .type("OuterFirst", of_keys ? "TensorK" : "TensorQ")
        .type("OuterSecond", of_keys || is_forward() ? "TensorV" : "TensorDO")
        .type("InnerFirst", of_keys ? "TensorQ" : "TensorK")
        .type("InnerSecond", of_keys ? "TensorDO" : "TensorV")
        .constant("reads_outer_second", pass.reads_outer_second())
        .constant("consumers", shape.consumers)
        .constant("height", shape.height())
        .constant("width", shape.width)
        .constant("stages", shape.stages)
        .constant("ping_pong", shape.ping_pong)
        .constant("readers", readers)
        .constant("neighbours", std::gcd(entries, 4))
        .constant("grain", static_cast<int>(grain))
        .constant("uses_wgmma", gpu.architecture == 90)
        .constant("producer_registers", shape.producer_registers())
        .constant("consumer_registers", shape.consumer_registers())
        .constant("shared_bytes", shape.shared_bytes(pass));
    choose_loads(program, config, pass, shape, gpu);
    const std::string consumer =
        is_forward() ? "Forward" : template_id("Backward", pass.reads_outer_second(), pass.sums_second());
    program.shared_bytes = std::max(program.shared_bytes, shape.shared_bytes(pass));
    program.add_kernel(
        {text("weft_flash_", names[pass.results]), sized(entries) * tiles, shape.threads(), shape.threads()},
        template_id("attention::flash::flash_attention", "Problem", program.define(config),
                    "attention::flash::" + consumer));
  }
};

inline void add_flash_variants(Variants& variants) {
  const FlashWriter writer(variants.flow());
  const Gpu& gpu = variants.target().gpu;
  for (const FlashWriter::Kernels& kernels : writer.variants(gpu)) {
    std::vector<std::string> shapes;
    for (const FlashWriter::Kernel& kernel : kernels) shapes.push_back(kernel.shape.label());
    variants.add("flash attention, " + joined(shapes, "; "), writer.roofline_factor(gpu),
                 [kernels, gpu](const Dataflow& step) { return FlashWriter(step).program(kernels, gpu); });
  }
}

}  // namespace weft::detail::jit
