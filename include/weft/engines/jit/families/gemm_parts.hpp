// The parts that a fused matmul adds to the epilogue of the tensor-core kernel.
#pragma once

#include <string>

#include "weft/engines/jit/families/gemm_form.hpp"
#include "weft/engines/jit/families/rotary_operands.hpp"

namespace weft::detail::jit {

/// Returns the epilogue `next` behind device/gemm/rotary.cuh.
inline std::string with_rotary(Program& program, const Dataflow& flow, const GemmForm& form, const std::string& next) {
  const Node node = bare_product(flow.step().ir.nodes.front());
  const Space result = {form.product.result.dims, form.product.result.groups, 2};
  const std::string rotary = define_rotary(program, flow, *node.op.as<RotaryMatmul>(), node.inputs, result);
  program.include("gemm/rotary.cuh");
  return template_id("RotaryEpilogue", "Problem", "Config", rotary, next);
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

/// Returns `store` behind device/gemm/caching_store.cuh, once for each of the step's caches.
inline std::string with_caches(Program& program, const Dataflow& flow, const Functor& epilogue, std::string store) {
  for (const std::string& write : define_column_writes(program, flow, epilogue.space, epilogue.indices)) {
    program.include("gemm/caching_store.cuh");
    store = template_id("CachingStore", "Config", write, store);
  }
  return store;
}

}  // namespace weft::detail::jit
