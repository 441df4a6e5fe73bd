// Layer norm and RMS norm alone, and training batch norm with an optional relu.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "weft/engines/cudnn/epilogue.hpp"
#include "weft/ops/batchnorm.hpp"

namespace weft::detail::cudnn {

inline Wire fixed_scalar(Lowering& graph, ValueId id, int rank) {
  const Value& value = graph.step().ir[id];
  require(value.literal.has_value(), value.name, " is not a number fixed in the graph");
  return graph.scalar(value.literal.value_or(Number{}).real, rank);
}

/// A parameter or a statistic, which must have `type` and lie as densely as `view`.
inline Wire norm_vector(Lowering& graph, ValueId id, const View& view, DataType type) {
  require(id != none, "a scale or bias is left out");
  const Value& value = graph.step().ir[id];
  require(value.type == type, value.name, " is not ", type);
  const bool fits = value.elements() == element_count(view.dims) && alignment_of(value) >= vector_bytes &&
                    span_of(value.dims, strides_of(value)) == value.elements();
  require(fits || graph.step().operand_index(id) == none, value.name, " is not a full, dense and aligned vector");
  return graph.result(id, view);
}

/// The data as [rows, columns, 1, 1], where the columns are the normalised axes.
inline View norm_rows(const Step& step, const Norm& op) {
  const Value& x = step.ir[step.ir.nodes.front().inputs[Norm::input]];
  Axes outer;
  Axes inner;
  for (const int axis : order_of(x.dims, strides_of(x))) (contains(op.axes, axis) ? inner : outer).push_back(axis);
  const std::int64_t columns = element_count(select(x.dims, inner));
  for (const ValueId id : step.operands) {
    const std::vector<Dims> strides = {broadcast_strides(step.ir[id], x.rank())};
    const LoopNest along = coalesce(x.dims, strides, inner);
    const LoopNest across = coalesce(x.dims, strides, outer);
    const bool is_statistic = !step.ir[id].is_input() && id != step.ir.nodes.front().outputs[Norm::y];
    const bool is_parameter = step.ir[id].is_input() && &step.ir[id] != &x;
    const Dims row_stride = {is_parameter ? 0 : is_statistic ? 1 : columns};
    require(along.strides[0] == Dims{is_statistic ? 0 : 1} && (across.sizes.empty() || across.strides[0] == row_stride),
            step.ir[id].name, " does not lie in dense rows");
  }
  return View::dense({x.elements() / columns, columns, 1, 1});
}

/// The operation with its data, which keeps its type.
inline Descriptor norm_operation(Lowering& graph, cudnnBackendNormMode_t mode, bool trains, const View& view) {
  const Ir& ir = graph.step().ir;
  const ValueId x = ir.nodes.front().inputs.front();
  const Value& y = ir[ir.nodes.back().outputs.front()];
  require(ir[x].type != f64 && y.type == ir[x].type, "the input and the result need one type, below f64");
  require(alignment_of(ir[x]) >= vector_bytes && alignment_of(y) >= vector_bytes,
          "the data is not aligned to 16 bytes");
  require(fills_vectors(y, view.dims[channel_axis]), "the rows are not a multiple of 16 bytes");
  return Descriptor(CUDNN_BACKEND_OPERATION_NORM_FORWARD_DESCRIPTOR)
      .set(CUDNN_ATTR_OPERATION_NORM_FWD_MODE, mode)
      .set(CUDNN_ATTR_OPERATION_NORM_FWD_PHASE, trains ? CUDNN_NORM_FWD_TRAINING : CUDNN_NORM_FWD_INFERENCE)
      .set(CUDNN_ATTR_OPERATION_NORM_FWD_XDESC, graph.operand(x, view));
}

inline void lower_norm(Lowering& graph, DataType parameter_type) {
  const Step& step = graph.step();
  const Node& node = step.ir.nodes.front();
  const Norm& op = *node.op.as<Norm>();
  const View data = norm_rows(step, op);
  const View per_column = View::dense(channel_dims(data.dims));
  const View per_row = View::dense(reduced_dims(data.dims, {channel_axis}));
  const bool trains = step.operand_index(node.outputs[Norm::mean]) != none ||
                      step.operand_index(node.outputs[Norm::inv_deviation]) != none;

  Descriptor norm = norm_operation(graph, op.centered ? CUDNN_LAYER_NORM : CUDNN_RMS_NORM, trains, data);
  const auto parameter = [&](int port) { return norm_vector(graph, node.inputs[port], per_column, parameter_type); };
  const auto statistic = [&](int port) { return norm_vector(graph, node.outputs[port], per_row, f32); };
  norm.set(CUDNN_ATTR_OPERATION_NORM_FWD_SCALE_DESC, parameter(Norm::scale))
      .set(CUDNN_ATTR_OPERATION_NORM_FWD_EPSILON_DESC, fixed_scalar(graph, node.inputs[Norm::epsilon], 4))
      .set(CUDNN_ATTR_OPERATION_NORM_FWD_YDESC, graph.operand(node.outputs[Norm::y], data));
  if (op.centered) norm.set(CUDNN_ATTR_OPERATION_NORM_FWD_BIAS_DESC, parameter(Norm::bias));
  if (trains && op.centered) norm.set(CUDNN_ATTR_OPERATION_NORM_FWD_MEAN_DESC, statistic(Norm::mean));
  if (trains) norm.set(CUDNN_ATTR_OPERATION_NORM_FWD_INV_VARIANCE_DESC, statistic(Norm::inv_deviation));
  graph.add(norm);
}

inline void offer_norm(const Step& step, Shortlist& list) {
  const Node& node = step.ir.nodes.front();
  require(step.ir.node_count() == 1, "it is taken only alone");
  require(node.inputs[Norm::scale] != none, "the scale is left out");
  const DataType parameter_type = step.ir[node.inputs[Norm::scale]].type;
  const bool is_mixed = parameter_type != step.ir[node.inputs[Norm::input]].type;
  require(!is_mixed || parameter_type == f32, "the scale has neither the data's type nor f32");
  list.add({std::string(node.op.name()), is_mixed ? 3.5 : 1.3},
           [&](Lowering& graph) { lower_norm(graph, parameter_type); });
}

inline void lower_batchnorm(Lowering& graph) {
  const Ir& ir = graph.step().ir;
  const Node& node = ir.nodes.front();
  const Value& x = ir[node.inputs[BatchNorm::input]];
  const ValueId result = ir.nodes.back().outputs.front();
  require(is_dense(x, channels_last) && is_dense(ir[result], channels_last), "the data is not dense channels-last");
  require(x.elements() > x.dims[channel_axis], "a single sample has no unbiased variance");
  const std::int64_t images = x.dims.front();
  const std::int64_t channels = x.dims[channel_axis];
  const View data = View::dense({images, channels, x.elements() / images / channels, 1}, channels_last);
  const View per_channel = View::dense(channel_dims(data.dims), channels_last);
  const auto in = [&](int port) { return norm_vector(graph, node.inputs[port], per_channel, f32); };
  const auto out = [&](int port) { return norm_vector(graph, node.outputs[port], per_channel, f32); };

  const bool has_relu = ir.node_count() > 1;
  const Wire stored = graph.operand(result, data);
  const Wire y = has_relu ? graph.intermediate(data.dims, channels_last) : stored;
  Descriptor norm = norm_operation(graph, CUDNN_BATCH_NORM, true, data);
  norm.set(CUDNN_ATTR_OPERATION_NORM_FWD_SCALE_DESC, in(BatchNorm::scale))
      .set(CUDNN_ATTR_OPERATION_NORM_FWD_BIAS_DESC, in(BatchNorm::bias))
      .set(CUDNN_ATTR_OPERATION_NORM_FWD_EPSILON_DESC, fixed_scalar(graph, node.inputs[BatchNorm::epsilon], 4))
      .set(CUDNN_ATTR_OPERATION_NORM_FWD_MEAN_DESC, out(BatchNorm::saved_mean))
      .set(CUDNN_ATTR_OPERATION_NORM_FWD_INV_VARIANCE_DESC, out(BatchNorm::saved_inv_variance))
      .set(CUDNN_ATTR_OPERATION_NORM_FWD_YDESC, y);
  if (node.inputs[BatchNorm::running_mean] != none) {
    norm.set(CUDNN_ATTR_OPERATION_NORM_FWD_INPUT_RUNNING_MEAN_DESC, in(BatchNorm::running_mean))
        .set(CUDNN_ATTR_OPERATION_NORM_FWD_INPUT_RUNNING_VAR_DESC, in(BatchNorm::running_var))
        .set(CUDNN_ATTR_OPERATION_NORM_FWD_OUTPUT_RUNNING_MEAN_DESC, out(BatchNorm::next_running_mean))
        .set(CUDNN_ATTR_OPERATION_NORM_FWD_OUTPUT_RUNNING_VAR_DESC, out(BatchNorm::next_running_var))
        .set(CUDNN_ATTR_OPERATION_NORM_FWD_EXP_AVG_FACTOR_DESC,
             fixed_scalar(graph, node.inputs[BatchNorm::momentum], 4));
  }
  graph.add(norm);
  if (has_relu) graph.apply(pointwise_function(CUDNN_POINTWISE_RELU_FWD), {y}, stored);
}

inline void offer_batchnorm(const Step& step, Shortlist& list) {
  const ValueId y = step.ir.nodes.front().outputs[BatchNorm::y];
  const Node& last = step.ir.nodes.back();
  require(step.ir.node_count() == 1 || (step.ir.node_count() == 2 && is_plain_relu(last) && last.inputs[0] == y &&
                                        step.operand_index(y) == none && !step.ir[y].rounds),
          "only a relu is fused, and only if nothing else sees its operand");
  list.add({"batchnorm", 1.5}, lower_batchnorm);
}

/// Whether the candidate with this label waits for earlier kernels before it reads any operand. The kernel of batch
/// norm does, by its source in cuDNN 9.14, 9.19 and 9.29. Later versions are not trusted.
inline bool waits_for_every_operand(std::string_view label, std::size_t cudnn_version) {
  return label.starts_with("batchnorm, runtime-compiled engine 0 ") && cudnn_version < 93000;
}

}  // namespace weft::detail::cudnn
