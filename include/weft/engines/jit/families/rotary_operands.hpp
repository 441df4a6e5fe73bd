// The tables and the bias of a `RotaryMatmul`, as the kernels for matmuls read them.
#pragma once

#include <string>

#include "weft/engines/jit/codegen/operand.hpp"
#include "weft/engines/jit/codegen/program.hpp"
#include "weft/ops/fused_matmul.hpp"

namespace weft::detail::jit {

/// Defines the `Rotary` of device/gemm/rotary.cuh, with operands that are indexed as `result` is. Returns its name.
inline std::string define_rotary(Program& program, const Dataflow& flow, const RotaryMatmul& op, const Values& inputs,
                                 const Space& result) {
  Struct rotary("Rotary");
  const auto add_operand = [&](const std::string& name, ValueId id) {
    Space space = result;
    space.dims.back() = flow[id].dim(-1);
    rotary.type(name, program.define(operand_struct(name + "Operand", flow, id, space, space.indices())));
    return static_cast<int>(flow[id].dim(-1));
  };
  const ValueId bias = inputs[RotaryMatmul::bias];
  if (bias != none) add_operand("Bias", bias);
  rotary.constant("cos_width", add_operand("Cos", inputs[RotaryMatmul::cosines]));
  rotary.constant("sin_width", add_operand("Sin", inputs[RotaryMatmul::sines]));
  rotary.constant("head", static_cast<int>(op.head)).constant("columns", op.columns).constant("has_bias", bias != none);
  return program.define(rotary);
}

}  // namespace weft::detail::jit
