// What the engines and the runtime share: checked CUDA calls, owned handles, and the description of a GPU.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>

#include "weft/core/error.hpp"

namespace weft::detail {

inline void check(cudaError_t status, std::string_view action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // the exception reports it, so the caller's next check must not find it again
  fail(ErrorCode::backend, "CUDA failed to ", action, ": ", cudaGetErrorString(status));
}

template <auto Destroy>
struct Destroyer {
  template <class T>
  void operator()(T* handle) const noexcept {
    Destroy(handle);
  }
};

/// Owns a handle of a C API, as in `Owned<cudaEvent_t, cudaEventDestroy>`.
template <class Handle, auto Destroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<Destroy>>;

using Stream = Owned<cudaStream_t, cudaStreamDestroy>;

/// It does not wait for the default stream.
inline Stream create_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream");
  return Stream(stream);
}

using Event = Owned<cudaEvent_t, cudaEventDestroy>;

inline Event create_event(unsigned flags = cudaEventDefault) {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, flags), "create an event");
  return Event(event);
}

/// As in "13.0", from `cudaRuntimeGetVersion` or `cudaDriverGetVersion`.
inline std::string cuda_version(cudaError_t (*get)(int*)) {
  int version = 0;
  check(get(&version), "tell its version");
  return text(version / 1000, '.', version / 10 % 100);
}

/// cuDNN and cuBLASLt give 9.19.0 as 91900.
inline std::string dotted_version(std::size_t version) {
  return text(version / 10000, '.', version / 100 % 100, '.', version % 100);
}

/// The GPU that a plan is made for.
struct Gpu {
  int ordinal = 0;
  std::string name = {};
  int architecture = 0;  ///< 90 for sm_90.
  int multiprocessors = 0;
  std::size_t shared_memory_per_block = 0;  ///< The most that a kernel can opt in to.
  std::size_t l2_bytes = 0;
};

}  // namespace weft::detail
