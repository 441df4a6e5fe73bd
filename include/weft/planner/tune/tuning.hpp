// Deciding by measurement: which candidates to build and time, and which cuts then win.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <functional>
#include <string>
#include <thread>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "weft/core/parallel.hpp"
#include "weft/core/sort.hpp"
#include "weft/planner/partition/cuts.hpp"
#include "weft/planner/report.hpp"

namespace weft::detail {

struct Timing {
  double microseconds = 0;
  std::string failure = {};  ///< If it did not run, or its output disagrees with that of the others.
  bool fails_for_good = true;
};

/// A kernel, and the step that it runs.
struct StepKernel {
  const Step* step;
  const Kernel* kernel;
};

/// Where kernels are timed, on scratch memory.
class Timer {
 public:
  virtual ~Timer() = default;

  /// A timing for each of the rival kernels of a step.
  virtual std::vector<Timing> race(const Step& step, const std::vector<const Kernel*>& kernels) = 0;

  /// Whether independent steps are done sooner side by side than one after the other.
  virtual bool gains_side_by_side(const std::vector<StepKernel>& steps) = 0;
};

class Tuner {
 public:
  Tuner(Timer& timer, std::chrono::duration<double> budget, std::function<void(const Progress&)> report,
        StepCache* cache = nullptr)
      : timer_(timer), budget_(budget), report_(std::move(report)), cache_(cache) {}

  /// For the built steps of one wave. Branches can fill each other's idle time, but cost a fork and a join.
  bool gains_side_by_side(const std::vector<Job*>& wave) {
    std::string key = "wave";
    for (Job* job : wave) key += text(';', job->digest(), job->best()->name());
    const auto [known, is_new] = waves_.try_emplace(key, true);
    if (!is_new) return known->second;
    if (const auto kept = cache_ != nullptr ? cache_->find(key) : std::nullopt) return known->second = *kept == "1";
    if (const auto kept = cache_ != nullptr ? cache_->find_earlier(key) : std::nullopt)
      return known->second = *kept == "1";
    if (!has_time()) return true;

    std::vector<StepKernel> steps;
    steps.reserve(wave.size());
    for (Job* job : wave) steps.push_back({&job->step(), job->best()->kernel.get()});
    known->second = timer_.gains_side_by_side(steps);
    if (cache_ != nullptr) {
      cache_->keep(key, text("a wave from ", summary_of(wave.front()->step())), known->second ? "1" : "0");
    }
    return known->second;
  }

  /// How much has been built and timed. While it grows, what was learnt may call for other cuts.
  std::size_t progress() const { return done_; }

  /// Times the favoured tilings, then the rivals that could still beat them, and favours the fastest.
  void tune(const Flow& flow, std::vector<Region>& regions) {
    std::vector<const Tiling*> tilings;
    for (const Region& region : regions) {
      const bool runs_once = flow.result(region.front().front().group.front()).is_constant;
      if (!runs_once) tilings.push_back(&region.front());
    }
    measure(tilings);

    tilings.clear();
    for (const Region& region : regions) {
      const double to_beat = total(region.front(), &Job::measured);
      for (const Tiling& rival : region) {
        if (to_beat != never && total(rival, &Job::estimate) < to_beat * estimate_margin) tilings.push_back(&rival);
      }
    }
    measure(tilings);
    for (Region& region : regions) {
      if (total(region.front(), &Job::measured) != never) favour(region, &Job::measured);
    }
  }

 private:
  /// A step whose tensors stay in the L2 cache can beat its estimate by about this much.
  static constexpr double estimate_margin = 1.25;

  /// Enough to keep every core building, and few enough that little is lost when the budget ends.
  static constexpr std::size_t tactics_per_batch = 128;

  struct Entry {
    Job* job;
    std::vector<Tactic*> tactics;
  };

  bool has_time() const { return std::chrono::steady_clock::now() - start_ < budget_; }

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
  std::vector<Entry> entries_for(const std::vector<const Tiling*>& tilings) {
    std::vector<Entry> entries;
    std::unordered_map<const Job*, double> weight;
    for (const Tiling* tiling : tilings) {
      for (const Task& task : *tiling) {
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

  void measure(const std::vector<const Tiling*>& tilings) {
    const std::vector<Entry> entries = entries_for(tilings);
    for (auto first = entries.begin(), last = first; first != entries.end(); first = last) {
      std::vector<std::pair<Job*, Tactic*>> batch;
      for (; last != entries.end() && batch.size() < tactics_per_batch; ++last) {
        for (Tactic* tactic : last->tactics) batch.emplace_back(last->job, tactic);
      }
      parallel_for(std::ssize(batch), [&](std::int64_t index) {
        if (has_time()) batch[index].first->build(*batch[index].second);
        advance(1);
      });
      for (auto entry = first; entry != last; ++entry) {
        race(*entry->job, entry->tactics);
        advance(entry->tactics.size());
      }
    }
  }

  void race(Job& job, std::vector<Tactic*> tactics) {
    std::erase_if(tactics, [](const Tactic* tactic) { return !tactic->kernel; });
    if (tactics.empty()) return;
    std::vector<const Kernel*> kernels;
    kernels.reserve(tactics.size());
    for (const Tactic* tactic : tactics) kernels.push_back(tactic->kernel.get());
    const std::vector<Timing> timings = timer_.race(job.step(), kernels);
    for (std::size_t index = 0; index < tactics.size(); ++index) {
      if (timings[index].failure.empty()) {
        tactics[index]->microseconds = timings[index].microseconds;
        log_info(summary_of(job.step()), ": ", tactics[index]->name(), ": ", fixed(timings[index].microseconds, 2),
                 " us");
      } else {
        job.close(*tactics[index], timings[index].failure, timings[index].fails_for_good);
      }
    }
    const Tactic* winner = job.best();
    for (Tactic* tactic : tactics) {
      if (tactic != winner) tactic->kernel = nullptr;
    }
  }

  void advance(std::size_t units) {
    interruption_point();
    const std::size_t done = done_ += units;
    if (report_ && std::this_thread::get_id() == caller_) report_({done, total_});
  }

  Timer& timer_;
  std::chrono::duration<double> budget_;
  std::function<void(const Progress&)> report_;
  StepCache* cache_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::thread::id caller_ = std::this_thread::get_id();
  std::unordered_set<const Job*> met_;
  std::unordered_map<std::string, bool> waves_;
  std::atomic<std::size_t> done_ = 0;  // building a tactic is one unit, and timing it another
  std::size_t total_ = 0;
};

}  // namespace weft::detail
