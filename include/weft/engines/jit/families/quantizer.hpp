// What a kernel needs to store 8-bit data in vectors, and to quantize blocks as it makes them. See device/quantize.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "weft/engines/jit/codegen/program.hpp"

namespace weft::detail::jit {

inline bool is_quantizer(const Node& node) { return node.op.as<DynamicQuantize>() != nullptr; }

/// The `Output` for `data`, with the scales of the step's quantizer if it has one. The last group of `space` is the
/// last axis. `indices` are the coordinates of a point: by default those of `space`.
inline Struct byte_output_struct(const Dataflow& flow, ValueId data, const Space& space,
                                 std::vector<std::string> indices = {}) {
  if (indices.empty()) indices = space.indices();
  const std::string parameters = text("(const Arguments& at, const Point<Index, ", indices.size(), ">& point)");
  const auto address = [&](ValueId id, std::int64_t block) {
    std::string statements;
    for (std::size_t axis = 0; axis < indices.size(); ++axis) {
      statements += text("const Index ", indices[axis], " = point[", axis, ']',
                         axis + 1 == indices.size() && block > 1 ? text(" / ", block) : "", ";\n");
    }
    return text(statements, "return at.p", id, " + (", space.offset(flow.symbols(), space.strides(flow[id])), ");");
  };
  Struct output("ByteOutput");
  output.type("T", flow[data].type).function("T* data" + parameters, address(data, 1));
  if (const Node* quantizer = flow.quantizer()) {
    const std::int64_t block = quantizer->op.as<DynamicQuantize>()->block.back();
    output.type("Source", flow[flow.quantized()].type)
        .constant("block", static_cast<int>(block))
        .function("f32* scale" + parameters, address(quantizer->outputs[DynamicQuantize::scales], block));
  }
  return output;
}

/// How many neighbouring threads have a block, if they walk `space` of {row, column}. 0 if they cannot quantize it.
inline int members_of_block(const Dataflow& flow, const Space& space) {
  const Node& quantizer = *flow.quantizer();
  const Value& data = flow[quantizer.outputs[DynamicQuantize::data]];
  const bool runs_along = space.dims == data.dims && space.groups.back().index == "column" &&
                          space.groups.back().axes == Axes{data.rank() - 1};
  if (!runs_along || space.width < 4 || space.access(data).bytes != space.width) return 0;
  const auto members = static_cast<int>(quantizer.op.as<DynamicQuantize>()->block.back() / space.width);
  return members <= 32 ? members : 0;
}

/// Returns `functor`, which yields the quantizer's input, behind device/quantize/blocks.cuh.
inline std::string with_quantizer(Program& program, const Dataflow& flow, const Space& space,
                                  const std::string& functor) {
  program.include("quantize/blocks.cuh");
  const ValueId data = flow.quantizer()->outputs[DynamicQuantize::data];
  return template_id("Quantizing", functor, program.define(byte_output_struct(flow, data, space)));
}

}  // namespace weft::detail::jit
