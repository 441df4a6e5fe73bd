// A pooling's gradient, with the pointwise work after it.
#pragma once

#include "weft/engines/jit/families/pool.hpp"

namespace weft::detail::jit {

inline Program pool_backward_program(const Dataflow& flow) {
  constexpr int threads = 256;
  const ValueId result = flow.anchors().front();
  const Node& node = flow.producer(result);
  const Pool& pool = *pool_of(node);
  const Space image = pool_space(flow, result, max_width);
  const Space pooled = image_space(flow[node.inputs[PoolBackward::dy]].dims, image.width);
  const bool is_max = pool.mode == ReductionMode::max;
  const int tap_bytes = element_count(pool.taps) < 256 ? 1 : 8;

  Program program = start_program(flow, {"window/pool_backward.cuh"});
  program.define(pool_config(program, flow, image, pooled, threads)
                     .type("T", node.compute)
                     .type("Tap", tap_bytes == 1 ? "unsigned char" : "u64")
                     .constant("is_max", is_max));
  if (is_max) {
    program.define(image_operand("Image", flow, node.inputs[PoolBackward::input], image.width));
    program.workspace_bytes = round_up(pooled.vectors(flow.symbols()) * pooled.width * tap_bytes, workspace_alignment);
    program.add_kernel(pool_stage("weft_pool_winners", flow, pooled, threads), "max_pool_argmax<Config, Image>");
  }
  program.define(image_operand("Gradient", flow, node.inputs[PoolBackward::dy], image.width));
  program.define(functor_struct("Epilogue", flow, {.space = image, .given = {result}, .stored = flow.outputs()}));
  program.add_kernel(pool_stage("weft_pool_backward", flow, image, threads),
                     "pool_backward<Config, Gradient, Epilogue>");
  return program;
}

inline Offer offer_pool_backward(Variants variants) {
  const Dataflow& flow = variants.flow();
  const ValueId result = flow.anchors().front();
  for (const ValueId id : flow.outputs()) {
    if (flow[id].dims != flow[result].dims) return decline(flow[id].name, " does not have the image's shape");
  }
  for (const ValueId id : flow.producer(result).inputs) {
    if (!flow[id].is_input()) return decline("it would compute ", flow[id].name, " anew for each window");
  }
  const int width = pool_space(flow, result, max_width).width;
  variants.add(text("pool backward, width ", width), 1.5, pool_backward_program);
  return variants.offer();
}

}  // namespace weft::detail::jit
