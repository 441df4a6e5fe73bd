// Attention on tensor cores, forward and backward, for 16-bit data. It skips the tiles that the masks hide.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <set>
#include <string>
#include <vector>

#include "weft/engines/jit/families/attention_source.hpp"
#include "weft/engines/jit/families/flash_exact.hpp"
#include "weft/engines/jit/families/flash_passes.hpp"
#include "weft/engines/jit/families/flash_products.hpp"
#include "weft/engines/jit/families/flash_ring.hpp"
#include "weft/engines/jit/families/flash_shape.hpp"

namespace weft::detail::jit {

class FlashWriter : AttentionSource {
 public:
  struct Kernel {
    FlashPass pass;
    FlashShape shape;
  };
  using Kernels = std::vector<Kernel>;

  /// A team's rows fill each 16 slots evenly, and have one entry of the block mask.
  explicit FlashWriter(const Dataflow& flow) : AttentionSource(flow) {
    team_ = std::gcd(team_, has(Attention::block_mask) ? std::gcd(readers_of(input(Attention::block_mask)), 16) : 16);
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

  Program program(const Kernels& kernels) const {
    Program program = start();
    for (const char* header : {"ptx/cp_async.cuh", "ptx/mbarrier.cuh", "ptx/mma.cuh"}) program.include(header);
    std::set<int> widths;
    for (const auto& [pass, shape] : kernels) widths.insert({pass.key_width, pass.value_width, shape.width});
    program.source += flash_products(input(Attention::q).type, widths);
    program.source += fill(flash_terms, {{"terms", is_forward() ? ""
                                                                : "to<f32>(*stats_row(at, s, head, query).data) * "
                                                                  "(keeps_dots ? log2_e : 1), "
                                                                  "mean_gradient(at, s, head, query)"}});
    for (const auto& [pass, shape] : kernels) add_kernel(program, pass, shape);
    return program;
  }

 private:
  static constexpr int max_variants = 7;
  static constexpr int max_head_size = 256;

  /// Whether rows can be copied 16 bytes at a time.
  bool can_copy(int port) const {
    const Value& value = input(port);
    const Dims strides = broadcast_strides(value, 4);
    return value.elements() > 0 && value.dim(3) <= max_head_size && strides[3] == 1 &&
           std::gcd(std::gcd(strides[0], strides[1]), std::gcd(strides[2], value.dim(3))) % 8 == 0 &&
           alignment_of(value) >= widest_access;
  }

  bool is_served() const {
    using Op = SdpaBackward;
    if (!is_half(input(Op::q).type) || node_.compute != f32 || op_.dropout != 0) return false;
    if (!can_copy(Op::q) || !can_copy(Op::k) || !can_copy(Op::v)) return false;
    return is_forward() || (can_copy(Op::d_o) && !wants(Op::dbias));
  }

  FlashPass pass(FlashPass::Results results) const {
    const auto width = [&](int port) { return static_cast<int>(round_up(input(port).dim(3), 64)); };
    const auto run = [&](std::int64_t block, std::int64_t length) {
      return block > 0 ? std::min(block, length) : length;
    };
    FlashPass made = {results, width(Attention::k), width(Attention::v), run(op_.block_queries, size_.queries) * team_,
                      run(op_.block_keys, size_.keys)};
    if (made.owns_keys()) std::swap(made.own_run, made.other_run);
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

  void add_kernel(Program& program, const FlashPass& pass, const FlashShape& shape) const {
    constexpr const char* names[] = {"o", "dq", "dk", "dv", "dk_dv"};
    const std::string name = text("weft_flash_", names[pass.results]);
    const bool owns_keys = pass.owns_keys();
    // The heads of q that a block goes through.
    const std::int64_t readers =
        owns_keys ? readers_of(input(pass.results == FlashPass::dv ? Attention::v : Attention::k)) : team_;
    const std::int64_t entries = size_.batch * size_.heads / readers;
    const std::int64_t strips = ceil_div(owns_keys ? size_.keys : size_.queries * team_, shape.height());
    const std::string compute = is_forward()
                                    ? text(flash_exact, flash_exact_forward, flash_forward)
                                    : text(flash_exact, flash_exact_backward,
                                           fill(flash_backward, {{"wants_second", pass.sums_second()},
                                                                 {"gradient", owns_keys ? "dk_row" : "dq_row"}}));
    const std::string source =
        fill(flash_ring, {{"owns_keys", owns_keys},
                          {"owns_second", pass.owns_second()},
                          {"takes_turns", shape.takes_turns},
                          {"groups", shape.groups},
                          {"width", shape.width},
                          {"stages", shape.stages},
                          {"shared_bytes", shape.shared_bytes(pass)},
                          {"registers", shape.registers()},
                          {"loader_registers", shape.loader_registers()},
                          {"strips", strips},
                          {"readers", readers},
                          {"neighbours", std::gcd(entries, 4)},
                          {"grain", std::gcd(owns_keys ? op_.block_queries * team_ : op_.block_keys, shape.width)},
                          {"own_first", owns_keys ? "k_row" : "q_row"},
                          {"own_second", owns_keys || is_forward() ? "v_row" : "d_o_row"},
                          {"other_first", owns_keys ? "q_row" : "k_row"},
                          {"other_second", owns_keys ? "d_o_row" : "v_row"},
                          {"pass", compute}});
    program.source += text("\nnamespace ", name, "_parts {\n", source, "}\n");
    program.shared_bytes = std::max(program.shared_bytes, shape.shared_bytes(pass));
    program.add_stage(
        {name, entries * strips, shape.threads(), shape.threads()},
        text("DYNAMIC_SHARED(memory, ", shape.shared_bytes(pass), ");\n", name, "_parts::run(at, block, memory);"));
  }
};

inline void add_flash_variants(Variants& variants) {
  // Behind cuDNN unless tuning finds otherwise. It times the first bid of each slowdown, so no two have the same.
  double slowdown = 3;
  for (const FlashWriter::Kernels& kernels : FlashWriter(variants.flow()).variants(variants.target().gpu)) {
    std::vector<std::string> shapes;
    for (const FlashWriter::Kernel& kernel : kernels) shapes.push_back(kernel.shape.label());
    variants.add("flash attention, " + joined(shapes, "; "), slowdown += 0.01,
                 [kernels](const Dataflow& step) { return FlashWriter(step).program(kernels); });
  }
}

}  // namespace weft::detail::jit
