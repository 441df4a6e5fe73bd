#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <exception>
#include <functional>
#include <thread>
#include <vector>

namespace weft::detail {

/// Calls `work(0)` to `work(count - 1)` on all cores, starting them in that order, and rethrows the first failure.
inline void parallel_for(std::int64_t count, const std::function<void(std::int64_t)>& work) {
  std::atomic<std::int64_t> next = 0;
  std::atomic_flag failed;
  std::exception_ptr failure;
  const auto drain = [&] {
    try {
      for (std::int64_t index = next++; index < count; index = next++) work(index);
    } catch (...) {
      next = count;
      if (!failed.test_and_set()) failure = std::current_exception();
    }
  };
  {
    static const std::int64_t cores = std::thread::hardware_concurrency();
    std::vector<std::jthread> others;
    for (std::int64_t thread = 1; thread < std::min(cores, count); ++thread) others.emplace_back(drain);
    drain();
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace weft::detail
