// What the ways of deciding by measurement share: building and racing a step's kernels, and timing a wave.
#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <span>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "weft/core/parallel.hpp"
#include "weft/planner/draft.hpp"
#include "weft/planner/memory/schedule.hpp"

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

  /// Whether other work on the GPU kept the rounds of the last measurement from agreeing.
  virtual bool was_disturbed() const { return false; }
};

class Search {
 public:
  Search(Timer& timer, std::chrono::duration<double> budget, StepCache* cache)
      : timer_(timer), budget_(budget), cache_(cache) {}
  Search(const Search&) = delete;
  Search& operator=(const Search&) = delete;
  virtual ~Search() = default;

  /// Times steps of `drafts`, which all compute the same, and has each region favour its fastest tiling.
  virtual void tune(std::span<Draft> drafts) = 0;

  /// While it grows, what was learnt may call for other cuts.
  virtual std::size_t progress() const = 0;

  /// For the built steps of one wave. Branches can fill each other's idle time, but cost a fork and a join.
  virtual bool gains_side_by_side(const std::vector<Job*>& wave) {
    std::string key = "wave";
    for (Job* job : wave) key += text(';', job->digest(), job->best()->name());
    if (const auto known = waves_.find(key); known != waves_.end()) return known->second;
    if (const auto kept = cache_ != nullptr ? cache_->find(key) : std::nullopt) return waves_[key] = *kept == "1";
    if (const auto kept = cache_ != nullptr ? cache_->find_earlier(key) : std::nullopt)
      return waves_[key] = *kept == "1";
    if (!has_time()) return leaves_gpu_idle(wave);

    std::vector<StepKernel> steps;
    steps.reserve(wave.size());
    for (Job* job : wave) steps.push_back({&job->step(), job->best()->kernel.get()});
    const bool gains = timer_.gains_side_by_side(steps);
    if (cache_ != nullptr && !timer_.was_disturbed())
      cache_->keep(key, text("a wave from ", summary_of(wave.front()->step())), gains ? "1" : "0");
    return waves_[key] = gains;
  }

 protected:
  /// A job, and those of its tactics that are to race.
  struct Entry {
    Job* job;
    std::vector<Tactic*> tactics;
  };

  double seconds() const { return seconds_since(start_); }
  bool has_time() const { return seconds() < budget_.count(); }

  using Batch = std::vector<std::pair<Job*, Tactic*>>;

  /// Calls `build` for each of `batch`, in its order on all cores. But libraries load their precompiled kernels one at
  /// a time and hold up all other loading, so this thread does those first, while the others are still compiling.
  static void build_all(const Batch& batch, const std::function<void(Job&, Tactic&)>& build) {
    Batch compiled;
    Batch loaded;
    for (const auto& each : batch)
      (each.second->engine->compiles(each.second->candidate.label) ? compiled : loaded).push_back(each);
    std::atomic<std::size_t> taken = 0;
    const auto load_rest = [&] {
      for (std::size_t index = taken++; index < loaded.size(); index = taken++) {
        interruption_point();
        build(*loaded[index].first, *loaded[index].second);
      }
    };
    const auto work = [&](std::int64_t index) {
      index < std::ssize(compiled) ? build(*compiled[index].first, *compiled[index].second) : load_rest();
    };
    parallel_for(std::ssize(batch), work, load_rest);
  }

  /// Times those of the tactics that are built. Only the winner keeps its kernel.
  void race(Job& job, std::vector<Tactic*> tactics) {
    std::erase_if(tactics, [](const Tactic* tactic) { return !tactic->kernel; });
    if (tactics.empty()) return;
    std::vector<const Kernel*> kernels;
    kernels.reserve(tactics.size());
    for (const Tactic* tactic : tactics) kernels.push_back(tactic->kernel.get());
    const std::vector<Timing> timings = timer_.race(job.step(), kernels);
    if (timer_.was_disturbed()) {
      log_info(summary_of(job.step()), ": the times are not kept, since the GPU was busy");
      job.distrust_times();
    }
    for (std::size_t index = 0; index < tactics.size(); ++index) {
      if (timings[index].failure.empty()) {
        tactics[index]->microseconds = timings[index].microseconds;
        if (logging()) log_time(job, *tactics[index]);
      } else {
        job.close(*tactics[index], timings[index].failure, timings[index].fails_for_good);
      }
    }
    const Tactic* winner = job.best();
    for (Tactic* tactic : tactics) {
      if (tactic != winner) tactic->kernel = nullptr;
    }
  }

 private:
  /// tools/fit_costs.py reads these lines.
  static void log_time(const Job& job, const Tactic& tactic) {
    log_info(summary_of(job.step()), ": ", tactic.name(), ": ", fixed(tactic.microseconds.value_or(0), 2), " us (",
             job.kind(tactic), "; step ", job.digest(), "; expected ", fixed(tactic.candidate.expected_microseconds, 3),
             " us; built in ", fixed(tactic.build_seconds, 3), " s)");
  }

  Timer& timer_;
  std::chrono::duration<double> budget_;
  StepCache* cache_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::unordered_map<std::string, bool> waves_;
};

}  // namespace weft::detail
