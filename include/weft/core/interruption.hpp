// Stopping long work from outside, as Ctrl-C does in Python.
#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <thread>
#include <utility>

namespace weft::detail {

/// It is no `std::exception`, so that no handler takes it for a failure of the work.
struct Interrupted {};

/// Decides whether the work in an `InterruptionScope` must stop.
class Interruption {
 public:
  static constexpr std::chrono::milliseconds default_interval{100};

  /// Only the thread that makes it calls `should_stop`, and at most once in each `interval`.
  explicit Interruption(std::function<bool()> should_stop, std::chrono::milliseconds interval = default_interval)
      : should_stop_(std::move(should_stop)), interval_(interval), next_(Clock::now() + interval) {}

  /// Any thread may ask. Once it is true, it stays so.
  bool is_requested() {
    if (!is_requested_ && std::this_thread::get_id() == owner_ && Clock::now() >= next_) {
      is_requested_ = should_stop_();
      next_ = Clock::now() + interval_;
    }
    return is_requested_;
  }

  /// That of the calling thread's scope, or null.
  static Interruption*& current() {
    static thread_local Interruption* interruption = nullptr;
    return interruption;
  }

 private:
  using Clock = std::chrono::steady_clock;

  std::function<bool()> should_stop_;
  std::chrono::milliseconds interval_;
  Clock::time_point next_;
  std::thread::id owner_ = std::this_thread::get_id();
  std::atomic<bool> is_requested_ = false;
};

/// Puts the calling thread's work under an interruption. `parallel_for` passes it on to its threads.
class InterruptionScope {
 public:
  explicit InterruptionScope(Interruption* interruption)
      : outer_(std::exchange(Interruption::current(), interruption)) {}
  InterruptionScope(const InterruptionScope&) = delete;
  InterruptionScope& operator=(const InterruptionScope&) = delete;
  ~InterruptionScope() { Interruption::current() = outer_; }

 private:
  Interruption* outer_;
};

/// Throws `Interrupted` if the work must stop. A loop that may take longer than a pass over its operands calls it.
inline void interruption_point() {
  if (Interruption* interruption = Interruption::current(); interruption != nullptr && interruption->is_requested()) {
    throw Interrupted{};
  }
}

}  // namespace weft::detail
