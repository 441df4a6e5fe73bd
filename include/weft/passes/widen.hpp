// The way out for a contraction whose mix of types no library has a kernel for: exact copies in a wider type.
#pragma once

#include <functional>
#include <optional>

#include "weft/ops/convolution.hpp"

namespace weft::detail {

/// f16 for 8-bit factors, unless an integer sum must stay exact, and f32 for a 16-bit convolution into f32.
inline std::optional<DataType> wider_factors(const Ir& ir, const Node& node) {
  if (node.op.role() != Role::contraction || node.op.is_compound()) return std::nullopt;
  const DataType factors = ir[node.inputs[0]].type;
  const DataType result = ir[node.outputs[0]].type;
  if (is_quantized(factors) && is_float(result)) return f16;
  if (is_half(factors) && result == f32 && node.op.as<Convolution>() != nullptr) return f32;
  return std::nullopt;
}

inline void widen_factors(Ir& ir, const std::function<bool(const Node&)>& wanted) {
  rewrite(ir, [&](Emitter& e) {
    const std::optional<DataType> type = wider_factors(ir, e.node());
    if (!type || !wanted(e.node())) return false;
    e.define(e.node().outputs, e.node().op, {emit_cast(e, e.input(0), *type), emit_cast(e, e.input(1), *type)});
    return true;
  });
}

/// Whether the node multiplies f32 copies of 16-bit floats. TF32 holds those exactly.
inline bool multiplies_widened_halves(const Ir& ir, const Node& node) {
  const auto is_widened = [&](ValueId id) {
    if (ir[id].type != f32) return false;
    while (ir[id].type == f32 && ir[id].producer != none) {
      const Node& source = ir.nodes[ir[id].producer];
      if (mode_of(source) != PointwiseMode::identity) return false;
      id = source.inputs[0];
    }
    return is_half(ir[id].type);
  };
  return node.op.role() == Role::contraction && is_widened(node.inputs[0]) && is_widened(node.inputs[1]);
}

/// Whether a step that starts with the node may multiply f32 as TF32.
inline bool may_use_tf32(const Ir& ir, const Node& node) {
  const bool is_convolution = node.op.as<Convolution>() != nullptr;
  return ir.allows_tf32 || (ir.allows_tf32_convolutions && is_convolution) || multiplies_widened_halves(ir, node);
}

}  // namespace weft::detail
