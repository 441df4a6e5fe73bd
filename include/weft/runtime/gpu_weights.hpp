// What a `Weights` does on its GPU.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "weft/engines/jit/engine.hpp"
#include "weft/runtime/copy_kernel.hpp"
#include "weft/runtime/device.hpp"
#include "weft/runtime/launch.hpp"
#include "weft/runtime/refresh.hpp"

namespace weft::detail {

inline bool is_on_device(const void* address, int device) {
  cudaPointerAttributes where{};
  check(cudaPointerGetAttributes(&where, address), "look up an address");
  return where.type == cudaMemoryTypeDevice && where.device == device;
}

/// For the GPU that is current when it is made.
class GpuWeightDevice final : public WeightDevice {
 public:
  GpuWeightDevice(Allocator allocator, const Cache& cache) : allocator_(std::move(allocator)), cache_(cache) {
    require_whole(allocator_);
  }

  std::shared_ptr<void> allocate(std::size_t bytes) override {
    const DeviceScope scope(gpu_.ordinal);
    return detail::allocate(allocator_, bytes);
  }

  void in_order(cudaStream_t stream, const std::function<void()>& work) override {
    const DeviceScope scope(gpu_.ordinal);
    // A replay would miss what later plans derive, and could find a weight moved.
    if (is_capturing(stream)) fail(ErrorCode::invalid_argument, "a change to weights cannot be captured");
    check(cudaStreamWaitEvent(stream, last_.get()), "order the changes to weights");
    try {
      work();
      // Plans take their constants as written, and so a library's kernel may read them before the last kernel has
      // ended.
      if (std::exchange(has_launched_, false)) enqueue_barrier(spare().get(), stream);
    } catch (...) {
      cudaEventRecord(last_.get(), stream);
      throw;
    }
    check(cudaEventRecord(last_.get(), stream), "mark the end of a change to weights");
  }

  void finish() override { check(cudaEventSynchronize(last_.get()), "write weights"); }

  std::shared_ptr<Refresh> refresh_for(std::vector<Follower> followers) override {
    const DeviceScope scope(gpu_.ordinal);
    if (followers.empty()) return std::make_shared<WeightBarrier>(spare());
    if (!fingerprinter_) fingerprinter_ = load(fingerprint_program());
    return std::make_shared<ConditionalRefresh>(std::move(followers), fingerprinter_, allocator_);
  }

  std::shared_ptr<void> temporary(std::size_t bytes, cudaStream_t stream) override {
    if (bytes == 0) return nullptr;
    void* address = nullptr;
    check(cudaMallocAsync(&address, bytes, stream), text("allocate ", bytes, " bytes"));
    return {address, [stream](void* owned) { cudaFreeAsync(owned, stream); }};
  }

  void clear(void* target, std::size_t bytes, cudaStream_t stream) override {
    check(cudaMemsetAsync(target, 0, bytes, stream), "clear the constants");
  }

  void copy(void* target, const void* source, std::size_t bytes, cudaStream_t stream) override {
    check(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDefault, stream), "copy a weight");
  }

  void copy(const StridedCopy& wanted, cudaStream_t stream) override {
    if (!copier_) copier_ = load(copy_kernel_program(gpu_));
    StridedCopy staged = wanted;
    const std::shared_ptr<void> stage = temporary(can_read(wanted) ? 0 : wanted.source_bytes, stream);
    if (stage) {
      copy(stage.get(), wanted.source, wanted.source_bytes, stream);
      staged.source = stage.get();
    }
    has_launched_ = true;
    launch_copy_kernel(*copier_, staged, stream);
  }

  void launch(const Call& call, const Bases& bases, cudaStream_t stream) override {
    has_launched_ = true;
    if (call.engine != "cudnn") return launch_call(call, bases, nullptr, stream);
    if (!own_) own_.emplace();
    const auto leave_stream = [home = own_->stream()](cudnnHandle_t handle) { cudnnSetStream(handle, home); };
    const std::unique_ptr<cudnnContext, decltype(leave_stream)> lent(own_->handle(), leave_stream);
    set_stream(lent.get(), stream);
    launch_call(call, bases, lent.get(), stream);
  }

 private:
  bool can_read(const StridedCopy& wanted) const {
    return is_on_device(wanted.source, gpu_.ordinal) &&
           reinterpret_cast<std::uintptr_t>(wanted.source) % wanted.element_bytes == 0;
  }

  std::unique_ptr<Kernel> load(const jit::Program& program) const {
    jit::Binary binary = jit::compiled(program, gpu_.architecture, Store::of(cache_));
    return std::make_unique<jit::JitKernel>(std::move(binary), gpu_.architecture);
  }

  const DeviceMemory& spare() {
    if (!spare_) spare_ = detail::allocate({}, 1);
    return spare_;
  }

  Gpu gpu_ = current_gpu();
  Allocator allocator_;
  Cache cache_;
  Event last_ = create_event(cudaEventDisableTiming);
  bool has_launched_ = false;
  DeviceMemory spare_;  // for barriers
  std::unique_ptr<Kernel> copier_;
  std::shared_ptr<const Kernel> fingerprinter_;
  std::optional<OwnHandle> own_;
};

}  // namespace weft::detail
