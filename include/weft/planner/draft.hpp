// One form of a graph, laid out and cut, and how two ways of doing the same work compare.
#pragma once

#include <algorithm>
#include <optional>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

#include "weft/planner/exchange.hpp"

namespace weft::detail {

struct Draft {
  Flow flow;
  std::vector<Region> regions;
  Names scaled;  ///< The layers whose f16 weights were scaled.

  std::vector<Task> tasks() const { return favoured_tasks(regions); }

  bool runs_once(const Task& task) const { return flow.result(task.group.front()).is_constant; }
  bool runs_once(const Region& region) const { return runs_once(region.front().front()); }

  /// Has each region take the steps with the least `time`, as far as that is known.
  void favour(double (Job::*time)()) {
    for (Region& region : regions) mix(region, time);
  }

  std::vector<Task> tasks_of_run() const {
    std::vector<Task> found = tasks();
    std::erase_if(found, [&](const Task& task) { return runs_once(task); });
    return found;
  }
};

/// The steps of `a` that have no equal in `b`.
inline Tiling difference(const Tiling& a, const Tiling& b) {
  std::unordered_map<const Job*, int> spare;
  for (const Task& task : b) ++spare[task.job];
  Tiling own;
  for (const Task& task : a) {
    if (spare[task.job]-- <= 0) own.push_back(task);
  }
  return own;
}

/// How much sooner `a` is done than `b`, if all the steps in which they differ were timed.
inline std::optional<double> measured_gain(const Tiling& a, const Tiling& b) {
  const double own = total(difference(a, b), &Job::measured);
  const double other = total(difference(b, a), &Job::measured);
  return own + other != never ? std::optional(other - own) : std::nullopt;
}

/// Whether `a` can run, and ranks before `b`: by its pins, and then by its time. That is measured, or else estimated,
/// which is too little to leave the usual layout for.
inline bool is_better(const Draft& a, const Draft& b, bool by_measurement) {
  const std::vector<Task> tasks = a.tasks();
  const auto pins = rank_by_pins(tasks);
  const auto other_pins = rank_by_pins(b.tasks());
  if (pins != other_pins) return pins < other_pins;
  if (total(tasks, &Job::estimate) == never) return false;
  const Tiling own = a.tasks_of_run();
  const Tiling other = b.tasks_of_run();
  if (const auto gain = by_measurement ? measured_gain(own, other) : std::nullopt) return *gain > 0;
  return a.flow.ir().relaid.empty() && total(own, &Job::estimate) < total(other, &Job::estimate);
}

/// Of equals, the earliest.
inline std::size_t best_of(std::span<const Draft> drafts, bool by_measurement = true) {
  std::size_t best = 0;
  for (std::size_t index = 1; index < drafts.size(); ++index) {
    if (is_better(drafts[index], drafts[best], by_measurement)) best = index;
  }
  return best;
}

/// A distinct step, and how often a run takes it.
struct Use {
  Job* job;
  int count;
};

/// In the order of their first use.
inline std::vector<Use> uses_in(const Tiling& tasks) {
  std::vector<Use> uses;
  std::unordered_map<const Job*, std::size_t> position;
  for (const Task& task : tasks) {
    const auto [entry, is_new] = position.try_emplace(task.job, uses.size());
    if (is_new) uses.push_back({task.job, 0});
    ++uses[entry->second].count;
  }
  return uses;
}

/// Whether no step has enough work to notice beside its launch.
inline bool is_tiny(const Tiling& tasks) {
  return std::ranges::all_of(tasks, [](const Task& task) { return task.job->work().microseconds < 0.1; });
}

/// The steps of a run that were timed far above their roofline, and lose a noticeable part of the run by that.
inline std::vector<Job*> cliffs_in(const Draft& draft) {
  constexpr double tolerated = 3;  // times an ideal kernel with its launch
  constexpr double least_share = 0.03;
  const Tiling tasks = draft.tasks_of_run();
  const double least_excess = is_tiny(tasks) ? 5 : 0;  // microseconds
  const std::vector<Use> uses = uses_in(tasks);
  double whole = 0;
  for (const auto& [job, count] : uses) whole += count * (job->measured() != never ? job->measured() : job->estimate());
  std::vector<Job*> cliffs;
  for (const auto& [job, count] : uses) {
    if (!job->can_be_timed() || job->measured() == never) continue;
    const double excess = job->measured() - tolerated * (kernel_microseconds + job->work().microseconds);
    if (count * excess > std::max(least_excess, least_share * whole)) cliffs.push_back(job);
  }
  return cliffs;
}

}  // namespace weft::detail
