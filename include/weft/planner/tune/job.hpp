// What is known about each distinct step: who offers to run it, and how fast.
#pragma once

#include <algorithm>
#include <chrono>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "weft/core/digest.hpp"
#include "weft/core/log.hpp"
#include "weft/core/sort.hpp"
#include "weft/engines/cost_model.hpp"
#include "weft/engines/custom.hpp"
#include "weft/engines/work.hpp"
#include "weft/planner/report.hpp"
#include "weft/planner/tune/exact_check.hpp"
#include "weft/planner/tune/key.hpp"
#include "weft/planner/tune/tactic.hpp"

namespace weft::detail {

using Engines = std::vector<const Engine*>;

inline constexpr double never = std::numeric_limits<double>::infinity();

/// Who takes part in planning, apart from the graph.
struct Selection {
  Engines engines;
  StepCache* cache = nullptr;
  std::vector<CandidateInfo> forced = {};
  std::vector<CandidateInfo> preferred = {};  ///< Each is taken if its step is there and it can be.
  Verifier* verifier = nullptr;
  const std::map<std::string, std::string>* recipes = nullptr;  ///< Of preferred candidates, by their step.
  std::span<const KernelCosts> costs = {};                      ///< For the convolutions that are not timed.
};

/// A distinct step. Each engine is asked about it at most once, and only when its tactics are needed.
class Job {
 public:
  Job(Step step, std::string key, const Selection& selection)
      : step_(anonymous(std::move(step))),
        key_(std::move(key)),
        digest_(digest_of(key_)),
        work_(work_of(step_)),
        selection_(selection),
        lists_(selection.engines.size()) {
    if (selection.cache != nullptr) cached_ = selection.cache->find(key_).value_or("");
    if (!cached_.empty()) {
      record_ = read_step_record(cached_);
    } else if (selection.cache != nullptr) {
      if (const auto earlier = selection.cache->find_earlier(key_)) earlier_record_ = read_step_record(*earlier);
    }
    for (const CandidateInfo& candidate : selection.forced) {
      if (candidate.step == digest()) forced_ = &candidate;
    }
    for (const CandidateInfo& candidate : selection.preferred) {
      if (candidate.step == digest()) preferred_ = &candidate;
    }
  }
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  const Step& step() const { return step_; }
  const Work& work() const { return work_; }
  const std::string& digest() const { return digest_; }

  /// False for a custom op, which only a run may launch.
  bool can_be_timed() const { return !is_custom(step_.ir.nodes.front()); }

  /// The candidate that the caller insists on, or null.
  const CandidateInfo* forced() const { return forced_; }

  /// Whether cuts that have this step go before those that lack it.
  bool is_pinned() const { return forced_ != nullptr || preferred_ != nullptr; }

  bool is_last_resort(const Tactic& tactic) const {
    return tactic.candidate.expected_microseconds >= last_resort * work_.microseconds;
  }

  std::string kind(const Tactic& tactic) const { return kind_of(*tactic.engine, tactic.candidate.label, step_); }

  Forecast forecast(const Tactic& tactic, std::span<const KernelCosts> costs) const {
    return forecast_of(costs, kind(tactic), tactic.engine->compiles(tactic.candidate.label),
                       tactic.candidate.expected_microseconds);
  }

  /// Whether the engine with this index has a tactic that is better than a last resort.
  bool suits(std::size_t engine) {
    const std::vector<Tactic>& offered = list_of(engine).tactics;
    return std::any_of(offered.begin(), offered.end(),
                       [&](const Tactic& tactic) { return tactic.is_open() && !is_last_resort(tactic); });
  }

  bool suits_any() {
    for (std::size_t engine = 0; engine < lists_.size(); ++engine) {
      if (suits(engine)) return true;
    }
    return false;
  }

  /// The tactics of all engines, open or not, by expected time.
  const std::vector<Tactic*>& tactics() {
    if (!tactics_.empty()) return tactics_;
    std::vector<Tactic*> all;
    for (std::size_t engine = 0; engine < lists_.size(); ++engine) {
      for (Tactic& tactic : list_of(engine).tactics) all.push_back(&tactic);
    }
    sort_by(all, [](const Tactic* tactic) { return tactic->candidate.expected_microseconds; });
    if (!selection_.costs.empty() && is_convolution_node(step_.ir.nodes.front())) {
      for (Tactic* tactic : all) tactic->forecast_microseconds = forecast(*tactic, selection_.costs).microseconds;
    }
    return tactics_ = std::move(all);
  }

  bool may_take(const Tactic& tactic) const { return tactic.is_open() && (forced_ == nullptr || tactic.is(*forced_)); }

  /// By expected time alone. Null if no engine can run the step.
  Tactic* favourite() {
    const auto found = std::ranges::find_if(tactics(), [&](const Tactic* tactic) { return may_take(*tactic); });
    return found != tactics().end() ? *found : nullptr;
  }

  /// By measured time, and without one by estimates. Null if no engine can run the step.
  Tactic* best() {
    Tactic* found = nullptr;
    for (Tactic* tactic : tactics()) {
      if (!may_take(*tactic)) continue;
      if (preferred_ != nullptr && tactic->is(*preferred_)) return tactic;
      if (found == nullptr || tactic->microseconds.value_or(never) < found->microseconds.value_or(never))
        found = tactic;
    }
    return found == nullptr || found->microseconds ? found : safest_instead_of(*found);
  }

  double estimate() {
    double expected = never;
    for (const Tactic* tactic : tactics()) {
      if (may_take(*tactic)) expected = std::min(expected, tactic->candidate.expected_microseconds);
    }
    // A poor kernel is also slow to get through a small step.
    return kernel_microseconds * std::max(1.0, expected / (last_resort * work_.microseconds)) + expected;
  }

  /// `never` unless a tactic has been timed, or none can be.
  double measured() {
    if (!can_be_timed()) return estimate();
    const Tactic* tactic = best();
    return tactic != nullptr ? tactic->microseconds.value_or(never) : never;
  }

  /// Each engine's reason for not suiting the step.
  std::string refusals() {
    std::vector<std::string> reasons;
    for (std::size_t engine = 0; engine < lists_.size(); ++engine) {
      if (!suits(engine))
        reasons.push_back(text(selection_.engines[engine]->name(), ": ", list_of(engine).shortcoming()));
    }
    return joined(reasons, "; ");
  }

  void close(Tactic& tactic, std::string failure, bool for_good) const {
    log_info(summary_of(step_), ": ", tactic.name(), " is dropped: ", failure);
    tactic.failure = std::move(failure);
    tactic.fails_for_good = for_good;
    tactic.kernel = nullptr;
  }

  /// Builds the tactic's kernel, or closes the tactic. Threads may do this to different tactics at once.
  void build(Tactic& tactic) const {
    if (!tactic.kernel && !tactic.recipe.empty() && !revive(tactic, tactic.recipe)) tactic.recipe.clear();
    if (!tactic.kernel && preferred_ != nullptr && tactic.is(*preferred_) && selection_.recipes != nullptr) {
      const auto stored = selection_.recipes->find(digest_);
      if (stored != selection_.recipes->end()) revive(tactic, stored->second);
    }
    if (tactic.kernel) return;
    try {
      const auto start = std::chrono::steady_clock::now();
      tactic.kernel = tactic.candidate.build();
      tactic.build_seconds = seconds_since(start);
    } catch (const Error& error) {
      close(tactic, error.what(), error.code() == ErrorCode::unsupported);
    }
  }

  /// Whether the best tactic has yet to pass the exact check.
  bool needs_check() {
    const Tactic& tactic = *best();
    return selection_.verifier != nullptr && !tactic.is_verified && tactic.engine->is_library() &&
           ExactCheck::covers(step_);
  }

  /// Gives the best tactic, which is built, the exact check if it needs one. Closes the tactic unless it passes.
  bool check() {
    if (!needs_check()) return true;
    Tactic& tactic = *best();
    try {
      std::string failure = step_.is_ranged() ? "" : exact_failure(step_, *tactic.kernel);
      for (const Dims& sizes : tactic.kernel->sample_sizes()) {
        if (failure.empty()) failure = exact_failure(step_.at_sizes(sizes), KernelAtSizes(*tactic.kernel, sizes));
      }
      if (!failure.empty()) {
        close(tactic, std::move(failure), true);
        for (Tactic* other : tactics()) {  // they may have been right against it
          if (other->failure == Tactic::outvoted) other->failure.clear();
        }
      }
    } catch (const Error& error) {
      close(tactic, text("it cannot be checked: ", error.what()), false);
    }
    return tactic.is_verified = tactic.is_open();
  }

  /// Drops each recalled list that has turned out to be of an engine as it once was. Returns whether there was any.
  bool forget_stale_tactics() {
    bool forgets = false;
    for (std::size_t engine = 0; engine < lists_.size(); ++engine) {
      const auto is_withdrawn = [](const Tactic& tactic) { return tactic.failure == TacticList::withdrawn; };
      if (!lists_[engine] ||
          std::none_of(lists_[engine]->tactics.begin(), lists_[engine]->tactics.end(), is_withdrawn)) {
        continue;
      }
      lists_[engine] = TacticList::ask(*selection_.engines[engine], step_);
      tactics_.clear();
      forgets = true;
    }
    return forgets;
  }

  /// Takes down the recipe of the best tactic, which is built, for `write_record`.
  void keep_recipe() {
    Tactic& tactic = *best();
    try {
      if (tactic.recipe.empty() && tactic.engine->is_library() && !step_.is_ranged())
        tactic.recipe = tactic.kernel->recipe();
    } catch (const Error& error) {
      log_info(summary_of(step_), ": ", tactic.name(), " is not cached: ", error.what());
    }
  }

  /// Its times serve this compilation, and the next one takes them anew.
  void distrust_times() { has_trusted_times_ = false; }

  /// Tells the cache what is new. It keeps what other compilations learnt from engines that were not asked here.
  void write_record() {
    log_replaced_choices();
    if (selection_.cache == nullptr || !has_trusted_times_) return;
    if (forced_ != nullptr) return;  // its one time, unrivalled, would pass for a winner's
    for (std::size_t engine = 0; engine < lists_.size(); ++engine) {
      if (!lists_[engine] || !lists_[engine]->is_lasting) continue;
      EngineRecord* old = record_of(engine, record_);
      (old != nullptr ? *old : record_.emplace_back()) = lists_[engine]->record(*selection_.engines[engine]);
    }
    const std::string bytes = archived(record_);
    if (bytes != cached_) selection_.cache->keep(key_, summary_of(step_), bytes);
  }

 private:
  /// A library expects every convolution near the roofline, and takes up to a hundred times that on some. So the cost
  /// model overrules the favourite where it clearly knows better.
  Tactic* safest_instead_of(Tactic& favourite) const {
    constexpr double clear_lead = 1.25;
    Tactic* safest = &favourite;
    double to_beat = favourite.forecast_microseconds / clear_lead;
    for (Tactic* tactic : tactics_) {
      if (tactic->forecast_microseconds >= to_beat || !may_take(*tactic)) continue;
      safest = tactic;
      to_beat = tactic->forecast_microseconds;
    }
    return safest;
  }

  std::string exact_failure(const Step& step, const Kernel& kernel) const {
    const ExactCheck exact(step);
    return exact.judge(selection_.verifier->sample(exact, kernel).data());
  }

  EngineRecord* record_of(std::size_t engine, StepRecord& record) const {
    const auto is_about = [&](const EngineRecord& each) { return each.engine == selection_.engines[engine]->name(); };
    const auto found = std::find_if(record.begin(), record.end(), is_about);
    return found != record.end() ? &*found : nullptr;
  }

  TacticList& list_of(std::size_t engine) {
    std::optional<TacticList>& known = lists_[engine];
    if (!known) {
      const EngineRecord* record = record_of(engine, record_);
      const Engine& asked = *selection_.engines[engine];
      const auto start = std::chrono::steady_clock::now();
      known = record != nullptr ? TacticList::recall(asked, step_, *record) : TacticList::ask(asked, step_);
      if (record == nullptr && !known->tactics.empty() && logging()) {
        log_info(summary_of(step_), ": ", asked.name(), " offers ", known->tactics.size(), " candidates in ",
                 fixed(seconds_since(start), 4), " s");
      }
      if (const EngineRecord* earlier = record_of(engine, earlier_record_)) known->take_times_from(*earlier);
    }
    return *known;
  }

  /// An earlier release kept a recipe of each kernel that it chose.
  void log_replaced_choices() {
    for (const EngineRecord& earlier : earlier_record_) {
      for (const TacticRecord& chosen : earlier.tactics) {
        if (chosen.recipe.empty()) continue;
        for (const Tactic* tactic : tactics()) {
          if (tactic->is_open() || !tactic->is({.engine = earlier.engine, .variant = chosen.label})) continue;
          log_info(summary_of(step_), ": the cached choice ", tactic->name(), " is replaced: ", tactic->failure);
        }
      }
    }
  }

  /// Returns whether that worked.
  bool revive(Tactic& tactic, const std::string& recipe) const {
    try {
      tactic.kernel = tactic.engine->revive(recipe, step_.operands.size());
      tactic.is_verified = true;
    } catch (const Error& error) {
      log_info(summary_of(step_), ": the cached kernel of ", tactic.name(), " is built anew: ", error.what());
    }
    return tactic.kernel != nullptr;
  }

  Step step_;
  std::string key_;
  std::string digest_;
  Work work_;
  const Selection& selection_;
  std::vector<std::optional<TacticList>> lists_;  // by engine
  std::vector<Tactic*> tactics_;                  // of all lists, once they are needed
  const CandidateInfo* forced_ = nullptr;
  const CandidateInfo* preferred_ = nullptr;
  std::string cached_;  // as the cache gave it
  StepRecord record_;
  StepRecord earlier_record_;
  bool has_trusted_times_ = true;
};

/// Finds the job for a step, so that equal steps are offered, built and tuned once.
class Jobs {
 public:
  explicit Jobs(Selection selection)
      : selection_(std::move(selection)),
        custom_selection_{{&custom_engine_}, nullptr, selection_.forced, selection_.preferred} {}
  Jobs(const Jobs&) = delete;
  Jobs& operator=(const Jobs&) = delete;

  const Selection& selection() const { return selection_; }
  std::size_t engine_count() const { return selection_.engines.size(); }

  Job& operator[](Step step) {
    const std::string key = key_of(step);
    const Selection& among = is_custom(step.ir.nodes.front()) ? custom_selection_ : selection_;
    return jobs_.try_emplace(key, std::move(step), key, among).first->second;
  }

  void write_records() {
    for (auto& [key, job] : jobs_) job.write_record();
  }

 private:
  Selection selection_;
  CustomEngine custom_engine_;
  Selection custom_selection_;
  std::unordered_map<std::string, Job> jobs_;
};

}  // namespace weft::detail
