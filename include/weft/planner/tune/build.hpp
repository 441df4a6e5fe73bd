// Builds the kernels that a draft has chosen, and checks those of the libraries.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <utility>
#include <vector>

#include "weft/core/parallel.hpp"
#include "weft/planner/tune/job.hpp"

namespace weft::detail {

/// Whether the job now has a built kernel from the engine of its best tactic.
inline bool build_best(Job& job) {
  const Engine* expected = job.best()->engine;
  Tactic* tactic = job.best();
  for (; tactic != nullptr && tactic->engine == expected && !tactic->kernel; tactic = job.best()) job.build(*tactic);
  return tactic != nullptr && tactic->engine == expected;
}

/// Returns whether all of the distinct `jobs` have their kernel. The checks take memory from the caller's allocator, so
/// they run on the caller's thread, while the others compile.
inline bool build_and_check(const std::vector<Job*>& jobs) {
  struct State {
    std::mutex mutex;
    bool is_tried = false;
    bool is_built = false;
  };
  std::vector<State> states(jobs.size());
  const auto build = [&](std::int64_t index) {
    State& state = states[index];
    const std::scoped_lock lock(state.mutex);
    if (!std::exchange(state.is_tried, true)) state.is_built = build_best(*jobs[index]);
    return state.is_built;
  };
  std::vector<std::int64_t> unchecked;
  for (std::int64_t index = 0; index < std::ssize(jobs); ++index) {
    if (jobs[index]->needs_check()) unchecked.push_back(index);
  }
  std::atomic<bool> holds = true;
  const auto build_each = [&](std::int64_t index) {
    if (!build(index)) holds = false;
  };
  parallel_for(std::ssize(jobs), build_each, [&] {
    for (const std::int64_t index : unchecked) {
      interruption_point();
      if (build(index) && !jobs[index]->check()) holds = false;
    }
  });
  return holds;
}

}  // namespace weft::detail
