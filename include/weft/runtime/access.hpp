// The bridge between the public `Plan` and what lies behind it.
#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "weft/planner/instance.hpp"
#include "weft/runtime/plan.hpp"

namespace weft::detail {

template <class T>
T& held(const std::shared_ptr<T>& pointer) {
  if (!pointer) fail(ErrorCode::invalid_argument, "the plan has been moved from");
  return *pointer;
}

struct PlanAccess {
  using Steps = std::shared_ptr<const std::vector<StepInfo>>;

  /// A plan for one set of sizes.
  static Plan fixed(std::shared_ptr<const Executable> executable, Instance instance, Steps steps) {
    Plan plan;
    plan.executable_ = std::move(executable);
    plan.instance_ = std::make_shared<const Instance>(std::move(instance));
    plan.steps_ = std::move(steps);
    return plan;
  }

  static Plan ranged(std::shared_ptr<RangedPlan> ranged) {
    Plan plan;
    plan.ranged_ = std::move(ranged);
    return plan;
  }

  /// Null for a plan of one set of sizes. The others are only for such a plan.
  static RangedPlan* ranged(const Plan& plan) { return plan.ranged_.get(); }

  static const Executable& executable(const Plan& plan) { return held(plan.executable_); }
  static const std::shared_ptr<const Executable>& shared_executable(const Plan& plan) { return plan.executable_; }
  static const Steps& steps(const Plan& plan) { return plan.steps_; }
};

}  // namespace weft::detail
