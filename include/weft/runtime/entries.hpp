// The definitions of what runtime/plan.hpp declares.
#pragma once

#include <algorithm>
#include <exception>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "weft/core/interruption.hpp"
#include "weft/planner/explain.hpp"
#include "weft/runtime/binding.hpp"
#include "weft/runtime/profile.hpp"
#include "weft/runtime/specializer.hpp"

namespace weft {
namespace detail {

inline void require_live(const Ir& ir, std::string_view op) {
  const auto found = std::find_if(ir.nodes.begin(), ir.nodes.end(), [&](const Node& node) { return node.name == op; });
  if (found == ir.nodes.end()) fail(ErrorCode::invalid_argument, "no op is named \"", op, '"');
  if (!live_nodes(ir)[found - ir.nodes.begin()]) fail(ErrorCode::invalid_argument, "no output depends on \"", op, '"');
}

}  // namespace detail

WEFT_ENTRY Plan compile(const Graph& graph, cudnnHandle_t handle, const CompileOptions& options) {
  using namespace detail;
  graph.validate();
  const auto build = [&] {
    auto snapshot = std::make_shared<const GraphState>(*Access::state(graph));
    Constants constants = constants_of(*snapshot, options);
    if (snapshot->ranges().empty()) return Compiler(std::move(snapshot), constants, handle, options).compile();
    return PlanAccess::ranged(
        std::make_shared<Specializer>(std::move(snapshot), std::move(constants), handle, options));
  };
  return within_memory(build, "compiling the graph and its constants");
}

WEFT_ENTRY Support query_support(const Graph& graph, cudnnHandle_t handle, std::string_view op,
                                 const CompileOptions& options) noexcept {
  using namespace detail;
  const InterruptionScope uninterrupted(nullptr);
  try {
    graph.validate();
    const GraphState& state = *Access::state(graph);
    if (!op.empty()) require_live(state.ir(), op);
    const Gpu gpu = current_gpu();
    stream_of(handle);
    const EngineSet engine_set(handle, gpu, options);
    const Interface interface(state);
    return Planner(state.ir(), interface, constants_of(state, options).given(), {engine_set.engines()}).support(op);
  } catch (const std::exception& error) {
    return {.reason = error.what()};
  }
}

WEFT_ENTRY Plan Plan::specialize(const Sizes& sizes) const {
  if (specializer_) {
    return detail::within_memory([&] { return specializer_->specialize(sizes); }, "compiling the graph at these sizes");
  }
  if (!sizes.empty()) {
    detail::fail(ErrorCode::invalid_argument, "the plan's graph has no range named \"", sizes.begin()->first, '"');
  }
  return *this;
}

WEFT_ENTRY std::size_t Plan::workspace_size() const { return detail::PlanAccess::executable(*this).workspace_bytes(); }
WEFT_ENTRY std::string Plan::to_dot() const { return detail::PlanAccess::executable(*this).program().picture; }

WEFT_ENTRY MemoryInfo Plan::memory() const {
  MemoryInfo info = detail::PlanAccess::executable(*this).program().memory;
  info.workspace = workspace_size();
  return info;
}

WEFT_ENTRY const std::vector<StepInfo>& Plan::steps() const {
  detail::PlanAccess::executable(*this);
  return *steps_;
}

WEFT_ENTRY std::string Plan::describe() const {
  if (!specializer_) return detail::describe_plan(steps(), memory());
  const auto ready = specializer_->ready();
  std::string out =
      detail::text("plan with ranges, ready at ", ready.size(), ready.size() == 1 ? " size\n" : " sizes\n");
  for (const auto& [sizes, plan] : ready) out += detail::text(detail::describe_sizes(sizes), ": ", plan);
  return out;
}

WEFT_ENTRY void Plan::execute(cudnnHandle_t handle, const VariantPack& pack, void* workspace) const {
  detail::PlanAccess::executable(*this).execute(handle, pack, workspace);
}

WEFT_ENTRY BoundPlan Plan::bind(cudnnHandle_t handle, const VariantPack& pack, void* workspace) const {
  detail::PlanAccess::executable(*this);
  BoundPlan bound(std::make_shared<detail::Binding>(executable_, handle));
  bound.rebind(pack, workspace);
  return bound;
}

WEFT_ENTRY Plan Plan::profile(cudnnHandle_t handle, const VariantPack& pack, void* workspace) const {
  const std::vector<double> times =
      detail::time_steps(detail::PlanAccess::executable(*this), steps(), handle, pack, workspace);
  std::vector<StepInfo> timed = steps();
  for (std::size_t index = 0; index < timed.size(); ++index) timed[index].microseconds = times[index];
  return detail::PlanAccess::fixed(executable_, std::move(timed));
}

WEFT_ENTRY void BoundPlan::launch() const { launch(detail::held(binding_).stream()); }
WEFT_ENTRY void BoundPlan::launch(cudaStream_t stream) const { detail::held(binding_).launch(stream); }
WEFT_ENTRY void BoundPlan::rebind(const VariantPack& pack, void* workspace) {
  detail::held(binding_).bind(pack, workspace);
}

WEFT_ENTRY cudaGraphNode_t BoundPlan::add_to(cudaGraph_t graph, std::span<const cudaGraphNode_t> dependencies) const {
  return detail::add_child(graph, dependencies, detail::held(binding_).graph());
}

WEFT_ENTRY void BoundPlan::update(cudaGraphExec_t instance, cudaGraphNode_t node) const {
  detail::check(cudaGraphExecChildGraphNodeSetParams(instance, node, detail::held(binding_).graph().get()),
                "update a plan in a graph");
}

}  // namespace weft
