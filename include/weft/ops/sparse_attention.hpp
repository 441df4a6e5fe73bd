// Native sparse attention (Yuan et al., 2025): a gated sum of attentions over compressed, selected and recent keys.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <limits>
#include <string>

#include "weft/ir/composition.hpp"
#include "weft/ops/attention.hpp"
#include "weft/ops/count_up_to.hpp"
#include "weft/ops/reduction.hpp"

namespace weft {

struct NativeSparseAttentionOptions {
  Operand attn_scale = {};
  /// Compressed key c stands for `compression_size` keys, from key c * `compression_stride` on.
  std::int64_t compression_size = 32;
  std::int64_t compression_stride = 16;
  /// A query selects `selected_blocks` blocks of `block_size_kv` keys.
  std::int64_t block_size_kv = 64;
  std::int64_t selected_blocks = 16;
  /// The keys before its own that a query sees in the sliding branch.
  std::int64_t window_left = 511;
  /// That of the op which yields the result, or `dq`.
  std::string name = {};
};

struct NativeSparseAttentionBackwardResult {
  Tensor dq;
  Tensor dk_compressed;
  Tensor dv_compressed;
  Tensor dk_selected;
  Tensor dv_selected;
  Tensor dk_sliding;
  Tensor dv_sliding;
  Tensor dgates;
};

namespace detail {

/// Everything is [batch, heads, length, head], and causal with the last query at the last key.
template <class Graph>
class SparseAttentionOps {
  using Where = SourceLocation;
  using Mode = PointwiseMode;

 public:
  /// Bools [batch, k's heads, queries, blocks]: the blocks among `keys` keys on which the heads of a group put most
  /// weight in the compressed branch. The first block comes before all others, and so do a query's own and the last.
  /// Python: (..., attn_scale)
  Tensor select_key_blocks(const Tensor& q, const Tensor& k_compressed, std::int64_t keys,
                           const NativeSparseAttentionOptions& options = {}, Where where = Where::current()) {
    const Composition call(g(), {"select_key_blocks", {"q", "k_compressed", "attn_scale"}, {}},
                           {q, k_compressed, Access::tensor(options.attn_scale)}, options.name, where);
    const Operands in = call.operands();
    check_compression(in, keys, options);
    in.require(!in.has(2) || (in.floats(2).elements() == 1 && in[2].rank() <= 4), "attn_scale must have one element");
    in.require(!q.shape()[2].is_ranged() && !k_compressed.shape()[2].is_ranged(), "the lengths cannot be ranged");
    const auto apply = [&](Mode mode, const Operand& a, const Operand& b) {
      return g().pointwise(mode, a, b, {}, where);
    };
    const auto choose = [&](const Tensor& holds, const Operand& a, const Operand& b) {
      return g().pointwise(Mode::binary_select, a, b, holds, {}, where);
    };
    const auto column = [&](std::int64_t count) {
      return g().reshape(count_up_to(g(), count, q, where), {count, 1}, {}, where);
    };
    const Dim batch = q.shape()[0];
    const std::int64_t groups = k_compressed.dim(1);
    const std::int64_t queries = q.dim(2);
    const std::int64_t compressed = k_compressed.dim(2);
    const std::int64_t blocks = ceil_div(keys, options.block_size_kv);
    const DataType real = promote(q.data_type(), f32);
    const Tensor position = apply(Mode::add, column(queries), keys - queries);
    const Tensor block = count_up_to(g(), blocks, q, where);

    // [batch, groups, heads of a group, queries, compressed]. A query that sees none has equal weights, and no choice.
    const Tensor stacked = g().reshape(q, {batch, groups, -1, q.dim(3)}, {}, where);
    const Tensor products = g().matmul(stacked, g().transpose(k_compressed, {0, 1, 3, 2}, {}, where), {}, where);
    const Tensor dots = g().reshape(products.set_data_type(real), {batch, groups, -1, queries, compressed}, {}, where);
    const Operand scale = options.attn_scale ? options.attn_scale : 1 / std::sqrt(static_cast<double>(q.dim(3)));
    const Tensor start = apply(Mode::mul, column(compressed), options.compression_stride);
    const Tensor end = apply(Mode::add, start, options.compression_size);
    const Tensor is_seen = apply(Mode::cmp_le, g().transpose(end, {1, 0}, {}, where), apply(Mode::add, position, 1));
    const Tensor scores = choose(is_seen, apply(Mode::mul, dots, scale).set_data_type(real), -0x1p100);
    const Tensor weights = choose(is_seen, g().softmax(scores.set_data_type(real), {}, where).set_data_type(real), 0);
    const Tensor of_group =
        g().reduce(ReductionMode::sum, weights.set_data_type(real), {.axes = {2}, .keep_dims = false}, where);

    // A block gets a compressed key's weight once for each key that they share.
    const Tensor first = apply(Mode::mul, block, options.block_size_kv);
    const Tensor shared = apply(Mode::sub, apply(Mode::min, end, apply(Mode::add, first, options.block_size_kv)),
                                apply(Mode::max, start, first));
    const Tensor overlap = g().cast(apply(Mode::max, shared, 0), real, {}, where);
    const Tensor importance = g().matmul(of_group.set_data_type(real), overlap, {}, where).set_data_type(real);

    const Tensor age = apply(Mode::sub, apply(Mode::div, position, options.block_size_kv), block);
    const Tensor has_begun = apply(Mode::cmp_ge, age, 0);
    const Tensor comes_first = apply(Mode::cmp_le, apply(Mode::min, apply(Mode::sub, age, 1), block), 0);
    const Tensor rank = choose(has_begun, choose(comes_first, 0x1p100, importance).set_data_type(real), -1);
    const std::int64_t count = std::min(options.selected_blocks, blocks);
    const Tensor best = g().top_k(rank.set_data_type(real), count, {}, where).indices;
    const Tensor matches = apply(Mode::cmp_eq, g().reshape(best, {batch, groups, queries, count, 1}, {}, where), block);
    const Tensor is_best = g().reduce(ReductionMode::max, matches, {.axes = {3}, .keep_dims = false}, where);
    return g().pointwise(Mode::logical_and, is_best, has_begun, {.name = options.name}, where);
  }

  /// The sum of the three branches, each times its entry of `gates` [batch, heads, queries, 3]. The `selection` is
  /// as `select_key_blocks` gives it. The last two branches may have the same k and v.
  /// Python: (..., attn_scale)
  Tensor native_sparse_attention(const Tensor& q, const Tensor& k_compressed, const Tensor& v_compressed,
                                 const Tensor& k_selected, const Tensor& v_selected, const Tensor& k_sliding,
                                 const Tensor& v_sliding, const Tensor& selection, const Tensor& gates,
                                 const NativeSparseAttentionOptions& options = {}, Where where = Where::current()) {
    const std::vector all = {q,         k_compressed, v_compressed, k_selected, v_selected,
                             k_sliding, v_sliding,    selection,    gates};
    const Composition call(g(), signature("native_sparse_attention"), all, options.name, where);
    std::vector<Tensor> terms;
    for (const Branch& each : branches(call.operands(), all, options, where)) {
      terms.push_back(g().mul(g().sdpa(q, each.k, each.v, each.options, where).o, each.gate, {}, where));
    }
    return g().add(g().add(terms[0], terms[1], {}, where), terms[2], {.name = options.name}, where);
  }

  /// The gradients of `native_sparse_attention`, from that of its result. It runs the branches again.
  /// Python: (..., attn_scale)
  NativeSparseAttentionBackwardResult native_sparse_attention_backward(
      const Tensor& q, const Tensor& k_compressed, const Tensor& v_compressed, const Tensor& k_selected,
      const Tensor& v_selected, const Tensor& k_sliding, const Tensor& v_sliding, const Tensor& selection,
      const Tensor& gates, const Tensor& d_o, const NativeSparseAttentionOptions& options = {},
      Where where = Where::current()) {
    const std::vector all = {q,         k_compressed, v_compressed, k_selected, v_selected,
                             k_sliding, v_sliding,    selection,    gates,      d_o};
    const Composition call(g(), signature("native_sparse_attention_backward"), all, options.name, where);
    std::vector<SdpaBackwardResult> of;
    std::vector<Tensor> dgates;
    for (const Branch& each : branches(call.operands(), all, options, where)) {
      const auto [o, stats] = g().sdpa(q, each.k, each.v, each.options, where);
      const Tensor d_branch = g().mul(d_o, each.gate, {}, where);
      of.push_back(g().sdpa_backward(q, each.k, each.v, o, d_branch, stats, each.options, where));
      dgates.push_back(g().reduce(ReductionMode::sum, g().mul(d_o, o, {}, where), {.axes = {3}}, where));
    }
    const Tensor dq = g().add(g().add(of[0].dq, of[1].dq, {}, where), of[2].dq, {.name = options.name}, where);
    return {dq, of[0].dk, of[0].dv, of[1].dk, of[1].dv, of[2].dk, of[2].dv, g().concat(dgates, 3, {}, where)};
  }

 private:
  enum Port { of_q, of_compressed, of_selected = 3, of_sliding = 5, of_selection = 7, of_gates, of_gradient };

  struct Branch {
    Tensor k, v, gate;
    SdpaOptions options;
  };

  Graph& g() { return static_cast<Graph&>(*this); }

  static Signature signature(std::string_view name) {
    return {name,
            {"q", "k_compressed", "v_compressed", "k_selected", "v_selected", "k_sliding", "v_sliding", "selection",
             "gates", "dO"},
            {}};
  }

  std::array<Branch, 3> branches(const Operands& in, const std::vector<Tensor>& all,
                                 const NativeSparseAttentionOptions& options, Where where) {
    check_branches(in, options);
    in.require(!all[of_q].shape()[2].is_ranged() && !all[of_selected].shape()[2].is_ranged(),
               "the lengths cannot be ranged");

    // The last of the keys that a compressed one stands for must not lie after the query's position.
    const std::int64_t lead = options.compression_size - 1 - (all[of_selected].dim(2) - all[of_q].dim(2));
    const auto has_ended = [lead, stride = options.compression_stride](ScoreGraph& s) {
      return s.pointwise(Mode::cmp_le, s.add(s.mul(s.key, stride), lead), s.query);
    };
    const SdpaOptions compressed = {.attn_scale = options.attn_scale, .mask_mod = has_ended};
    SdpaOptions selected = {options.attn_scale, true, DiagonalAlignment::bottom_right};
    SdpaOptions sliding = selected;
    selected.block_mask = all[of_selection];
    selected.block_size_q = 1;
    selected.block_size_kv = options.block_size_kv;
    sliding.window_left = options.window_left;
    const auto branch = [&](int index, const SdpaOptions& own) {
      return Branch{all[1 + 2 * index], all[2 + 2 * index], g().slice(all[of_gates], 3, index, index + 1, {}, where),
                    own};
    };
    return {branch(0, compressed), branch(1, selected), branch(2, sliding)};
  }

  static void check_keys(const Operands& in, int port) {
    const Value& q = in.floats(of_q);
    const Value& k = in.floats(port);
    in.require(q.rank() == 4 && k.rank() == 4 && q.elements() > 0 && k.elements() > 0, q.name, " and ", k.name,
               " must be [batch, heads, length, head], and not be empty");
    in.require(k.dim(0) == q.dim(0) && q.dim(1) % k.dim(1) == 0 && k.dim(3) == q.dim(3), k.name,
               " needs the batch and the head size of ", q.name, ", and heads that divide its");
  }

  static void check_compression(const Operands& in, std::int64_t keys, const NativeSparseAttentionOptions& options) {
    constexpr std::int64_t longest = 1 << 30;
    check_keys(in, of_compressed);
    for (const std::int64_t size :
         {keys, options.compression_size, options.compression_stride, options.block_size_kv, options.selected_blocks}) {
      in.require(size > 0 && size < longest, "the keys, sizes and counts must be positive and under 2^30, not ", size);
    }
    in.require(keys >= in[of_q].dim(2), "there are more queries than keys");
    in.require(in[of_compressed].dim(2) <= ceil_div(keys, options.compression_stride), in[of_compressed].name,
               " has keys that start after the last of the ", keys);
  }

  static void check_branches(const Operands& in, const NativeSparseAttentionOptions& options) {
    for (const int port : {of_compressed, of_selected, of_sliding}) {
      check_keys(in, port);
      const Value& v = in.floats(port + 1);
      const Dims dims = {in[port].dim(0), in[port].dim(1), in[port].dim(2), v.rank() == 4 ? in[2].dim(3) : 0};
      in.require(v.dims == dims, v.name, " must have the rows of ", in[port].name, ", and the head size of ",
                 in[2].name);
    }
    const Value& q = in[of_q];
    const std::int64_t keys = in[of_selected].dim(2);
    check_compression(in, keys, options);
    in.require(options.window_left >= 0, "window_left must not be negative");
    const Dims selection = {q.dim(0), in[of_selected].dim(1), q.dim(2), ceil_div(keys, options.block_size_kv)};
    in.require(in[of_selection].type == boolean && in[of_selection].dims == selection, "the selection must be bool ",
               selection);
    const auto require_rows = [&](int port, std::int64_t size) {
      const Dims dims = {q.dim(0), q.dim(1), q.dim(2), size};
      in.require(in.floats(port).dims == dims, in[port].name, " must be ", dims);
    };
    require_rows(of_gates, 3);
    if (in.size() > of_gradient) require_rows(of_gradient, in[2].dim(3));
  }
};

}  // namespace detail
}  // namespace weft
