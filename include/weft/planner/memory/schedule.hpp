// Sorting steps into waves. The steps of a wave may run side by side, and a wave starts when the one before has ended.
#pragma once

#include <algorithm>
#include <functional>
#include <vector>

#include "weft/planner/partition/cuts.hpp"

namespace weft::detail {

using Wave = std::vector<Task>;

/// Whether the built steps of a possible wave are to run side by side.
using Overlap = std::function<bool(const std::vector<Job*>&)>;

/// For each task, the latest one that it waits for, directly or through views; `none` if there is none.
inline std::vector<int> latest_predecessors(const Flow& flow, const std::vector<Task>& tasks) {
  std::vector<int> task_of(flow.ir().nodes.size(), none);
  for (int task = 0; task < std::ssize(tasks); ++task) {
    for (const NodeId member : tasks[task].group) task_of[member] = task;
  }
  std::vector<int> latest(tasks.size(), none);
  std::vector<int> behind = task_of;  // for a node of no task, the latest task that it waits for
  for (NodeId node = 0; node < flow.ir().node_count(); ++node) {
    for (const NodeId next : flow.successors(node)) {
      int& waits_for = task_of[next] != none ? latest[task_of[next]] : behind[next];
      if (behind[node] != task_of[next]) waits_for = std::max(waits_for, behind[node]);
    }
  }
  return latest;
}

/// Neighbours that do not wait for each other share a wave. Steps keep the order in which the graph was described,
/// which is usually the one that holds the least memory.
inline std::vector<Wave> possible_waves(const Flow& flow, const std::vector<Task>& tasks) {
  // Overlap hides a few microseconds, and each member adds its tensors to those that are live.
  constexpr double longest_wave = 150;
  constexpr std::size_t widest_wave = 8;
  const std::vector<int> latest = latest_predecessors(flow, tasks);
  std::vector<Wave> waves;
  double microseconds = 0;
  for (int task = 0; task < std::ssize(tasks); ++task) {
    // A recurrent kernel may wait for blocks of its own, which must not be kept off the GPU by those of another.
    // A custom op may wait for other ranks, which must all come to it in the same order.
    const Node& first = flow.node(tasks[task].group.front());
    const bool runs_alone = is_recurrent(first.op) || is_custom(first);
    const double own = runs_alone ? never : tasks[task].job->work().microseconds;
    const bool joins = !waves.empty() && latest[task] < task - std::ssize(waves.back()) &&
                       waves.back().size() < widest_wave && microseconds + own <= longest_wave;
    microseconds = joins ? microseconds + own : own;
    (joins ? waves.back() : waves.emplace_back()).push_back(tasks[task]);
  }
  return waves;
}

/// The guess without a measurement. A step that fills the GPU by itself gains less than the fork and the join cost.
inline bool leaves_gpu_idle(const std::vector<Job*>& wave) {
  constexpr double longest = 8;  // microseconds
  return std::all_of(wave.begin(), wave.end(), [](const Job* job) { return job->work().microseconds < longest; });
}

inline std::vector<Wave> schedule(const Flow& flow, const std::vector<Task>& tasks, const Overlap& overlap) {
  std::vector<Wave> waves;
  for (const Wave& wave : possible_waves(flow, tasks)) {
    std::vector<Job*> jobs;
    for (const Task& task : wave) jobs.push_back(task.job);
    if (wave.size() > 1 && overlap(jobs)) {
      waves.push_back(wave);
    } else {
      for (const Task& task : wave) waves.push_back({task});
    }
  }
  return waves;
}

}  // namespace weft::detail
