// The dim order of each virtual tensor: the one that its producer writes fastest.
#pragma once

#include <algorithm>

#include "weft/ops/attention.hpp"
#include "weft/ops/convolution.hpp"
#include "weft/ops/dynamic_quantize.hpp"
#include "weft/ops/fused_matmul.hpp"
#include "weft/ops/gather.hpp"
#include "weft/ops/packed_matmul.hpp"
#include "weft/ops/routing.hpp"
#include "weft/ops/sampling.hpp"
#include "weft/ops/scaled_matmul.hpp"

namespace weft::detail {

/// Tensor cores need channels-last. The kernels for wider types come in both layouts, so there the data decides.
/// A convolution that is named in `ir.relaid` gets the other layout.
inline Layout convolution_layout(const Ir& ir, const Node& node) {
  const Value& data = ir[node.inputs.front()];
  const bool is_usual = size_in_bits(data.type) <= 16 || data.order == order_of(channels_last, data.rank());
  return is_usual != ir.relaid.contains(node.name) ? channels_last : row_major;
}

/// The order of the first operand that `qualifies`. One that is computed here says more about the neighbours' layout
/// than one of the caller's inputs, and goes before it.
template <class Predicate>
Axes leading_order(const Ir& ir, const Node& node, Predicate qualifies) {
  const Value* leader = nullptr;
  for (const ValueId id : node.inputs) {
    const Value& operand = ir[id];
    if (qualifies(operand) && (leader == nullptr || (leader->is_input() && !operand.is_input()))) leader = &operand;
  }
  return leader != nullptr ? leader->order : order_of(row_major, ir[node.outputs.front()].rank());
}

inline Axes pointwise_order(const Ir& ir, const Node& node, const Value& result) {
  return leading_order(ir, node, [&](const Value& operand) { return operand.dims == result.dims; });
}

/// o follows q, and a gradient its operand. Heads that were split off a row by views can then be merged back by views.
inline Axes attention_order(const Ir& ir, const Node& node, ValueId id) {
  const int followers = node.op.as<Sdpa>() != nullptr ? 1 : 3;
  for (int port = 0; port < followers; ++port) {
    const Axes& order = ir[node.inputs[port]].order;
    if (id == node.outputs[port] && order.back() == 3) return order;
  }
  return order_of(row_major, 4);
}

inline Axes natural_order(const Ir& ir, const Node& node, ValueId id) {
  const Value& result = ir[id];
  const Value& data = ir[node.inputs.front()];
  if (node.op.role() == Role::pointwise) return pointwise_order(ir, node, result);
  if (node.op.as<Convolution>() != nullptr) return order_of(convolution_layout(ir, node), result.rank());
  if (is_dense_matmul(node.op) || node.op.as<Gather>() != nullptr) return order_of(row_major, result.rank());
  if (is_grouped(node.op) || node.op.as<SortByExpert>() != nullptr) return order_of(row_major, result.rank());
  if (node.op.as<TokenSampling>() != nullptr) return order_of(row_major, result.rank());
  if (is_custom(node) || node.op.as<CompactPages>() != nullptr) return order_of(row_major, result.rank());
  if (node.op.as<ScaledMatmul>() != nullptr) return order_of(row_major, result.rank());
  if (node.op.as<DynamicQuantize>() != nullptr && data.order.back() == data.rank() - 1) return data.order;
  if (node.op.role() == Role::packing || node.op.as<PackedMatmul>() != nullptr)
    return order_of(row_major, result.rank());
  if (attention_of(node.op) != nullptr) return attention_order(ir, node, id);
  if (node.op.as<Concat>() != nullptr) return leading_order(ir, node, [](const Value&) { return true; });
  if (node.op.as<Reshape>() != nullptr) {
    const auto strides = reshaped_strides(data.dims, dense_strides(data.dims, data.order), result.dims);
    return strides ? order_of(result.dims, *strides) : order_of(row_major, result.rank());
  }
  Axes order = data.order;
  if (const auto* transpose = node.op.as<Transpose>()) {
    const Axes& from = transpose->permutation;
    for (int& axis : order) axis = static_cast<int>(std::find(from.begin(), from.end(), axis) - from.begin());
  }
  return order;
}

inline void choose_orders(Ir& ir) {
  for (const Node& node : ir.nodes) {
    for_each_present(node.outputs, [&](ValueId id) {
      if (is_observed(ir[id])) return;
      ir[id].order = natural_order(ir, node, id);
      ir[id].strides.clear();
    });
  }
}

}  // namespace weft::detail
