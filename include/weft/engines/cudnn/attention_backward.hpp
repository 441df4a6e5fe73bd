// The backward pass of flash attention, as the pattern that cuDNN recognises.
#pragma once

#include <algorithm>
#include <cstdint>

#include "weft/engines/cudnn/attention_pattern.hpp"
#include "weft/engines/cudnn/shortlist.hpp"

namespace weft::detail::cudnn {

class AttentionBackward : AttentionStep {
 public:
  explicit AttentionBackward(const Step& step)
      : AttentionStep(step),
        o_(rows(node.inputs[SdpaBackward::o], Attention::o_starts)),
        d_o_(rows(node.inputs[SdpaBackward::d_o], Attention::o_starts)),
        stats_(stats(node.inputs[SdpaBackward::stats])),
        dq_(gradient(step, SdpaBackward::dq, q)),
        dk_(gradient(step, SdpaBackward::dk, k)),
        dv_(gradient(step, SdpaBackward::dv, v)) {
    require(op.soft_cap == 0, "the backward pattern has no soft cap");
    check_sizes();
    const ValueId dbias = node.outputs[SdpaBackward::dbias];
    if (dbias != none && step.operand_index(dbias) != none) dbias_ = bias_gradient(dbias);
  }

  void offer(Shortlist& list) const {
    // Storing all of ds takes memory for every score, and is slower. The engines for the bias gradient always do.
    const bool stores_scores = dbias_.id != none || list.policy().deterministic;
    const Form form = {.label = "attention backward",
                       .roofline_factor = 1.5,
                       .engines = Engines::runtime_compiled,
                       .allows_atomic_sums = true};
    list.add(form, [&](Lowering& graph) {
      require(!list.policy().deterministic || !is_ragged(), "for ragged data it sums in no fixed order");
      lower(graph, stores_scores);
    });
  }

 private:
  /// cuDNN writes all three, so one that nothing reads goes to the workspace.
  Rows gradient(const Step& step, SdpaBackward::Output port, const Rows& of) const {
    const ValueId id = node.outputs[port];
    if (step.operand_index(id) == none) return {none, of.starts ? of.view : View::dense(of.view.dims), of.starts};
    return rows(id, of.starts);
  }

  void check_sizes() const {
    // Other pairs of large heads have no engine, or for ragged data a wrong one before cuDNN 9.25.1.
    const std::int64_t head = q.view.dims[Rows::head];
    const std::int64_t value_head = v.view.dims[Rows::head];
    require(
        (head <= 128 && value_head <= 128) || (head == 192 && value_head == 128) || (head == 256 && value_head == 256),
        "head sizes over 128 must be 192 and 128, or both 256");

    // In these two cases a tile's spare rows get the weight exp(-stats), which makes NaN if it overflows.
    require(size.queries > 1, "the backward pass is faulty for a single query");
    const bool hides_spare_keys = has_lengths() || (op.right == 0 && size.queries <= size.keys);
    require(size.keys % 128 != 64 || hides_spare_keys, "the backward pass is faulty when half a tile of keys is left");

    constexpr std::int64_t max_padded_elements = 1 << 29;
    require(!is_ragged() || size.batch * size.heads * std::max(size.queries, size.keys) * head <= max_padded_elements,
            "cuDNN's workspace would pad every ragged sequence to the longest possible");
  }

  Rows bias_gradient(ValueId id) const {
    const Value& value = ir[id];
    require(!has_bounds() && !has_lengths(), "cuDNN may leave the bias gradient unwritten where keys are hidden");
    require(value.type == data_type() && is_dense(value, row_major) && input(Attention::bias).dims == value.dims,
            "the bias gradient is not dense, of the data's type and for a bias of every score");
    require_vectors(value, View::dense(value.dims), 3);
    return {id, View::dense(value.dims)};
  }

  void lower(Lowering& graph, bool stores_scores) const {
    AttentionPattern pattern(*this, graph);
    const Wire queries = pattern.bind(q);
    const Wire keys = pattern.bind(k.transposed());
    const Wire d_o = pattern.bind(d_o_);
    const Wire scale = pattern.scale();
    const OptionalWire mask = op.dropout != 0 ? pattern.dropout_mask() : OptionalWire();
    const OptionalWire gain = mask ? graph.scalar(1 / (1 - op.dropout), 4) : OptionalWire();
    const auto times = [&](const Wire& x, const OptionalWire& factor) {
      return factor ? graph.apply(CUDNN_POINTWISE_MUL, x, *factor) : x;
    };

    // Each row's mean of dP under its probabilities, which is dO . O.
    const Wire dot = pattern.reduce_rows(CUDNN_REDUCE_TENSOR_ADD, times(d_o, pattern.bind(o_)));
    const Wire mean = graph.apply(pointwise_function(CUDNN_POINTWISE_MUL), {dot, graph.scalar(1 - op.dropout, 4)},
                                  graph.scratch(View::dense(dot.dims), f32));

    const Wire logs = graph.apply(CUDNN_POINTWISE_SUB, pattern.scores(queries, keys, scale), pattern.bind(stats_));
    const Wire p = graph.apply(CUDNN_POINTWISE_EXP, pattern.hide_outside_bounds(logs));
    sum_over_queries(graph, pattern, times(times(p, mask), gain), d_o, dv_);

    const Wire dp = times(pattern.pairs(d_o, pattern.bind(v.transposed())), mask);
    const Wire dbias = times(times(graph.apply(CUDNN_POINTWISE_SUB, dp, mean), p), gain);
    if (dbias_.id != none) pattern.reduce(CUDNN_REDUCE_TENSOR_ADD, dbias, pattern.bind(dbias_));
    const Wire ds = times(dbias, scale);
    sum_over_queries(graph, pattern, ds, queries, dk_);
    sum_over_keys(graph, pattern, ds, keys, !stores_scores);
  }

  static Wire reshape(Lowering& graph, const Wire& x, const Wire& y) {
    graph.add(Descriptor(CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR)
                  .set(CUDNN_ATTR_OPERATION_RESHAPE_XDESC, x)
                  .set(CUDNN_ATTR_OPERATION_RESHAPE_YDESC, y));
    return y;
  }

  Wire bind_gradient(Lowering& graph, AttentionPattern& pattern, const Rows& gradient) const {
    if (gradient.id != none) return pattern.bind(gradient);
    require(!gradient.starts, "a gradient of ragged data is not wanted");
    return graph.scratch(gradient.view, data_type());
  }

  /// result = weights^T x, summed over the heads of a group.
  void sum_over_queries(Lowering& graph, AttentionPattern& pattern, const Wire& weights, const Wire& x,
                        const Rows& result) const {
    const Wire flipped =
        reshape(graph, weights, graph.strided_intermediate(View::dense(weights.dims).transposed(), data_type()));
    const Extents extents = {.m = pattern.key_lengths, .k = pattern.query_lengths};
    const Wire total = bind_gradient(graph, pattern, result);
    const Dims each_head = {size.batch, size.heads, size.keys, x.dims[Rows::head]};
    const Wire product = graph.multiply(
        flipped, x, group() > 1 ? graph.intermediate(each_head, row_major, data_type()) : total, extents);
    if (group() > 1) pattern.reduce(CUDNN_REDUCE_TENSOR_ADD, product, total);
  }

  /// dq = ds k. If it `accumulates`, blocks add to it with atomics, in f32.
  void sum_over_keys(Lowering& graph, AttentionPattern& pattern, const Wire& ds, const Wire& transposed_keys,
                     bool accumulates) const {
    const Wire keys = reshape(graph, transposed_keys, graph.strided_intermediate(k.view, f32, pattern.offsets(k)));
    const Extents extents = {.m = pattern.query_lengths, .k = pattern.key_lengths};
    const Wire dq = bind_gradient(graph, pattern, dq_);
    const Wire product = graph.multiply(ds, keys, accumulates ? graph.scratch(View::dense(dq.dims), f32) : dq, extents);
    if (accumulates) graph.copy(product, dq);
  }

  Rows o_, d_o_, stats_, dq_, dk_, dv_, dbias_;
};

inline void offer_attention_backward(const Step& step, Shortlist& list) { AttentionBackward(step).offer(list); }

}  // namespace weft::detail::cudnn
