// Timing kernels as they run in a bound plan: back to back, inside a CUDA graph.
#pragma once

#include <algorithm>
#include <array>
#include <cstdlib>
#include <functional>
#include <mutex>
#include <vector>

#include "weft/core/file.hpp"
#include "weft/core/sort.hpp"
#include "weft/runtime/capture.hpp"
#include "weft/runtime/device.hpp"

namespace weft::detail {

/// Timings on one GPU would disturb each other, so threads take turns. Processes do if WEFT_TIMING_LOCK names a file.
class TurnToTime {
  static std::mutex& mutex_of(int device) {
    static std::array<std::mutex, 16> mutexes;
    return mutexes[device % mutexes.size()];
  }

  static File lock_file() {
    const char* path = std::getenv("WEFT_TIMING_LOCK");
    return path != nullptr && *path != '\0' ? locked_file(path) : nullptr;
  }

  std::scoped_lock<std::mutex> among_threads_{mutex_of(current_device())};
  File among_processes_ = lock_file();
};

/// Launches between two events. Those are nodes of the same graph, so a busy host adds nothing to the time.
class TimedLaunches {
 public:
  TimedLaunches(const CaptureStream& side, int repeats, const std::function<void()>& launch)
      : stream_(side.stream()), repeats_(repeats), graph_(capture(stream_, [&] {
          record(start_);
          for (int repeat = 0; repeat < repeats; ++repeat) launch();
          record(stop_);
        })) {}

  void enqueue() {
    if (!instance_) instance_ = instantiate(graph_);
    check(cudaGraphLaunch(instance_.get(), stream_), "launch a graph");
  }

  /// For one launch, once the stream has finished.
  double microseconds() const {
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, start_.get(), stop_.get()), "read a time");
    return 1000.0 * milliseconds / repeats_;
  }

 private:
  void record(const Event& event) const {
    check(cudaEventRecordWithFlags(event.get(), stream_, cudaEventRecordExternal), "record an event");
  }

  cudaStream_t stream_;
  int repeats_;
  Event start_ = create_event();
  Event stop_ = create_event();
  CudaGraph graph_;
  CudaGraphExec instance_;
};

/// At either pace there are up to eight rounds while other work on the GPU keeps the two quickest from agreeing.
enum class Pace {
  steady,  ///< The median of five rounds, in which the GPU warms up.
  brief,   ///< The least of two short ones.
};

class Stopwatch {
 public:
  explicit Stopwatch(const CaptureStream& side, Pace pace = Pace::steady)
      : side_(side), is_brief_(pace == Pace::brief) {}

  /// Adds an entry that repeats `launch` often enough to dwarf the events around it.
  void add(double expected_microseconds, const std::function<void()>& launch) {
    const double fitting = (is_brief_ ? 250 : 400) / (expected_microseconds + 1);
    const double fewest = is_brief_ && expected_microseconds > 1000 ? 1 : 2;
    entries_.emplace_back(side_, static_cast<int>(std::clamp(fitting, fewest, 16.0)), launch);
  }

  /// Each entry's time for one launch. They take turns, since the GPU slows down as it warms up.
  std::vector<double> microseconds() {
    std::vector<std::vector<double>> samples(entries_.size());  // each in rising order
    const auto agrees = [](const std::vector<double>& own) { return own.size() > 1 && own[1] < 1.05 * own[0] + 0.1; };
    const TurnToTime turn;
    run_round();  // uploads the graphs
    for (int round = 0; round < 8; ++round) {
      if ((is_brief_ || round >= 5) && std::ranges::all_of(samples, agrees)) break;
      run_round();
      for (std::size_t index = 0; index < entries_.size(); ++index) {
        samples[index].push_back(entries_[index].microseconds());
        sort_rising(samples[index]);
      }
    }
    was_disturbed_ = !std::ranges::all_of(samples, agrees);
    std::vector<double> times;
    times.reserve(samples.size());
    for (const std::vector<double>& own : samples) {
      constexpr double most_slowdown = 1.15;  // of a warm GPU; more comes of other work
      times.push_back(is_brief_ ? own.front() : std::min(own[own.size() / 2], most_slowdown * own.front()));
    }
    return times;
  }

  bool was_disturbed() const { return was_disturbed_; }

 private:
  void run_round() {
    for (TimedLaunches& entry : entries_) entry.enqueue();
    side_.finish("run the kernels that are timed");
  }

  const CaptureStream& side_;
  bool is_brief_;
  bool was_disturbed_ = false;
  std::vector<TimedLaunches> entries_;
};

}  // namespace weft::detail
