#pragma once

#include <cudnn.h>

#include <chrono>
#include <cstddef>
#include <functional>
#include <iosfwd>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "weft/core/config.hpp"
#include "weft/graph.hpp"
#include "weft/pack/variant_pack.hpp"
#include "weft/planner/report.hpp"

namespace weft {

namespace detail {
class Binding;
class Executable;
}  // namespace detail

enum class Effort {
  quick,  ///< Decides by rules and by the libraries' heuristics.
  tuned,  ///< Times rival engines and rival cuts on the GPU.
};

/// Provides device memory that is aligned to 256 bytes. Give both functions or neither.
struct Allocator {
  std::function<void*(std::size_t bytes)> allocate = {};
  std::function<void(void* address, std::size_t bytes)> deallocate = {};
};

struct CompileOptions {
  Effort effort = Effort::quick;
  /// Inputs whose values never change, in device or host memory. The plan copies them, computes ahead all that
  /// depends on them alone, and no longer needs them in a pack.
  VariantPack constants = {};
  /// Once this has passed, tuning starts no more candidates, and the steps that are left get the quick choice.
  std::chrono::duration<double> time_budget = std::chrono::seconds(50);
  /// Called on the compiling thread as tuning proceeds.
  std::function<void(const Progress&)> progress = {};
  /// For constants and for tuning; cudaMalloc unless given.
  Allocator allocator = {};
};

/// A plan with its pointers, as one CUDA graph. It keeps its plan alive; the handle and the memory are the caller's.
class BoundPlan {
 public:
  /// Enqueues one run on the stream that the handle had at the last `bind` or `rebind`.
  WEFT_ENTRY void launch() const;
  WEFT_ENTRY void launch(cudaStream_t stream) const;

  /// Changes the pointers for later launches. If it throws, the old ones still hold.
  WEFT_ENTRY void rebind(const VariantPack& pack, void* workspace);

  BoundPlan(BoundPlan&&) noexcept = default;
  BoundPlan& operator=(BoundPlan&&) noexcept = default;

 private:
  friend class Plan;

  explicit BoundPlan(std::shared_ptr<detail::Binding> binding) : binding_(std::move(binding)) {}

  std::shared_ptr<detail::Binding> binding_;
};

/// A graph, compiled for one GPU. It is immutable, cheap to copy, and outlives its graph.
/// Threads may run one plan at the same time, each with a handle and a workspace of its own.
class Plan {
 public:
  /// The device memory that a run needs, in bytes. Its address must be aligned to 16 bytes.
  WEFT_ENTRY std::size_t workspace_size() const;

  /// Checks the pack and enqueues one run on the handle's stream, which may be capturing.
  /// A one-element input may be in host memory, and is then read during the call.
  WEFT_ENTRY void execute(cudnnHandle_t handle, const VariantPack& pack, void* workspace) const;

  /// Checks the pack once, for any number of launches. A one-element input in host memory is read now.
  WEFT_ENTRY BoundPlan bind(cudnnHandle_t handle, const VariantPack& pack, void* workspace) const;

  /// The same plan, with each step's time on these tensors. It synchronises, and repeats in-place updates many times.
  WEFT_ENTRY Plan profile(cudnnHandle_t handle, const VariantPack& pack, void* workspace) const;

  /// In the order of their launch.
  WEFT_ENTRY const std::vector<StepInfo>& steps() const;
  WEFT_ENTRY MemoryInfo memory() const;

  /// A Graphviz picture, with each step as a box around its ops.
  WEFT_ENTRY std::string to_dot() const;

  /// Steps, engines, times, and why each cut is there.
  friend std::string to_string(const Plan& plan) { return plan.describe(); }

  template <class Traits>
  friend std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& stream, const Plan& plan) {
    return stream << plan.describe();
  }

 private:
  friend Plan compile(const Graph& graph, cudnnHandle_t handle, const CompileOptions& options);

  Plan(std::shared_ptr<const detail::Executable> executable, std::vector<StepInfo> steps)
      : executable_(std::move(executable)), steps_(std::make_shared<std::vector<StepInfo>>(std::move(steps))) {}

  WEFT_ENTRY std::string describe() const;

  std::shared_ptr<const detail::Executable> executable_;
  std::shared_ptr<const std::vector<StepInfo>> steps_;
};

/// Plans `graph` for the current GPU, to which `handle` must belong. It may synchronise the handle's stream.
WEFT_ENTRY Plan compile(const Graph& graph, cudnnHandle_t handle, const CompileOptions& options = {});

}  // namespace weft
