// Running a step's rival kernels on scratch memory, to compare their results and their times.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "weft/core/element.hpp"
#include "weft/planner/tune/indices.hpp"
#include "weft/planner/tune/search.hpp"
#include "weft/planner/tune/vote.hpp"
#include "weft/runtime/scratch.hpp"
#include "weft/runtime/stopwatch.hpp"

namespace weft::detail {

class GpuTimer final : public Timer {
 public:
  GpuTimer(Scratch& scratch, Pace pace) : scratch_(scratch), side_(scratch.side()), pace_(pace) {}

  std::vector<Timing> race(const Step& step, const std::vector<const Kernel*>& kernels) override {
    const auto by_scratch = [](const Kernel* a, const Kernel* b) { return a->workspace_size() < b->workspace_size(); };
    const StepBuffers buffers =
        lay_out({{&step, *std::max_element(kernels.begin(), kernels.end(), by_scratch)}}).front();

    std::vector<Timing> timings(kernels.size());
    std::vector<std::size_t> launched;
    std::vector<Sample> samples;
    for (std::size_t index = 0; index < kernels.size(); ++index) {
      std::optional<TimedLaunches> first;
      try {
        first.emplace(side_, 1, [&] { scratch_.launch(*kernels[index], buffers); });
      } catch (const Error& error) {
        timings[index] = {0, error.what(), error.code() == ErrorCode::unsupported};
        continue;
      }
      reset_outputs(step, buffers);
      first->enqueue();
      launched.push_back(index);
      samples.push_back(kernels.size() > 1 ? sample_outputs(step, buffers) : Sample{});
      timings[index].microseconds = rough_time(*first, step);
    }

    const std::vector<bool> agrees = vote(samples);
    double least = never;
    for (std::size_t each = 0; each < launched.size(); ++each) {
      if (agrees[each]) least = std::min(least, timings[launched[each]].microseconds);
    }
    const double hopeless = std::max(1000.0, 4 * least);  // microseconds; its rough time will do
    std::vector<std::size_t> repeated;
    Stopwatch stopwatch(side_, pace_);
    for (std::size_t each = 0; each < launched.size(); ++each) {
      const std::size_t index = launched[each];
      if (!agrees[each]) {
        timings[index].failure = Tactic::outvoted;
      } else if (timings[index].microseconds < hopeless) {
        stopwatch.add(timings[index].microseconds, [&] { scratch_.launch(*kernels[index], buffers); });
        repeated.push_back(index);
      }
    }
    const std::vector<double> times = stopwatch.microseconds();
    was_disturbed_ = stopwatch.was_disturbed();
    for (std::size_t i = 0; i < repeated.size(); ++i) timings[repeated[i]].microseconds = times[i];
    return timings;
  }

  bool gains_side_by_side(const std::vector<StepKernel>& steps) override {
    const std::vector<StepBuffers> buffers = lay_out(steps);
    const auto launch_one = [&](std::size_t index) { scratch_.launch(*steps[index].kernel, buffers[index]); };
    double expected = 0;
    for (const StepKernel& each : steps) expected += work_of(*each.step).microseconds;
    Stopwatch stopwatch(side_, pace_);
    stopwatch.add(expected, [&] { branch(side_.stream(), steps.size(), launch_one); });
    stopwatch.add(expected, [&] {
      for (std::size_t index = 0; index < steps.size(); ++index) launch_one(index);
    });
    const std::vector<double> times = stopwatch.microseconds();
    was_disturbed_ = stopwatch.was_disturbed();
    log_info("a wave of ", steps.size(), " from ", summary_of(*steps.front().step), ": ", fixed(times[0], 2),
             " us side by side, ", fixed(times[1], 2), " us in turn");
    return times[0] < times[1];
  }

  bool was_disturbed() const override { return was_disturbed_; }

 private:
  /// Of repeated data: odd, so that no two rows are alike.
  static constexpr std::int64_t period = 100003;

  /// Of a launch that is enqueued. One that seems slow gets a few more, since other work may have held it up.
  double rough_time(TimedLaunches& launch, const Step& step) const {
    constexpr int most_launches = 6;
    constexpr double most_microseconds = 30'000;
    const double plausible = last_resort * (kernel_microseconds + work_of(step).microseconds);
    double least = never;
    for (int count = 1;; ++count) {
      side_.finish("run a candidate");
      least = std::min(least, launch.microseconds());
      if (least < plausible || count == most_launches || count * least > most_microseconds) return least;
      launch.enqueue();
    }
  }

  /// With their inputs filled. The work that the caller has enqueued ends before the first timing.
  std::vector<StepBuffers> lay_out(const std::vector<StepKernel>& steps) {
    if (!std::exchange(has_begun_, true) && !side_.is_caller_capturing()) side_.wait_for_caller();
    std::vector<StepBuffers> all = scratch_.lay_out(steps);
    for (std::size_t index = 0; index < steps.size(); ++index) {
      const Step& step = *steps[index].step;
      for (const ValueId id : step.operands) {
        if (!step.ir[id].is_output) fill(all[index].operands[step.operand_index(id)], step, id);
      }
    }
    return all;
  }

  void reset_outputs(const Step& step, const StepBuffers& buffers) {
    for (std::size_t index = 0; index < buffers.operands.size(); ++index) {
      const Value& value = step.ir[step.operands[index]];
      if (value.overwrites != none) {
        fill(buffers.operands[index], step, step.operands[index]);
      } else if (value.is_output) {
        scratch_.poison(buffers.operands[index], span_bytes(value));
      }
    }
  }

  /// Random data, since zeros draw less power and so run faster.
  std::vector<char> noise(DataType type, ValueId id, double scale) {
    std::vector<char>& bytes = noise_[static_cast<int>(type)];
    if (bytes.empty()) {
      bytes.resize(period * element_bytes(type));
      const double range = is_float(type) ? 1 : 256;
      std::uint32_t state = 1;
      for (std::int64_t index = 0; index < period; ++index) {
        state = state * 1664525 + 1013904223;
        const double centered = state / 0x1p32 - 0.5;
        store(type, bytes.data(), index, type == boolean ? std::round(centered + 0.5) : centered * range);
      }
    }
    std::vector<char> own(bytes.begin() + id * 16 * element_bytes(type), bytes.end());  // so that operands differ
    for (std::int64_t index = 0; scale != 1 && index < std::ssize(own) / element_bytes(type); ++index) {
      store(type, own.data(), index, scale * load<double>(type, own.data(), index));
    }
    return own;
  }

  static std::vector<char> indices(const Value& value, const Indices& valid) {
    const std::int64_t span = span_bytes(value) / element_bytes(value.type);
    const std::int64_t count = valid.period == Indices().period ? std::min(span, period) : span;
    std::vector<char> bytes(count * element_bytes(value.type));
    for (std::int64_t index = 0; index < count; ++index) store(value.type, bytes.data(), index, valid[index]);
    return bytes;
  }

  void fill(void* address, const Step& step, ValueId id) {
    const Value& value = step.ir[id];
    std::optional<Indices> valid;
    if (value.type == i32 || value.type == i64) valid = tuning_indices(step, id);
    if (value.type == i8) valid = tuning_bytes(step, id);
    scratch_.fill(address, value, valid ? indices(value, *valid) : noise(value.type, id, tuning_scale(step, id)));
  }

  /// The start, the middle and the end of each output.
  Sample sample_outputs(const Step& step, const StepBuffers& buffers) const {
    Sample sample;
    for (std::size_t index = 0; index < buffers.operands.size(); ++index) {
      const Value& value = step.ir[step.operands[index]];
      if (!value.is_output) continue;
      const std::int64_t size = element_bytes(value.type);
      const std::int64_t span = span_bytes(value) / size;
      const std::int64_t count = std::min<std::int64_t>(span, 4096);
      std::vector<char> bytes(3 * count * size);
      for (int part = 0; part < 3; ++part) {
        const std::int64_t first = (span - count) * part / 2;
        scratch_.copy(&bytes[part * count * size], static_cast<char*>(buffers.operands[index]) + first * size,
                      count * size);
      }
      side_.finish(text("run a candidate for ", summary_of(step)));
      std::vector<double>& elements = sample.emplace_back(3 * count);
      for (std::int64_t i = 0; i < 3 * count; ++i) elements[i] = load<double>(value.type, bytes.data(), i);
    }
    return sample;
  }

  Scratch& scratch_;
  const CaptureStream& side_;
  Pace pace_;
  bool has_begun_ = false;
  bool was_disturbed_ = false;
  std::vector<char> noise_[std::size(type_table)];
};

}  // namespace weft::detail
