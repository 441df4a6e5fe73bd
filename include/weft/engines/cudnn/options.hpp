#pragma once

#include <cudnn_graph.h>

#include <cstdint>
#include <vector>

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
};

}  // namespace detail::cudnn
}  // namespace weft
