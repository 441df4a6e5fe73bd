// Running a step's rival kernels on scratch memory, to compare their results and their times.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <vector>

#include "weft/core/element.hpp"
#include "weft/planner/tuning.hpp"
#include "weft/planner/vote.hpp"
#include "weft/runtime/stopwatch.hpp"

namespace weft::detail {

class Racetrack {
 public:
  Racetrack(const Sidetrack& side, const Allocator& allocator) : side_(side), allocator_(allocator) {}

  std::vector<Timing> race(const Step& step, const std::vector<const Kernel*>& kernels) {
    std::size_t scratch = 0;
    for (const Kernel* kernel : kernels) scratch = std::max(scratch, kernel->workspace_size());
    lay_out(step, scratch);

    std::vector<Timing> timings(kernels.size());
    std::vector<std::size_t> runners;
    std::vector<Sample> samples;
    for (std::size_t index = 0; index < kernels.size(); ++index) {
      reset_outputs(step);
      try {
        launch(*kernels[index]);
      } catch (const Error& error) {
        timings[index].failure = error.what();
        continue;
      }
      runners.push_back(index);
      samples.push_back(sample_outputs(step));
    }

    const std::vector<bool> agrees = vote(samples);
    std::vector<std::size_t> finalists;
    Stopwatch stopwatch(side_);
    for (std::size_t runner = 0; runner < runners.size(); ++runner) {
      const std::size_t index = runners[runner];
      if (agrees[runner]) {
        stopwatch.add(work_of(step).microseconds, [&](int) { launch(*kernels[index]); });
        finalists.push_back(index);
      } else {
        timings[index].failure = "its output disagrees with that of the other candidates";
      }
    }
    const std::vector<double> times = stopwatch.microseconds();
    for (std::size_t i = 0; i < finalists.size(); ++i) timings[finalists[i]].microseconds = times[i];
    return timings;
  }

 private:
  void launch(const Kernel& kernel) const { kernel.launch({side_.handle(), side_.stream(), operands_, scratch_}); }

  /// Gives each operand an address in memory that is kept from race to race, and fills the inputs.
  void lay_out(const Step& step, std::size_t scratch) {
    const auto room = [&](ValueId id) {
      return step.ir[id].overwrites != none ? 0 : round_up(span_bytes(step.ir[id]), workspace_alignment);
    };
    std::size_t bytes = scratch;
    for (const ValueId id : step.operands) bytes += room(id);
    if (bytes > capacity_) {
      memory_ = nullptr;
      memory_ = allocate(allocator_, bytes);
      capacity_ = bytes;
    }
    char* next = static_cast<char*>(memory_.get());
    operands_.clear();
    for (const ValueId id : step.operands) {
      const Value& value = step.ir[id];
      void* address = value.overwrites != none ? operands_[step.operand_index(value.overwrites)] : next;
      operands_.push_back(address);
      if (!value.is_output) fill(address, value);
      next += room(id);
    }
    scratch_ = next;
  }

  void reset_outputs(const Step& step) {
    for (std::size_t index = 0; index < operands_.size(); ++index) {
      const Value& value = step.ir[step.operands[index]];
      if (value.overwrites != none) {
        fill(operands_[index], value);
      } else if (value.is_output) {
        check(cudaMemsetAsync(operands_[index], 0xff, span_bytes(value), side_.stream()), "clear tuning data");
      }
    }
  }

  /// Random floats, since zeros draw less power and so run faster. Integers are 0 or 1, and so valid as positions.
  const std::vector<char>& pattern(DataType type) {
    constexpr int period = 100003;  // a prime, so that no two rows are alike
    std::vector<char>& bytes = patterns_[type];
    if (!bytes.empty()) return bytes;
    bytes.resize(std::size_t{period} * element_bytes(type));
    std::uint32_t state = 1;
    for (int index = 0; index < period; ++index) {
      state = state * 1664525 + 1013904223;
      const double unit = state / 0x1p32;
      store(type, bytes.data(), index, is_float(type) ? unit - 0.5 : std::round(unit));
    }
    return bytes;
  }

  void fill(void* address, const Value& value) {
    const std::vector<char>& seed = pattern(value.type);
    const std::int64_t bytes = span_bytes(value);
    std::int64_t done = std::min(bytes, std::ssize(seed));
    copy(address, seed.data(), done);
    for (; done < bytes; done *= 2) copy(static_cast<char*>(address) + done, address, std::min(done, bytes - done));
  }

  /// The start, the middle and the end of each output.
  Sample sample_outputs(const Step& step) const {
    Sample sample;
    for (std::size_t index = 0; index < operands_.size(); ++index) {
      const Value& value = step.ir[step.operands[index]];
      if (!value.is_output) continue;
      const std::int64_t size = element_bytes(value.type);
      const std::int64_t span = span_bytes(value) / size;
      const std::int64_t count = std::min<std::int64_t>(span, 4096);
      std::vector<char> bytes(3 * count * size);
      for (int part = 0; part < 3; ++part) {
        const std::int64_t first = (span - count) * part / 2;
        copy(&bytes[part * count * size], static_cast<char*>(operands_[index]) + first * size, count * size);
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

  const Sidetrack& side_;
  const Allocator& allocator_;
  std::map<DataType, std::vector<char>> patterns_;
  DeviceMemory memory_;
  std::size_t capacity_ = 0;
  std::vector<void*> operands_;
  void* scratch_ = nullptr;
};

}  // namespace weft::detail
