// Tuning in full: which candidates to build and time, and which cuts then win.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <functional>
#include <span>
#include <thread>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "weft/core/sort.hpp"
#include "weft/planner/report.hpp"
#include "weft/planner/tune/search.hpp"

namespace weft::detail {

class Tuner final : public Search {
 public:
  /// `first_pass` goes over the whole graph before it, so that a budget which runs out leaves no worse a plan than
  /// that.
  Tuner(Timer& timer, std::chrono::duration<double> budget, std::function<void(const Progress&)> report,
        StepCache* cache = nullptr, Search* first_pass = nullptr)
      : Search(timer, budget, cache), report_(std::move(report)), first_pass_(first_pass) {}

  void tune(std::span<Draft> drafts) override {
    if (first_pass_ != nullptr) first_pass_->tune(drafts);
    for (Draft& draft : drafts) tune(draft);
  }

  /// How much has been built and timed.
  std::size_t progress() const override { return done_ + (first_pass_ != nullptr ? first_pass_->progress() : 0); }

 private:
  /// Times the favoured tilings, then the parts of their rivals that could still beat them, and favours the fastest.
  void tune(Draft& draft) {
    measure({draft.tasks_of_run()});
    std::vector<Tiling> rivals;
    for (const Region& region : draft.regions) {
      for (Exchange& each : exchanges(region)) {
        const double to_beat = total(each.incumbent, &Job::measured);
        if (to_beat != never && total(each.rival, &Job::estimate) < to_beat * estimate_margin)
          rivals.push_back(std::move(each.rival));
      }
    }
    measure(rivals);
    draft.favour(&Job::measured);
  }

  /// A step whose tensors stay in the L2 cache can beat its estimate by about this much.
  static constexpr double estimate_margin = 1.25;

  /// Enough to keep every core building, and few enough that little is lost when the budget ends.
  static constexpr std::size_t tactics_per_batch = 128;

  /// The tactics that are expected near the best or near the roofline, and in case that is wrong all of Weft's own, and
  /// the first of those that a library expects alike. A last resort takes too long even to time, unless there is
  /// nothing else. None if all have been timed before.
  static std::vector<Tactic*> contenders(Job& job) {
    constexpr double near_best = 1.12;
    constexpr double near_roofline = 1.2;
    const auto expected = [](const Tactic* tactic) { return tactic->candidate.expected_microseconds; };
    std::vector<Tactic*> tactics;
    for (Tactic* tactic : job.tactics()) {
      const bool is_near = tactics.empty() || expected(tactic) <= std::max(near_best * expected(tactics.front()),
                                                                           near_roofline * job.work().microseconds);
      if (is_near || (!job.is_last_resort(*tactic) &&
                      (!tactic->engine->is_library() || expected(tactic) != expected(tactics.back()))))
        tactics.push_back(tactic);
    }
    // Dropped only now, so that a tactic which was closed in an earlier compilation makes room for no new contender.
    std::erase_if(tactics, [&](const Tactic* tactic) { return !job.may_take(*tactic); });
    if (tactics.empty() && job.best() != nullptr) tactics.push_back(job.best());
    if (std::all_of(tactics.begin(), tactics.end(), [](const Tactic* tactic) { return tactic->microseconds; }))
      tactics.clear();
    return tactics;
  }

  /// The jobs not met before, those with the most expected time in the graph first.
  std::vector<Entry> entries_for(const std::vector<Tiling>& tilings) {
    std::vector<Entry> entries;
    std::unordered_map<const Job*, double> weight;
    for (const Tiling& tiling : tilings) {
      for (const Task& task : tiling) {
        weight[task.job] += task.job->estimate();
        if (!task.job->can_be_timed() || !met_.insert(task.job).second) continue;
        std::vector<Tactic*> tactics = contenders(*task.job);
        total_ += 2 * tactics.size();
        entries.push_back({task.job, std::move(tactics)});
      }
    }
    sort_by(entries, [&](const Entry& entry) { return -weight[entry.job]; });
    return entries;
  }

  /// The best so far, and the last resorts that are expected to beat it: on a tiny step, or one that suits no kernel.
  static std::vector<Tactic*> outsiders(Job& job) {
    std::vector<Tactic*> tactics;
    if (job.measured() == never) return tactics;
    for (Tactic* tactic : job.tactics()) {
      const bool could_win = kernel_microseconds + tactic->candidate.expected_microseconds < job.measured();
      if (could_win && job.is_last_resort(*tactic) && job.may_take(*tactic) && !tactic->microseconds)
        tactics.push_back(tactic);
    }
    if (!tactics.empty()) tactics.insert(tactics.begin(), job.best());
    return tactics;
  }

  void measure(const std::vector<Tiling>& tilings) {
    std::vector<Entry> entries = entries_for(tilings);
    build_and_race(entries);
    for (Entry& entry : entries) {
      entry.tactics = has_time() ? outsiders(*entry.job) : std::vector<Tactic*>{};
      total_ += 2 * entry.tactics.size();
    }
    build_and_race(entries);
  }

  /// False if the budget ended before the first contender was built. Another must not win for being the only one timed.
  static bool is_fair(const Entry& entry) {
    const auto is_settled = [](const Tactic* first) {
      return first->kernel || first->microseconds || !first->is_open();
    };
    return entry.tactics.empty() || is_settled(entry.tactics.front());
  }

  void build_and_race(const std::vector<Entry>& entries) {
    for (auto first = entries.begin(), last = first; first != entries.end(); first = last) {
      Batch batch;
      for (; last != entries.end() && batch.size() < tactics_per_batch; ++last) {
        for (Tactic* tactic : last->tactics) batch.emplace_back(last->job, tactic);
      }
      build_all(batch, [&](Job& job, Tactic& tactic) {
        if (has_time()) job.build(tactic);
        advance(1);
      });
      for (auto entry = first; entry != last; ++entry) {
        if (is_fair(*entry)) race(*entry->job, entry->tactics);
        advance(entry->tactics.size());
      }
    }
  }

  void advance(std::size_t units) {
    interruption_point();
    const std::size_t done = done_ += units;
    if (report_ && std::this_thread::get_id() == caller_) report_({done, total_});
  }

  std::function<void(const Progress&)> report_;
  Search* first_pass_;
  std::thread::id caller_ = std::this_thread::get_id();
  std::unordered_set<const Job*> met_;
  std::atomic<std::size_t> done_ = 0;  // building a tactic is one unit, and timing it another
  std::size_t total_ = 0;
};

}  // namespace weft::detail
