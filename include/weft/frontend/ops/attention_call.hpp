// What the two passes of attention share: their data and their options.
#pragma once

#include <bit>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "weft/frontend/ops/block_scale.hpp"
#include "weft/frontend/ops/paged.hpp"
#include "weft/frontend/ops/ragged_in_place.hpp"
#include "weft/frontend/ops/score_mod.hpp"

namespace weft::frontend {

class AttentionCall {
 public:
  Call& call;
  Graph& g;
  SdpaOptions options;
  Tensor q, k, v;
  Dims scores;  ///< [batch, heads, queries, keys]

  /// Block scales of v lie along `value_block_axis`.
  AttentionCall(Call& node, int value_block_axis) : call(node), g(node.g) {
    require_support(call.lowering.assumptions.uses_tensor_cores, "it runs on tensor cores, which are deselected");
    options.seq_len_q = lengths("seq_len_q");
    options.seq_len_kv = lengths("seq_len_kv");
    const bool has_lengths = options.seq_len_q || options.seq_len_kv;
    require(call.flag("padding_mask") || call.has("score") || !has_lengths, Code::ATTRIBUTE_NOT_SET,
            "lengths need the padding mask, or a score function");
    require(!call.flag("padding_mask") || has_lengths, Code::ATTRIBUTE_NOT_SET, "the padding mask needs lengths");
    if (RaggedInPlace(call).is_possible(options)) in_place_.emplace(call);
    q = read("q", options.seq_len_q);
    const std::int64_t rows = heads_at(call, "k").dims[2];
    const bool is_paged = call.has("k_table") || call.has("v_table");
    require_support(is_paged || call.integer("max_seq_len_kv", rows) == rows, "without pages, max_seq_len_kv must be ",
                    rows);
    options.attn_scale = call.has("attn_scale") ? call.operand("attn_scale") : 1;
    if (is_paged) pages_.emplace(call, options.seq_len_kv);
    if (pages_ && pages_->are_alike()) {
      read_pools(*pages_);
    } else {
      k = read("k", options.seq_len_kv);
      v = read("v", options.seq_len_kv, value_block_axis);
    }
    for (const Tensor& shared : {k, v}) {
      require_support(shared.dim(1) > 0 && q.dim(1) % shared.dim(1) == 0, "the heads of k and v must divide the ",
                      q.dim(1), " of q");
    }
    scores = call.record("q").dims;
    scores[3] = options.page_table ? k.dim(2) * options.page_table.dim(-1) : pages_ ? k.dim(2) : rows;
    if (call.has("sink_token")) options.sinks = call.tensor("sink_token");
    add_bounds();
    add_terms();
    add_dropout();
  }

  /// The operand at `port`, in bf16 if it has scales. A ragged one is padded, unless it is read in place.
  Tensor read(const std::string& port, const Tensor& lengths, int block_axis = 3) {
    if (is_in_place(port)) return in_place_->tokens(port);
    Tensor x = heads_at(call, port).is_ragged() ? RaggedTensor(call, port, lengths).read() : call.tensor(port);
    if (pages_ && port != "q") x = pages_->sequences(port, x);
    if (call.has("descale_" + port)) return g.cast(scaled(x, "descale_" + port), bf16);
    if (!call.has("scales_" + port)) return x;
    Dims block(4, 1);
    block[block_axis] = 32;
    return g.cast(scaled_by_blocks(g, x, call.tensor("scales_" + port), block), bf16);
  }

  /// With `has_maxima`, the statistics have each row's highest score as a second column.
  SdpaResult forward(const SdpaOptions& with, bool has_maxima = false) {
    const auto where = SourceLocation::current();
    std::vector<Tensor> results;
    if (in_place_) {
      results = in_place_->add<detail::Sdpa>({q, k, v}, with, scores);
    } else {
      std::vector<Operand> operands = detail::attention_operands(q, k, v, with, where);
      detail::Sdpa op{detail::attention_attributes(with, operands, where)};
      op.has_maxima = has_maxima;
      results = detail::add_node(detail::Access::state(g), op, operands, with.name, {}, {}, where);
    }
    return {results[detail::Sdpa::o], results[detail::Sdpa::stats]};
  }

  SdpaBackwardResult backward(const Tensor& o, const Tensor& d_o, const Tensor& stats) {
    using Op = detail::SdpaBackward;
    if (!in_place_) return g.sdpa_backward(q, k, v, o, d_o, stats, options);
    const std::vector<Tensor> results = in_place_->add<Op>({q, k, v, o, d_o, stats}, options, scores);
    return {results[Op::dq], results[Op::dk], results[Op::dv]};
  }

  /// Yields a result, with its largest magnitude before FP8's scale.
  void write(const std::string& port, Tensor result, const Tensor& lengths, const char* model) {
    if (!call.has(port) || is_in_place(port)) return;
    if (call.has("Amax_" + port)) call.yield("Amax_" + port, g.reduce(ReductionMode::amax, result), row_major);
    result = scaled(result, "scale_" + port);
    if (call.record(port).is_ragged()) return RaggedTensor(call, port, lengths).write(result);
    model != nullptr ? call.yield_like(port, result, model) : call.yield(port, result, row_major);
  }

  Tensor scaled(const Tensor& x, const std::string& port) { return call.has(port) ? g.mul(x, call.operand(port)) : x; }

  /// FP8 kernels round a tensor between two matmuls, with a scale and its inverse. Weft does not round it.
  Tensor rescaled(const Tensor& x, const std::string& inner) {
    return scaled(scaled(x, "scale_" + inner), "descale_" + inner);
  }

  /// The result of the forward pass, from `o` as Weft's op gives it for this `v`.
  Tensor output(const Tensor& o) { return rescaled(value_scale_ ? g.mul(o, value_scale_) : o, "s"); }

  bool has_dropout_mask() const { return call.has("dropout_mask"); }

 private:
  bool is_in_place(const std::string& port) { return in_place_ && call.record(port).is_ragged(); }

  Tensor lengths(const std::string& port) {
    if (call.has(port)) return flattened(g, call.tensor(port));
    return call.has("cu_" + port) ? differences(g, flattened(g, call.tensor("cu_" + port))) : Tensor();
  }

  /// A pool may be far larger than what the batch reads. So its scale is applied to the scores, or to the result.
  void read_pools(const Pages& pages) {
    k = call.tensor("k");
    v = call.tensor("v");
    options.page_table = pages.joint_table();
    if (call.has("descale_k")) options.attn_scale = g.mul(call.tensor("descale_k"), options.attn_scale);
    if (call.has("descale_v")) value_scale_ = call.tensor("descale_v");
  }

  /// The left bound counts the query's own key.
  void add_bounds() {
    using Corner = fe::DiagonalAlignment_t;
    if (call.integer("diagonal_alignment", Corner::TOP_LEFT) == Corner::BOTTOM_RIGHT)
      options.diagonal_alignment = DiagonalAlignment::bottom_right;
    require(call.integer<std::int64_t>("left_bound", 1) > 0, Code::INVALID_VALUE, "the left bound must be positive");
    if (call.has("left_bound")) options.window_left = call.integer("left_bound") - 1;
    if (call.has("right_bound")) options.window_right = call.integer("right_bound");
    if (!call.has("block_mask")) return;
    // A bit for each 128 queries by 128 keys.
    const Tensor bytes = call.tensor("block_mask");
    require(bytes.rank() == 4, Code::INVALID_VALUE, "the block mask must have rank 4");
    const Tensor block = ramp(g, bytes, detail::ceil_div(scores[3], options.block_size_kv));
    const Tensor place = g.cast(power_of_two(g, g.pointwise(Mode::mod, block, 8)), i32);
    options.block_mask = g.pointwise(Mode::mod, g.div(g.gather(bytes, g.div(block, 8), {.axis = 3}), place), 2);
  }

  /// The frontend adds the bias after the score function, and Weft before it.
  void add_terms() {
    Tensor bias = call.optional("bias");
    require_support(!bias || detail::is_float(bias.data_type()), "the bias must hold floats");
    if (options.page_table && bias && bias.rank() == 4 && bias.dim(3) > 1 && bias.dim(3) != scores[3]) {
      const auto with_keys = [&](std::int64_t keys) { return Dims{bias.dim(0), bias.dim(1), bias.dim(2), keys}; };
      bias = extended(g, cropped(g, bias, with_keys(std::min(bias.dim(3), scores[3]))), with_keys(scores[3]));
    }
    if (call.has("score")) {
      options.score_mod = [bias, function = replayed_score_mod(call, scores)](ScoreGraph& s) {
        return bias ? s.add(function(s), load_for_score(s, bias)) : function(s);
      };
      return;
    }
    options.bias = bias;
    if (!call.flag("alibi_mask")) return;
    require_support(options.window_right == 0, "ALiBi needs the causal mask");
    options.alibi_slopes = alibi_slopes();
  }

  /// With n the power of two up to the count of heads, 2^(-8 i / n) for i = 1, 2 ... n, and then 1/2, 3/2 and so on.
  Tensor alibi_slopes() {
    const auto whole = static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(scores[1])));
    const Tensor head = ramp(g, q, scores[1]);
    const Tensor step = select(g, less(g, head, whole), g.add(head, 1.0), g.add(g.sub(head, whole), 0.5));
    return g.pointwise(Mode::pow, 2.0, g.mul(step, -8.0 / static_cast<double>(whole)));
  }

  void add_dropout() {
    options.dropout_probability = call.real("dropout").value_or(0);
    if (options.dropout_probability == 0) return call.accept("seed"), call.accept("offset");
    require(!has_dropout_mask(), Code::INVALID_VALUE, "it has both a dropout probability and a dropout mask");
    options.dropout_seed = call.tensor("seed");
    options.dropout_offset = call.tensor("offset");
    // `Amax_dP` comes from ops that draw Weft's mask. A function that hides nothing keeps both passes from cuDNN's.
    if (call.has("descale_q")) options.mask_mod = [](ScoreGraph& s) { return s.pointwise(Mode::cmp_ge, s.key, 0); };
  }

  std::optional<Pages> pages_;
  std::optional<RaggedInPlace> in_place_;
  Tensor value_scale_;  // unless `v` has been multiplied by it
};

}  // namespace weft::frontend
