// Attention and its backward pass, with every option and in every type. They use no tensor cores.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <numeric>
#include <string>
#include <string_view>

#include "weft/core/philox.hpp"
#include "weft/engines/generated/attention_passes.hpp"
#include "weft/engines/generated/attention_tiles.hpp"
#include "weft/engines/generated/philox.hpp"
#include "weft/engines/generated/program.hpp"
#include "weft/ops/attention.hpp"

namespace weft::detail::generated {

/// Writes the program for a step that is one `Sdpa` or `SdpaBackward`.
class AttentionWriter {
 public:
  explicit AttentionWriter(const Dataflow& flow)
      : flow_(flow),
        node_(flow.step().ir.nodes.front()),
        op_(*attention_of(node_.op)),
        size_(op_.sizes(flow.step().ir, node_)),
        team_(std::gcd(readers_of(input(Attention::k)), readers_of(input(Attention::v)))),
        cells_(widest_access / element_bytes(node_.compute)) {}

  /// How many blocks should share a strip's keys, so that few queries still fill the GPU.
  std::int64_t splits(const Gpu& gpu) const {
    const std::int64_t wanted = 4 * std::int64_t{gpu.multiprocessors} / std::max<std::int64_t>(forward_blocks(), 1);
    return std::clamp<std::int64_t>(std::min(wanted, key_tiles() / 2), 1, 64);
  }

  Program forward(std::int64_t splits) const {
    const std::int64_t value_size = input(Attention::v).dim(3);
    Program program = start();
    program.source += query_rows("o", node_.outputs[Sdpa::o]) + query_rows("stats", node_.outputs[Sdpa::stats]);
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
    program.source += query_rows("o", node_.inputs[Op::o]) + query_rows("d_o", node_.inputs[Op::d_o]) +
                      query_rows("stats", node_.inputs[Op::stats]) + query_rows("dq", node_.outputs[Op::dq]) +
                      key_rows("dk", node_.outputs[Op::dk]) + key_rows("dv", node_.outputs[Op::dv]) +
                      rows("dbias", node_.outputs[Op::dbias], "s.batch", "head", "position");
    program.source += fill(attention_backward, {{"entry", has(Op::ragged_offsets_q) ? "0" : "s.batch"},
                                                {"tokens", q.dim(2)},
                                                {"strips", strips(cells_)},
                                                {"key_tiles", key_tiles()},
                                                {"most_queries", size_.queries}});
    program.workspace_bytes = q.dim(0) * q.dim(1) * q.dim(2) * element_bytes(node_.compute);

    const auto wants = [&](int port) { return contains(flow_.outputs(), node_.outputs[port]); };
    const std::int64_t blocks = query_blocks(cells_);
    add_stage(program, "weft_attention_means", blocks, "find_mean_gradients(at, block);");
    if (wants(Op::dq)) {
      add_stage(program, "weft_attention_dq", blocks * parts(q), text("query_gradient(at, block, ", parts(q), ");"));
    }
    if (wants(Op::dk)) add_key_stage(program, "weft_attention_dk", "of_k, q_row, dk_row", input(Op::k));
    if (wants(Op::dv)) add_key_stage(program, "weft_attention_dv", "of_v, d_o_row, dv_row", input(Op::v));
    if (wants(Op::dbias)) add_stage(program, "weft_attention_dbias", blocks * key_tiles(), "bias_gradient(at, block);");
    return program;
  }

 private:
  // As in `attention_tiles`.
  static constexpr int side = 16;
  static constexpr int pieces = 2;

  bool has(int port) const { return node_.inputs[port] != none; }
  const Value& input(int port) const { return flow_[node_.inputs[port]]; }

  /// The heads of q that share a head of `value`.
  std::int64_t readers_of(const Value& value) const { return std::max<std::int64_t>(size_.heads / value.dim(1), 1); }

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

  /// An expression for an element of an operand, with an index for each axis that it may have; 0 if it is left out.
  std::string element(int port, std::initializer_list<std::string_view> indices = {}) const {
    if (!has(port)) return "0";
    const Value& value = input(port);
    if (!value.literal) return text("at.p", node_.inputs[port], '[', offset(value, indices), ']');
    return is_float(value.type) ? real_literal(value.literal->real) : integer_literal(value.literal->integer);
  }

  static std::string offset(const Value& value, std::initializer_list<std::string_view> indices) {
    const Dims strides = broadcast_strides(value, value.rank());
    std::string sum = "0";
    for (std::size_t axis = 0; axis < std::min(indices.size(), strides.size()); ++axis) {
      if (strides[axis] != 0) sum += text(" + Index(", indices.begin()[axis], ") * ", strides[axis]);
    }
    return sum;
  }

  /// The device function that locates the rows of a tensor. A result that is not wanted has rows of no elements.
  std::string rows(std::string_view name, ValueId id, std::string_view entry, std::string_view head,
                   std::string_view position) const {
    constexpr std::string_view skeleton = R"cuda(
DEVICE Row<$layout> $function(const Arguments& at, const Sequence& s, Index head, Position position) {
  return {$address};
}
)cuda";
    std::string layout = "T, 0, 0, false";
    std::string address;
    if (id != none && flow_.step().operand_index(id) != none) {
      const Value& value = flow_[id];
      const Dims strides = broadcast_strides(value, 4);
      const bool is_packed =
          strides[3] == 1 &&
          std::gcd(std::gcd(strides[0], strides[1]), std::gcd(strides[2], value.dim(3))) % cells_ == 0 &&
          alignment_of(value) >= std::min(cells_ * element_bytes(value.type), widest_access);
      layout = text(type_name(value.type), ", ", value.dim(3), ", ", strides[3], ", ", is_packed);
      address = text("at.p", id, " + (", offset(value, {entry, head, position}), ')');
    }
    return fill(skeleton, {{"layout", layout}, {"function", text(name, "_row")}, {"address", address}});
  }

  std::string query_rows(std::string_view name, ValueId id) const {
    return rows(name, id, "s.batch", "head", "s.first_query + position");
  }

  std::string key_rows(std::string_view name, ValueId id) const {
    if (id == none) return rows(name, id, {}, {}, {});
    const std::string head = text("head / ", readers_of(flow_[id]));
    if (!has(Attention::page_table)) return rows(name, id, "s.batch", head, "s.first_key + position");
    const std::int64_t page_size = flow_[id].dim(2);
    const std::string page = element(Attention::page_table, {"s.batch", text("Index(position) / ", page_size)});
    return rows(name, id, text("minimum(u32(", page, "), ", flow_[id].dim(0) - 1, "u)"), head,
                text("Index(position) % ", page_size));
  }

  /// The program up to what the passes have in common.
  Program start() const {
    using Op = Attention;
    // No key is further than this from a diagonal. Positions are sums of a few such numbers.
    const std::int64_t furthest = size_.queries + size_.keys;
    const std::int64_t largest = std::max(
        {furthest * team_, input(Op::q).dim(2), input(Op::q).dim(3), input(Op::v).dim(2), input(Op::v).dim(3)});
    const bool is_narrow = largest < std::numeric_limits<std::int32_t>::max() / 4;
    Program program = start_program(flow_);
    program.source += text("using T = ", node_.compute, ";\nusing Position = ", is_narrow ? i32 : i64, ';',
                           philox_source, attention_tiles, query_rows("q", node_.inputs[Op::q]),
                           key_rows("k", node_.inputs[Op::k]), key_rows("v", node_.inputs[Op::v]));
    program.source += fill(attention_scores,
                           {{"heads", size_.heads},
                            {"team", team_},
                            {"left", std::min(op_.left.value_or(furthest), furthest)},
                            {"right", std::min(op_.right.value_or(furthest), furthest)},
                            {"queries", has(Op::seq_len_q) ? element(Op::seq_len_q, {"batch"}) : text(size_.queries)},
                            {"keys", has(Op::seq_len_kv) ? element(Op::seq_len_kv, {"batch"}) : text(size_.keys)},
                            {"first_query", element(Op::ragged_offsets_q, {"batch"})},
                            {"first_key", element(Op::ragged_offsets_kv, {"batch"})},
                            {"query_tokens", input(Op::q).dim(2)},
                            {"key_tokens", has(Op::page_table) ? size_.keys : input(Op::k).dim(2)},
                            {"bottom_right", op_.bottom_right},
                            {"scale", element(Op::scale)},
                            {"soft_cap", real_literal(op_.soft_cap)},
                            {"has_bias", has(Op::bias)},
                            {"bias", element(Op::bias, {"s.batch", "head", "query", "key"})},
                            {"has_alibi", has(Op::alibi_slopes)},
                            {"alibi_slope", element(Op::alibi_slopes, {"head"})},
                            {"dropout", real_literal(op_.dropout)},
                            {"threshold", drop_threshold(op_.dropout)},
                            {"seed", element(Op::dropout_seed)},
                            {"offset", element(Op::dropout_offset)},
                            {"most_queries", size_.queries},
                            {"most_keys", size_.keys}});
    return program;
  }

  const Dataflow& flow_;
  const Node& node_;
  const Attention& op_;
  AttentionSizes size_;
  std::int64_t team_;
  int cells_;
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

}  // namespace weft::detail::generated
