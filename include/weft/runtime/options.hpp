#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "weft/cache.hpp"
#include "weft/engines/cudnn/options.hpp"
#include "weft/graph.hpp"
#include "weft/planner/report.hpp"
#include "weft/runtime/weights.hpp"

namespace weft {

enum class Effort {
  quick,  ///< Decides by a cost model, and times a few candidates where that is unsure.
  tuned,  ///< Times rival engines and rival cuts on the GPU.
};

struct CompileOptions {
  Effort effort = Effort::quick;
  /// Inputs whose values never change, in device or host memory. The plan copies them, computes ahead all that
  /// depends on them alone, and no longer needs them in a pack. Or a `Weights`, which it reads in place.
  ConstantPack constants = {};
  /// Once this has passed, no more candidates are started, and the steps that are left are decided by estimates.
  /// With 0 nothing is timed.
  std::chrono::duration<double> time_budget = std::chrono::seconds(50);
  /// Called on the compiling thread as tuning proceeds. A plan with ranges keeps it, for `specialize`.
  std::function<void(const Progress&)> progress = {};
  /// For constants and for tuning; cudaMalloc unless given. `specialize` knows no stream of the caller's, so there it
  /// must give memory that no enqueued work still uses.
  Allocator allocator = {};
  Cache cache = {};
  /// Takes only kernels that give the same bits on every run.
  bool deterministic = false;
  /// The most that `Plan::workspace_size` may be. If no plan fits, `compile` throws.
  std::optional<std::size_t> workspace_limit = {};
  /// Of "cublaslt", "cudnn" and "generated". Unless given, all are allowed.
  std::vector<std::string> allowed_engines = {};
  std::vector<std::string> excluded_engines = {};
  CudnnOptions cudnn = {};
  /// From the `StepInfo::candidates` of a plan with otherwise equal options. Each must be taken, or `compile` throws.
  std::vector<CandidateInfo> forced = {};
  /// How many sizes a plan with ranges keeps ready. Beyond that it forgets the least recently used.
  std::size_t specialization_limit = 256;
};

}  // namespace weft
