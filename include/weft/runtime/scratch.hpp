// Device memory on which a step runs at compile time, to be checked or timed.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "weft/planner/tune/search.hpp"
#include "weft/runtime/device.hpp"

namespace weft::detail {

/// The memory that one step runs on.
struct StepBuffers {
  std::vector<void*> operands;
  void* workspace = nullptr;
};

class Scratch {
 public:
  Scratch(const CaptureStream& side, const Allocator& allocator) : side_(side), allocator_(allocator) {}

  const CaptureStream& side() const { return side_; }

  /// Buffers for each step, with undefined contents. They hold until the next call, which reuses the memory.
  std::vector<StepBuffers> lay_out(const std::vector<StepKernel>& steps) {
    std::size_t bytes = 0;
    for (const auto& [step, kernel] : steps) {
      bytes += room_for(*kernel);
      for (const ValueId id : step->operands) bytes += room_for(step->ir[id]);
    }
    if (bytes > capacity_) {
      release();
      memory_ = side_.borrow(allocator_, bytes);
      capacity_ = bytes;
    }
    char* next = static_cast<char*>(memory_.get());
    std::vector<StepBuffers> all;
    for (const auto& [step, kernel] : steps) {
      StepBuffers& buffers = all.emplace_back();
      for (const ValueId id : step->operands) {
        const Value& value = step->ir[id];
        buffers.operands.push_back(value.overwrites != none ? buffers.operands[step->operand_index(value.overwrites)]
                                                            : std::exchange(next, next + room_for(value)));
      }
      buffers.workspace = std::exchange(next, next + room_for(*kernel));
    }
    return all;
  }

  /// Repeats `pattern` over the memory of `value`.
  void fill(void* address, const Value& value, const std::vector<char>& pattern) const {
    const std::int64_t bytes = span_bytes(value);
    std::int64_t done = std::min(bytes, std::ssize(pattern));
    copy(address, pattern.data(), done);  // from pageable memory, so `pattern` has been read when this returns
    for (; done < bytes; done *= 2) copy(static_cast<char*>(address) + done, address, std::min(done, bytes - done));
  }

  /// With bytes that are NaN in every float type.
  void poison(void* address, std::size_t bytes) const {
    if (bytes > 0) check(cudaMemsetAsync(address, 0xff, bytes, side_.stream()), "clear scratch memory");
  }

  void copy(void* to, const void* from, std::size_t bytes) const {
    if (bytes > 0) check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, side_.stream()), "copy scratch memory");
  }

  void launch(const Kernel& kernel, const StepBuffers& buffers) const {
    kernel.launch({side_.handle(), side_.stream(), buffers.operands, buffers.workspace});
  }

 private:
  static std::int64_t room_for(const Value& value) {
    return value.overwrites != none ? 0 : round_up(span_bytes(value), workspace_alignment);
  }

  static std::int64_t room_for(const Kernel& kernel) { return round_up(kernel.workspace_size(), workspace_alignment); }

  void release() {
    memory_ = nullptr;
    capacity_ = 0;
  }

  const CaptureStream& side_;
  const Allocator& allocator_;
  DeviceMemory memory_;
  std::size_t capacity_ = 0;
};

}  // namespace weft::detail
