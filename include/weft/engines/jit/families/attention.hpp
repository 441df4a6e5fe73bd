// Attention and its backward pass, with every option and in every type.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>

#include "weft/engines/jit/families/attention_problem.hpp"
#include "weft/engines/jit/families/flash.hpp"
#include "weft/engines/jit/families/light_attention.hpp"
#include "weft/engines/jit/families/persistent_attention.hpp"
#include "weft/engines/jit/families/vector_attention.hpp"

namespace weft::detail::jit {

/// The programs for device/attention/tiled, which takes every option and type, and uses no tensor cores.
class TiledAttentionWriter : AttentionProblem {
 public:
  explicit TiledAttentionWriter(const Dataflow& flow) : AttentionProblem(flow) {}

  /// How many blocks should share the keys of a tile of queries, so that few queries still fill the GPU.
  std::int64_t splits(const Gpu& gpu) const {
    const std::int64_t wanted =
        4 * std::int64_t{gpu.multiprocessors} / std::max<std::int64_t>(forward_blocks().most(), 1);
    return std::clamp<std::int64_t>(std::min(wanted, key_tiles().most() / 2), 1, 64);
  }

  Program forward(std::int64_t splits) const {
    constexpr int combining_threads = 128;
    Program program = start({"attention/tiled/forward.cuh"});
    const std::string pass = template_id("attention::tiled::Forward", "Problem", forward_count(), splits);
    add_kernel(program, "weft_attention", forward_blocks() * splits, pass + "::run");
    if (splits > 1) {
      const SymInt rows = sized(size_.batch * size_.heads * size_.queries);
      program.workspace_bytes = rows * splits * (input(Attention::v).dim(3) + 3) * element_bytes(node_.compute);
      program.add_kernel({"weft_attention_combine", rows, combining_threads},
                         template_id(pass + "::combine", combining_threads));
    }
    add_idle_rows_kernel(program);
    return program;
  }

  Program backward() const {
    using Op = SdpaBackward;
    Program program = start({"attention/tiled/backward.cuh"});
    const auto add = [&](int port, std::string_view name, const SymInt& blocks) {
      if (!wants(port)) return;
      add_kernel(program, text("weft_attention_", name), blocks, text("attention::tiled::Backward<Problem>::", name));
    };
    const auto key_blocks = [&](const Value& value) {
      return sized(size_.batch * value.dim(1)) * key_tiles() * parts(value);
    };
    add(Op::dq, "dq", query_blocks(vector_width()) * parts(input(Op::q)));
    add(Op::dk, "dk", key_blocks(input(Op::k)));
    add(Op::dv, "dv", key_blocks(input(Op::v)));
    add(Op::dbias, "dbias", query_blocks(vector_width()) * key_tiles());
    return program;
  }

 private:
  // As in tiled/products.cuh.
  static constexpr int side = 16;
  static constexpr int result_chunks = 2;

  std::int64_t tile_size() const { return std::int64_t{side} * vector_width(); }
  SymInt key_tiles() const { return ceil_div(sized(size_.keys), tile_size()); }

  /// The blocks among which the columns of a result like `value` are divided.
  std::int64_t parts(const Value& value) const {
    return std::max<std::int64_t>(ceil_div(value.dim(3), result_chunks * tile_size()), 1);
  }

  /// For one set of packed heads, if each thread has `count` queries.
  SymInt query_tiles(std::int64_t count) const { return ceil_div(sized(size_.queries * packed_heads_), count * side); }
  SymInt query_blocks(std::int64_t count) const {
    return sized(size_.batch * size_.heads / packed_heads_) * query_tiles(count);
  }

  std::int64_t forward_count() const {
    return query_tiles(1).most() > 2 ? vector_width() : std::max<std::int64_t>(query_tiles(1).most(), 1);
  }
  SymInt forward_blocks() const { return query_blocks(forward_count()) * parts(input(Attention::v)); }

  static void add_kernel(Program& program, const std::string& name, const SymInt& blocks, std::string_view instance) {
    if (blocks.most() > 0) program.add_kernel({name, blocks, side * side, 2 * side * side}, instance);
  }
};

inline Offer offer_attention(Variants variants) {
  // Far behind any kernel on tensor cores, and never timed against one.
  constexpr double roofline_factor = 4 * last_resort;
  constexpr std::int64_t affordable_score_bytes = 64 << 20;
  const Dataflow& flow = variants.flow();
  const Ir& ir = flow.step().ir;
  const Node& node = ir.nodes.front();
  const Attention& op = *attention_of(node.op);
  if (ir.node_count() > 1) return decline("attention fuses with nothing");
  if (op.library_dropout) return decline("this form of dropout draws cuDNN's mask, in both passes");
  if (!has_fixed_heads(flow.step())) return decline("only its batch, its lengths and its count of pages may be ranged");
  const DataType type = ir[node.inputs[Attention::q]].type;
  if (flow.step().is_ranged() && op.dropout != 0 && is_half(type))
    return decline("at some sizes its dropout draws cuDNN's mask");

  add_vector_variant(variants);
  add_persistent_variants(variants);
  add_light_variants(variants);
  add_flash_variants(variants);
  if (node.op.as<Sdpa>() == nullptr) {
    variants.add("tiled attention gradients", is_half(type) ? roofline_factor : last_resort,
                 [](const Dataflow& step) { return TiledAttentionWriter(step).backward(); });
    return variants.offer();
  }
  // With 16 bits the two matmuls run on tensor cores, which is worth more memory.
  const bool is_wide = is_half(type) && variants.is_empty() &&
                       Sdpa::has_wide_heads(ir[node.inputs[Attention::k]], ir[node.inputs[Attention::v]]);
  const std::int64_t most_scores = (is_wide ? 16 : 1) * affordable_score_bytes / element_bytes(node.compute);
  const bool has_few_scores = element_count(op.sizes(ir, node).scores()) < most_scores;
  if ((!is_half(type) || is_wide) && has_few_scores && node.op.is_compound())
    return decline("so few scores are quicker as two matmuls");
  const std::int64_t splits = TiledAttentionWriter(flow).splits(variants.target().gpu);
  variants.add(text("tiled attention", splits > 1 ? text(", keys in ", splits, " splits") : ""),
               is_half(type) ? roofline_factor : last_resort,
               [splits](const Dataflow& step) { return TiledAttentionWriter(step).forward(splits); });
  return variants.offer();
}

}  // namespace weft::detail::jit
