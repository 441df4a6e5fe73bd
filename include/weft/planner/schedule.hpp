// Sorting steps into waves. The steps of a wave may run side by side, and a wave starts when the one before has ended.
#pragma once

#include <algorithm>
#include <vector>

#include "weft/planner/tuning.hpp"

namespace weft::detail {

/// For each task, the later ones that wait for it, directly or through views.
inline std::vector<std::vector<int>> task_successors(const Flow& flow, const std::vector<Task>& tasks) {
  const int count = static_cast<int>(tasks.size());
  std::vector<int> task_of(flow.ir().nodes.size(), none);
  for (int task = 0; task < count; ++task) {
    for (const NodeId member : tasks[task].group) task_of[member] = task;
  }
  std::vector<std::vector<int>> successors(count);
  std::vector<int> seen_by(task_of.size(), none);
  for (int task = 0; task < count; ++task) {
    for (std::vector<NodeId> open = tasks[task].group; !open.empty();) {
      const NodeId node = open.back();
      open.pop_back();
      for (const NodeId next : flow.successors(node)) {
        if (task_of[next] == task || std::exchange(seen_by[next], task) == task) continue;
        if (task_of[next] == none) {
          open.push_back(next);
        } else {
          successors[task].push_back(task_of[next]);
        }
      }
    }
  }
  return successors;
}

/// The wave of each task. One runs as late as its readers allow, so that its result holds memory briefly;
/// one that has no reader runs as early as it can, so that its operands do.
inline std::vector<int> assign_waves(const Flow& flow, const std::vector<Task>& tasks) {
  const auto successors = task_successors(flow, tasks);
  std::vector<int> waves(tasks.size());
  for (std::size_t task = 0; task < tasks.size(); ++task) {
    for (const int next : successors[task]) waves[next] = std::max(waves[next], waves[task] + 1);
  }
  for (std::size_t task = tasks.size(); task-- > 0;) {
    const std::vector<int>& after = successors[task];
    const auto first = std::min_element(after.begin(), after.end(), [&](int a, int b) { return waves[a] < waves[b]; });
    if (first != after.end()) waves[task] = waves[*first] - 1;
  }
  return waves;
}

using Wave = std::vector<Task>;

/// With a tuner, steps share a wave only where that is measured to be faster.
inline std::vector<Wave> schedule(const Flow& flow, const std::vector<Task>& tasks, Tuner* tuner) {
  const std::vector<int> numbers = assign_waves(flow, tasks);
  std::vector<Wave> possible(tasks.size());
  for (std::size_t task = 0; task < tasks.size(); ++task) possible[numbers[task]].push_back(tasks[task]);

  std::vector<Wave> waves;
  for (const Wave& wave : possible) {
    std::vector<Job*> jobs;
    for (const Task& task : wave) jobs.push_back(task.job);
    if (wave.size() > 1 && (tuner == nullptr || tuner->gains_side_by_side(jobs))) {
      waves.push_back(wave);
    } else {
      for (const Task& task : wave) waves.push_back({task});
    }
  }
  return waves;
}

}  // namespace weft::detail
