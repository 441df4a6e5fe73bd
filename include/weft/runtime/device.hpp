// The GPU, its memory, and the caller's handle.
#pragma once

#include <cudnn.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>

#include "weft/engines/cuda.hpp"
#include "weft/engines/engine.hpp"
#include "weft/runtime/options.hpp"

namespace weft::detail {

/// Says which part of the set-up is missing, if `status` comes of that.
inline void require_device(cudaError_t status) {
  if (status != cudaErrorNoDevice && status != cudaErrorInsufficientDriver && status != cudaErrorStubLibrary) return;
  cudaGetLastError();
  fail(ErrorCode::unsupported,
       status == cudaErrorNoDevice ? "there is no GPU" : "the NVIDIA driver is missing or too old", ": ",
       cudaGetErrorString(status));
}

inline void require_recent(const Gpu& gpu) {
  if (gpu.architecture >= 80) return;
  fail(ErrorCode::unsupported, "the GPU is too old: ", gpu.name, " is sm_", gpu.architecture, ", and Weft needs sm_80");
}

/// The library that a program finds as it starts need not be the one that it was built with.
inline void require_recent_cudnn(std::size_t version) {
  constexpr std::size_t oldest = 91400;
  if (version >= oldest) return;
  fail(ErrorCode::unsupported, "cuDNN is too old: ", dotted_version(version), " is loaded, and Weft needs ",
       dotted_version(oldest));
}

inline int current_device() {
  int ordinal = 0;
  const cudaError_t status = cudaGetDevice(&ordinal);
  require_device(status);
  check(status, "find the current GPU");
  return ordinal;
}

inline Gpu current_gpu() {
  const int ordinal = current_device();
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, ordinal), "describe the GPU");
  Gpu gpu{.ordinal = ordinal,
          .name = properties.name,
          .architecture = 10 * properties.major + properties.minor,
          .multiprocessors = properties.multiProcessorCount,
          .shared_memory_per_block = properties.sharedMemPerBlockOptin,
          .l2_bytes = static_cast<std::size_t>(properties.l2CacheSize)};
  require_recent(gpu);
  return gpu;
}

inline void require_whole(const Allocator& allocator) {
  if (static_cast<bool>(allocator.allocate) == static_cast<bool>(allocator.deallocate)) return;
  fail(ErrorCode::invalid_argument, "the allocator needs both allocate and deallocate");
}

/// Null for no bytes.
using DeviceMemory = std::shared_ptr<void>;

inline DeviceMemory allocate(const Allocator& allocator, std::size_t bytes) {
  if (bytes == 0) return nullptr;
  if (!allocator.allocate) {
    void* address = nullptr;
    check(cudaMalloc(&address, bytes), text("allocate ", bytes, " bytes"));
    return {address, cudaFree};
  }
  void* address = allocator.allocate(bytes);
  if (address == nullptr) fail(ErrorCode::backend, "the allocator has no ", bytes, " bytes");
  DeviceMemory memory(address, [deallocate = allocator.deallocate, bytes](void* owned) { deallocate(owned, bytes); });
  if (reinterpret_cast<std::uintptr_t>(address) % workspace_alignment != 0) {
    fail(ErrorCode::invalid_argument, "the allocator's memory is not aligned to ", workspace_alignment, " bytes");
  }
  return memory;
}

inline cudaStream_t stream_of(cudnnHandle_t handle) {
  cudaStream_t stream = nullptr;
  if (handle == nullptr || cudnnGetStream(handle, &stream) != CUDNN_STATUS_SUCCESS) {
    fail(ErrorCode::invalid_argument, "the cuDNN handle is not valid");
  }
  return stream;
}

/// Makes a GPU the thread's current one for as long as it lives.
class DeviceScope {
 public:
  explicit DeviceScope(int ordinal) { check(cudaSetDevice(ordinal), "select the GPU"); }
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope() { cudaSetDevice(previous_); }

 private:
  int previous_ = current_device();
};

inline void set_stream(cudnnHandle_t handle, cudaStream_t stream) {
  if (const cudnnStatus_t status = cudnnSetStream(handle, stream); status != CUDNN_STATUS_SUCCESS) {
    fail(ErrorCode::backend, "cuDNN failed to change the handle's stream: ", cudnnGetErrorString(status));
  }
}

/// A handle for the current GPU, on a stream of its own.
class OwnHandle {
 public:
  OwnHandle() {
    cudnnHandle_t handle = nullptr;
    if (const cudnnStatus_t status = cudnnCreate(&handle); status != CUDNN_STATUS_SUCCESS) {
      fail(ErrorCode::backend, "cuDNN failed to create a handle: ", cudnnGetErrorString(status));
    }
    handle_.reset(handle);
    set_stream(handle, stream());
  }

  cudnnHandle_t handle() const { return handle_.get(); }
  cudaStream_t stream() const { return stream_.get(); }

 private:
  Stream stream_ = create_stream();
  Owned<cudnnHandle_t, cudnnDestroy> handle_;
};

/// Sets the caller's handle to a stream of our own for as long as it lives. The caller's stream may be the default
/// one, which cannot be captured, or may be in the middle of a capture.
class CaptureStream {
 public:
  explicit CaptureStream(cudnnHandle_t handle) : handle_(handle), callers_(stream_of(handle)) {
    set_stream(handle, stream());
  }
  CaptureStream(const CaptureStream&) = delete;
  CaptureStream& operator=(const CaptureStream&) = delete;
  ~CaptureStream() { cudnnSetStream(handle_, callers_); }

  cudnnHandle_t handle() const { return handle_; }
  cudaStream_t stream() const { return stream_.get(); }

  /// Waiting for such a stream would spoil the capture. The default stream counts while one that waits for it captures.
  bool is_caller_capturing() const {
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    if (cudaStreamIsCapturing(callers_, &status) != cudaErrorStreamCaptureImplicit)
      return status != cudaStreamCaptureStatusNone;
    cudaGetLastError();
    return true;
  }

  void wait_for_caller() const {
    if (is_caller_capturing()) {
      fail(ErrorCode::invalid_argument,
           "the handle's stream is being captured, so constants and other data that it writes cannot be waited for");
    }
    check(cudaStreamSynchronize(callers_), "finish the work on the handle's stream");
  }

  void finish(std::string_view action) const { check(cudaStreamSynchronize(stream()), action); }

  /// Memory for work on this stream alone. An allocator may order its blocks by the caller's stream, so that stream's
  /// work ends before we have the memory, and ours ends before it goes back, even if something throws.
  /// While that stream is captured nothing can wait for it, so the memory is cudaMalloc's.
  DeviceMemory borrow(const Allocator& allocator, std::size_t bytes) const {
    const bool is_callers = allocator.allocate && !is_caller_capturing();
    DeviceMemory memory = is_callers ? allocate(allocator, bytes) : allocate({}, bytes);
    if (is_callers) wait_for_caller();
    void* address = memory.get();
    return {address, [memory = std::move(memory), stream = stream()](void*) { cudaStreamSynchronize(stream); }};
  }

 private:
  cudnnHandle_t handle_;
  cudaStream_t callers_;
  Stream stream_ = create_stream();
};

}  // namespace weft::detail
