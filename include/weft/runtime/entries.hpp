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
#include "weft/runtime/profile.hpp"
#include "weft/runtime/ranged_binding.hpp"
#include "weft/runtime/ranged_plan.hpp"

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
  const BesideCapture beside_capture;
  const auto build = [&] {
    auto snapshot = std::make_shared<const GraphState>(*Access::state(graph));
    Constants constants(snapshot, options);
    if (snapshot->ranges().empty()) return compile_fixed(std::move(snapshot), constants, handle, options);
    return PlanAccess::ranged(std::make_shared<RangedPlan>(snapshot, std::move(constants), handle, options));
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
    return Planner(state.ir(), interface, Constants(Access::state(graph), options).given(), {engine_set.engines()})
        .support(op);
  } catch (const std::exception& error) {
    return {.reason = error.what()};
  }
}

WEFT_ENTRY Plan Plan::specialize(const Sizes& sizes) const {
  if (!ranged_) return at(sizes);
  return detail::within_memory([&] { return ranged_->specializer().specialize(sizes); },
                               "compiling the graph at these sizes");
}

WEFT_ENTRY Plan Plan::at(const Sizes& sizes) const {
  if (ranged_) return detail::within_memory([&] { return ranged_->at(sizes); }, "the plan at these sizes");
  detail::require_no_sizes(sizes);
  return *this;
}

WEFT_ENTRY const detail::Executable& Plan::executable() const {
  return ranged_ ? *ranged_->general()->executable : detail::held(executable_);
}

WEFT_ENTRY std::size_t Plan::workspace_size() const {
  return ranged_ ? ranged_->workspace_size() : executable().workspace_bytes(detail::held(instance_));
}

WEFT_ENTRY std::string Plan::to_dot() const { return executable().program().picture; }

WEFT_ENTRY MemoryInfo Plan::memory() const {
  MemoryInfo info = executable().program().memory;
  info.workspace = workspace_size();
  return info;
}

WEFT_ENTRY const std::vector<StepInfo>& Plan::steps() const {
  return ranged_ ? *ranged_->general()->steps : detail::held(steps_);
}

WEFT_ENTRY std::string Plan::describe() const {
  using namespace detail;
  if (!ranged_) return describe_plan(steps(), memory());
  const auto ready = ranged_->specializer().ready();
  std::string out = text("plan with ranges, ready at ", ready.size(), ready.size() == 1 ? " size\n" : " sizes\n");
  for (const auto& [sizes, plan] : ready) out += text(describe_sizes(sizes), ": ", plan);
  if (!ranged_->find_general()) return out + text_line("each other size is compiled: ", ranged_->obstacle());
  return text(out, "any size: ", describe_plan(steps(), memory()));
}

WEFT_ENTRY void Plan::execute(cudnnHandle_t handle, const VariantPack& pack, void* workspace,
                              const Sizes& sizes) const {
  if (ranged_) return ranged_->execute(handle, pack, workspace, sizes);
  detail::require_no_sizes(sizes);
  executable().execute(handle, pack, workspace, detail::held(instance_));
}

WEFT_ENTRY BoundPlan Plan::bind(cudnnHandle_t handle, const VariantPack& pack, void* workspace) const {
  using namespace detail;
  BoundPlan bound(ranged_ ? binding_for(ranged_->general(), handle)
                          : std::make_shared<Binding>(executable_, held(instance_), handle));
  bound.rebind(pack, workspace);
  return bound;
}

WEFT_ENTRY BoundPlan Plan::bind_up_to(cudnnHandle_t handle, const VariantPack& pack, void* workspace,
                                      const Sizes& most) const {
  using namespace detail;
  if (!ranged_) fail(ErrorCode::invalid_argument, "bind_up_to: the plan has no ranges, so call bind");
  BoundPlan bound(binding_up_to(ranged_->general(), most, handle));
  bound.rebind(pack, workspace);
  return bound;
}

WEFT_ENTRY Plan Plan::profile(cudnnHandle_t handle, const VariantPack& pack, void* workspace) const {
  using namespace detail;
  if (ranged_)
    fail(ErrorCode::invalid_argument, "the plan's graph has ranges: call at(sizes) or specialize(sizes) first");
  auto timed = std::make_shared<std::vector<StepInfo>>(steps());
  measure_work(executable().calls(), instance_->symbols, *timed);
  const std::vector<double> times = time_steps(executable(), *instance_, *timed, handle, pack, workspace);
  for (std::size_t index = 0; index < times.size(); ++index) {
    if (times[index] > 0) (*timed)[index].microseconds = times[index];
  }
  return PlanAccess::fixed(executable_, *instance_, std::move(timed));
}

WEFT_ENTRY void BoundPlan::launch() const { launch(detail::held(binding_).stream()); }

WEFT_ENTRY void BoundPlan::launch(cudaStream_t stream) const {
  detail::held(binding_).executable().refresh(stream);
  binding_->launch(stream);
}

WEFT_ENTRY void BoundPlan::launch(const Sizes& sizes) { launch(detail::held(binding_).stream(), sizes); }

WEFT_ENTRY void BoundPlan::launch(cudaStream_t stream, const Sizes& sizes) {
  detail::held(binding_).set_sizes(sizes, stream, false);
  launch(stream);
}

WEFT_ENTRY void BoundPlan::set_sizes(cudaStream_t stream, const Sizes& sizes) {
  detail::held(binding_).set_sizes(sizes, stream, true);
}

WEFT_ENTRY void BoundPlan::rebind(const VariantPack& pack, void* workspace) {
  detail::held(binding_).bind(pack, workspace);
}

WEFT_ENTRY cudaGraphNode_t BoundPlan::add_to(cudaGraph_t graph, std::span<const cudaGraphNode_t> dependencies) const {
  detail::Binding& binding = detail::held(binding_);
  return binding.add_to(graph, binding.executable().refresh_in(graph, dependencies));
}

WEFT_ENTRY void BoundPlan::update(cudaGraphExec_t instance, cudaGraphNode_t node) const {
  detail::held(binding_).update(instance, node);
}

}  // namespace weft
