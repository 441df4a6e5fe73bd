// Folding constant per-channel scales and shifts, such as a batch norm, into the weights before them.
#pragma once

#include <algorithm>
#include <optional>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "weft/ops/channelwise.hpp"
#include "weft/ops/convolution.hpp"
#include "weft/ops/matmul.hpp"
#include "weft/passes/constants.hpp"

namespace weft::detail {

/// A node that combines a running result with a constant for each channel.
struct ChannelTerm {
  PointwiseMode mode;  ///< add, sub or mul
  ValueId constant;
  ValueId result;
};

inline bool is_scale(const ChannelTerm& term) { return term.mode == PointwiseMode::mul; }

/// The axis of a layer's result that has one entry for each filter or column of its constant weight.
/// Nothing if `node` is not such a layer.
inline std::optional<int> layer_axis(const Ir& ir, const Node& node) {
  if (node.op.role() != Role::contraction || is_constant(ir, node)) return std::nullopt;
  const Value& weight = ir[node.inputs[1]];
  const Value& result = ir[node.outputs[0]];
  if (!weight.is_constant || !is_wide_float(weight.type)) return std::nullopt;
  const auto* convolution = node.op.as<Convolution>();
  if (convolution != nullptr && convolution->pass == Convolution::Pass::fprop) return channel_axis;
  return node.op.as<Matmul>() != nullptr ? std::optional(result.rank() - 1) : std::nullopt;
}

/// The terms that follow `id` one after the other, with nothing else looking in between.
inline std::vector<ChannelTerm> channel_terms(const Ir& ir, const std::vector<std::vector<NodeId>>& readers, ValueId id,
                                              int axis) {
  using enum PointwiseMode;
  std::vector<ChannelTerm> terms;
  while (readers[id].size() == 1 && !must_round(ir[id])) {
    const Node& node = ir.nodes[readers[id].front()];
    const PointwiseMode mode = mode_of(node).value_or(identity);
    if (mode != add && mode != mul && (mode != sub || node.inputs[0] != id)) break;
    const ValueId constant = node.inputs[node.inputs[0] == id ? 1 : 0];
    const Value& result = ir[node.outputs[0]];
    const Dims channels = dims_on({axis}, {ir[id].dims[axis]}, ir[id].rank());
    if (!ir[constant].is_constant || broadcast(channels, ir[constant].dims) != channels) break;
    if (!is_float(result.type) || node.compute != ir.nodes[ir[id].producer].compute) break;
    terms.push_back({mode, constant, node.outputs[0]});
    id = node.outputs[0];
  }
  return terms;
}

/// Emits the layer and its terms as the layer on scaled weights, and at most one bias.
inline void emit_folded(Emitter& e, const std::vector<ChannelTerm>& terms) {
  using enum PointwiseMode;
  ValueId scale = none;
  ValueId shift = none;
  for (const ChannelTerm& term : terms) {
    if (term.mode == mul) scale = scale == none ? term.constant : emit(e, mul, {scale, term.constant});
    if (term.mode != mul || shift != none)
      shift = emit(e, term.mode, {shift == none ? e.literal(0) : shift, term.constant});
  }
  ValueId weight = e.input(1);
  const DataType type = e[weight].type;
  if (scale != none) {
    const int filter_axis = e.node().op.as<Convolution>() != nullptr ? 0 : e[weight].rank() - 1;
    scale = emit_reshape(e, scale, dims_on({filter_axis}, {e[scale].elements()}, e[weight].rank()));
    weight = emit_cast(e, emit(e, mul, {weight, scale}), type);
  }
  const ValueId result = terms.back().result;
  const DataType sum_type = is_wide_float(e[result].type) ? e[result].type : e.node().compute;
  const ValueId product = shift == none ? result : e.declare(sum_type, e[result].dims);
  e.define({product}, e.node().op, {e.input(0), weight});
  if (shift == none) return;
  // The libraries' fastest kernels take a bias of the result's type. A shift without a scale is never rounded for them,
  // since nothing tells how much of the sums it cancels. Nor is that of a stem or a depthwise layer, where they are
  // slow.
  const bool is_narrow = e.node().op.as<Convolution>() != nullptr && e[weight].dim(1) < 8;
  const bool is_exact = terms.size() == 1 && e[terms[0].constant].type == sum_type;
  emit_into(e, result, add,
            {product, (scale != none && !is_narrow) || is_exact ? emit_cast(e, shift, sum_type) : shift});
}

/// Whether weights that are rounded again would have fewer significant bits than the result.
inline bool is_coarser(DataType weight, DataType result) {
  return size_in_bits(weight) < size_in_bits(result) || (weight == bf16 && result == f16);
}

/// Whether a 16-bit convolution ends in an activation that only generated epilogues have. Those apply a scale at no
/// cost, and the rounding of folded weights and shifts is the same at every pixel, so that pooling does not average it
/// out.
inline bool scales_for_free(const Ir& ir, const Node& layer, const std::vector<NodeId>& readers) {
  using enum PointwiseMode;
  if (layer.op.as<Convolution>() == nullptr || !is_half(ir[layer.inputs[1]].type) || readers.size() != 1) return false;
  const std::optional<PointwiseMode> mode = mode_of(ir.nodes[readers.front()]);
  return mode == silu || mode == gelu;
}

/// The layers that have a scale among their terms.
inline Names layers_with_scales(const Ir& ir) {
  const auto readers = readers_of(ir);
  Names layers;
  for (const Node& node : ir.nodes) {
    const std::optional<int> axis = layer_axis(ir, node);
    if (axis && std::ranges::any_of(channel_terms(ir, readers, node.outputs[0], *axis), is_scale))
      layers.insert(node.name);
  }
  return layers;
}

/// Returns the layers whose f16 weights were scaled, since those can leave the type's range. That shows only once
/// they are computed; such a layer is then planned again, among the `unscaled`. Those also hold the layers that
/// cancellation.hpp finds.
inline Names fold_channel_terms(Ir& ir, const Names& unscaled) {
  Names scaled;
  const auto readers = readers_of(ir);
  std::unordered_map<ValueId, std::vector<ChannelTerm>> layers;  // by the layer's result
  std::unordered_set<ValueId> folded;
  for (const Node& node : ir.nodes) {
    const std::optional<int> axis = layer_axis(ir, node);
    if (!axis || unscaled.contains(node.name)) continue;
    std::vector<ChannelTerm> terms = channel_terms(ir, readers, node.outputs[0], *axis);
    if (terms.empty() || (terms.size() == 1 && terms[0].mode == PointwiseMode::add)) continue;
    const DataType weight_type = ir[node.inputs[1]].type;
    const bool scales = std::any_of(terms.begin(), terms.end(), is_scale);
    if (scales && is_coarser(weight_type, ir[terms.back().result].type)) continue;
    if (scales && scales_for_free(ir, node, readers[terms.back().result])) continue;
    if (scales && weight_type == f16) scaled.insert(node.name);
    for (const ChannelTerm& term : terms) folded.insert(term.result);
    layers.emplace(node.outputs[0], std::move(terms));
  }
  if (layers.empty()) return scaled;
  rewrite(ir, [&](Emitter& e) {
    const auto layer = layers.find(e.output());
    if (layer != layers.end()) emit_folded(e, layer->second);
    return layer != layers.end() || folded.contains(e.output());
  });
  canonicalize(ir);
  propagate_constants(ir);
  return scaled;
}

}  // namespace weft::detail
