#pragma once

#include <cudnn.h>

#include <cstddef>
#include <iosfwd>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "weft/core/config.hpp"
#include "weft/runtime/options.hpp"

namespace weft {

namespace detail {
class Binding;
class Executable;
class RangedPlan;
struct Instance;
struct PlanAccess;
}  // namespace detail

/// A plan with its pointers, as one CUDA graph. It keeps its plan alive; the handle and the memory are the caller's.
class BoundPlan {
 public:
  /// Enqueues one run on the stream that the handle had at the last `bind` or `rebind`.
  WEFT_ENTRY void launch() const;
  WEFT_ENTRY void launch(cudaStream_t stream) const;

  /// For a plan with ranges. These sizes hold for later launches too; until then they are the largest that were bound.
  WEFT_ENTRY void launch(const Sizes& sizes);
  WEFT_ENTRY void launch(cudaStream_t stream, const Sizes& sizes);

  /// Enqueues a change of the sizes, which also reaches the launches that the caller's CUDA graphs have captured.
  /// It throws `unsupported`, with the reason, unless the kernels read their sizes on the GPU.
  WEFT_ENTRY void set_sizes(cudaStream_t stream, const Sizes& sizes);

  /// Changes the pointers for later launches. If it throws, the old ones still hold.
  WEFT_ENTRY void rebind(const VariantPack& pack, void* workspace);

  /// Adds a run to the caller's own CUDA graph, as one node with the present pointers. Keep the plan while it is in
  /// use.
  WEFT_ENTRY cudaGraphNode_t add_to(cudaGraph_t graph, std::span<const cudaGraphNode_t> dependencies = {}) const;

  /// After a `rebind`, gives the new pointers to that node in an instance of the graph.
  WEFT_ENTRY void update(cudaGraphExec_t instance, cudaGraphNode_t node) const;

  BoundPlan(BoundPlan&&) noexcept = default;
  BoundPlan& operator=(BoundPlan&&) noexcept = default;

 private:
  friend class Plan;

  explicit BoundPlan(std::shared_ptr<detail::Binding> binding) : binding_(std::move(binding)) {}

  std::shared_ptr<detail::Binding> binding_;
};

/// A graph, compiled for one GPU. It is immutable, cheap to copy, and outlives its graph.
/// Threads may run one plan at the same time, each with a handle and a workspace of its own.
/// If the graph has ranges, it runs at any sizes in them.
class Plan {
 public:
  /// The exact plan for these sizes of the graph's ranges, which `execute` and `at` then take too if it fits in
  /// `workspace_size` and this plan is not deterministic. The first call for them compiles; later ones only look it up.
  /// Keep the result while its runs are under way or captured: this plan forgets sizes beyond its limit.
  WEFT_ENTRY Plan specialize(const Sizes& sizes) const;

  /// What `execute` would run at these sizes, with only their workspace. Keep it as the result of `specialize`.
  WEFT_ENTRY Plan at(const Sizes& sizes) const;

  /// The device memory that a run needs, in bytes, at any sizes. Its address must be aligned to 16 bytes.
  WEFT_ENTRY std::size_t workspace_size() const;

  /// Checks the pack and enqueues one run on the handle's stream, which may be capturing.
  /// A one-element input may be in host memory, and is then read during the call.
  WEFT_ENTRY void execute(cudnnHandle_t handle, const VariantPack& pack, void* workspace,
                          const Sizes& sizes = {}) const;

  /// Checks the pack once, for any number of launches. A one-element input in host memory is read now.
  /// With ranges, the tensors are those of the largest sizes.
  WEFT_ENTRY BoundPlan bind(cudnnHandle_t handle, const VariantPack& pack, void* workspace) const;

  /// For a plan with one range: the same for the sizes up to `most`, whose tensors the pack has. `set_sizes` then works
  /// with custom ops and collectives too, which run padded to `most`. If it would not, this throws `unsupported`.
  WEFT_ENTRY BoundPlan bind_up_to(cudnnHandle_t handle, const VariantPack& pack, void* workspace,
                                  const Sizes& most) const;

  /// The same plan, with each step's time on these tensors. It synchronises, and leaves them as after one run.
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
  friend struct detail::PlanAccess;

  Plan() = default;

  WEFT_ENTRY const detail::Executable& executable() const;
  WEFT_ENTRY std::string describe() const;

  std::shared_ptr<const detail::Executable> executable_;
  std::shared_ptr<const detail::Instance> instance_;
  std::shared_ptr<const std::vector<StepInfo>> steps_;
  std::shared_ptr<detail::RangedPlan> ranged_;  // in place of those three, for a graph with ranges
};

/// Plans `graph` for the current GPU, to which `handle` must belong. It may synchronise the handle's stream.
WEFT_ENTRY Plan compile(const Graph& graph, cudnnHandle_t handle, const CompileOptions& options = {});

/// Whether a fast kernel takes the op with this name, or every op if it is empty. It only asks the libraries'
/// heuristics, at the largest sizes: it compiles nothing, and any failure is the answer's `reason`.
WEFT_ENTRY Support query_support(const Graph& graph, cudnnHandle_t handle, std::string_view op = {},
                                 const CompileOptions& options = {}) noexcept;

}  // namespace weft
