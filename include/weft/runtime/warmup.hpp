// Making sure of a kernel at compile time.
#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "weft/engines/beside_capture.hpp"
#include "weft/runtime/capture.hpp"
#include "weft/runtime/device.hpp"
#include "weft/runtime/early_start.hpp"

namespace weft::detail {

/// Launches kernels into a capture that is thrown away. Libraries load their code at the first launch, which must not
/// be the caller's, and some refuse a launch only then, when the planner can still take another candidate.
class Warmup {
 public:
  Warmup(const std::vector<const Engine*>& engines, const CaptureStream& side, int device, const Allocator& allocator)
      : side_(side), device_(device), placeholder_(allocate(allocator, placeholder_count * workspace_alignment)) {
    for (const Engine* engine : engines) engines_.push_back(&wrappers_.emplace_back(*engine, *this));
  }

  /// The given ones, whose kernels now come warmed up, and which any thread may call.
  const std::vector<const Engine*>& engines() const { return engines_; }

  /// Keeps other threads off the handle and its stream.
  std::unique_lock<std::mutex> lock() {
    prepare_thread();
    return std::unique_lock(mutex_);
  }

  /// For the kernel of a step with fixed sizes.
  bool may_start_early(const Kernel& kernel, std::size_t operand_count) {
    const auto turn = lock();
    return detail::may_start_early(side_.stream(), [&] { launch_on_placeholders(kernel, operand_count, {}); });
  }

 private:
  static constexpr std::size_t placeholder_count = 64;

  class WarmEngine final : public Engine {
   public:
    WarmEngine(const Engine& engine, Warmup& warmup) : engine_(engine), warmup_(warmup) {}

    std::string_view name() const override { return engine_.name(); }
    bool is_library() const override { return engine_.is_library(); }
    bool compiles(std::string_view label) const override { return engine_.compiles(label); }
    bool takes_chains() const override { return engine_.takes_chains(); }

    Offer offer(const Step& step) const override {
      const auto turn = warmup_.lock();
      Offer offer = engine_.offer(step);
      for (Candidate& candidate : offer.candidates) {
        candidate.build = [this, build = std::move(candidate.build), count = step.operands.size(),
                           most = step.symbols().most()] {
          warmup_.prepare_thread();
          return warmup_.warm_up(build(), count, most);
        };
      }
      return offer;
    }

    std::unique_ptr<Kernel> revive(std::string_view recipe, std::size_t operand_count) const override {
      warmup_.prepare_thread();
      return warmup_.warm_up(engine_.revive(recipe, operand_count), operand_count);
    }

   private:
    const Engine& engine_;
    Warmup& warmup_;
  };

  /// A capture in the global mode binds every thread. The caller's gets its mode back from `beside_capture_`, and the
  /// others are the planner's own.
  void prepare_thread() const {
    exchange_capture_mode(cudaStreamCaptureModeRelaxed);
    check(cudaSetDevice(device_), "select the GPU");
  }

  /// Nothing runs, so the addresses only have to look right.
  void launch_on_placeholders(const Kernel& kernel, std::size_t operand_count, const Dims& sizes) const {
    std::vector<void*> addresses;
    for (std::size_t index = 1; index <= operand_count; ++index) {
      addresses.push_back(static_cast<char*>(placeholder_.get()) + index % placeholder_count * workspace_alignment);
    }
    kernel.launch({side_.handle(), side_.stream(), addresses, placeholder_.get(), {sizes}});
  }

  std::unique_ptr<Kernel> warm_up(std::unique_ptr<Kernel> kernel, std::size_t operand_count, const Dims& most = {}) {
    std::vector<Dims> samples = kernel->sample_sizes();
    samples.push_back(most);
    const auto turn = lock();
    capture(side_.stream(), [&] {
      for (const Dims& sizes : samples) launch_on_placeholders(*kernel, operand_count, sizes);
    });
    return kernel;
  }

  BesideCapture beside_capture_;
  const CaptureStream& side_;
  int device_;
  DeviceMemory placeholder_;
  std::mutex mutex_;  // for offers, the handle and the stream
  std::deque<WarmEngine> wrappers_;
  std::vector<const Engine*> engines_;
};

}  // namespace weft::detail
