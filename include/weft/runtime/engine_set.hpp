// The one place that knows the engines.
#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <vector>

#include "weft/engines/cublaslt/engine.hpp"
#include "weft/engines/cudnn/engine.hpp"
#include "weft/engines/jit/engine.hpp"
#include "weft/planner/origin.hpp"
#include "weft/runtime/options.hpp"

namespace weft::detail {

inline Platform platform_of(const Gpu& gpu) {
  return {{"GPU", text(gpu.name, ", sm_", gpu.architecture, ", ", gpu.multiprocessors, " SMs")},
          {"CUDA", cuda_version(cudaRuntimeGetVersion)},
          {"cuBLASLt", dotted_version(cublasLtGetVersion())},
          {"cuDNN", dotted_version(cudnnGetVersion())}};
}

class EngineSet {
 public:
  /// `is_thorough` asks for all the candidates that tuning would, whatever the effort. A quick plan that
  /// `is_timed_briefly` gets them from all engines but cuDNN, whose further ones are slow to find and seldom win.
  EngineSet(cudnnHandle_t handle, const Gpu& gpu, const CompileOptions& options, bool is_thorough = false,
            std::span<const KnownFault> faults = known_faults, bool is_timed_briefly = false)
      : gpu_(gpu),
        effort_(options.effort == Effort::tuned ? "tuned"
                : is_timed_briefly              ? "quick"
                                                : "untimed"),
        // Under a limit, the likely winner may not fit.
        policy_{is_thorough || options.effort == Effort::tuned || options.workspace_limit, options.deterministic,
                options.cudnn},
        faults_{gpu.architecture, cublasLtGetVersion(), cudnnGetVersion(), faults},
        cublaslt_(gpu, policy_.thorough || is_timed_briefly, faults_),
        cudnn_(handle, policy_, faults_),
        generated_(gpu, policy_.thorough || is_timed_briefly, Store::of(options.cache)) {
    require_recent_cudnn(cudnnGetVersion());
    for (const std::string& name : options.allowed_engines) require_known(name);
    for (const std::string& name : options.excluded_engines) require_known(name);
    std::erase_if(engines_, [&](const Engine* engine) {
      const auto lists = [&](const std::vector<std::string>& names) {
        return std::find(names.begin(), names.end(), engine->name()) != names.end();
      };
      return lists(options.excluded_engines) || (!options.allowed_engines.empty() && !lists(options.allowed_engines));
    });
    if (engines_.empty()) fail(ErrorCode::invalid_argument, "the options leave no engine");
  }
  EngineSet(const EngineSet&) = delete;
  EngineSet& operator=(const EngineSet&) = delete;

  const std::vector<const Engine*>& engines() const { return engines_; }

  /// All that their offers, times and kernels depend on, apart from the step.
  std::string scope() const {
    std::string out = text(effort_, policy_.summary());
    for (const auto& [name, value] : platform_of(gpu_)) out += text("; ", name, ' ', value);
    return text(out, "; driver ", cuda_version(cudaDriverGetVersion), "; NVRTC ", nvrtc_version());
  }

 private:
  static std::string nvrtc_version() {
    try {
      return jit::Nvrtc::get().version();
    } catch (const Error&) {
      return "none";  // a step that needs it says so
    }
  }

  void require_known(const std::string& name) const {
    std::vector<std::string> known;
    for (const Engine* engine : engines_) known.emplace_back(engine->name());
    if (std::find(known.begin(), known.end(), name) != known.end()) return;
    fail(ErrorCode::invalid_argument, "no engine is named \"", name, "\"; there are ", joined(known, ", "));
  }

  Gpu gpu_;
  std::string effort_;
  cudnn::Policy policy_;
  FaultTable faults_;
  cublaslt::CublasLtEngine cublaslt_;
  cudnn::CudnnEngine cudnn_;
  jit::JitEngine generated_;
  std::vector<const Engine*> engines_ = {&cublaslt_, &cudnn_, &generated_};
};

}  // namespace weft::detail
