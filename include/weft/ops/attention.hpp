// Scaled dot-product attention and its backward pass. attention_form.hpp defines what they compute.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "weft/ops/attention_rewrite.hpp"
#include "weft/ops/matmul.hpp"
#include "weft/ops/score_graph.hpp"

namespace weft {

/// The corner of the scores from which the causal mask, the window and ALiBi measure.
enum class DiagonalAlignment {
  top_left,      ///< The first query stands at the first key.
  bottom_right,  ///< The last query stands at the last key, as when queries continue a cached sequence.
};

struct SdpaOptions {
  /// A number or a one-element tensor; 1 / sqrt(head size) unless given.
  Operand attn_scale = {};
  /// A query sees no key after its own position.
  bool causal = false;
  DiagonalAlignment diagonal_alignment = DiagonalAlignment::top_left;
  /// A query sees at most this many keys before its own position.
  std::optional<std::int64_t> window_left = {};
  /// A query sees at most this many keys after its own position.
  std::optional<std::int64_t> window_right = {};
  /// Added to the scaled scores [batch..., heads, queries, keys], to which it broadcasts. Of any float type.
  Tensor bias = {};
  /// Keeps the scores where it is true. It broadcasts as the bias does.
  Tensor mask = {};
  /// [heads]: a score falls by its head's slope for each position between the query and the key.
  Tensor alibi_slopes = {};
  /// Unless it is 0, a scaled score s becomes soft_cap * tanh(s / soft_cap).
  double soft_cap = 0;
  /// [heads]: one more score in each row's softmax, which has no value.
  Tensor sinks = {};
  double dropout_probability = 0;
  /// One integer each, which dropout needs. Equal ones give equal masks.
  Tensor dropout_seed = {};
  Tensor dropout_offset = {};
  /// Integers [batch], clamped to what the tensors hold. Later rows are not read, and their results are 0.
  Tensor seq_len_q = {};
  Tensor seq_len_kv = {};
  /// Rising integers [batch + 1]. The data is then [1, heads, tokens, head], and sequence b has the tokens from
  /// offsets[b] up to, and without, offsets[b + 1].
  Tensor ragged_offsets_q = {};
  Tensor ragged_offsets_kv = {};
  /// The most tokens of one ragged sequence; all of them if 0.
  std::int64_t max_seq_len_q = 0;
  std::int64_t max_seq_len_kv = 0;
  /// Integers [batch, pages of a sequence]. k and v are then [pages, heads, page size, head]. An entry that names none
  /// of those pages, such as -1, hides its keys. With [batch, 2, pages of a sequence], k and v each have their own.
  Tensor page_table = {};
  /// Gives each score a new value, after all of the above. Minus infinity hides its key.
  ScoreMod score_mod = {};
  /// Keeps the scores for which it gives true. It cannot read the score.
  ScoreMod mask_mod = {};
  /// [batch..., heads, blocks of queries, blocks of keys], as bool, i8 or i32. A block with the entry 0 is hidden, and
  /// costs no time. In one with 1 `mask_mod` decides, and in any other it is not asked.
  Tensor block_mask = {};
  std::int64_t block_size_q = 128;
  std::int64_t block_size_kv = 128;
  /// If false, the scores themselves are the weights of the values, and hidden ones are 0.
  bool softmax = true;
  /// Promises that the keys which the mask or the bias hides hold no NaN or infinity. It saves a copy of k and v.
  bool finite_keys = false;
  std::optional<DataType> compute_data_type = {};
  std::string name = {};
};

struct SdpaResult {
  Tensor o;      ///< [batch..., heads, queries, v's head size]
  Tensor stats;  ///< [batch..., heads, queries, 1]: the natural log-sum-exp of each row of scores
};

/// The gradients of the bias and the sinks are at the ports "dBias" and "dSinks".
struct SdpaBackwardResult {
  Tensor dq;
  Tensor dk;
  Tensor dv;
};

namespace detail {

/// In canonical form o has the type of q or the compute type, and stats the compute type. With lengths, the results
/// of rows past them, or that they leave no key, are unspecified, unless it `guards_itself`.
struct Sdpa : Attention {
  static constexpr Role role = Role::contraction;

  enum Output { o, stats };

  Signature signature() const { return {"sdpa", port_names(/*is_forward=*/true), {"O", "stats"}}; }

  Inference infer(const Operands& in) {
    const AttentionSizes size = check(in, /*is_forward=*/true);
    const DataType compute = in.float_compute(shared_ports);
    const Result output = result_for(in, size, o_part, in.float_result(data_type(in)));
    return {{output, result_for(in, size, stats_part, compute)}, compute};
  }

  bool canonicalize(Emitter& e) const {
    if (is_canonical) return false;
    AttentionRewrite r(e, *this, /*is_forward=*/true);
    if (r.size.queries > 1 && !r.has(page_table)) r.clear_padding(v, r.keys());  // a cache is too large to copy
    const bool may_be_expanded =
        r.form.is_plain && (!is_half(r.type) || has_wide_heads(e[r.inputs[k]], e[r.inputs[v]]));
    if (may_be_expanded || r.may_mask_in_cudnn()) r.clear_keys_past_the_bound(v);
    r.clear_masked_keys();
    const AttentionRewrite::Rows rows = r.seeing_queries();  // first, to share a step with the other lengths
    const bool is_final = rows.last == none && r.sinks == none;
    ValueId output = r.result(o, is_final);
    ValueId totals = r.result(stats, is_final, false);
    e.define({output, totals}, Sdpa{r.form}, r.inputs);

    output = r.within(output, rows);
    totals = r.within(totals, rows, -AttentionRewrite::infinity);
    if (r.sinks != none) add_sinks(e, r, output, totals);
    r.deliver(o, output);
    r.deliver(stats, totals);
    return true;
  }

  bool can_expand() const { return is_plain; }

  /// Whether they are too wide for flash attention, Weft's or cuDNN's.
  static bool has_wide_heads(const Value& keys, const Value& values) {
    constexpr std::int64_t widest = 256;
    return std::max(keys.dim(-1), values.dim(-1)) > widest;
  }

  void expand(Emitter& e) const {
    using enum PointwiseMode;
    constexpr double infinity = std::numeric_limits<double>::infinity();
    const ValueId keys = e.add(Transpose::of_matrices(4), {e.input(k)});
    ValueId scores = emit(e, mul, {grouped_product(e, e.input(q), keys), e.input(scale)});
    if (right) {
      const ValueId row = e.add(Pointwise{.mode = gen_index, .axis = 2}, {scores});
      const ValueId column = e.add(Pointwise{.mode = gen_index, .axis = 3}, {scores});
      scores = emit(e, binary_select, {scores, e.literal(-infinity), emit(e, cmp_ge, {row, column})});
    }
    // A row with no visible key has no finite peak and a total of 0, where every other total is at least 1.
    const ValueId largest = e.add(Reduce{ReductionMode::max, {3}}, {scores});
    const ValueId peak =
        emit(e, binary_select, {e.literal(0), largest, emit(e, cmp_eq, {largest, e.literal(-infinity)})});
    const ValueId weights = emit(e, exp, {emit(e, sub, {scores, peak})});
    const ValueId total = e.add(Reduce{ReductionMode::sum, {3}}, {weights});
    emit_into(e, e.output(stats), add, {peak, emit(e, log, {total})});
    ValueId probabilities = emit(e, mul, {weights, emit(e, reciprocal, {emit(e, max, {total, e.literal(1)})})});
    if (const DataType type = e[e.input(v)].type; is_half(type)) probabilities = emit_cast(e, probabilities, type);
    e.define({e.output(o)}, Reshape{e[e.output(o)].dims}, {grouped_product(e, probabilities, e.input(v))});
  }

 private:
  /// A sink takes its share of each row's probability.
  static void add_sinks(Emitter& e, AttentionRewrite& r, ValueId& output, ValueId& totals) {
    using enum PointwiseMode;
    const ValueId finite = r.apply(max, r.sinks, e.literal(std::numeric_limits<float>::lowest()));
    const ValueId lead = r.apply(sub, totals, finite);
    output = r.apply(mul, output, emit(e, sigmoid, {lead}));
    totals = r.apply(add, r.apply(max, totals, r.sinks), emit(e, softplus, {emit(e, neg, {emit(e, abs, {lead})})}));
    totals = r.within(totals, r.queries(), -AttentionRewrite::infinity);
  }

  /// [batch, heads, m, k] times [batch, groups, k, n]: the heads of a group are stacked into one taller matrix.
  static ValueId grouped_product(Emitter& e, ValueId left, ValueId right) {
    const Dims& a = e[left].dims;
    const Dims& b = e[right].dims;
    const ValueId stacked = emit_reshape(e, left, {a[0], b[1], a[1] / b[1] * a[2], a[3]});
    return emit_reshape(e, e.add(Matmul{}, {stacked, right}), with_last(a, b[3]));
  }
};

/// In canonical form o and d_o have the type of q. stats has the compute type, and 0 in place of -infinity. dq, dk and
/// dv have the type of q or the compute type, and are unspecified where the forward results are, or past the keys.
/// dbias has the dims of the scores, and is 0 where they are hidden. There is no dsinks. Without the softmax there
/// is neither o nor stats. With own offsets there is no dbias, and stats may hold -infinity.
struct SdpaBackward : Attention {
  static constexpr Role role = Role::contraction;

  enum ForwardInput { o = shared_ports, d_o, stats };
  enum Output { dq, dk, dv, dbias, dsinks };

  Signature signature() const {
    return {"sdpa_backward", port_names(/*is_forward=*/false), {"dQ", "dK", "dV", "dBias", "dSinks"}};
  }

  Inference infer(const Operands& in) {
    in.require(!in.has(page_table), "a paged cache has no backward pass");
    const AttentionSizes size = check(in, /*is_forward=*/false);
    Inference inference{{}, in.float_compute(shared_ports)};  // the forward pass's, on which the dropout mask depends
    if (has_own_offsets()) {
      in.require(softmax && !in.has(sinks), "own offsets need the softmax, and no sinks");
      for (const int part : {dq_part, dk_part, dv_part}) inference.results.push_back(updated(in, data_port(part)));
      inference.results.resize(dsinks + 1, Result{.exists = false});
      return inference;
    }
    for (const int port : {o, d_o, stats}) {
      if (port != d_o && !softmax && !in.has(port)) continue;
      const Dims dims = with_last(in[q].dims, port == stats ? 1 : in[v].dim(-1));
      in.require(in.floats(port).dims == dims, in[port].name, " must have the dims ", dims);
    }
    for (const int port : {q, k, v, bias, sinks}) {
      Result& gradient = inference.results.emplace_back(Result{.exists = in.has(port)});
      if (!gradient.exists) continue;
      gradient.dims = port == bias && is_canonical ? size.scores() : in[port].dims;
      gradient.type = port <= v ? in.float_result(in[port].type) : in[port].type;
    }
    return inference;
  }

  bool canonicalize(Emitter& e) const {
    if (is_canonical) return false;
    AttentionRewrite r(e, *this, /*is_forward=*/false);
    const AttentionRewrite::Rows rows = r.seeing_queries();
    prepare_forward_results(e, r, rows);
    if (has_own_offsets()) {
      e.define(e.node().outputs, SdpaBackward{r.form}, r.inputs);
      return true;
    }
    for (const int port : {k, v}) {
      r.clear_padding(port, r.keys());
      if (r.may_mask_in_cudnn()) r.clear_keys_past_the_bound(port);
    }
    r.clear_masked_keys();
    r.clear_padding(q, rows);

    const bool is_final = !r.has(seq_len_q);
    const std::vector<ValueId> raw = {r.result(dq, is_final && r.sign == none), r.result(dk, is_final),
                                      r.result(dv, is_final), declare_score_gradient(e, r), none};
    e.define(raw, SdpaBackward{r.form}, r.inputs);

    r.deliver(dq, r.within(r.sign == none ? raw[dq] : r.apply(PointwiseMode::mul, raw[dq], r.sign), rows));
    for (const int port : {dk, dv}) r.deliver(port, r.within(raw[port], r.seen_keys()));
    if (raw[dbias] != none) r.deliver(dbias, sum_to(e, raw[dbias], attention_dims(e[e.output(dbias)].dims)));
    if (r.sinks != none) r.deliver(dsinks, sink_gradient(e, r, rows));
    return true;
  }

 private:
  static void prepare_forward_results(Emitter& e, AttentionRewrite& r, const AttentionRewrite::Rows& rows) {
    if (!r.form.softmax) r.inputs[o] = r.inputs[stats] = none;
    for (const int port : {o, d_o}) {
      if (!r.has(port)) continue;
      r.inputs[port] = r.folded(r.inputs[port], r.type);
      r.clear_padding(port, rows);
    }
    ValueId& totals = r.inputs[stats];
    if (totals == none) return;
    totals = r.within(r.folded(totals, e.node().compute), rows);
    const bool hides_rows = r.has(bias) || r.form.left || r.form.bottom_right || r.form.is_custom();
    if ((hides_rows || r.size.keys == 0) && !r.form.guards_itself) {
      const ValueId is_empty = r.apply(PointwiseMode::cmp_eq, totals, e.literal(-AttentionRewrite::infinity));
      totals = emit(e, PointwiseMode::binary_select, {e.literal(0), totals, is_empty});
    }
  }

  static ValueId declare_score_gradient(Emitter& e, const AttentionRewrite& r) {
    if (e.output(dbias) == none) return none;
    const Value& target = e[e.output(dbias)];
    const bool is_summed = attention_dims(target.dims) != r.size.scores();
    return e.declare(is_summed ? e.node().compute : target.type, r.size.scores());
  }

  /// Sums over the axes along which `dims` broadcasts to `id`.
  static ValueId sum_to(Emitter& e, ValueId id, const Dims& dims) {
    Axes axes;
    for (int axis = 0; axis < rank(dims); ++axis) {
      if (dims[axis] != e[id].dims[axis]) axes.push_back(axis);
    }
    return axes.empty() ? id : e.add(Reduce{ReductionMode::sum, axes}, {id});
  }

  /// The sum over the rows of -exp(sink - stats) * dot(o, dO).
  static ValueId sink_gradient(Emitter& e, AttentionRewrite& r, const AttentionRewrite::Rows& rows) {
    using enum PointwiseMode;
    const ValueId dots = e.add(Reduce{ReductionMode::sum, {3}}, {r.apply(mul, r.inputs[o], r.inputs[d_o])});
    const ValueId share = emit(e, exp, {r.apply(sub, r.sinks, r.inputs[stats])});
    return sum_to(e, r.within(emit(e, neg, {r.apply(mul, share, dots)}), rows), e[r.sinks].dims);
  }
};

/// The shared attributes if `op` is attention or its backward pass, else null.
inline const Attention* attention_of(const Op& op) {
  if (const Attention* forward = op.as<Sdpa>()) return forward;
  return op.as<SdpaBackward>();
}

/// It appends to `operands` the tensors that the functions load.
inline Attention attention_attributes(const SdpaOptions& options, std::vector<Operand>& operands,
                                      SourceLocation where) {
  ScoreRecorder recorder;
  Attention op = {
      .bottom_right = options.diagonal_alignment == DiagonalAlignment::bottom_right,
      .left = options.window_left,
      .right = options.causal ? std::min<std::int64_t>(options.window_right.value_or(0), 0) : options.window_right,
      .soft_cap = options.soft_cap,
      .dropout = options.dropout_probability,
      .max_queries = options.max_seq_len_q,
      .max_keys = options.max_seq_len_kv,
      .score_mod = recorder.record(options.score_mod, "score_mod", where),
      .mask_mod = recorder.record(options.mask_mod, "mask_mod", where),
      .block_queries = options.block_mask ? options.block_size_q : 0,
      .block_keys = options.block_mask ? options.block_size_kv : 0,
      .softmax = options.softmax,
      .finite_keys = options.finite_keys};
  operands.insert(operands.end(), recorder.tables.begin(), recorder.tables.end());
  return op;
}

inline std::vector<Operand> attention_operands(const Tensor& q, const Tensor& k, const Tensor& v,
                                               const SdpaOptions& options, SourceLocation where) {
  if (!options.attn_scale && q && q.rank() > 0 && q.shape()[-1].is_ranged()) {
    fail(ErrorCode::invalid_graph, where, ": attention: the head size of \"", q.name(),
         "\" is ranged, so the call must give .attn_scale");
  }
  const std::int64_t head = q && q.rank() > 0 ? std::max<std::int64_t>(q.dim(-1), 1) : 1;
  const Operand scale = options.attn_scale ? options.attn_scale : 1 / std::sqrt(static_cast<double>(head));
  std::vector<Operand> all = {q,
                              k,
                              v,
                              scale,
                              options.bias,
                              options.alibi_slopes,
                              options.dropout_seed,
                              options.dropout_offset,
                              options.seq_len_q,
                              options.seq_len_kv,
                              options.ragged_offsets_q,
                              options.ragged_offsets_kv,
                              options.page_table};
  all.resize(Attention::shared_ports);
  all[Attention::mask] = options.mask;
  all[Attention::sinks] = options.sinks;
  all[Attention::block_mask] = options.block_mask;
  return all;
}

template <class Graph>
class AttentionOps {
  using Where = SourceLocation;

 public:
  /// softmax(attn_scale * q k^T) v, on [batch..., heads, length, head]. k and v may have fewer heads than q:
  /// each then serves that many neighbouring heads of q.
  /// Python: (..., attn_scale, is_inference: bool | None = None, use_causal_mask, generate_stats: bool | None = None)
  /// -> tuple[Tensor, Tensor | None]. `stats` costs nothing unless it is used, and is None with `is_inference=True` or
  /// `generate_stats=False`.
  SdpaResult sdpa(const Tensor& q, const Tensor& k, const Tensor& v, const SdpaOptions& options = {},
                  Where where = Where::current()) {
    std::vector<Operand> all = attention_operands(q, k, v, options, where);
    const Sdpa op{attention_attributes(options, all, where)};
    const auto results = build(*this, op, all, options, where);
    return {results[Sdpa::o], results[Sdpa::stats]};
  }

  /// The gradients of `sdpa`, from its operands, results and options, and from the gradient `d_o` of its output.
  /// Without the softmax, `o` and `stats` may be left out.
  /// Python: (q, k, v, o | None, dO, stats | None, attn_scale)
  SdpaBackwardResult sdpa_backward(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& o,
                                   const Tensor& d_o, const Tensor& stats, const SdpaOptions& options = {},
                                   Where where = Where::current()) {
    std::vector<Operand> all = attention_operands(q, k, v, options, where);
    all.resize(SdpaBackward::stats + 1);
    all[SdpaBackward::o] = o;
    all[SdpaBackward::d_o] = d_o;
    all[SdpaBackward::stats] = stats;
    const SdpaBackward op{attention_attributes(options, all, where)};
    const auto results = build(*this, op, all, options, where);
    return {results[SdpaBackward::dq], results[SdpaBackward::dk], results[SdpaBackward::dv]};
  }
};

}  // namespace detail
}  // namespace weft
