// `block_quantize` with the pointwise work before it, and `block_dequantize` with that after it.
// A thread takes 8 neighbours: those of row `m` from `k` on, whose codes begin at `byte` and whose scale is at `place`.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include "weft/engines/jit/codegen/body.hpp"
#include "weft/engines/jit/codegen/program.hpp"
#include "weft/engines/jit/families/block_codes.hpp"

namespace weft::detail::jit {

inline constexpr std::string_view locate_block_elements = R"cuda(
constexpr int width = 8;
const Index index = block * threads + thread, m = index / ($size / width), k = index % ($size / width) * width;
const Index byte = k / per_byte, place = k / block_size;
const bool exists = index < $count;
const int lanes = exists ? width : 0;
)cuda";

inline constexpr std::string_view dequantize_elements = R"cuda(
if (!exists) return;
Lanes<Byte, 8 / per_byte> bytes;
Scale scale;
{
  constexpr int width = 8 / per_byte, lanes = width;
  $read_bytes
}
{
  constexpr int width = 1, lanes = 1;
  $read_scale
}
Lanes<$type, width> r$id;
EACH(i, width) r$id[i] = element_value(bytes, i) * scale_value<$type>(scale);
$epilogue
)cuda";

/// Threads past the end stay for the shuffles.
inline constexpr std::string_view quantize_elements = R"cuda(
Lanes<f32, width> x;
$prologue
Lanes<f32, 1> amax = {};
EACH(i, width) amax[0] = larger(amax[0], fabs(x[i]));
all_reduce<block_size / width, 1, larger>(amax, nullptr);
if (!exists) return;
const Scale scale = scale_for<Scale>(amax[0]);
const f32 divisor = scale_value<f32>(scale);
EACH(i, width) x[i] = divisor == 0 ? 0 : x[i] / divisor;
{
  constexpr int width = 8 / per_byte, lanes = width;
  Lanes<f32, width> r$data;
  EACH(i, width) {
    r$data[i] = per_byte == 1 ? to<f32>(to<f8_e4m3>(x[i])) : i8(nearest_nibble(x[2 * i]) | nearest_nibble(x[2 * i + 1]) << 4);
  }
  $write_bytes
}
if (k % block_size == 0) {
  constexpr int width = 1, lanes = 1;
  const Lanes<f32, 1> r$scales = {{to<f32>(scale)}};
  $write_scale
}
)cuda";

inline constexpr int block_elements = 8;

inline Program block_program(const Dataflow& flow, const Value& elements, const std::string& functions,
                             const std::string& statements) {
  constexpr int threads = 256;
  const std::int64_t count = elements.elements() / block_elements;
  Program program = start_program(flow);
  program.source += functions;
  program.add_stage({"weft_block_scale", ceil_div(count, threads), threads},
                    fill(locate_block_elements, {{"size", elements.dim(-1)}, {"count", count}}) + statements);
  return program;
}

inline Program dequantize_program(const Dataflow& flow) {
  const Node& node = flow.producer(flow.anchors().front());
  const BlockDequantize& op = *node.op.as<BlockDequantize>();
  const ValueId data = node.inputs[BlockDequantize::data];
  const ValueId scales = node.inputs[BlockDequantize::scales];
  const Value& y = flow[node.outputs[0]];
  const Body bytes(flow, row_space(flow[data].dims, "byte", block_elements / info(op.format).per_byte));
  const Body scale(flow, row_space(flow[scales].dims, "place"));
  return block_program(
      flow, y, block_codes(op.format, op.block_size(flow[data], flow[scales]), flow[scales].type),
      fill(dequantize_elements,
           {{"read_bytes", bytes.evaluate({}, {data}, text("bytes[i] = ", bytes.read(data, flow[data].type), ';'))},
            {"read_scale", scale.evaluate({}, {scales}, text("scale = ", scale.read(scales, flow[scales].type), ';'))},
            {"type", node.compute},
            {"id", node.outputs[0]},
            {"epilogue", Body(flow, row_space(y.dims, "k", block_elements)).evaluate(flow.outputs())}}));
}

inline Program quantize_program(const Dataflow& flow) {
  const Node& node = flow.producer(flow.anchors().front());
  const BlockQuantize& op = *node.op.as<BlockQuantize>();
  const ValueId x = node.inputs[0];
  const ValueId data = node.outputs[BlockQuantize::data];
  const ValueId scales = node.outputs[BlockQuantize::scales];
  const Body before(flow, row_space(flow[x].dims, "k", block_elements));
  const auto write = [&](ValueId id, const std::string& index, int width) {
    return contains(flow.outputs(), id) ? Body(flow, row_space(flow[id].dims, index, width)).evaluate({id}) : "";
  };
  return block_program(
      flow, flow[x],
      block_codes(op.format, op.block_size.value_or(0), op.scale_type.value_or(f32)) +
          "DEVICE f32 larger(f32 a, f32 b) { return maximum(a, b); }\n",
      fill(quantize_elements, {{"prologue", before.evaluate(without(flow.outputs(), node.outputs), {x},
                                                            text("x[i] = ", before.read(x, f32), ';'))},
                               {"data", data},
                               {"scales", scales},
                               {"write_bytes", write(data, "byte", block_elements / info(op.format).per_byte)},
                               {"write_scale", write(scales, "place", 1)}}));
}

inline Offer offer_block_scale(Variants variants) {
  const Dataflow& flow = variants.flow();
  const Node& node = flow.producer(flow.anchors().front());
  const bool quantizes = node.op.as<BlockQuantize>() != nullptr;
  const Value& elements = flow[quantizes ? node.inputs[0] : node.outputs[0]];
  for (const ValueId id : without(flow.outputs(), node.outputs)) {
    if (flow[id].dims != elements.dims) return decline(flow[id].name, " has another shape than ", elements.name);
  }
  if (quantizes &&
      std::any_of(node.outputs.begin(), node.outputs.end(), [&](ValueId id) { return flow.is_read(id); })) {
    return decline("nothing joins after ", node.name);
  }
  if (repeats_too_much(flow, concatenated(node.inputs, flow.outputs()), elements.dims)) {
    return decline("it would repeat costly work");
  }
  variants.add(quantizes ? "block quantize" : "block dequantize", 1, quantizes ? quantize_program : dequantize_program);
  return variants.offer();
}

}  // namespace weft::detail::jit
