// What the writers of attention's kernels share: the step's operands and options, as device functions.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <numeric>
#include <string>
#include <string_view>

#include "weft/core/philox.hpp"
#include "weft/engines/jit/codegen/program.hpp"
#include "weft/engines/jit/codegen/score_function.hpp"
#include "weft/engines/jit/families/attention_terms.hpp"
#include "weft/ops/attention.hpp"
#include "weft/ops/score_slope.hpp"

namespace weft::detail::jit {

/// For a step that is one `Sdpa` or `SdpaBackward`.
class AttentionSource {
 protected:
  explicit AttentionSource(const Dataflow& flow)
      : flow_(flow),
        node_(flow.step().ir.nodes.front()),
        op_(*attention_of(node_.op)),
        size_(op_.sizes(flow.step().ir, node_)),
        team_(std::gcd(readers_of(input(Attention::k)), readers_of(input(Attention::v)))),
        cells_(widest_access / element_bytes(node_.compute)) {}

  bool has(int port) const { return node_.inputs[port] != none; }
  const Value& input(int port) const { return flow_[node_.inputs[port]]; }

  /// The heads of q that share a head of `value`.
  std::int64_t readers_of(const Value& value) const { return std::max<std::int64_t>(size_.heads / value.dim(1), 1); }

  bool is_forward() const { return node_.op.as<Sdpa>() != nullptr; }
  bool wants(int port) const { return contains(flow_.outputs(), node_.outputs[port]); }

  /// The program up to the kernels, with the rows of every tensor. A backward one starts with the mean gradients.
  Program start() const {
    Program program = start_shared();
    if (!is_forward()) return with_gradients(std::move(program));
    program.source += query_rows("o", node_.outputs[Sdpa::o]) + query_rows("stats", node_.outputs[Sdpa::stats]);
    return program;
  }

  const Dataflow& flow_;
  const Node& node_;
  const Attention& op_;
  AttentionSizes size_;
  std::int64_t team_;  ///< The neighbouring heads of q whose rows take turns in a strip.
  int cells_;

 private:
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
                   std::string_view position, bool is_paged = false) const {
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
      layout = text(type_name(value.type), ", ", value.dim(3), ", ", strides[3], ", ", is_packed, ", ",
                    is_paged ? 0 : strides[2]);
      address = text("at.p", id, " + (", offset(value, {entry, head, position}), ')',
                     is_paged ? ", is_present(at, s, position)" : "");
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
    return rows(name, id, "page_at(at, s, position)", head, "Index(position) % page_size", true);
  }

  std::string pages() const {
    const bool is_paged = has(Attention::page_table);
    return fill(attention_pages, {{"pages", input(Attention::k).dim(0)},
                                  {"page_size", is_paged ? std::max<std::int64_t>(input(Attention::k).dim(2), 1) : 1},
                                  {"may_lack_pages", is_paged && !op_.has_every_page},
                                  {"last_key", std::max<std::int64_t>(size_.keys - 1, 0)},
                                  {"entry", element(Attention::page_table, {"s.batch", "Index(key) / page_size"})}});
  }

  std::string function(std::string_view name, const std::string& source) const {
    if (source.empty()) return {};
    const ScoreFunction parsed = Attention::function(source, flow_.step().ir, node_);
    return ScoreFunctionWriter(flow_, node_, is_forward() ? parsed : with_slope(parsed)).source(name);
  }

  /// The program up to what all kernels have in common.
  Program start_shared() const {
    using Op = Attention;
    // No key is further than this from a diagonal. Positions are sums of a few such numbers.
    const std::int64_t furthest = size_.queries + size_.keys;
    const std::int64_t largest = std::max(
        {furthest * team_, input(Op::q).dim(2), input(Op::q).dim(3), input(Op::v).dim(2), input(Op::v).dim(3)});
    const bool is_narrow = largest < std::numeric_limits<std::int32_t>::max() / 4;
    const auto block_side = [](std::int64_t side, std::int64_t length) {
      return std::max<std::int64_t>(std::min(side, length), 1);
    };
    const std::string block_head = text("head / ", has(Op::block_mask) ? readers_of(input(Op::block_mask)) : 1);
    Program program = start_program(flow_, {"philox.cuh"});
    program.source += text("using T = ", node_.compute, ";\nusing Position = ", is_narrow ? i32 : i64, ';',
                           attention_rows, pages(), query_rows("q", node_.inputs[Op::q]),
                           key_rows("k", node_.inputs[Op::k]), key_rows("v", node_.inputs[Op::v]));
    program.source +=
        fill(attention_scores,
             {{"heads", size_.heads},
              {"team", team_},
              {"left", std::min(op_.left.value_or(furthest), furthest)},
              {"right", std::min(op_.right.value_or(furthest), furthest)},
              {"has_left", op_.left.has_value()},
              {"has_right", op_.right.has_value()},
              {"softmax", op_.softmax},
              {"has_blocks", has(Op::block_mask)},
              {"block_queries", block_side(op_.block_queries, size_.queries)},
              {"block_keys", block_side(op_.block_keys, size_.keys)},
              {"block_entry", element(Op::block_mask, {"s.batch", block_head, "row", "column"})},
              {"functions", function("score_mod", op_.score_mod) + function("mask_mod", op_.mask_mod)},
              {"has_mask_mod", !op_.mask_mod.empty()},
              {"mask_mod",
               op_.mask_mod.empty() ? "true" : "mask_mod::at_score(at, 0, s.batch, head, query, key).value != 0"},
              {"has_score_mod", !op_.score_mod.empty()},
              {"score_mod",
               op_.score_mod.empty() ? "score" : "score_mod::at_score(at, score.value, s.batch, head, query, key)"},
              {"inverse_cap", real_literal(op_.soft_cap != 0 ? 1 / op_.soft_cap : 0)},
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
              {"bias", element(Op::bias, {"s.batch", "head", "row", "column"})},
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

  Program with_gradients(Program program) const {
    using Op = SdpaBackward;
    constexpr int threads = 256;
    const Value& q = input(Op::q);
    const std::int64_t strips = ceil_div(size_.queries, threads / 16);
    program.source += query_rows("o", node_.inputs[Op::o]) + query_rows("d_o", node_.inputs[Op::d_o]) +
                      query_rows("stats", node_.inputs[Op::stats]) + query_rows("dq", node_.outputs[Op::dq]) +
                      key_rows("dk", node_.outputs[Op::dk]) + key_rows("dv", node_.outputs[Op::dv]) +
                      rows("dbias", node_.outputs[Op::dbias], "s.batch", "head", "position");
    program.source +=
        fill(attention_means,
             {{"entry", has(Op::ragged_offsets_q) ? "0" : "s.batch"}, {"tokens", q.dim(2)}, {"strips", strips}});
    const std::int64_t blocks = size_.batch * size_.heads * strips;
    if (!op_.softmax || blocks == 0) return program;
    program.workspace_bytes = q.dim(0) * q.dim(1) * q.dim(2) * element_bytes(node_.compute);
    program.add_stage({"weft_attention_means", blocks, threads}, "find_mean_gradients(at, block, threads);");
    return program;
  }
};

}  // namespace weft::detail::jit
