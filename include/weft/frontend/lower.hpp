// From a description to a Weft graph.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "weft/frontend/ops/attention.hpp"
#include "weft/frontend/ops/attention_backward.hpp"
#include "weft/frontend/ops/contractions.hpp"
#include "weft/frontend/ops/norms.hpp"
#include "weft/frontend/ops/resample.hpp"
#include "weft/frontend/ops/views.hpp"

namespace weft::frontend {

inline void lower_node(Lowering& lowering, const NodeRecord& node) {
  static constexpr std::pair<std::string_view, void (*)(Call&)> translations[] = {
      {"adalayernorm", lower_layernorm},
      {"adalayernorm_backward", lower_layernorm_backward},
      {"batchnorm", lower_batchnorm},
      {"batchnorm_backward", lower_batchnorm_backward},
      {"batchnorm_inference", lower_batchnorm_inference},
      {"block_scale_dequantize", lower_block_scale_dequantize},
      {"block_scale_quantize", lower_block_scale_quantize},
      {"bn_finalize", lower_bn_finalize},
      {"concatenate", lower_concatenate},
      {"conv_dgrad", lower_conv_dgrad},
      {"conv_fprop", lower_conv_fprop},
      {"conv_wgrad", lower_conv_wgrad},
      {"dbn_weight", lower_dbn_weight},
      {"genstats", lower_genstats},
      {"instancenorm", lower_instancenorm},
      {"instancenorm_backward", lower_instancenorm_backward},
      {"layernorm", lower_layernorm},
      {"layernorm_backward", lower_layernorm_backward},
      {"matmul", lower_matmul},
      {"moe_grouped_matmul", lower_moe_grouped_matmul},
      {"moe_grouped_matmul_bwd", lower_moe_grouped_matmul_bwd},
      {"pointwise", lower_pointwise},
      {"reduction", lower_reduction},
      {"resample", lower_resample},
      {"reshape", lower_reshape},
      {"rmsnorm", lower_rmsnorm},
      {"rmsnorm_backward", lower_rmsnorm_backward},
      {"rng", lower_rng},
      {"sdpa", lower_sdpa},
      {"sdpa_backward", lower_sdpa_backward},
      {"slice", lower_slice},
      {"transpose", lower_transpose},
  };
  for (const auto& [op, translate] : translations) {
    if (op != node.op) continue;
    Call call(lowering, node);
    translate(call);
    return call.finish();
  }
  refuse_with(Code::GRAPH_NOT_SUPPORTED, {"there is no such op"});
}

/// Weft's messages start with the line of the call, which here is the layer's own.
inline std::string_view without_location(std::string_view message) {
  const std::size_t end = message.find(": ");
  return end != message.npos && message.find(".hpp:") < end ? message.substr(end + 2) : message;
}

inline Lowering lower(Description description, Assumptions assumptions) {
  Lowering lowering(std::move(description), std::move(assumptions));
  const std::vector<NodeRecord>& nodes = lowering.description.nodes;
  std::vector<bool> follows_score(lowering.description.size());
  for (const NodeRecord& node : nodes) {
    if (const Id score = node.tensor("score"); score != no_tensor) follows_score[score] = true;
  }
  for (const NodeRecord& node : nodes) {
    if (reads_any(node, [&](Id id) { return follows_score[id]; })) {
      require_support(node.op == "pointwise", "a score function can have only pointwise ops, not ", node.op);
      follows_score[node.tensor("OUT_0")] = true;
      continue;
    }
    try {
      lower_node(lowering, node);
    } catch (const Error& error) {
      const std::string name = node.name.empty() ? "" : text(" \"", node.name, '"');
      refuse_with(code_of(error, Code::INVALID_VALUE), {node.op, name, ": ", without_location(error.what())});
    }
  }
  lowering.finish();
  return lowering;
}

}  // namespace weft::frontend
