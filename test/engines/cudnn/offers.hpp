// Asks cuDNN, with no GPU, what it would do on an H100.
#pragma once

#include <cublasLt.h>

#include <algorithm>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <fstream>
#include <string>

#include "support/case.hpp"
#include "weft/engines/cudnn/engine.hpp"

namespace weft::test {

inline std::string h100_description() {
  std::ifstream file(WEFT_TEST_DATA "/h100-device.json");
  std::string json;
  std::getline(file, json, '\0');
  return json;
}

inline detail::FaultTable h100_faults() { return {90, cublasLtGetVersion(), cudnnGetVersion()}; }

inline const detail::Engine& cudnn_on_h100(bool thorough = false) {
  static const detail::cudnn::CudnnEngine engines[] = {{h100_description(), {}, h100_faults()},
                                                       {h100_description(), {.thorough = true}, h100_faults()}};
  return engines[thorough ? 1 : 0];
}

/// The offer for the step that yields `result` and the graph's outputs. It must need no view.
inline detail::Offer cudnn_offer(const TestGraph& graph, const Tensor& result, bool thorough = false) {
  result.set_output();
  detail::Step step{graph.ir(), {}};
  detail::canonicalize(step.ir);
  for (const detail::Node& node : step.ir.nodes) {
    detail::for_each_present(node.inputs, [&](detail::ValueId id) {
      if (step.ir[id].is_input() && step.operand_index(id) == detail::none) step.operands.push_back(id);
    });
  }
  for (const Tensor& output : graph.outputs()) step.operands.push_back(detail::Access::id(output));
  result.set_output(false);
  return cudnn_on_h100(thorough).offer(step);
}

/// Whether Weft gives this cuDNN attention as one op. An older one gets it only as a pattern.
inline bool has_unified_attention() { return CUDNN_VERSION >= 91500 && cudnnGetVersion() >= 91500; }

/// The best form for attention that neither masks nor changes its scores.
inline std::string plain_attention() { return has_unified_attention() ? "unified attention" : "composite attention"; }

/// The label of the best candidate, or else "declined: " and the reason.
inline std::string verdict(const detail::Offer& offer) {
  return offer.candidates.empty() ? "declined: " + offer.reason : offer.candidates.front().label;
}

inline auto declined(const std::string& reason) { return Catch::Matchers::Matches("declined: .*" + reason + ".*"); }

inline std::ptrdiff_t count_labels(const detail::Offer& offer, const std::string& part) {
  return std::count_if(offer.candidates.begin(), offer.candidates.end(),
                       [&](const detail::Candidate& each) { return each.label.find(part) != std::string::npos; });
}

}  // namespace weft::test
