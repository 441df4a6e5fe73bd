// The bridge between the public `Plan` and what lies behind it.
#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "weft/runtime/plan.hpp"

namespace weft::detail {

template <class T>
T& held(const std::shared_ptr<T>& pointer) {
  if (!pointer) fail(ErrorCode::invalid_argument, "the plan has been moved from");
  return *pointer;
}

struct PlanAccess {
  static Plan fixed(std::shared_ptr<const Executable> executable, std::vector<StepInfo> steps) {
    Plan plan;
    plan.executable_ = std::move(executable);
    plan.steps_ = std::make_shared<const std::vector<StepInfo>>(std::move(steps));
    return plan;
  }

  static Plan ranged(std::shared_ptr<Specializer> specializer) {
    Plan plan;
    plan.specializer_ = std::move(specializer);
    return plan;
  }

  /// Null for a fixed plan.
  static Specializer* specializer(const Plan& plan) { return plan.specializer_.get(); }

  static const Executable& executable(const Plan& plan) {
    if (plan.specializer_)
      fail(ErrorCode::invalid_argument, "the plan's graph has ranges: call specialize(sizes) first");
    return held(plan.executable_);
  }
};

}  // namespace weft::detail
