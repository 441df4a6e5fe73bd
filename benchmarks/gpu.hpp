// What the C++ benchmarks share: checked calls, device memory, a stream with its handle, and random data.
#pragma once

#include <cuda_runtime_api.h>
#include <cudnn.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <random>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

namespace benchmark {

inline void check(cudaError_t status, const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
  if (status == cudaSuccess) return;
  throw std::runtime_error(std::string(file) + ':' + std::to_string(line) + ": " + cudaGetErrorString(status));
}

inline void check(cudnnStatus_t status, const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  throw std::runtime_error(std::string(file) + ':' + std::to_string(line) + ": " + cudnnGetErrorString(status));
}

template <auto Destroy>
struct Destroyer {
  void operator()(auto* handle) const { Destroy(handle); }
};

template <class Handle, auto Destroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<Destroy>>;

/// Owns what `create(&handle, arguments...)` makes.
template <auto Destroy, class Status, class Handle, class... Parameters>
Owned<Handle, Destroy> make(Status (*create)(Handle*, Parameters...), std::type_identity_t<Parameters>... arguments) {
  Handle handle = nullptr;
  check(create(&handle, arguments...));
  return Owned<Handle, Destroy>(handle);
}

using DeviceMemory = Owned<void*, cudaFree>;

inline DeviceMemory allocate(std::size_t bytes) {
  void* memory = nullptr;
  check(cudaMalloc(&memory, std::max<std::size_t>(bytes, 1)));
  return DeviceMemory(memory);
}

template <class T>
DeviceMemory upload(const std::vector<T>& values) {
  DeviceMemory memory = allocate(values.size() * sizeof(T));
  check(cudaMemcpy(memory.get(), values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice));
  check(cudaDeviceSynchronize());
  return memory;
}

/// The bits of f16 values of either sign, with magnitudes from 1/8 to 2.
inline std::vector<std::uint16_t> random_halves(std::size_t count, std::mt19937_64& random) {
  std::vector<std::uint16_t> halves(count);
  std::uint64_t bits = 0;
  for (std::size_t i = 0; i < count; ++i) {
    bits = i % 4 == 0 ? random() : bits >> 16;
    halves[i] = static_cast<std::uint16_t>((bits & 0x8fff) | 0x3000);
  }
  return halves;
}

inline double median(std::vector<double> samples) {
  std::sort(samples.begin(), samples.end());
  return samples[samples.size() / 2];
}

/// A stream, and a cuDNN handle on it.
class Queue {
 public:
  Queue() { check(cudnnSetStream(handle(), stream())); }

  cudaStream_t stream() const { return stream_.get(); }
  cudnnHandle_t handle() const { return handle_.get(); }
  void finish() const { check(cudaStreamSynchronize(stream())); }

 private:
  Owned<cudaStream_t, cudaStreamDestroy> stream_ = make<cudaStreamDestroy>(cudaStreamCreate);
  Owned<cudnnHandle_t, cudnnDestroy> handle_ = make<cudnnDestroy>(cudnnCreate);
};

/// Ten calls in a CUDA graph.
class Replay {
 public:
  static constexpr int calls = 10;

  Replay(cudaStream_t stream, const auto& call) : stream_(stream) {
    cudaGraph_t captured = nullptr;
    check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
    for (int i = 0; i < calls; ++i) call();
    check(cudaStreamEndCapture(stream, &captured));
    const Owned<cudaGraph_t, cudaGraphDestroy> graph(captured);
    executable_ = make<cudaGraphExecDestroy>(cudaGraphInstantiateWithFlags, graph.get(), 0);
  }

  /// For one call, in one replay.
  double seconds() const {
    check(cudaEventRecord(start_.get(), stream_));
    check(cudaGraphLaunch(executable_.get(), stream_));
    check(cudaEventRecord(stop_.get(), stream_));
    check(cudaEventSynchronize(stop_.get()));
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, start_.get(), stop_.get()));
    return milliseconds / 1e3 / calls;
  }

 private:
  using Event = Owned<cudaEvent_t, cudaEventDestroy>;

  cudaStream_t stream_;
  Owned<cudaGraphExec_t, cudaGraphExecDestroy> executable_;
  Event start_ = make<cudaEventDestroy>(cudaEventCreateWithFlags, cudaEventDefault);
  Event stop_ = make<cudaEventDestroy>(cudaEventCreateWithFlags, cudaEventDefault);
};

/// Device memory that a launch writes.
struct Written {
  void* address;
  std::size_t bytes;
};

/// Calls `launch`, of a bound plan, three times. Before each, `renew` changes the inputs and `written` is poisoned, so
/// that a kernel which reads too early does not find the right values of the last launch. After each, `judge` throws
/// unless the results are right.
void check_launches(const Queue& queue, const std::vector<Written>& written, const auto& renew, const auto& launch,
                    const auto& judge) {
  for (int round = 0; round < 3; ++round) {
    renew();
    check(cudaDeviceSynchronize());
    for (const Written& each : written) check(cudaMemsetAsync(each.address, 0xff, each.bytes, queue.stream()));
    launch();
    queue.finish();
    judge();
  }
}

inline void print_machine() {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, 0));
  std::printf("%s, cuDNN %zu\n", properties.name, cudnnGetVersion());
}

}  // namespace benchmark
