// Times the steps of a plan on the caller's tensors.
#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

#include "weft/engines/work.hpp"
#include "weft/runtime/executable.hpp"
#include "weft/runtime/stopwatch.hpp"

namespace weft::detail {

/// A copy on the host of the inputs that a run updates in place.
class UpdatedInputs {
 public:
  UpdatedInputs(const Interface& interface, const Bases& bases, cudaStream_t stream) : stream_(stream) {
    for (std::size_t index = 0; index < interface.slots().size(); ++index) {
      const Slot& slot = interface.slots()[index];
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

/// In microseconds. The tensors are left as after one run.
inline std::vector<double> time_steps(const Executable& executable, const std::vector<StepInfo>& steps,
                                      cudnnHandle_t handle, const VariantPack& pack, void* workspace) {
  const CaptureStream side(handle);
  const Arguments arguments = executable.check_arguments(pack, workspace);
  side.wait_for_caller();
  const UpdatedInputs updated(executable.interface(), arguments.bases, side.stream());
  executable.enqueue(arguments, handle, side.stream());

  Stopwatch stopwatch(side);
  for (std::size_t index = 0; index < steps.size(); ++index) {
    const double expected = std::max(steps[index].flops / tensor_core_flops, steps[index].bytes / memory_bytes);
    stopwatch.add(expected, [&] { executable.calls()[index].launch(arguments.bases, handle, side.stream()); });
  }
  std::vector<double> times = stopwatch.microseconds();

  updated.restore();
  executable.enqueue(arguments, handle, side.stream());
  side.finish("run the plan");
  return times;
}

}  // namespace weft::detail
