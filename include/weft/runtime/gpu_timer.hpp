// Running a step's rival kernels on scratch memory, to compare their results and their times.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "weft/core/element.hpp"
#include "weft/planner/tune/indices.hpp"
#include "weft/planner/tune/tuning.hpp"
#include "weft/planner/tune/vote.hpp"
#include "weft/runtime/stopwatch.hpp"

namespace weft::detail {

class GpuTimer final : public Timer {
 public:
  GpuTimer(const CaptureStream& side, const Allocator& allocator) : side_(side), allocator_(allocator) {}

  std::vector<Timing> race(const Step& step, const std::vector<const Kernel*>& kernels) override {
    const auto by_scratch = [](const Kernel* a, const Kernel* b) { return a->workspace_size() < b->workspace_size(); };
    const Lane lane = lay_out({{&step, *std::max_element(kernels.begin(), kernels.end(), by_scratch)}}).front();

    std::vector<Timing> timings(kernels.size());
    std::vector<std::size_t> starters;
    std::vector<Sample> samples;
    for (std::size_t index = 0; index < kernels.size(); ++index) {
      reset_outputs(step, lane);
      try {
        launch(*kernels[index], lane);
      } catch (const Error& error) {
        timings[index] = {0, error.what(), error.code() == ErrorCode::unsupported};
        continue;
      }
      starters.push_back(index);
      samples.push_back(sample_outputs(step, lane));
    }

    const std::vector<bool> agrees = vote(samples);
    std::vector<std::size_t> finalists;
    Stopwatch stopwatch(side_);
    for (std::size_t starter = 0; starter < starters.size(); ++starter) {
      const std::size_t index = starters[starter];
      if (agrees[starter]) {
        stopwatch.add(work_of(step).microseconds, [&] { launch(*kernels[index], lane); });
        finalists.push_back(index);
      } else {
        timings[index].failure = "its output disagrees with that of the other candidates";
      }
    }
    const std::vector<double> times = stopwatch.microseconds();
    for (std::size_t i = 0; i < finalists.size(); ++i) timings[finalists[i]].microseconds = times[i];
    return timings;
  }

  bool gains_side_by_side(const std::vector<Runner>& runners) override {
    const std::vector<Lane> lanes = lay_out(runners);
    const auto launch_one = [&](std::size_t index) { launch(*runners[index].kernel, lanes[index]); };
    double expected = 0;
    for (const Runner& runner : runners) expected += work_of(*runner.step).microseconds;
    Stopwatch stopwatch(side_);
    stopwatch.add(expected, [&] { branch(side_.stream(), runners.size(), launch_one); });
    stopwatch.add(expected, [&] {
      for (std::size_t index = 0; index < runners.size(); ++index) launch_one(index);
    });
    const std::vector<double> times = stopwatch.microseconds();
    log_info("a wave of ", runners.size(), " from ", summary_of(*runners.front().step), ": ", fixed(times[0], 2),
             " us side by side, ", fixed(times[1], 2), " us in turn");
    return times[0] < times[1];
  }

 private:
  /// Of repeated data: odd, so that no two rows are alike.
  static constexpr std::int64_t period = 100003;

  /// The memory that one step runs on.
  struct Lane {
    std::vector<void*> operands;
    void* scratch = nullptr;
  };

  static std::int64_t room_for(const Value& value) {
    return value.overwrites != none ? 0 : round_up(span_bytes(value), workspace_alignment);
  }

  static std::int64_t room_for(const Kernel& kernel) { return round_up(kernel.workspace_size(), workspace_alignment); }

  void launch(const Kernel& kernel, const Lane& lane) const {
    kernel.launch({side_.handle(), side_.stream(), lane.operands, lane.scratch});
  }

  /// Gives each runner a lane, in memory that is kept from race to race, and fills the inputs.
  std::vector<Lane> lay_out(const std::vector<Runner>& runners) {
    std::size_t bytes = 0;
    for (const auto& [step, kernel] : runners) {
      bytes += room_for(*kernel);
      for (const ValueId id : step->operands) bytes += room_for(step->ir[id]);
    }
    if (bytes > capacity_) {
      memory_ = nullptr;
      memory_ = side_.borrow(allocator_, bytes);
      capacity_ = bytes;
    }
    char* next = static_cast<char*>(memory_.get());
    std::vector<Lane> lanes;
    for (const auto& [step, kernel] : runners) {
      Lane& lane = lanes.emplace_back();
      for (const ValueId id : step->operands) {
        const Value& value = step->ir[id];
        void* address = value.overwrites != none ? lane.operands[step->operand_index(value.overwrites)] : next;
        lane.operands.push_back(address);
        if (!value.is_output) fill(address, *step, id);
        next += room_for(value);
      }
      lane.scratch = std::exchange(next, next + room_for(*kernel));
    }
    return lanes;
  }

  void reset_outputs(const Step& step, const Lane& lane) {
    for (std::size_t index = 0; index < lane.operands.size(); ++index) {
      const Value& value = step.ir[step.operands[index]];
      if (value.overwrites != none) {
        fill(lane.operands[index], step, step.operands[index]);
      } else if (value.is_output) {
        check(cudaMemsetAsync(lane.operands[index], 0xff, span_bytes(value), side_.stream()), "clear tuning data");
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

  /// Uploads a seed, and repeats it on the device.
  void fill(void* address, const Step& step, ValueId id) {
    const Value& value = step.ir[id];
    std::optional<Indices> valid;
    if (value.type == i32 || value.type == i64) valid = tuning_indices(step, id);
    if (value.type == i8) valid = tuning_bytes(step, id);
    const std::vector<char> seed = valid ? indices(value, *valid) : noise(value.type, id, tuning_scale(step, id));
    const std::int64_t bytes = span_bytes(value);
    std::int64_t done = std::min(bytes, std::ssize(seed));
    copy(address, seed.data(), done);  // from pageable memory, so `seed` has been read when this returns
    for (; done < bytes; done *= 2) copy(static_cast<char*>(address) + done, address, std::min(done, bytes - done));
  }

  /// The start, the middle and the end of each output.
  Sample sample_outputs(const Step& step, const Lane& lane) const {
    Sample sample;
    for (std::size_t index = 0; index < lane.operands.size(); ++index) {
      const Value& value = step.ir[step.operands[index]];
      if (!value.is_output) continue;
      const std::int64_t size = element_bytes(value.type);
      const std::int64_t span = span_bytes(value) / size;
      const std::int64_t count = std::min<std::int64_t>(span, 4096);
      std::vector<char> bytes(3 * count * size);
      for (int part = 0; part < 3; ++part) {
        const std::int64_t first = (span - count) * part / 2;
        copy(&bytes[part * count * size], static_cast<char*>(lane.operands[index]) + first * size, count * size);
      }
      side_.finish(text("run a candidate for ", summary_of(step)));
      std::vector<double>& elements = sample.emplace_back(3 * count);
      for (std::int64_t i = 0; i < 3 * count; ++i) elements[i] = load<double>(value.type, bytes.data(), i);
    }
    return sample;
  }

  void copy(void* to, const void* from, std::size_t bytes) const {
    if (bytes > 0) check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, side_.stream()), "copy tuning data");
  }

  const CaptureStream& side_;
  const Allocator& allocator_;
  std::vector<char> noise_[std::size(type_table)];
  DeviceMemory memory_;
  std::size_t capacity_ = 0;
};

}  // namespace weft::detail
