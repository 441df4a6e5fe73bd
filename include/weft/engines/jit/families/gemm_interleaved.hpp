// The parts of the tensor-core kernel for interleaved columns. See device/gemm/interleaved.cuh.
#pragma once

#include <string>
#include <utility>

#include "weft/engines/jit/codegen/functor.hpp"
#include "weft/engines/jit/families/gemm_shape.hpp"
#include "weft/engines/jit/families/quantizer.hpp"

namespace weft::detail::jit {

/// How a weight's columns are interleaved in a tile.
struct Interleaving {
  int run, width;  ///< In columns.
  int sharers;
  int line_bytes;
};

/// Defines the right factor for the matrix `map`, and returns its loader.
inline std::string interleaving_loader(Program& program, const Dataflow& flow, TensorMap map,
                                       const Interleaving& tile) {
  const auto& [run, width, sharers, line_bytes] = tile;
  const int lanes = run / 4;
  const SymInt column = map.axes[1].stride;
  map.swizzle_bytes = line_bytes;
  map.axes = {{map.axes[0].size, map.axes[0].stride, line_bytes / map.element_bytes},
              {2, column, 2},
              {4, column * lanes, 4},
              {lanes / 2, column * 2, lanes / 2},
              {map.axes[1].size.most() / run, column * run, width / run / sharers}};
  Struct right("Interleaved");
  right.constant("in_k", true)
      .constant("sets", 1)
      .constant("size", width)
      .constant("run", run)
      .constant("line_bytes", line_bytes)
      .constant("sharers", sharers)
      .constant("sharer_stride", 1);
  define_maps(right, program, flow, map, {flow.step().operands[map.operand]});
  program.include("gemm/interleaved.cuh");
  return template_id("InterleavingLoader", program.define(right));
}

/// What `RoundedBytes` needs to make the output `id`. Nothing unless that is an f32 rounded to 8 bits.
inline Values unrounded(const Dataflow& flow, const GemmForm& form, ValueId id) {
  if (!is_quantized(flow[id].type) || flow.is_read(id)) return {};
  const Node& rounding = flow.producer(id);
  const PointwiseMode nearest = is_fp8(flow[id].type) ? PointwiseMode::identity : PointwiseMode::round;
  if (mode_of(rounding) != nearest || rounding.compute != f32) return {};
  const ValueId steps = rounding.inputs.front();
  if (!is_quantized(form.type) || !flow.is_elementwise(steps) || flow.register_type(steps) != f32) return {steps};
  const Node& quotient = flow.producer(steps);
  return mode_of(quotient) == PointwiseMode::div && quotient.compute == f32 ? quotient.inputs : Values{steps};
}

/// Defines the functors, and returns the epilogue.
inline std::string vector_epilogue(Program& program, const Dataflow& flow, const GemmForm& form,
                                   const GemmShape& shape) {
  const Space space = {form.product.result.dims, form.product.result.groups, shape.panel / 4};
  Functor functor{.space = space,
                  .given = flow.producer(flow.anchors().front()).outputs,
                  .stored = flow.outputs(),
                  .indices = {"batch", "m", "n"}};
  std::string bytes = "NoBytes";
  const ValueId last = flow.outputs().back();
  for (const ValueId id : unrounded(flow, form, last)) functor.returned.push_back({id, f32});
  if (!functor.returned.empty()) {
    functor.stored.pop_back();
    bytes = template_id("RoundedBytes", program.define(byte_output_struct(flow, last, space, functor.indices)));
  }

  Values rows;
  Values columns;
  for (const ValueId id : flow.inputs(flow.outputs())) {
    const auto moves = [strides = space.strides(flow[id]), &space](int axis) {
      return strides[axis] != 0 && space.dims[axis] > 1;
    };
    (std::ranges::any_of(space.groups.end()[-2].axes, moves) ? rows : columns).push_back(id);
  }
  const auto loading = [&](const std::string& name, Values held) {
    return program.define(
        functor_struct(name, flow, {.space = space, .held = std::move(held), .indices = functor.indices}));
  };
  const std::string of_rows = loading("Rows", rows);
  const std::string of_columns = loading("Columns", columns);
  const std::string pointwise = program.define(functor_struct("Pointwise", flow, functor));
  return template_id("VectorEpilogue", "Problem", "Config", pointwise, of_rows, of_columns, bytes);
}

}  // namespace weft::detail::jit
