// The definitions of what runtime/saved_plan.hpp declares.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "weft/core/file.hpp"
#include "weft/json/plan.hpp"
#include "weft/planner/explain.hpp"
#include "weft/runtime/ranged_plan.hpp"
#include "weft/runtime/saved_plan.hpp"

namespace weft {
namespace detail {

inline StoredProgram stored_program(const Executable& executable, const std::vector<StepInfo>& steps) {
  StoredProgram stored = StoredProgram::of(executable.program());
  stored.program.steps = steps;
  return stored;
}

inline StoredProgram stored_program(const Plan& plan) {
  if (PlanAccess::executable(plan).program().ranged)
    fail(ErrorCode::invalid_argument, "the result of at cannot be saved: save the plan with ranges");
  return stored_program(PlanAccess::executable(plan), plan.steps());
}

inline void require_same_constants(const std::vector<std::string>& saved, const std::vector<std::string>& given) {
  const auto require_all = [](const std::vector<std::string>& names, const std::vector<std::string>& in,
                              const char* rule) {
    const Names known(in.begin(), in.end());
    for (const std::string& name : names) {
      if (!known.contains(name)) fail(ErrorCode::invalid_argument, "tensor \"", name, "\": ", rule);
    }
  };
  require_all(saved, given, "the saved plan needs it among the options' constants");
  require_all(given, saved, "the saved plan does not take it as a constant");
}

}  // namespace detail

WEFT_ENTRY std::string to_json(const Plan& plan) {
  using namespace detail;
  RangedPlan* ranged = PlanAccess::ranged(plan);
  const auto write = [&] {
    if (ranged == nullptr)
      return write_plan({PlanAccess::executable(plan).origin(), {{Sizes{}, stored_program(plan)}}});
    StoredPlan stored{ranged->specializer().origin(), {}};
    for (const auto& [sizes, fixed] : ranged->specializer().ready())
      stored.programs.emplace(sizes, stored_program(fixed));
    if (const auto& general = ranged->find_general()) {
      stored.general = stored_program(*general->executable, *general->steps);
      stored.cache = ranged->journal().entries();
    }
    return write_plan(stored);
  };
  return within_memory(write, "the plan's JSON");
}

WEFT_ENTRY void save_plan(const Plan& plan, const std::string& path) { detail::write_file(path, to_json(plan)); }

WEFT_ENTRY SavedPlan plan_from_json(std::string_view json, const std::vector<CustomOp>& custom_ops) {
  const auto read = [&] { return std::make_shared<const detail::StoredPlan>(detail::read_plan(json, custom_ops)); };
  return SavedPlan(detail::within_memory(read, "a saved plan of ", json.size(), " bytes"));
}

WEFT_ENTRY SavedPlan load_plan(const std::string& path, const std::vector<CustomOp>& custom_ops) {
  return detail::parse_file(path, max_file_bytes,
                            [&](std::string_view json) { return plan_from_json(json, custom_ops); });
}

WEFT_ENTRY Graph SavedPlan::graph() const {
  Graph copy;
  *detail::Access::state(copy) = *stored_->origin.graph;
  return copy;
}

WEFT_ENTRY std::vector<std::string> SavedPlan::constants() const { return stored_->origin.constants; }

WEFT_ENTRY std::vector<std::string> SavedPlan::differences() const {
  return detail::differences_between(detail::platform_of(detail::current_gpu()), stored_->origin.platform);
}

WEFT_ENTRY Plan SavedPlan::restore(cudnnHandle_t handle, const CompileOptions& options) const {
  using namespace detail;
  if (const std::vector<std::string> found = differences(); !found.empty()) {
    fail(ErrorCode::mismatch, "the saved plan was made for another machine: ", joined(found, "; "));
  }
  const Origin& origin = stored_->origin;
  if (options.deterministic && !origin.is_deterministic) {
    fail(ErrorCode::mismatch, "the saved plan was not compiled to be deterministic");
  }
  const auto build = [&] {
    Constants constants(origin.graph, options);
    require_same_constants(origin.constants, constants.names());
    CompileOptions kept = options;
    kept.deterministic = origin.is_deterministic;
    if (origin.graph->ranges().empty()) {
      return compile_fixed(origin.graph, constants, handle, kept, &stored_->programs.at({}));
    }
    return PlanAccess::ranged(std::make_shared<RangedPlan>(origin.graph, std::move(constants), handle, kept, *stored_));
  };
  return within_memory(build, "restoring the plan and its constants");
}

WEFT_ENTRY std::string SavedPlan::describe() const {
  std::string out;
  for (const auto& [name, value] : stored_->origin.platform) out += detail::text_line("made for ", name, ' ', value);
  for (const auto& [sizes, stored] : stored_->programs) {
    out += detail::text(detail::describe_sizes(sizes), sizes.empty() ? "" : ": ",
                        detail::describe_plan(stored.program.steps, stored.program.memory));
  }
  if (const auto& general = stored_->general)
    out += "any size: " + detail::describe_plan(general->program.steps, general->program.memory);
  return out;
}

}  // namespace weft
