// Building on handles of the layer's own leaves the caller's stream alone, even while that is captured.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "weft/engines/beside_capture.hpp"
#include "weft/runtime/device.hpp"

namespace weft::frontend {

/// A handle for the current GPU, which no other thread has meanwhile.
class BuildHandle {
 public:
  BuildHandle() {
    const std::lock_guard lock(pool().mutex);
    std::vector<Handle>& idle = pool().idle[device_];
    if (idle.empty()) idle.push_back(std::make_unique<detail::OwnHandle>());
    handle_ = std::move(idle.back());
    idle.pop_back();
  }

  BuildHandle(const BuildHandle&) = delete;
  BuildHandle& operator=(const BuildHandle&) = delete;

  ~BuildHandle() {
    const std::lock_guard lock(pool().mutex);
    pool().idle[device_].push_back(std::move(handle_));
  }

  cudnnHandle_t get() const { return handle_->handle(); }

 private:
  using Handle = std::unique_ptr<detail::OwnHandle>;

  struct Pool {
    std::mutex mutex;
    std::map<int, std::vector<Handle>> idle;
  };

  /// It is never destroyed, since CUDA may be gone by then.
  static Pool& pool() {
    static Pool& shared = *new Pool;
    return shared;
  }

  int device_ = detail::current_device();
  detail::BesideCapture beside_capture_;
  Handle handle_;
};

}  // namespace weft::frontend
