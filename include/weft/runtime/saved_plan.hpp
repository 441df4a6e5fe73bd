#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "weft/runtime/plan.hpp"

namespace weft {

namespace detail {
struct StoredPlan;
}

/// A plan as a file holds it: its graph, its cuts and its compiled kernels, but not the values of its constants.
/// Reading one needs no GPU. It holds machine code, so restore only files that you trust.
class SavedPlan {
 public:
  /// A copy of the graph that it was made from. Its tensors are keys for the restored plan, as long as it is unchanged.
  WEFT_ENTRY Graph graph() const;

  /// The names of the inputs that `restore` needs as constants.
  WEFT_ENTRY std::vector<std::string> constants() const;

  /// Each way in which the current GPU and the loaded libraries differ from those that it was made for.
  WEFT_ENTRY std::vector<std::string> differences() const;

  /// The plan, with the same cuts, engines and knobs. It searches for nothing and compiles nothing. If there are
  /// `differences` it throws them, with the code `mismatch`; `compile(saved.graph(), ...)` then plans anew.
  /// `options` gives the constants and the allocator. With ranges, it also serves the sizes that were not saved.
  /// With ranges or a `Weights` it plans again around the stored choices, and compiles only the steps that then differ.
  WEFT_ENTRY Plan restore(cudnnHandle_t handle, const CompileOptions& options = {}) const;

  /// What it was made for, and its steps.
  friend std::string to_string(const SavedPlan& saved) { return saved.describe(); }

  // With no move, none is ever empty.
  SavedPlan(const SavedPlan&) = default;
  SavedPlan& operator=(const SavedPlan&) = default;

 private:
  friend SavedPlan plan_from_json(std::string_view json, const std::vector<CustomOp>& custom_ops);

  explicit SavedPlan(std::shared_ptr<const detail::StoredPlan> stored) : stored_(std::move(stored)) {}

  WEFT_ENTRY std::string describe() const;

  std::shared_ptr<const detail::StoredPlan> stored_;
};

/// A plan with ranges is saved with its general program, and with the sizes that are ready.
WEFT_ENTRY std::string to_json(const Plan& plan);
WEFT_ENTRY void save_plan(const Plan& plan, const std::string& path);

/// The custom ops that it names must be among `custom_ops`.
WEFT_ENTRY SavedPlan plan_from_json(std::string_view json, const std::vector<CustomOp>& custom_ops = {});
WEFT_ENTRY SavedPlan load_plan(const std::string& path, const std::vector<CustomOp>& custom_ops = {});

}  // namespace weft
