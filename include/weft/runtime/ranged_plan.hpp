// What a `Plan` with ranges holds: a general plan for all sizes, and exact ones for those that were specialized.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <variant>

#include "weft/cache/journal.hpp"
#include "weft/planner/explain.hpp"
#include "weft/runtime/general_plan.hpp"
#include "weft/runtime/specializer.hpp"

namespace weft::detail {

class RangedPlan {
 public:
  RangedPlan(const std::shared_ptr<const GraphState>& graph, Constants constants, cudnnHandle_t handle,
             const CompileOptions& options, const StoredPlan& stored = {})
      : journal_(std::make_shared<Journal>(options.cache, stored.cache)),
        specializer_(graph, std::move(constants), handle, options, Store::as_cache(journal_)),
        workspace_limit_(options.workspace_limit) {
    try {
      SymbolicGraph symbolic(graph);
      const Cache cache = Store::as_cache(journal_);
      const Plan plan =
          specializer_.compile_general(symbolic, handle, cache, stored.general ? &*stored.general : nullptr);
      general_ = std::make_shared<const GeneralPlan>(GeneralPlan{
          std::move(symbolic), PlanAccess::shared_executable(plan), PlanAccess::steps(plan), cache, current_gpu()});
    } catch (const Error& error) {
      // A graph that is invalid at some sizes still runs at the others.
      if (error.code() != ErrorCode::unsupported && error.code() != ErrorCode::invalid_graph) throw;
      obstacle_ = error.what();
      log_info("each size is compiled when it is first met: ", obstacle_);
    }
    for (const auto& [sizes, program] : stored.programs) specializer_.pin(sizes, program, handle);
  }

  Specializer& specializer() { return specializer_; }

  /// Has all that the general plan was made from.
  const Journal& journal() const { return *journal_; }

  /// Null if there is an `obstacle`.
  const std::shared_ptr<const GeneralPlan>& find_general() const { return general_; }
  const std::string& obstacle() const { return obstacle_; }

  const std::shared_ptr<const GeneralPlan>& general() const {
    if (general_) return general_;
    fail(ErrorCode::unsupported, "the plan compiles each size apart, so call specialize or at first: ", obstacle_);
  }

  std::size_t workspace_size() const {
    return general_ || !workspace_limit_ ? general()->executable->workspace_bytes() : *workspace_limit_;
  }

  Plan at(const Sizes& sizes) {
    Choice choice = choose(sizes);
    if (Plan* exact = std::get_if<Plan>(&choice)) return std::move(*exact);
    return PlanAccess::fixed(general_->executable, std::get<Instance>(std::move(choice)), general_->steps);
  }

  void execute(cudnnHandle_t handle, const VariantPack& pack, void* workspace, const Sizes& sizes) {
    const Choice choice = choose(sizes);
    const Plan* exact = std::get_if<Plan>(&choice);
    if (exact == nullptr) return general_->executable->execute(handle, pack, workspace, std::get<Instance>(choice));
    exact->execute(handle, pack, workspace);
    PlanAccess::executable(*exact).note_run(stream_of(handle));
  }

 private:
  /// An exact plan, or an instance of the general one.
  using Choice = std::variant<Plan, Instance>;

  /// It needs no more than `workspace_size`.
  Choice choose(const Sizes& sizes) {
    if (!general_) return specializer_.specialize(sizes);
    if (std::optional<Plan> exact = specializer_.find(sizes); exact && can_stand_in(*exact)) return *std::move(exact);
    if (std::optional<Dims> symbols = general_->graph.find_symbols(sizes))
      return general_->instance_with(*std::move(symbols));
    Plan exact = specializer_.specialize(sizes);
    if (exact.workspace_size() <= workspace_size()) return exact;
    fail(ErrorCode::unsupported, describe_sizes(sizes), " takes an exact plan with a workspace of ",
         exact.workspace_size(), " bytes, where others take ", workspace_size(), ": call specialize for it");
  }

  /// An exact plan may sum in another order than the general one.
  bool can_stand_in(const Plan& exact) const {
    return !specializer_.origin().is_deterministic && exact.workspace_size() <= workspace_size();
  }

  std::shared_ptr<Journal> journal_;
  Specializer specializer_;
  std::optional<std::size_t> workspace_limit_;
  std::shared_ptr<const GeneralPlan> general_;
  std::string obstacle_;
};

}  // namespace weft::detail
