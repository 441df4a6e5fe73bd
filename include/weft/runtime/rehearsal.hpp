// Making sure of a kernel at compile time.
#pragma once

#include <deque>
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
  Stage(const std::vector<const Engine*>& engines, const Sidetrack& side, int device, const Allocator& allocator)
      : side_(side), device_(device), props_(allocate(allocator, prop_count * workspace_alignment)) {
    for (const Engine* engine : engines) engines_.push_back(&cast_.emplace_back(*engine, *this));
  }

  /// The given ones, whose kernels now come rehearsed, and which any thread may call.
  const std::vector<const Engine*>& engines() const { return engines_; }

 private:
  static constexpr std::size_t prop_count = 64;

  class Rehearsed final : public Engine {
   public:
    Rehearsed(const Engine& engine, Stage& stage) : engine_(engine), stage_(stage) {}

    std::string_view name() const override { return engine_.name(); }

    Offer offer(const Step& step) const override {
      const auto turn = stage_.take_turn();
      Offer offer = engine_.offer(step);
      for (Candidate& candidate : offer.candidates) {
        candidate.build = [this, build = std::move(candidate.build), count = step.operands.size()] {
          stage_.select_device();
          return stage_.rehearse(build(), count);
        };
      }
      return offer;
    }

    std::unique_ptr<Kernel> revive(std::string_view recipe, std::size_t operand_count) const override {
      stage_.select_device();
      return stage_.rehearse(engine_.revive(recipe, operand_count), operand_count);
    }

   private:
    const Engine& engine_;
    Stage& stage_;
  };

  void select_device() const { check(cudaSetDevice(device_), "select the GPU"); }

  std::unique_lock<std::mutex> take_turn() {
    select_device();
    return std::unique_lock(mutex_);
  }

  std::unique_ptr<Kernel> rehearse(std::unique_ptr<Kernel> kernel, std::size_t operand_count) {
    // Nothing runs, so these addresses only have to look right.
    std::vector<void*> addresses;
    for (std::size_t index = 1; index <= operand_count; ++index) {
      addresses.push_back(static_cast<char*>(props_.get()) + index % prop_count * workspace_alignment);
    }
    const auto turn = take_turn();
    capture(side_.stream(), [&] { kernel->launch({side_.handle(), side_.stream(), addresses, props_.get()}); });
    return kernel;
  }

  const Sidetrack& side_;
  int device_;
  DeviceMemory props_;
  std::mutex mutex_;  // for offers, the handle and the stream
  std::deque<Rehearsed> cast_;
  std::vector<const Engine*> engines_;
};

}  // namespace weft::detail
