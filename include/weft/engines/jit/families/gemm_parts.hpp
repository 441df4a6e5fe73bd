// The parts that a fused matmul adds to the epilogue of the tensor-core kernel.
#pragma once

#include <string>

#include "weft/engines/jit/codegen/operand.hpp"
#include "weft/engines/jit/families/gemm_form.hpp"

namespace weft::detail::jit {

/// Returns the epilogue `next` behind device/gemm/rotary.cuh.
inline std::string with_rotary(Program& program, const Dataflow& flow, const GemmForm& form, const std::string& next) {
  const Node node = bare_product(flow.step().ir.nodes.front());
  const RotaryMatmul& op = *node.op.as<RotaryMatmul>();
  Struct rotary("Rotary");
  const auto add_operand = [&](const std::string& name, ValueId id) {
    Space space = {form.product.result.dims, form.product.result.groups, 2};
    space.dims.back() = flow[id].dim(-1);
    rotary.type(name, program.define(operand_struct(name + "Operand", flow, id, space, space.indices())));
    return static_cast<int>(flow[id].dim(-1));
  };
  const ValueId bias = node.inputs[RotaryMatmul::bias];
  if (bias != none) add_operand("Bias", bias);
  rotary.constant("cos_width", add_operand("Cos", node.inputs[RotaryMatmul::cosines]));
  rotary.constant("sin_width", add_operand("Sin", node.inputs[RotaryMatmul::sines]));
  rotary.constant("head", static_cast<int>(op.head)).constant("columns", op.columns).constant("has_bias", bias != none);
  program.include("gemm/rotary.cuh");
  return template_id("RotaryEpilogue", "Problem", "Config", program.define(rotary), next);
}

/// Returns `store` behind device/gemm/row_squares.cuh.
inline std::string with_row_squares(Program& program, const Dataflow& flow, const GemmForm& form,
                                    const std::string& store) {
  const Dims strides = broadcast_strides(flow[form.squares], flow[form.squares].rank());
  const std::string offset = form.product.result.offset(flow.symbols(), {strides.begin() + 1, strides.end()});
  program.include("gemm/row_squares.cuh");
  program.define(Struct("Squares")
                     .type("T", flow[form.staged].type)
                     .constant("run", static_cast<int>(ResidualMatmul::run))
                     .function("f32* address(const Arguments& at, Index batch, Index m, Index index)",
                               text("return at.p", form.squares, " + (index * ", spell(flow.symbols()(strides.front())),
                                    " + ", offset, ");")));
  return template_id("RowSquaresStore", "Problem", "Config", "Squares", store);
}

}  // namespace weft::detail::jit
