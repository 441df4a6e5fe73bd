// Steps that end in a `dynamic_quantize` by blocks: after a matmul, attention or a norm, or after pointwise work alone.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <utility>

#include "weft/engines/jit/families/flash.hpp"
#include "weft/engines/jit/families/gemm.hpp"
#include "weft/engines/jit/families/quantizer.hpp"
#include "weft/engines/jit/families/reduction.hpp"

namespace weft::detail::jit {

/// Its rows are in the order of the data's memory.
inline Space quantizer_space(const Dataflow& flow) {
  const Value& data = flow[flow.quantizer()->outputs[DynamicQuantize::data]];
  const Axes last = {data.rank() - 1};
  return {data.dims, {{"row", without(memory_order(data, data.dims), last)}, {"column", last}}, max_width};
}

inline Program quantize_blocks_program(const Dataflow& flow, int slots) {
  constexpr int threads = 128;
  const Space space = quantizer_space(flow);
  Program program = start_program(flow);
  program.define(Struct("Config")
                     .constant("threads", threads)
                     .constant("slots", slots)
                     .extent("rows", flow.symbols()(space.size(space.groups.front().axes)))
                     .extent("columns", space.length()));
  const std::string prologue = program.define(functor_struct(
      "Prologue", flow, {.space = space, .stored = flow.outputs(), .returned = {{flow.quantized(), f32}}}));
  program.add_kernel({"weft_quantize_blocks", ceil_div(space.vectors(flow.symbols()), threads * slots), threads},
                     template_id("quantize_blocks", "Config", with_quantizer(program, flow, space, prologue)));
  return program;
}

inline Offer offer_quantize_blocks(Variants variants) {
  const Dataflow& flow = variants.flow();
  const Space space = quantizer_space(flow);
  if (members_of_block(flow, space) == 0) return decline("its data is not aligned along the last axis");
  if (repeats_too_much(flow, concatenated({flow.quantized()}, flow.outputs()), space.dims))
    return decline("it would repeat costly work on broadcast values");
  const bool is_large = element_count(space.dims) >= 4 * max_width * variants.target().saturating_threads();
  for (const int slots : {is_large ? 4 : 1, 2}) {
    variants.add(text("quantize blocks, ", slots, " for each thread"), 1,
                 [slots](const Dataflow& step) { return quantize_blocks_program(step, slots); });
  }
  return variants.offer();
}

/// Flash attention has a whole head of a row in four threads.
inline Offer offer_quantizing_attention(Variants variants) {
  const Dataflow& flow = variants.flow();
  const Node& node = flow.step().ir.nodes.front();
  const DynamicQuantize& op = *flow.quantizer()->op.as<DynamicQuantize>();
  const ValueId o = node.outputs[Sdpa::o];
  const bool is_plain = flow.step().ir.node_count() == 2 && flow.quantized() == o && !contains(flow.outputs(), o) &&
                        node.inputs[Sdpa::seq_len_q] == none && !attention_of(node.op)->guards_itself &&
                        node.inputs[Sdpa::ragged_offsets_q] == none;
  if (!is_plain || !is_fp8(op.type) || op.block.back() != flow[o].dim(3) || op.block.back() % 64 != 0 ||
      !has_fixed_heads(flow.step())) {
    return decline("attention quantizes only whole heads of all its queries, and to FP8");
  }
  add_flash_variants(variants);
  return variants.offer();
}

inline Offer offer_quantizing(const Step& step, const Target& target) {
  const auto& nodes = step.ir.nodes;
  const Node& first = nodes.front();
  for (const Node& node : nodes) {
    const bool is_simple = node.op.role() == Role::pointwise || node.op.role() == Role::reduction;
    const bool is_product = is_gemm(node.op) ? node.op.as<ResidualMatmul>() == nullptr : node.op.as<Sdpa>() != nullptr;
    if (&node == &nodes.back() ? !is_quantizer(node) : !is_simple && !is_product)
      return decline("it does not quantize beside ", node.op.name());
  }
  const auto is_stored = [&](ValueId id) { return step.operand_index(id) != none; };
  const auto is_in_place = [&](ValueId id) { return step.ir[id].overwrites != none; };
  if (!std::ranges::all_of(nodes.back().outputs, is_stored) || std::ranges::any_of(step.operands, is_in_place))
    return decline("it quantizes only into new data and scales");

  Variants variants(step, std::make_shared<const Dataflow>(expanded(step)), target);
  const Dataflow& flow = variants.flow();
  if (first.op.as<Sdpa>() != nullptr) return offer_quantizing_attention(std::move(variants));
  const Values anchors = flow.anchors();
  const auto is_reduce = [&](ValueId id) { return flow.producer(id).op.as<Reduce>() != nullptr; };
  if (!anchors.empty() && std::ranges::all_of(anchors, is_reduce)) return offer_reduction(std::move(variants), true);

  for (const ValueId id : flow.outputs()) {
    if (flow[id].dims != flow[flow.quantized()].dims) return decline(flow[id].name, " has another shape");
  }
  if (anchors.empty()) return offer_quantize_blocks(std::move(variants));
  const bool is_served = is_gemm(first.op) && add_gemm_variants(variants, flow.step().ir.nodes.front());
  return is_served ? variants.offer() : decline("it does not quantize after ", first.op.name(), " in this form");
}

}  // namespace weft::detail::jit
