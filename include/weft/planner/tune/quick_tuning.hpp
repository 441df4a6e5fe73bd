// The short timing of a quick plan: one batch of the most promising candidates, and one more for steps that turn out
// slow. Whatever cannot be timed keeps the choice of the estimates.
#pragma once

#include <algorithm>
#include <exception>
#include <map>
#include <span>
#include <string>
#include <unordered_set>
#include <utility>
#include <vector>

#include "weft/planner/tune/entrants.hpp"
#include "weft/planner/tune/search.hpp"

namespace weft::detail {

class QuickTuner final : public Search {
 public:
  /// A batch is to take `core_seconds` of building.
  QuickTuner(Timer& timer, std::span<const KernelCosts> costs, double core_seconds,
             std::chrono::duration<double> budget, StepCache* cache = nullptr)
      : Search(timer, budget, cache), costs_(costs), core_seconds_(core_seconds) {}

  void tune(std::span<Draft> drafts) override {
    std::vector<Entry> entries;
    for (auto& [job, tactics] : Entrants::choose(drafts, costs_, core_seconds_)) {
      const auto is_timed = [](const Tactic* tactic) { return tactic->microseconds.has_value(); };
      const bool has_raced = std::ranges::count_if(job->tactics(), is_timed) > 1;
      if (met_.insert(job).second && !has_raced) entries.push_back({job, std::move(tactics)});
    }
    measure(std::move(entries), drafts[best_of(drafts)]);
    for (Draft& draft : drafts) draft.favour(&Job::measured);

    for (;;) {
      const std::size_t known = widened_.size();
      Draft& best = drafts[best_of(drafts)];
      measure(ways_off_cliffs(best), best);
      if (widened_.size() == known) return;
      best.favour(&Job::measured);
    }
  }

  std::size_t progress() const override { return surprises_; }

  bool gains_side_by_side(const std::vector<Job*>& wave) override {
    try {
      if (std::ranges::all_of(wave, [](Job* job) { return suits_short_timing(*job); }))
        return Search::gains_side_by_side(wave);
    } catch (const std::exception& error) {  // the caller's allocator may throw any
      log_info("a wave from ", summary_of(wave.front()->step()), " is not timed: ", error.what());
    }
    return leaves_gpu_idle(wave);
  }

 private:
  /// The job's tactics that could beat its time: a few of each kind, and more of those that need no compiler.
  static std::vector<Tactic*> wider_field(Job& job) {
    std::map<std::string, int> taken;  // by kind
    std::vector<Tactic*> tactics;
    for (Tactic* tactic : job.tactics()) {
      const int most = tactic->engine->compiles(tactic->candidate.label) ? 2 : 8;
      if (tactic->candidate.expected_microseconds < job.measured() && ++taken[job.kind(*tactic)] <= most)
        tactics.push_back(tactic);
    }
    return tactics;
  }

  /// For each cliff its other kernels, and the other ways to cut it.
  std::vector<Entry> ways_off_cliffs(const Draft& draft) {
    std::vector<Entry> entries;
    std::vector<Job*> cliffs = cliffs_in(draft);
    std::erase_if(cliffs, [&](Job* job) { return !suits_short_timing(*job) || !widened_.insert(job).second; });
    entries.reserve(cliffs.size());
    for (Job* job : cliffs) entries.push_back({job, wider_field(*job)});
    const auto is_cliff = [&](const Task& task) { return std::ranges::count(cliffs, task.job) > 0; };
    for (const Region& region : draft.regions) {
      if (std::ranges::none_of(region.front(), is_cliff)) continue;
      for (Exchange& each : exchanges(region)) {
        if (std::ranges::none_of(each.incumbent, is_cliff)) continue;
        each.rival.insert(each.rival.end(), each.incumbent.begin(), each.incumbent.end());
        for (const Task& task : each.rival) {
          if (suits_short_timing(*task.job) && met_.insert(task.job).second)
            entries.push_back({task.job, {task.job->favourite()}});
        }
      }
    }
    return entries;
  }

  /// Drops what cannot be taken, and the entries with nothing new. A new tactic races against the best so far.
  static void keep_untimed(std::vector<Entry>& entries) {
    for (auto& [job, tactics] : entries) {
      std::erase_if(tactics, [own = job](const Tactic* each) { return !own->may_take(*each) || each->microseconds; });
      if (!tactics.empty() && job->measured() != never) tactics.insert(tactics.begin(), job->best());
    }
    std::erase_if(entries, [](const Entry& entry) { return entry.tactics.empty(); });
  }

  /// The other steps of the `likely` draft are built in the same batch, so that no second one has to be waited for.
  /// The longest builds start first.
  void build(const std::vector<Entry>& entries, const Draft& likely) const {
    Batch batch;
    std::unordered_set<const Job*> listed;
    std::unordered_set<const Tactic*> challengers;
    for (const auto& [job, tactics] : entries) {
      listed.insert(job);
      for (Tactic* tactic : tactics) batch.emplace_back(job, tactic);
      challengers.insert(tactics.begin() + 1, tactics.end());
    }
    for (const Task& task : likely.tasks()) {
      if (task.job->best() != nullptr && listed.insert(task.job).second) batch.emplace_back(task.job, task.job->best());
    }
    sort_by(batch, [&](const auto& each) { return -each.first->forecast(*each.second, costs_).build_seconds; });
    build_all(batch, [&](Job& job, Tactic& tactic) {
      if (has_time() || !challengers.contains(&tactic)) job.build(tactic);
    });
  }

  /// Some of a library's kernels ask for gigabytes of scratch, which a short timing must not take.
  static void drop_greedy(Entry& entry) {
    const double most = (256 << 20) + 4 * entry.job->work().bytes;
    for (Tactic* tactic : std::span(entry.tactics).subspan(1)) {
      if (tactic->kernel && static_cast<double>(tactic->kernel->workspace_size()) > most) tactic->kernel = nullptr;
    }
  }

  void measure(std::vector<Entry> entries, const Draft& likely) {
    keep_untimed(entries);
    if (entries.empty() || !has_time()) return;
    const double start = seconds();
    build(entries, likely);
    const double built = seconds();
    std::size_t count = 0;
    for (Entry& entry : entries) {
      interruption_point();
      drop_greedy(entry);
      const auto& [job, tactics] = entry;
      try {
        race(*job, tactics);
      } catch (const std::exception& error) {
        log_info(summary_of(job->step()), " is not timed: ", error.what());
      }
      if (!tactics.front()->is_open()) ++surprises_;
      count += tactics.size();
    }
    if (std::exchange(has_measured_, true)) ++surprises_;
    log_info(count, " candidates for ", entries.size(), " steps, from ", fixed(start, 2), " s on: built in ",
             fixed(built - start, 2), " s, timed in ", fixed(seconds() - built, 2), " s");
  }

  std::span<const KernelCosts> costs_;
  double core_seconds_;
  std::unordered_set<const Job*> met_;
  std::unordered_set<const Job*> widened_;
  bool has_measured_ = false;
  // Favourites that were closed, and batches after the first. A compilation from the cache knows of those from the
  // start, so this one drafts again to come to the same plan.
  std::size_t surprises_ = 0;
};

}  // namespace weft::detail
