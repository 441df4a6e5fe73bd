// What a plan, and the work on one, tell the caller.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

namespace weft {

/// One way to run a step. `CompileOptions::forced` takes it.
struct CandidateInfo {
  std::string step = {};  ///< Equal for steps that one kernel can serve.
  std::string engine = {};
  std::string variant = {};
  std::optional<double> microseconds = {};  ///< If it was timed.
  std::string failure = {};                 ///< Why it was dropped, if it was.
};

/// One step of a plan: the ops that an engine runs together.
struct StepInfo {
  std::vector<std::string> ops = {};           ///< The names of the graph's ops that it computes, wholly or in part.
  std::string summary = {};                    ///< As in "conv_fprop + add + relu -> f16[16,128,56,56]".
  std::string engine = {};                     ///< "cudnn", "cublaslt", "generated" or "custom".
  std::string variant = {};                    ///< Which of the engine's kernels.
  std::string cut = {};                        ///< Why the step ends where it does.
  int wave = 0;                                ///< The steps of one wave may run side by side.
  double flops = 0;                            ///< Of its convolution, matmul or attention.
  double bytes = 0;                            ///< Of its inputs and outputs, each counted once.
  std::optional<double> microseconds = {};     ///< Measured by `compile` or by `Plan::profile`.
  std::vector<CandidateInfo> candidates = {};  ///< Its own and its rivals, the most promising first.
  bool is_last_resort = false;                 ///< No fast kernel takes it, so expect many times its roofline.
};

/// In bytes.
struct MemoryInfo {
  std::size_t workspace = 0;      ///< All that a run needs from the caller.
  std::size_t intermediates = 0;  ///< The part of it that holds tensors between steps; the rest is engines' scratch.
  std::size_t peak_live = 0;      ///< The most that those tensors take during one step: the floor for `intermediates`.
  std::size_t constants = 0;      ///< That its runs read: its own, or in a `Weights`.
};

/// The answer of `query_support`.
struct Support {
  bool is_fused = false;  ///< A fast kernel takes the op whole. If not, the graph still runs, by a slower way.
  std::string engine =
      {};  ///< The one that `Effort::quick` expects to be best. Empty if the op needs no step of its own.
  std::string reason = {};  ///< Why not.

  explicit operator bool() const { return is_fused; }
};

/// `total` can grow, as measurements show which other cuts are worth timing.
struct Progress {
  std::size_t done = 0;
  std::size_t total = 0;
};

}  // namespace weft
