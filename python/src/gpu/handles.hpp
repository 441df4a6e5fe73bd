// cuDNN handles for Python's calls, and the guards under which those calls are made.
#pragma once

#include <cudnn.h>

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "weft/engines/beside_capture.hpp"
#include "weft/runtime/capture.hpp"
#include "weft/runtime/device.hpp"

namespace weft::python {

/// Python knows a stream as an integer.
inline cudaStream_t stream_numbered(std::uintptr_t number) { return reinterpret_cast<cudaStream_t>(number); }

/// Makes a GPU the current one for as long as it lives, at no cost if it is already.
class OnDevice {
 public:
  explicit OnDevice(int device) {
    if (detail::current_device() != device) scope_.emplace(device);
  }

 private:
  std::optional<detail::DeviceScope> scope_;
};

using detail::BesideCapture;

/// What a `weft.Handle` holds. A cuDNN handle serves one GPU and one thread at a time, so there are as many as calls
/// have needed at once. None is made until then.
class HandlePool {
  using Handle = detail::Owned<cudnnHandle_t, cudnnDestroy>;

 public:
  /// For calls that name none. It is never destroyed, since CUDA may be gone by then.
  static HandlePool& shared() {
    static auto& pool = *new HandlePool;
    return pool;
  }

  /// A handle of `device`, which must be current, that is set to `stream`.
  class Lease {
   public:
    Lease(HandlePool& pool, int device, cudaStream_t stream)
        : pool_(pool), device_(device), handle_(pool.take(device)) {
      if (detail::stream_of(get()) == stream) return;
      const BesideCapture guard;
      detail::set_stream(get(), stream);
    }
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease() {
      const std::scoped_lock lock(pool_.mutex_);
      pool_.idle_[device_].push_back(std::move(handle_));
    }

    cudnnHandle_t get() const { return handle_.get(); }

   private:
    HandlePool& pool_;
    int device_;
    Handle handle_;
  };

 private:
  Handle take(int device) {
    {
      const std::scoped_lock lock(mutex_);
      if (std::vector<Handle>& idle = idle_[device]; !idle.empty()) {
        Handle handle = std::move(idle.back());
        idle.pop_back();
        return handle;
      }
    }
    const BesideCapture guard;
    cudnnHandle_t handle = nullptr;
    if (const cudnnStatus_t status = cudnnCreate(&handle); status != CUDNN_STATUS_SUCCESS) {
      detail::fail(ErrorCode::backend, "cuDNN failed to create a handle: ", cudnnGetErrorString(status));
    }
    return Handle(handle);
  }

  std::mutex mutex_;
  std::map<int, std::vector<Handle>> idle_;  // by GPU
};

}  // namespace weft::python
