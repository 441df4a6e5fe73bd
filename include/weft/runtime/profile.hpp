// Times the steps of a plan on the caller's tensors.
#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

#include "weft/engines/custom.hpp"
#include "weft/engines/work.hpp"
#include "weft/runtime/executable.hpp"
#include "weft/runtime/stopwatch.hpp"

namespace weft::detail {

/// A copy on the host of the inputs that a run updates in place.
class UpdatedInputs {
 public:
  UpdatedInputs(const RunSlots& slots, const Bases& bases, cudaStream_t stream) : stream_(stream) {
    for (std::size_t index = 0; index < slots.size(); ++index) {
      const Slot& slot = slots[index];
      if (!slot.is_written || !slot.value.is_input() || slot.bytes == 0) continue;
      auto& [address, bytes] = saved_.emplace_back(bases.slots[index], std::vector<char>(slot.bytes));
      check(cudaMemcpyAsync(bytes.data(), address, bytes.size(), cudaMemcpyDefault, stream_), "save a tensor");
    }
  }

  void restore() const {
    for (const auto& [address, bytes] : saved_) {
      check(cudaMemcpyAsync(address, bytes.data(), bytes.size(), cudaMemcpyDefault, stream_), "restore a tensor");
    }
  }

 private:
  cudaStream_t stream_;
  std::vector<std::pair<void*, std::vector<char>>> saved_;
};

/// Runs the plan, and sets the time of each custom step in it.
inline void time_custom_steps(const Executable& executable, const Arguments& arguments, const CaptureStream& side,
                              cudnnHandle_t handle, std::vector<double>& times) {
  struct Span {
    std::size_t step;
    Event start = create_event();
    Event stop = create_event();
  };
  std::vector<Span> spans;
  for (const HostScalar& scalar : arguments.scalars) scalar.upload(side.stream());
  for (std::size_t index = 0; index < times.size(); ++index) {
    const Call& call = executable.calls()[index];
    const bool is_timed = call.engine == CustomEngine::engine_name;
    if (is_timed) check(cudaEventRecord(spans.emplace_back(Span{index}).start.get(), side.stream()), "record an event");
    launch_call(call, arguments.bases, handle, side.stream());
    if (is_timed) check(cudaEventRecord(spans.back().stop.get(), side.stream()), "record an event");
  }
  side.finish("run the plan");
  for (const auto& [step, start, stop] : spans) {
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, start.get(), stop.get()), "read a time");
    times[step] = 1000.0 * milliseconds;
  }
}

/// In microseconds, and 0 for a step with nothing to do. The tensors are left as after one run. A step is repeated
/// alone, on whatever its memory then holds. A custom one may need valid inputs or other ranks, so it is launched only
/// as part of the two whole runs.
inline std::vector<double> time_steps(const Executable& executable, const Instance& instance,
                                      const std::vector<StepInfo>& steps, cudnnHandle_t handle, const VariantPack& pack,
                                      void* workspace) {
  const CaptureStream side(handle);
  const Arguments arguments = executable.check_arguments(pack, workspace, instance);
  side.wait_for_caller();
  const UpdatedInputs updated({executable.interface().slots(), instance.slots}, arguments.bases, side.stream());
  executable.refresh(side.stream());
  executable.enqueue(arguments, handle, side.stream());

  Stopwatch stopwatch(side);
  std::vector<std::size_t> repeated;
  for (std::size_t index = 0; index < steps.size(); ++index) {
    const Call& call = executable.calls()[index];
    if (call.engine == CustomEngine::engine_name || call.is_idle(arguments.bases)) continue;
    repeated.push_back(index);
    const double expected = std::max(steps[index].flops / tensor_core_flops, steps[index].bytes / memory_bytes);
    stopwatch.add(expected, [&] { call.launch(arguments.bases, handle, side.stream()); });
  }
  std::vector<double> times(steps.size());
  const std::vector<double> medians = stopwatch.microseconds();
  for (std::size_t index = 0; index < repeated.size(); ++index) times[repeated[index]] = medians[index];

  updated.restore();
  time_custom_steps(executable, arguments, side, handle, times);
  return times;
}

}  // namespace weft::detail
