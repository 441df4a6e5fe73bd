#pragma once

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "weft/core/interruption.hpp"

namespace weft::detail {

/// Those that this process may run on, which are fewer than the machine's for a rank that is bound to its own.
inline int usable_cores() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof(cores), &cores) == 0) return CPU_COUNT(&cores);
  return static_cast<int>(std::thread::hardware_concurrency());  // more than the set holds
}

/// Calls `work(0)` to `work(count - 1)` on all cores, starting them in that order, and rethrows the first failure.
/// The calling thread does `meanwhile` before it joins the others.
inline void parallel_for(std::int64_t count, const std::function<void(std::int64_t)>& work,
                         const std::function<void()>& meanwhile = {}) {
  std::atomic<std::int64_t> next = 0;
  std::atomic_flag failed;
  std::exception_ptr failure;
  Interruption* const interruption = Interruption::current();
  std::mutex mutex;
  std::condition_variable has_drained;
  std::size_t drained = 0;  // threads
  const auto drain = [&](bool is_caller) {
    const InterruptionScope scope(interruption);
    try {
      if (is_caller && meanwhile) meanwhile();
      for (std::int64_t index = next++; index < count; index = next++) {
        interruption_point();
        work(index);
      }
    } catch (...) {
      next = count;
      if (!failed.test_and_set()) failure = std::current_exception();
    }
    const std::scoped_lock lock(mutex);
    ++drained;
    has_drained.notify_one();
  };
  {
    const std::int64_t cores = count > 1 ? usable_cores() : 1;
    std::vector<std::jthread> others;
    for (std::int64_t thread = 1; thread < std::min(cores, count); ++thread) others.emplace_back(drain, false);
    drain(true);
    // Only this thread can learn of an interruption, so it keeps asking while the others finish.
    while (interruption != nullptr && !interruption->is_requested()) {
      std::unique_lock lock(mutex);
      if (has_drained.wait_for(lock, Interruption::default_interval, [&] { return drained > others.size(); })) break;
    }
  }
  if (failure) std::rethrow_exception(failure);
  interruption_point();
}

}  // namespace weft::detail
