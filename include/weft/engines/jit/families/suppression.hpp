// `non_max_suppression`. The kernel is in device/select/suppression.cuh.
#pragma once

#include <algorithm>
#include <cstdint>

#include "weft/engines/jit/codegen/functor.hpp"
#include "weft/engines/jit/codegen/program.hpp"
#include "weft/ops/suppression.hpp"

namespace weft::detail::jit {

inline Program suppression_program(const Dataflow& flow) {
  const Node& node = flow.producer(flow.anchors().front());
  const NonMaxSuppression& op = *node.op.as<NonMaxSuppression>();
  const ValueId boxes = node.inputs[NonMaxSuppression::boxes];
  const ValueId scores = node.inputs[NonMaxSuppression::scores];
  const Symbols& symbols = flow.symbols();
  const Dims& dims = flow[scores].dims;
  const SymInt count = symbols(dims[2]);
  const SymInt rows = symbols(dims[0]) * symbols(dims[1]);
  const int threads = static_cast<int>(std::clamp<std::int64_t>(power_of_two_from(count.most() / 2), 32, 512));
  const Space by_corner{flow[boxes].dims, {{"image", {0}}, {"box", {1}}, {"coordinate", {2}}}};
  const Space by_score{dims, {{"image", {0}}, {"label", {1}}, {"box", {2}}}};
  const auto returning = [](double number) { return text("return f32(", real_literal(number), ");"); };

  Program program = start_program(flow, {"select/suppression.cuh"});
  program.define(Struct("Config")
                     .constant("threads", threads)
                     .constant("max_boxes", std::min(op.max_boxes.value_or(count.most()), count.most()))
                     .constant("has_score_threshold", op.score_threshold.has_value())
                     .function("f32 score_threshold()", returning(op.score_threshold.value_or(0)))
                     .function("f32 iou_threshold()", returning(op.iou_threshold))
                     .extent("classes", maximum(symbols(dims[1]), 1))
                     .extent("boxes", count));
  program.define(functor_struct("Corner", flow, {.space = by_corner, .returned = {{boxes, f32}}}));
  program.define(functor_struct("Score", flow, {.space = by_score, .returned = {{scores, f32}}}));
  program.define(store_struct("Picked", flow, by_score, {node.outputs.front()}));
  program.workspace_bytes = rows * count * sizeof(std::uint32_t);
  program.add_kernel({"weft_suppress_boxes", rows, threads}, "suppress_boxes<Config, Corner, Score, Picked>");
  return program;
}

inline Offer offer_suppression(Variants variants) {
  if (variants.flow().step().ir.node_count() > 1) return decline("non_max_suppression fuses with nothing");
  variants.add("greedy suppression", 4, suppression_program);
  return variants.offer();
}

}  // namespace weft::detail::jit
