// Making sure of a kernel at compile time.
#pragma once

#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "weft/runtime/capture.hpp"
#include "weft/runtime/device.hpp"

namespace weft::detail {

/// Launches kernels into a capture that is thrown away. Libraries load their code at the first launch, which must not
/// be the caller's, and some refuse a launch only then, when the planner can still take another candidate.
class Stage {
 public:
  Stage(const Sidetrack& side, int device, const Allocator& allocator)
      : side_(side), device_(device), props_(allocate(allocator, prop_count * workspace_alignment)) {}

  /// Any thread may call this.
  std::unique_ptr<Kernel> build(const Candidate& candidate, std::size_t operand_count) {
    check(cudaSetDevice(device_), "select the GPU");
    std::unique_ptr<Kernel> kernel = candidate.build();
    // Nothing runs, so these addresses only have to look right.
    std::vector<void*> addresses;
    for (std::size_t index = 1; index <= operand_count; ++index) {
      addresses.push_back(static_cast<char*>(props_.get()) + index % prop_count * workspace_alignment);
    }
    const std::scoped_lock lock(mutex_);
    capture(side_.stream(), [&] { kernel->launch({side_.handle(), side_.stream(), addresses, props_.get()}); });
    return kernel;
  }

 private:
  static constexpr std::size_t prop_count = 64;

  const Sidetrack& side_;
  int device_;
  DeviceMemory props_;
  std::mutex mutex_;  // for the handle and the stream
};

/// An engine whose candidates are built on a stage.
class Rehearsed final : public Engine {
 public:
  Rehearsed(const Engine& engine, Stage& stage) : engine_(engine), stage_(stage) {}

  std::string_view name() const override { return engine_.name(); }

  Offer offer(const Step& step) const override {
    Offer offer = engine_.offer(step);
    for (Candidate& candidate : offer.candidates) {
      candidate.build = [this, bare = candidate, count = step.operands.size()] { return stage_.build(bare, count); };
    }
    return offer;
  }

 private:
  const Engine& engine_;
  Stage& stage_;
};

}  // namespace weft::detail
