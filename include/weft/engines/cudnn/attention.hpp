// Flash attention, as cuDNN's single operation or as the pattern of simple ones that it recognises.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>

#include "weft/engines/cudnn/shortlist.hpp"
#include "weft/ops/attention.hpp"

namespace weft::detail::cudnn {

class AttentionStep {
 public:
  explicit AttentionStep(const Step& step)
      : step_(step), node_(step.ir.nodes.front()), is_causal_(node_.op.as<Sdpa>()->right == 0) {
    require(node_.op.as<Sdpa>()->is_plain, "it has an option other than a top-left causal mask");
    require(step.ir.node_count() == 1, "attention has no epilogue");
    q_ = checked_view(node_.inputs[Sdpa::q]);
    k_ = checked_view(node_.inputs[Sdpa::k]);
    v_ = checked_view(node_.inputs[Sdpa::v]);
    o_ = checked_view(node_.outputs[Sdpa::o]);
    require(k_.dims[heads] == v_.dims[heads], "k and v differ in their heads");
    require(q_.dims[batch] <= max_grid_size && q_.dims[heads] <= max_grid_size, "the batch or the heads exceed ",
            max_grid_size);
    require(k_.dims[length] > 1, "there is a single key");
    require(!is_causal_ || q_.dims[length] > 1, "cuDNN's causal mask is faulty for a single query");

    // Some engines are right only for a positive scale. Canonical form has one, but f32 may not hold it.
    const Value& factor = step.ir[node_.inputs[Sdpa::scale]];
    require(factor.literal ? std::isnormal(static_cast<float>(factor.literal->real)) && factor.literal->real > 0
                           : factor.type == f32,
            "the scale is not a positive f32");

    const Value& stats = step.ir[node_.outputs[Sdpa::stats]];
    require(!has_stats() || (stats.type == f32 && is_dense(stats, row_major) && stats.alignment >= vector_bytes),
            stats.name, " is not dense, aligned f32");
  }

  void offer(Shortlist& list) const {
    const std::int64_t group = q_.dims[heads] / k_.dims[heads];
    const bool is_grouped_decode = group > 1 && q_.dims[length] == 1;
    // cuDNN's own kernel for this case is reported to leave statistics unwritten.
    if (!is_grouped_decode || !has_stats()) add_forms(list, "", 1.3);
    if (!is_grouped_decode) return;
    AttentionStep stacked = *this;
    stacked.q_ = heads_as_rows(q_, group);
    stacked.o_ = heads_as_rows(o_, group);
    stacked.add_forms(list, ", heads as rows", 1.4);
  }

 private:
  enum Axis { batch, heads, length, head };

  static constexpr std::int64_t max_head_size = 256;

  /// [batch, heads, 1, head] as [batch, heads / group, group, head], so that a group reads its keys once.
  static View heads_as_rows(const View& view, std::int64_t group) {
    return {{view.dims[batch], view.dims[heads] / group, group, view.dims[head]},
            {view.strides[batch], view.strides[heads] * group, view.strides[heads], 1}};
  }

  bool has_stats() const { return step_.operand_index(node_.outputs[Sdpa::stats]) != none; }
  Dims row_dims() const { return reduced_dims(q_.dims, {head}); }
  DataType data_type() const { return step_.ir[node_.inputs[Sdpa::q]].type; }
  Wire stats(Lowering& graph) const { return graph.operand(node_.outputs[Sdpa::stats], View::dense(row_dims())); }

  Wire scale(Lowering& graph) const {
    const ValueId id = node_.inputs[Sdpa::scale];
    const std::optional<Number>& number = step_.ir[id].literal;
    return number ? graph.scalar(number->real, 4) : graph.operand(id, View::dense({1, 1, 1, 1}));
  }

  View checked_view(ValueId id) const {
    const Value& value = step_.ir[id];
    require(is_half(value.type) && value.type == data_type(), "q, k, v and the result need one 16-bit type");
    require(value.dims[head] <= max_head_size, "the head size is larger than ", max_head_size);
    View view = View{value.dims, strides_of(value)}.normalized(row_major);
    require_vectors(value, view, head);
    return view;
  }

  void add_forms(Shortlist& list, const std::string& suffix, double slowdown) const {
#if CUDNN_VERSION >= 91301
    if (!is_causal_) list.add({"unified attention" + suffix, slowdown}, [this](Lowering& graph) { unified(graph); });
#endif
    list.add({"composite attention" + suffix, slowdown}, [this](Lowering& graph) { composite(graph); });
  }

#if CUDNN_VERSION >= 91301
  void unified(Lowering& graph) const {
    Descriptor operation(CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR);
    if (has_stats()) operation.set(CUDNN_ATTR_OPERATION_SDPA_FWD_STATSDESC, stats(graph));
    graph.add(operation.set(CUDNN_ATTR_OPERATION_SDPA_FWD_QDESC, graph.operand(node_.inputs[Sdpa::q], q_))
                  .set(CUDNN_ATTR_OPERATION_SDPA_FWD_KDESC, graph.operand(node_.inputs[Sdpa::k], k_))
                  .set(CUDNN_ATTR_OPERATION_SDPA_FWD_VDESC, graph.operand(node_.inputs[Sdpa::v], v_))
                  .set(CUDNN_ATTR_OPERATION_SDPA_FWD_ODESC, graph.operand(node_.outputs[Sdpa::o], o_))
                  .set(CUDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC, scale(graph)));
  }
#endif

  /// cuDNN matches the order and the types of these operations exactly.
  void composite(Lowering& graph) const {
    const Wire q = graph.operand(node_.inputs[Sdpa::q], q_);
    const Wire k = graph.operand(node_.inputs[Sdpa::k], k_.transposed());
    const Dims score_dims = {q_.dims[batch], q_.dims[heads], q_.dims[length], k_.dims[length]};
    Wire scores = graph.apply(CUDNN_POINTWISE_MUL, graph.multiply(q, k, graph.intermediate(score_dims)), scale(graph));
    if (is_causal_) scores = mask_future(graph, scores);
    const Wire probabilities = softmax(graph, scores);
    const Wire v = graph.operand(node_.inputs[Sdpa::v], v_);
    graph.multiply(probabilities, v, graph.operand(node_.outputs[Sdpa::o], o_));
  }

  static Wire mask_future(Lowering& graph, const Wire& scores) {
    const auto index = [&](std::int64_t axis) {
      return graph.apply(pointwise_function(CUDNN_POINTWISE_GEN_INDEX).set(CUDNN_ATTR_POINTWISE_AXIS, axis), {scores},
                         graph.intermediate_like(scores, i32));
    };
    const Wire row = index(2);
    const Wire column = index(3);
    const Wire keep = graph.apply(pointwise_function(CUDNN_POINTWISE_CMP_GE, boolean), {row, column},
                                  graph.intermediate_like(scores, boolean));
    const Wire hidden = graph.scalar(-std::numeric_limits<double>::infinity(), 4);
    return graph.apply(pointwise_function(CUDNN_POINTWISE_BINARY_SELECT), {scores, hidden, keep},
                       graph.intermediate_like(scores));
  }

  /// The statistics are part of the pattern even when nothing reads them.
  Wire softmax(Lowering& graph, const Wire& scores) const {
    const Wire peak = reduce_rows(graph, CUDNN_REDUCE_TENSOR_MAX, scores);
    const Wire weights = graph.apply(CUDNN_POINTWISE_EXP, graph.apply(CUDNN_POINTWISE_SUB, scores, peak));
    const Wire total = reduce_rows(graph, CUDNN_REDUCE_TENSOR_ADD, weights);
    graph.apply(pointwise_function(CUDNN_POINTWISE_ADD), {peak, graph.apply(CUDNN_POINTWISE_LOG, total)},
                has_stats() ? stats(graph) : graph.intermediate(row_dims()));
    return graph.apply(pointwise_function(CUDNN_POINTWISE_DIV), {weights, total},
                       graph.intermediate_like(scores, data_type()));
  }

  Wire reduce_rows(Lowering& graph, cudnnReduceTensorOp_t mode, const Wire& x) const {
    const Descriptor function = Descriptor(CUDNN_BACKEND_REDUCTION_DESCRIPTOR)
                                    .set(CUDNN_ATTR_REDUCTION_OPERATOR, mode)
                                    .set(CUDNN_ATTR_REDUCTION_COMP_TYPE, CUDNN_DATA_FLOAT)
                                    .finalize();
    Wire y = graph.intermediate(row_dims());
    graph.add(Descriptor(CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR)
                  .set(CUDNN_ATTR_OPERATION_REDUCTION_XDESC, x)
                  .set(CUDNN_ATTR_OPERATION_REDUCTION_YDESC, y)
                  .set(CUDNN_ATTR_OPERATION_REDUCTION_DESC, function));
    return y;
  }

  const Step& step_;
  const Node& node_;
  bool is_causal_;
  View q_, k_, v_, o_;
};

inline void offer_attention(const Step& step, Shortlist& list) { AttentionStep(step).offer(list); }

}  // namespace weft::detail::cudnn
