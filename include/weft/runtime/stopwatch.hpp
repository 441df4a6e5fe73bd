// Timing kernels as they run in a bound plan: back to back, inside a CUDA graph.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <vector>

#include "weft/core/file.hpp"
#include "weft/core/sort.hpp"
#include "weft/runtime/capture.hpp"
#include "weft/runtime/device.hpp"

namespace weft::detail {

/// Processes that share a GPU would disturb each other's timings. They take turns if WEFT_TIMING_LOCK names a file.
inline File turn_to_time() {
  const char* path = std::getenv("WEFT_TIMING_LOCK");
  return path != nullptr && *path != '\0' ? locked_file(path) : nullptr;
}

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

enum class Pace {
  steady,  ///< The median of five rounds, in which the GPU warms up.
  brief,   ///< The least of three short ones, which other work on the GPU is unlikely to disturb all.
};

class Stopwatch {
 public:
  explicit Stopwatch(const CaptureStream& side, Pace pace = Pace::steady)
      : side_(side), is_brief_(pace == Pace::brief) {}

  /// Adds an entry that repeats `launch` often enough to dwarf the events around it.
  void add(double expected_microseconds, const std::function<void()>& launch) {
    const double fitting = (is_brief_ ? 250 : 400) / (expected_microseconds + 1);
    entries_.emplace_back(side_, static_cast<int>(std::clamp(fitting, 2.0, 16.0)), launch);
  }

  /// Each entry's time for one launch. They take turns, since the GPU slows down as it warms up.
  std::vector<double> microseconds() {
    const int rounds = is_brief_ ? 3 : 5;
    std::vector<std::vector<double>> samples(entries_.size());
    const File turn = turn_to_time();
    if (!is_brief_) run_round();
    for (int round = 0; round < rounds; ++round) {
      run_round();
      for (std::size_t index = 0; index < entries_.size(); ++index)
        samples[index].push_back(entries_[index].microseconds());
    }
    std::vector<double> times;
    for (std::vector<double>& each : samples) {
      sort_rising(each);
      times.push_back(each[is_brief_ ? 0 : rounds / 2]);
    }
    return times;
  }

 private:
  void run_round() {
    for (TimedLaunches& entry : entries_) entry.enqueue();
    side_.finish("run the kernels that are timed");
  }

  const CaptureStream& side_;
  bool is_brief_;
  std::vector<TimedLaunches> entries_;
};

}  // namespace weft::detail
