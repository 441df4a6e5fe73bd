#pragma once

#include <cudnn_graph.h>

#include <cstdint>
#include <string>
#include <vector>

#include "weft/core/text.hpp"

namespace weft {

/// Which of cuDNN's engines may be candidates.
struct CudnnOptions {
  /// The heuristics to ask, in this order. Unless given: mode A, with mode B when tuning, and else the fallback list.
  std::vector<cudnnBackendHeurMode_t> heuristic_modes = {};
  /// Admits engines that Weft leaves out for these notes. Their results may miss the documented tolerances.
  std::vector<cudnnBackendNumericalNote_t> allowed_notes = {};
  std::vector<cudnnBackendNumericalNote_t> excluded_notes = {};
  /// By the index that a printed plan shows, as in "engine 41".
  std::vector<std::int64_t> excluded_engines = {};
};

namespace detail::cudnn {

/// All that an offer depends on, apart from the step and the machine.
struct Policy {
  bool thorough = false;  ///< More candidates, to be timed.
  bool deterministic = false;
  CudnnOptions options = {};

  /// Equal policies, and only those, give equal text. The default gives none.
  std::string summary() const {
    const auto& [heuristic_modes, allowed_notes, excluded_notes, excluded_engines] = options;
    const auto list = [](const char* title, const auto& items) {
      return items.empty() ? "" : text(", ", title, ' ', std::vector<std::int64_t>(items.begin(), items.end()));
    };
    return text(thorough ? ", thorough" : "", deterministic ? ", deterministic" : "", list("modes", heuristic_modes),
                list("with notes", allowed_notes), list("without notes", excluded_notes),
                list("without engines", excluded_engines));
  }
};

}  // namespace detail::cudnn
}  // namespace weft
