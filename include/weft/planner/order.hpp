// The dim order of each virtual tensor: the one that its producer writes fastest.
#pragma once

#include <algorithm>

#include "weft/ops/attention.hpp"
#include "weft/ops/convolution.hpp"

namespace weft::detail {

/// Tensor cores need channels-last. The kernels for wider types come in both layouts, so there the data decides.
inline Layout convolution_layout(const Value& data) {
  return is_half(data.type) || data.order == order_of(channels_last, data.rank()) ? channels_last : row_major;
}

/// A result that is computed here says more about the neighbours' layout than one of the caller's inputs.
inline Axes pointwise_order(const Ir& ir, const Node& node, const Value& result) {
  const Value* leader = nullptr;
  for (const ValueId id : node.inputs) {
    const Value& operand = ir[id];
    if (operand.dims == result.dims && (leader == nullptr || (leader->is_input() && !operand.is_input()))) {
      leader = &operand;
    }
  }
  return leader != nullptr ? leader->order : order_of(row_major, result.rank());
}

inline Axes natural_order(const Ir& ir, const Node& node, ValueId id) {
  const Value& result = ir[id];
  const Value& data = ir[node.inputs.front()];
  if (node.op.role() == Role::pointwise) return pointwise_order(ir, node, result);
  if (node.op.as<Convolution>() != nullptr) return order_of(convolution_layout(data), result.rank());
  if (node.op.as<Matmul>() != nullptr) return order_of(row_major, result.rank());
  if (node.op.as<Sdpa>() != nullptr) {
    // Heads that were split off a row by views can then be merged back by views.
    const bool follows_q = id == node.outputs[Sdpa::o] && data.order.back() == data.rank() - 1;
    return follows_q ? data.order : order_of(row_major, result.rank());
  }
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
