// The definitions of `Plan`'s and `BoundPlan`'s methods.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "weft/planner/explain.hpp"
#include "weft/runtime/binding.hpp"
#include "weft/runtime/plan.hpp"
#include "weft/runtime/stopwatch.hpp"

namespace weft {
namespace detail {

template <class T>
T& held(const std::shared_ptr<T>& pointer) {
  if (!pointer) fail(ErrorCode::invalid_argument, "the plan has been moved from");
  return *pointer;
}

}  // namespace detail

WEFT_ENTRY std::size_t Plan::workspace_size() const { return memory().workspace; }
WEFT_ENTRY MemoryInfo Plan::memory() const { return detail::held(executable_).program().memory; }
WEFT_ENTRY const std::vector<StepInfo>& Plan::steps() const { return detail::held(steps_); }
WEFT_ENTRY std::string Plan::to_dot() const { return detail::held(executable_).program().picture; }
WEFT_ENTRY std::string Plan::describe() const { return detail::describe_plan(steps(), memory()); }

WEFT_ENTRY void Plan::execute(cudnnHandle_t handle, const VariantPack& pack, void* workspace) const {
  const detail::Executable& executable = detail::held(executable_);
  cudaStream_t stream = detail::stream_of(handle);
  executable.enqueue(executable.check_arguments(pack, workspace), handle, stream);
}

WEFT_ENTRY BoundPlan Plan::bind(cudnnHandle_t handle, const VariantPack& pack, void* workspace) const {
  detail::held(executable_);
  BoundPlan bound(std::make_shared<detail::Binding>(executable_, handle));
  bound.rebind(pack, workspace);
  return bound;
}

WEFT_ENTRY Plan Plan::profile(cudnnHandle_t handle, const VariantPack& pack, void* workspace) const {
  const detail::Executable& executable = detail::held(executable_);
  const detail::Sidetrack side(handle);
  const detail::Arguments arguments = executable.check_arguments(pack, workspace);
  side.wait_for_caller();
  executable.enqueue(arguments, handle, side.stream());

  std::vector<StepInfo> timed = steps();
  detail::Stopwatch stopwatch(side);
  for (std::size_t index = 0; index < timed.size(); ++index) {
    const double expected =
        std::max(timed[index].flops / detail::tensor_core_flops, timed[index].bytes / detail::memory_bytes);
    stopwatch.add(expected, [&] { executable.calls()[index].launch(arguments.bases, handle, side.stream()); });
  }
  const std::vector<double> times = stopwatch.microseconds();
  for (std::size_t index = 0; index < timed.size(); ++index) timed[index].microseconds = times[index];
  return {executable_, std::move(timed)};
}

WEFT_ENTRY void BoundPlan::launch() const { launch(detail::held(binding_).stream()); }
WEFT_ENTRY void BoundPlan::launch(cudaStream_t stream) const { detail::held(binding_).launch(stream); }
WEFT_ENTRY void BoundPlan::rebind(const VariantPack& pack, void* workspace) {
  detail::held(binding_).bind(pack, workspace);
}

}  // namespace weft
