// Attention and its backward pass, with every option and in every type.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>

#include "weft/engines/jit/families/attention_passes.hpp"
#include "weft/engines/jit/families/attention_source.hpp"
#include "weft/engines/jit/families/attention_tiles.hpp"
#include "weft/engines/jit/families/flash.hpp"

namespace weft::detail::jit {

/// Writes the kernels that take every option and type. They use no tensor cores.
class AttentionWriter : AttentionSource {
 public:
  explicit AttentionWriter(const Dataflow& flow) : AttentionSource(flow) {}

  /// How many blocks should share a strip's keys, so that few queries still fill the GPU.
  std::int64_t splits(const Gpu& gpu) const {
    const std::int64_t wanted = 4 * std::int64_t{gpu.multiprocessors} / std::max<std::int64_t>(forward_blocks(), 1);
    return std::clamp<std::int64_t>(std::min(wanted, key_tiles() / 2), 1, 64);
  }

  Program forward(std::int64_t splits) const {
    const std::int64_t value_size = input(Attention::v).dim(3);
    Program program = start();
    program.source += attention_tiles;
    program.source += fill(attention_forward, {{"splits", splits},
                                               {"count", forward_count()},
                                               {"strips", strips(forward_count())},
                                               {"parts", parts(input(Attention::v))},
                                               {"most_queries", size_.queries},
                                               {"value_size", value_size}});
    add_stage(program, "weft_attention", forward_blocks() * splits, "attend(at, block);");
    if (splits > 1) {
      const std::int64_t rows = size_.batch * size_.heads * size_.queries;
      program.workspace_bytes = rows * splits * (value_size + 3) * element_bytes(node_.compute);
      program.add_stage({"weft_attention_merge", rows, 128}, "merge_splits(at, block, threads);");
    }
    return program;
  }

  Program backward() const {
    using Op = SdpaBackward;
    const Value& q = input(Op::q);
    Program program = start();
    program.source += attention_tiles;
    program.source += fill(attention_backward,
                           {{"strips", strips(cells_)}, {"key_tiles", key_tiles()}, {"most_queries", size_.queries}});
    const std::int64_t blocks = query_blocks(cells_);
    if (wants(Op::dq)) {
      add_stage(program, "weft_attention_dq", blocks * parts(q), text("query_gradient(at, block, ", parts(q), ");"));
    }
    if (wants(Op::dk)) add_key_stage(program, "weft_attention_dk", "of_k, q_row, dk_row", input(Op::k));
    if (wants(Op::dv)) add_key_stage(program, "weft_attention_dv", "of_v, d_o_row, dv_row", input(Op::v));
    if (wants(Op::dbias)) add_stage(program, "weft_attention_dbias", blocks * key_tiles(), "bias_gradient(at, block);");
    return program;
  }

 private:
  // As in the device code.
  static constexpr int side = 16;
  static constexpr int pieces = 2;

  std::int64_t tile() const { return std::int64_t{side} * cells_; }
  std::int64_t key_tiles() const { return ceil_div(size_.keys, tile()); }

  /// The blocks among which the columns of a result like `value` are divided.
  std::int64_t parts(const Value& value) const {
    return std::max<std::int64_t>(ceil_div(value.dim(3), pieces * tile()), 1);
  }

  /// A team's strips of queries, of which each thread has `count`.
  std::int64_t strips(std::int64_t count) const { return ceil_div(size_.queries * team_, count * side); }
  std::int64_t query_blocks(std::int64_t count) const { return size_.batch * size_.heads / team_ * strips(count); }

  std::int64_t forward_count() const { return strips(1) > 2 ? cells_ : std::max<std::int64_t>(strips(1), 1); }
  std::int64_t forward_blocks() const { return query_blocks(forward_count()) * parts(input(Attention::v)); }

  static void add_stage(Program& program, const char* name, std::int64_t blocks, std::string_view call) {
    if (blocks > 0) program.add_stage({name, blocks, side * side, 2 * side * side}, call);
  }

  void add_key_stage(Program& program, const char* name, std::string_view arguments, const Value& value) const {
    add_stage(program, name, size_.batch * value.dim(1) * key_tiles() * parts(value),
              text("key_gradient<", arguments, ">(at, block, ", parts(value), ", ", value.dim(1), ");"));
  }
};

inline Offer offer_attention(Variants variants) {
  // Far behind any kernel on tensor cores, and never timed against one.
  constexpr double slowdown = 4 * last_resort;
  constexpr std::int64_t affordable_score_bytes = 64 << 20;
  const Dataflow& flow = variants.flow();
  const Ir& ir = flow.step().ir;
  const Node& node = ir.nodes.front();
  const Attention& op = *attention_of(node.op);
  if (ir.node_count() > 1) return decline("attention fuses with nothing");
  if (op.library_dropout) return decline("this form of dropout draws cuDNN's mask, in both passes");

  add_flash_variants(variants);
  const DataType type = ir[node.inputs[Attention::q]].type;
  if (node.op.as<Sdpa>() == nullptr) {
    variants.add("tiled attention gradients", is_half(type) ? slowdown : last_resort,
                 [](const Dataflow& step) { return AttentionWriter(step).backward(); });
    return variants.offer();
  }
  const bool has_few_scores =
      element_count(op.sizes(ir, node).scores()) < affordable_score_bytes / element_bytes(node.compute);
  if (!is_half(type) && has_few_scores && node.op.is_compound())
    return decline("so few scores are quicker as two matmuls");
  const std::int64_t splits = AttentionWriter(flow).splits(variants.target().gpu);
  variants.add(text("tiled attention", splits > 1 ? text(", keys in ", splits, " splits") : ""),
               is_half(type) ? slowdown : last_resort,
               [splits](const Dataflow& step) { return AttentionWriter(step).forward(splits); });
  return variants.offer();
}

}  // namespace weft::detail::jit
