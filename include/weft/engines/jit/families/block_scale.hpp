// `block_quantize` with the pointwise work before it, and `block_dequantize` with that after it.
// The kernels are in device/block_scale.
#pragma once

#include <algorithm>
#include <cstdint>

#include "weft/engines/jit/codegen/functor.hpp"
#include "weft/engines/jit/codegen/program.hpp"
#include "weft/ops/block_scale.hpp"

namespace weft::detail::jit {

/// A thread takes this many neighbouring elements.
inline constexpr int block_scale_width = 8;
inline constexpr int block_scale_threads = 256;

inline Struct block_scale_config(const Symbols& symbols, const Value& elements, BlockFormat format,
                                 std::int64_t block_size) {
  return Struct("Config")
      .constant("threads", block_scale_threads)
      .constant("BlockFormat", "format", text("BlockFormat::", format))
      .constant("block_size", block_size)
      .extent("rows", symbols(elements.elements() / elements.dim(-1)))
      .extent("columns", symbols(elements.dim(-1)));
}

inline Stage block_scale_stage(const Symbols& symbols, const Value& elements) {
  return {"weft_block_scale", ceil_div(symbols(elements.elements()), block_scale_width * block_scale_threads),
          block_scale_threads};
}

inline Space byte_space(const Value& data, BlockFormat format) {
  return row_space(data.dims, "byte", block_scale_width / info(format).per_byte);
}

inline Program dequantize_program(const Dataflow& flow) {
  const Node& node = flow.producer(flow.anchors().front());
  const BlockDequantize& op = *node.op.as<BlockDequantize>();
  const ValueId data = node.inputs[BlockDequantize::data];
  const ValueId scales = node.inputs[BlockDequantize::scales];
  const ValueId y = node.outputs[0];
  Program program = start_program(flow, {"block_scale/dequantize.cuh"});
  program.define(block_scale_config(flow.symbols(), flow[y], op.format, op.block_size(flow[data], flow[scales]))
                     .type("T", node.compute));
  program.define(functor_struct("Data", flow,
                                {.space = byte_space(flow[data], op.format), .returned = {{data, flow[data].type}}}));
  Functor factors{.space = row_space(flow[scales].dims, "block"), .returned = {{scales, flow[scales].type}}};
  if (const ValueId id = node.inputs[BlockDequantize::zero_points]; id != none) factors.returned.push_back({id, i8});
  program.define(functor_struct("Scales", flow, factors));
  program.define(functor_struct(
      "Epilogue", flow,
      {.space = row_space(flow[y].dims, "k", block_scale_width), .given = {y}, .stored = flow.outputs()}));
  program.add_kernel(block_scale_stage(flow.symbols(), flow[y]), "block_dequantize<Config, Data, Scales, Epilogue>");
  return program;
}

inline Program quantize_program(const Dataflow& flow) {
  const Node& node = flow.producer(flow.anchors().front());
  const BlockQuantize& op = *node.op.as<BlockQuantize>();
  const ValueId x = node.inputs[0];
  const ValueId data = node.outputs[BlockQuantize::data];
  const ValueId scales = node.outputs[BlockQuantize::scales];
  Program program = start_program(flow, {"block_scale/quantize.cuh"});
  program.define(block_scale_config(flow.symbols(), flow[x], op.format, op.block_size.value_or(0))
                     .type("Scale", op.scale_type.value_or(f32)));
  program.define(functor_struct("Prologue", flow,
                                {.space = row_space(flow[x].dims, "k", block_scale_width),
                                 .stored = without(flow.outputs(), node.outputs),
                                 .returned = {{x, f32}}}));
  program.define(store_struct("Data", flow, byte_space(flow[data], op.format), {data}));
  program.define(store_struct("Scales", flow, row_space(flow[scales].dims, "block"), {scales}));
  program.add_kernel(block_scale_stage(flow.symbols(), flow[x]), "block_quantize<Config, Prologue, Data, Scales>");
  return program;
}

inline Offer offer_block_scale(Variants variants) {
  const Dataflow& flow = variants.flow();
  const Node& node = flow.producer(flow.anchors().front());
  const bool quantizes = node.op.as<BlockQuantize>() != nullptr;
  const Value& elements = flow[quantizes ? node.inputs[0] : node.outputs[0]];
  if (!quantizes) {
    const std::int64_t blocks = flow[node.inputs[BlockDequantize::scales]].dim(-1);
    if (flow.symbols().is_ranged(elements.dim(-1) / blocks)) return decline("the block size must be fixed");
  }
  for (const ValueId id : without(flow.outputs(), node.outputs)) {
    if (flow[id].dims != elements.dims) return decline(flow[id].name, " has another shape than ", elements.name);
  }
  if (quantizes &&
      std::any_of(node.outputs.begin(), node.outputs.end(), [&](ValueId id) { return flow.is_read(id); })) {
    return decline("nothing joins after ", node.name);
  }
  if (repeats_too_much(flow, concatenated(Dataflow::operands_of(node), flow.outputs()), elements.dims)) {
    return decline("it would repeat costly work");
  }
  variants.add(quantizes ? "block quantize" : "block dequantize", 1, quantizes ? quantize_program : dequantize_program);
  return variants.offer();
}

}  // namespace weft::detail::jit
