// What is known about each distinct step: who offers to run it, and how fast.
#pragma once

#include <algorithm>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "weft/core/digest.hpp"
#include "weft/core/log.hpp"
#include "weft/core/sort.hpp"
#include "weft/engines/work.hpp"
#include "weft/planner/report.hpp"
#include "weft/planner/tune/answer.hpp"
#include "weft/planner/tune/exact_check.hpp"
#include "weft/planner/tune/key.hpp"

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
};

/// A distinct step. Each engine is asked about it at most once, and only when its answer is needed.
class Job {
 public:
  Job(Step step, std::string key, const Selection& selection)
      : step_(anonymous(std::move(step))),
        key_(std::move(key)),
        digest_(digest_of(key_)),
        work_(work_of(step_)),
        selection_(selection),
        answers_(selection.engines.size()) {
    if (selection.cache != nullptr) noted_ = selection.cache->find(key_).value_or("");
    if (!noted_.empty()) {
      note_ = read_step_note(noted_);
    } else if (selection.cache != nullptr) {
      if (const auto earlier = selection.cache->find_earlier(key_)) earlier_note_ = read_step_note(*earlier);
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

  /// The candidate that the caller insists on, or null.
  const CandidateInfo* forced() const { return forced_; }

  /// Whether cuts that have this step go before those that lack it.
  bool is_pinned() const { return forced_ != nullptr || preferred_ != nullptr; }

  bool is_last_resort(const Bid& bid) const {
    return bid.candidate.expected_microseconds >= last_resort * work_.microseconds;
  }

  /// Whether the engine with this index has a bid that is better than a last resort.
  bool suits(std::size_t engine) {
    const std::vector<Bid>& offered = answer(engine).bids;
    return std::any_of(offered.begin(), offered.end(),
                       [&](const Bid& bid) { return bid.is_open() && !is_last_resort(bid); });
  }

  bool suits_any() {
    for (std::size_t engine = 0; engine < answers_.size(); ++engine) {
      if (suits(engine)) return true;
    }
    return false;
  }

  /// The bids of all engines, open or not, by expected time.
  const std::vector<Bid*>& bids() {
    if (!bids_.empty()) return bids_;
    std::vector<Bid*> all;
    for (std::size_t engine = 0; engine < answers_.size(); ++engine) {
      for (Bid& bid : answer(engine).bids) all.push_back(&bid);
    }
    sort_by(all, [](const Bid* bid) { return bid->candidate.expected_microseconds; });
    return bids_ = std::move(all);
  }

  bool may_take(const Bid& bid) const { return bid.is_open() && (forced_ == nullptr || bid.is(*forced_)); }

  /// By measured time, and without one by expected time. Null if no engine can run the step.
  Bid* best() {
    Bid* found = nullptr;
    for (Bid* bid : bids()) {
      if (!may_take(*bid)) continue;
      if (preferred_ != nullptr && bid->is(*preferred_)) return bid;
      if (found == nullptr || bid->microseconds.value_or(never) < found->microseconds.value_or(never)) found = bid;
    }
    return found;
  }

  double estimate() {
    double expected = never;
    for (const Bid* bid : bids()) {
      if (may_take(*bid)) expected = std::min(expected, bid->candidate.expected_microseconds);
    }
    // A poor kernel is also slow to get through a small step.
    return kernel_microseconds * std::max(1.0, expected / (last_resort * work_.microseconds)) + expected;
  }

  /// `never` unless a bid has been timed.
  double measured() {
    const Bid* bid = best();
    return bid != nullptr ? bid->microseconds.value_or(never) : never;
  }

  /// Each engine's reason for not suiting the step.
  std::string refusals() {
    std::vector<std::string> reasons;
    for (std::size_t engine = 0; engine < answers_.size(); ++engine) {
      if (!suits(engine))
        reasons.push_back(text(selection_.engines[engine]->name(), ": ", answer(engine).shortcoming()));
    }
    return joined(reasons, "; ");
  }

  void close(Bid& bid, std::string failure, bool for_good) const {
    log_info(summary_of(step_), ": ", bid.name(), " is dropped: ", failure);
    bid.failure = std::move(failure);
    bid.fails_for_good = for_good;
    bid.kernel = nullptr;
  }

  /// Builds the bid's kernel, or closes the bid. Threads may do this to different bids at once.
  void build(Bid& bid) const {
    if (!bid.kernel && !bid.recipe.empty()) revive(bid);
    try {
      if (!bid.kernel) bid.kernel = bid.candidate.build();
    } catch (const Error& error) {
      close(bid, error.what(), error.code() == ErrorCode::unsupported);
    }
  }

  /// Whether the best bid has yet to pass the exact check.
  bool needs_check() {
    const Bid& bid = *best();
    return selection_.verifier != nullptr && !bid.is_verified && bid.engine->is_library() && ExactCheck::covers(step_);
  }

  /// Gives the best bid, which is built, the exact check if it needs one. Closes the bid unless it passes.
  bool check() {
    if (!needs_check()) return true;
    Bid& bid = *best();
    try {
      const ExactCheck exact(step_);
      std::string failure = exact.judge(selection_.verifier->sample(exact, *bid.kernel).data());
      if (!failure.empty()) close(bid, std::move(failure), true);
    } catch (const Error& error) {
      close(bid, text("it cannot be checked: ", error.what()), false);
    }
    return bid.is_verified = bid.is_open();
  }

  /// Drops each recalled answer that has turned out to be of an engine as it once was. Returns whether there was any.
  bool forget_stale_answers() {
    bool forgets = false;
    for (std::size_t engine = 0; engine < answers_.size(); ++engine) {
      const auto is_withdrawn = [](const Bid& bid) { return bid.failure == Answer::withdrawn; };
      if (!answers_[engine] ||
          std::none_of(answers_[engine]->bids.begin(), answers_[engine]->bids.end(), is_withdrawn)) {
        continue;
      }
      answers_[engine] = Answer::ask(*selection_.engines[engine], step_);
      bids_.clear();
      forgets = true;
    }
    return forgets;
  }

  /// Takes down the recipe of the best bid, which is built, for `write_note`.
  void keep_recipe() {
    Bid& bid = *best();
    try {
      if (bid.recipe.empty() && bid.engine->is_library()) bid.recipe = bid.kernel->recipe();
    } catch (const Error& error) {
      log_info(summary_of(step_), ": ", bid.name(), " is not cached: ", error.what());
    }
  }

  /// Tells the cache what is new. It keeps what other compilations learnt from engines that were not asked here.
  void write_note() {
    log_replaced_choices();
    if (forced_ != nullptr) return;  // its one time, unrivalled, would pass for a winner's
    for (std::size_t engine = 0; engine < answers_.size(); ++engine) {
      if (!answers_[engine] || !answers_[engine]->is_lasting) continue;
      AnswerNote* old = note_about(engine, note_);
      (old != nullptr ? *old : note_.emplace_back()) = answers_[engine]->note(*selection_.engines[engine]);
    }
    const std::string bytes = archived(note_);
    if (bytes != noted_) selection_.cache->keep(key_, summary_of(step_), bytes);
  }

 private:
  AnswerNote* note_about(std::size_t engine, StepNote& note) const {
    const auto is_about = [&](const AnswerNote& each) { return each.engine == selection_.engines[engine]->name(); };
    const auto found = std::find_if(note.begin(), note.end(), is_about);
    return found != note.end() ? &*found : nullptr;
  }

  Answer& answer(std::size_t engine) {
    std::optional<Answer>& known = answers_[engine];
    if (!known) {
      const AnswerNote* note = note_about(engine, note_);
      const Engine& asked = *selection_.engines[engine];
      known = note != nullptr ? Answer::recall(asked, step_, *note) : Answer::ask(asked, step_);
      if (const AnswerNote* earlier = note_about(engine, earlier_note_)) known->take_times_from(*earlier);
    }
    return *known;
  }

  /// An earlier release kept a recipe of each kernel that it chose.
  void log_replaced_choices() {
    for (const AnswerNote& earlier : earlier_note_) {
      for (const BidNote& chosen : earlier.bids) {
        if (chosen.recipe.empty()) continue;
        for (const Bid* bid : bids()) {
          if (bid->is_open() || !bid->is({.engine = earlier.engine, .variant = chosen.label})) continue;
          log_info(summary_of(step_), ": the cached choice ", bid->name(), " is replaced: ", bid->failure);
        }
      }
    }
  }

  void revive(Bid& bid) const {
    try {
      bid.kernel = bid.engine->revive(bid.recipe, step_.operands.size());
      bid.is_verified = true;
    } catch (const Error& error) {
      log_info(summary_of(step_), ": the cached kernel of ", bid.name(), " is built anew: ", error.what());
      bid.recipe.clear();
    }
  }

  Step step_;
  std::string key_;
  std::string digest_;
  Work work_;
  const Selection& selection_;
  std::vector<std::optional<Answer>> answers_;  // by engine
  std::vector<Bid*> bids_;                      // of all answers, once they are needed
  const CandidateInfo* forced_ = nullptr;
  const CandidateInfo* preferred_ = nullptr;
  std::string noted_;  // as the cache gave it
  StepNote note_;
  StepNote earlier_note_;
};

/// Finds the job for a step, so that equal steps are offered, built and tuned once.
class Jobs {
 public:
  explicit Jobs(Selection selection) : selection_(std::move(selection)) {}
  Jobs(const Jobs&) = delete;
  Jobs& operator=(const Jobs&) = delete;

  const Selection& selection() const { return selection_; }
  std::size_t engine_count() const { return selection_.engines.size(); }

  Job& operator[](Step step) {
    const std::string key = key_of(step);
    return jobs_.try_emplace(key, std::move(step), key, selection_).first->second;
  }

  void write_notes() {
    for (auto& [key, job] : jobs_) job.write_note();
  }

 private:
  Selection selection_;
  std::unordered_map<std::string, Job> jobs_;
};

}  // namespace weft::detail
