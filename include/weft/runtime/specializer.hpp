// All that it takes to compile a graph with ranges, and the exact plans made so far.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "weft/core/lru.hpp"
#include "weft/graph/specialize.hpp"
#include "weft/runtime/compile.hpp"

namespace weft::detail {

class Specializer {
 public:
  /// It settles the constants, with `handle` and `cache`, and keeps neither that handle nor the caller's memory.
  Specializer(std::shared_ptr<const GraphState> graph, Constants constants, cudnnHandle_t handle,
              CompileOptions options, const Cache& cache)
      : gpu_(current_gpu()),
        origin_{std::move(graph), constants.names(), platform_of(gpu_), options.deterministic},
        options_(std::move(options)),
        constants_(std::move(constants)),
        recent_(options_.specialization_limit) {
    if (!options_.forced.empty()) {
      fail(ErrorCode::invalid_argument, "a candidate is for one size, so none can be forced on a graph with ranges");
    }
    if (options_.specialization_limit == 0) fail(ErrorCode::invalid_argument, "specialization_limit must not be 0");
    [[maybe_unused]] const EngineSet checks_the_options(handle, gpu_, options_);
    options_.constants = {};
    constants_.settle(handle, cache, true);
  }

  const Origin& origin() const { return origin_; }

  /// It is never tuned, since no one size is its own.
  Plan compile_general(const SymbolicGraph& symbolic, cudnnHandle_t handle, const Cache& cache,
                       const StoredProgram* stored) const {
    CompileOptions options = options_;
    options.cache = cache;
    options.effort = Effort::quick;
    options.workspace_limit.reset();
    Plan plan = Compiler(origin_.graph, constants_, handle, options, stored).compile_general(symbolic);
    if (plan.workspace_size() <= options_.workspace_limit.value_or(plan.workspace_size())) return plan;
    fail(ErrorCode::unsupported, "one plan for all sizes would pass the workspace limit, with ", plan.workspace_size(),
         " bytes");
  }

  /// The exact plan, if it is ready.
  std::optional<Plan> find(const Sizes& sizes) {
    if (const auto pinned = pinned_.find(sizes); pinned != pinned_.end()) return pinned->second;
    const std::scoped_lock lock(plans_mutex_);
    const Plan* plan = recent_.find(sizes);
    return plan != nullptr ? std::optional(*plan) : std::nullopt;
  }

  /// Sizes that are ready never wait for one that is being compiled.
  Plan specialize(const Sizes& sizes) {
    if (std::optional<Plan> ready = find(sizes)) return *std::move(ready);
    const std::scoped_lock compiling(compiler_mutex_);
    if (std::optional<Plan> ready = find(sizes)) return *std::move(ready);
    auto graph = std::make_shared<const GraphState>(specialized(*origin_.graph, sizes));
    validate(graph->ir());
    const BesideCapture beside_capture;  // `execute` may come here while it is captured
    const DeviceScope scope(gpu_.ordinal);
    if (!own_) own_.emplace();
    Plan plan = Compiler(std::move(graph), constants_, own_->handle(), options_).compile();
    std::unique_lock lock(plans_mutex_);
    for (Plan& forgotten : recent_.put(sizes, plan, 1)) retired_.push_back(std::move(forgotten));
    lock.unlock();  // freeing a plan may wait for the GPU
    std::erase_if(retired_, [](const Plan& each) {
      return PlanAccess::shared_executable(each).use_count() == 1 && !PlanAccess::executable(each).is_captured();
    });
    return plan;
  }

  /// Restores a saved size, which is never forgotten. Only before other threads know of this.
  void pin(const Sizes& sizes, const StoredProgram& stored, cudnnHandle_t handle) {
    Compiler compiler(std::make_shared<const GraphState>(specialized(*origin_.graph, sizes)), constants_, handle,
                      options_, &stored);
    pinned_.insert_or_assign(sizes, compiler.compile());
  }

  std::map<Sizes, Plan> ready() const {
    std::map<Sizes, Plan> plans = pinned_;
    const std::scoped_lock lock(plans_mutex_);
    recent_.for_each([&](const Sizes& sizes, const Plan& plan) { plans.emplace(sizes, plan); });
    return plans;
  }

 private:
  Gpu gpu_;
  Origin origin_;
  CompileOptions options_;
  Constants constants_;
  std::map<Sizes, Plan> pinned_;

  std::mutex compiler_mutex_;  // for the two that follow
  std::optional<OwnHandle> own_;
  std::vector<Plan> retired_;  // forgotten, but in use or part of a CUDA graph

  mutable std::mutex plans_mutex_;
  Lru<Sizes, Plan> recent_;
};

}  // namespace weft::detail
