// `sort_by_expert`. The kernels are in device/routing.cuh.
#pragma once

#include <algorithm>
#include <cstdint>

#include "weft/engines/jit/codegen/functor.hpp"
#include "weft/engines/jit/codegen/operand.hpp"
#include "weft/engines/jit/codegen/program.hpp"
#include "weft/ops/routing.hpp"

namespace weft::detail::jit {

inline Program routing_program(const Dataflow& flow) {
  const Node& node = flow.producer(flow.anchors().front());
  const Value& choices = flow[node.inputs[0]];
  const std::int64_t experts = node.op.as<SortByExpert>()->experts;
  const Symbols& symbols = flow.symbols();
  const SymInt count = symbols(choices.elements());
  const int chunk = static_cast<int>(std::clamp<std::int64_t>(round_up(count.most(), 32), 32, 256));
  const SymInt chunks = maximum(ceil_div(count, chunk), 1);
  const Space by_choice{choices.dims, {{"choice", {0, 1}}}};
  const Space by_row{{choices.elements()}, {{"row", {0}}}};
  const Space by_expert{{experts}, {{"expert", {0}}}};

  Program program = start_program(flow, {"routing.cuh"});
  program.define(Struct("Config")
                     .extent("choices", count)
                     .extent("per_token", maximum(symbols(choices.dim(1)), 1))
                     .extent("experts", symbols(experts))
                     .extent("chunks", chunks)
                     .constant("chunk", chunk));
  program.define(operand_struct("Choices", flow, node.inputs[0], by_choice, {"choice"}));
  program.define(store_struct("ByExpert", flow, by_expert, {node.outputs[SortByExpert::counts]}));
  program.define(store_struct("ByRow", flow, by_row,
                              {node.outputs[SortByExpert::tokens], node.outputs[SortByExpert::permutation]}));
  program.define(store_struct("ByChoice", flow, by_choice, {node.outputs[SortByExpert::inverse]}));
  if (chunks.most() > 1) {
    const SymInt bounds = symbols(experts) + 2;
    const SymInt has_several = minimum(chunks.predecessor(), 1);
    program.workspace_bytes = (chunks + 1) * bounds * sizeof(std::uint32_t);
    program.add_kernel({"weft_count_keys", has_several * chunks, chunk}, "count_keys<Config, Choices>");
    program.add_kernel({"weft_sum_key_counts", has_several * bounds, 32}, "scan_key_counts<Config>");
  }
  program.add_kernel({"weft_place_choices", chunks, chunk},
                     "place_choices<Config, Choices, ByExpert, ByRow, ByChoice>");
  return program;
}

inline Offer offer_routing(Variants variants) {
  if (variants.flow().step().ir.node_count() > 1) return decline("sort_by_expert fuses with nothing");
  variants.add("counting sort", 4, routing_program);
  return variants.offer();
}

}  // namespace weft::detail::jit
