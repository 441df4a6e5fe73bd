// Recognises the epilogues that cuDNN's precompiled convolution engines have.
#pragma once

#include <optional>

#include "weft/engines/cudnn/epilogue.hpp"
#include "weft/ops/batchnorm.hpp"

namespace weft::detail::cudnn {

/// result = [relu](product + [residual] + [bias]), all in the type of the convolution's operands.
struct BiasActivation {
  ValueId result = none;
  ValueId residual = none;
  ValueId bias = none;
  bool relu = false;
};

/// The additions may come in any order.
inline std::optional<BiasActivation> match_bias_activation(const Step& step, const Views& views) {
  const Node& convolution = step.ir.nodes.front();
  const DataType type = step.ir[convolution.inputs.front()].type;
  const ValueId last = step.ir.nodes.back().outputs.front();
  if (step.ir[last].type != type || !views.contains(last)) return std::nullopt;
  const View& stored = views.at(last);

  BiasActivation match{convolution.outputs.front()};
  const auto take_addend = [&](ValueId id) {
    if (!step.ir[id].is_input() || step.ir[id].type != type) return false;
    const View& view = views.at(id);
    const bool is_bias = match.bias == none && view.dims == channel_dims(stored.dims) && view.is_dense(row_major);
    const bool is_residual = match.residual == none && view.dims == stored.dims && view.strides == stored.strides;
    if (is_bias || is_residual) (is_bias ? match.bias : match.residual) = id;
    return is_bias || is_residual;
  };
  for (const Node& node : epilogue_nodes(step)) {
    const ValueId first = node.inputs.front();
    const ValueId second = node.inputs.back();
    const bool is_seen = step.ir[match.result].rounds || views.contains(match.result);
    if (match.relu || is_seen || (first != match.result && second != match.result)) return std::nullopt;
    match.relu = is_plain_relu(node);
    if (!match.relu && !(mode_of(node) == PointwiseMode::add && take_addend(first == match.result ? second : first))) {
      return std::nullopt;
    }
    match.result = node.outputs.front();
  }
  return match;
}

/// cuDNN matches only this order, with f32 between the operations. It needs a bias, but neither of the others.
inline void lower_bias_activation(Lowering& graph, const BiasActivation& match, const Views& views, Wire sum) {
  const View& stored = views.at(match.result);
  if (match.residual != none) sum = graph.apply(CUDNN_POINTWISE_ADD, sum, graph.operand(match.residual, stored));
  const View channels = View::dense(channel_dims(stored.dims), sum.layout);
  const Wire bias = match.bias != none ? graph.operand(match.bias, channels)
                                       : graph.zeros(channels, graph.step().ir[match.result].type);
  const Wire result = graph.operand(match.result, stored);
  sum = graph.apply(pointwise_function(CUDNN_POINTWISE_ADD), {sum, bias},
                    match.relu ? graph.intermediate_like(sum) : result);
  if (match.relu) graph.apply(pointwise_function(CUDNN_POINTWISE_RELU_FWD), {sum}, result);
}

}  // namespace weft::detail::cudnn
