// `sample` and `sampling_probabilities`, with the pointwise work before and after them. The kernel is in
// device/sampling.
#pragma once

#include <vector>

#include "weft/engines/jit/families/row_selection.hpp"
#include "weft/ops/sampling.hpp"

namespace weft::detail::jit {

inline Program sampling_program(const Dataflow& flow, const RowSelection& selection, int cluster) {
  const Node& node = flow.producer(flow.anchors().front());
  const bool draws = node.op.as<TokenSampling>()->draws;
  const Space& by_element = selection.space();
  const Space by_row{{by_element.dims.begin(), by_element.dims.end() - 1}, {by_element.groups.front()}};
  const auto is_shared = [&](int port) { return flow[node.inputs[port]].elements() == 1; };
  std::vector<Functor::Result> parameters;
  for (int port = TokenSampling::temperature; port < std::ssize(node.inputs); ++port) {
    parameters.push_back({node.inputs[port], TokenSampling::takes_integers(port) ? i64 : f32});
  }

  Program program = start_program(flow, {"sampling/sample.cuh"});
  program.define(
      selection.start(program, flow, cluster)
          .constant("draws", draws)
          .constant("share_seed", draws && is_shared(TokenSampling::seed) && is_shared(TokenSampling::offset)));
  program.define(functor_struct("Parameters", flow, {.space = by_row, .returned = parameters}));
  program.define(functor_struct(
      "Epilogue", flow, {.space = draws ? by_row : by_element, .given = node.outputs, .stored = flow.outputs()}));
  program.add_kernel(selection.stage("weft_sample", cluster), "sample<Shape, Elements, Parameters, Epilogue>");
  return program;
}

inline Offer offer_sampling(Variants variants) {
  const Dataflow& flow = variants.flow();
  const Node& node = flow.producer(flow.anchors().front());
  for (const ValueId id : flow.outputs()) {
    if (flow[id].dims != flow[node.outputs.front()].dims) {
      return decline(flow[id].name, " does not have the shape of ", node.name);
    }
  }
  const ValueId logits = node.inputs[TokenSampling::logits];
  RowSelection(flow, logits, row_space(flow[logits].dims, "column"), f32, variants.target().gpu)
      .add_variants(variants, "sampling", sampling_program);
  return variants.offer();
}

}  // namespace weft::detail::jit
