// Timing kernels as they run in a bound plan: back to back, inside a CUDA graph.
#pragma once

#include <algorithm>
#include <functional>
#include <vector>

#include "weft/core/sort.hpp"
#include "weft/runtime/capture.hpp"
#include "weft/runtime/device.hpp"

namespace weft::detail {

class Stopwatch {
 public:
  explicit Stopwatch(const CaptureStream& side) : side_(side) {}

  /// Adds an entry that repeats `launch` often enough to dwarf the launch of a graph.
  void add(double expected_microseconds, const std::function<void()>& launch) {
    const auto repeats = static_cast<int>(std::clamp(400 / (expected_microseconds + 1), 2.0, 16.0));
    const CudaGraph graph = capture(side_.stream(), [&] {
      for (int repeat = 0; repeat < repeats; ++repeat) launch();
    });
    entries_.push_back({instantiate(graph), repeats, create_event(), create_event()});
  }

  /// Each entry's median time for one launch. They take turns, since the GPU slows down as it warms up.
  std::vector<double> microseconds() {
    constexpr int rounds = 5;
    std::vector<std::vector<double>> samples(entries_.size());
    run_round();  // uploads the graphs
    for (int round = 0; round < rounds; ++round) {
      run_round();
      for (std::size_t index = 0; index < entries_.size(); ++index) {
        const Entry& entry = entries_[index];
        float milliseconds = 0;
        check(cudaEventElapsedTime(&milliseconds, entry.start.get(), entry.stop.get()), "read a time");
        samples[index].push_back(1000.0 * milliseconds / entry.repeats);
      }
    }
    std::vector<double> medians;
    for (std::vector<double>& each : samples) {
      sort_rising(each);
      medians.push_back(each[rounds / 2]);
    }
    return medians;
  }

 private:
  struct Entry {
    CudaGraphExec graph;
    int repeats;
    Event start;
    Event stop;
  };

  void run_round() const {
    if (entries_.empty()) return;
    // Untimed work goes first, so that the first entry, like the others, is enqueued while the GPU is busy.
    check(cudaGraphLaunch(entries_.front().graph.get(), side_.stream()), "launch a graph");
    for (const Entry& entry : entries_) {
      check(cudaEventRecord(entry.start.get(), side_.stream()), "record an event");
      check(cudaGraphLaunch(entry.graph.get(), side_.stream()), "launch a graph");
      check(cudaEventRecord(entry.stop.get(), side_.stream()), "record an event");
    }
    side_.finish("run the kernels that are timed");
  }

  const CaptureStream& side_;
  std::vector<Entry> entries_;
};

}  // namespace weft::detail
