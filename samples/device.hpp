// What the samples need to run a graph on the GPU, or on the reference where there is none.
#pragma once

#include <cstddef>
#include <iostream>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include <weft/weft.hpp>

#include "host.hpp"

namespace sample {

#ifndef WEFT_NO_CUDA

inline void check_cuda(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

using Handle = std::unique_ptr<cudnnContext, decltype(&cudnnDestroy)>;

inline Handle create_handle() {
  cudnnHandle_t handle = nullptr;
  const cudnnStatus_t status = cudnnCreate(&handle);
  if (status != CUDNN_STATUS_SUCCESS) throw std::runtime_error(cudnnGetErrorString(status));
  return {handle, cudnnDestroy};
}

class DeviceBuffer {
 public:
  explicit DeviceBuffer(std::size_t size) : size_(size) {
    void* address = nullptr;
    check_cuda(cudaMalloc(&address, size));
    memory_.reset(address);
  }

  explicit DeviceBuffer(const Bytes& bytes) : DeviceBuffer(bytes.size()) { upload(bytes); }

  void* data() const { return memory_.get(); }

  void upload(const Bytes& bytes) const { check_cuda(cudaMemcpy(data(), bytes.data(), size_, cudaMemcpyHostToDevice)); }

  /// Waits for the work on the default stream, which is a new handle's.
  Bytes download() const {
    Bytes bytes(size_);
    check_cuda(cudaMemcpy(bytes.data(), data(), size_, cudaMemcpyDeviceToHost));
    return bytes;
  }

 private:
  std::unique_ptr<void, decltype(&cudaFree)> memory_{nullptr, cudaFree};
  std::size_t size_;
};

/// Redraws one line. It leaves the cursor at the start, so the line is gone once `done` reaches `total`.
inline void show_progress(const weft::Progress& progress) {
  constexpr std::size_t width = 40;
  std::cerr << "\033[K";
  if (progress.done >= progress.total) return;
  const std::size_t filled = width * progress.done / progress.total;
  std::cerr << "Tuning [" << std::string(filled, '#') << std::string(width - filled, ' ') << "] " << progress.done
            << '/' << progress.total << '\r';
}

/// Compiles the graph, prints its plan, and runs it once.
inline void run_on_gpu(const weft::Graph& graph, Data& data, const weft::CompileOptions& options = {}) {
  const Handle handle = create_handle();
  const weft::Plan plan = weft::compile(graph, handle.get(), options);
  std::cout << plan << '\n';

  std::vector<DeviceBuffer> buffers;
  weft::VariantPack pack;
  for (const Array& array : data.arrays) pack.set(array.tensor(), buffers.emplace_back(array.to_bytes()).data());
  const DeviceBuffer workspace(plan.workspace_size());
  plan.execute(handle.get(), pack, workspace.data());
  for (std::size_t i = 0; i < buffers.size(); ++i) data.arrays[i].assign(buffers[i].download());
}

#endif

/// Runs the graph, and leaves its results in `data`.
inline void run(const weft::Graph& graph, Data& data) {
#ifndef WEFT_NO_CUDA
  if (weft::has_gpu()) return run_on_gpu(graph, data);
#endif
  std::cout << "There is no GPU, so this runs on the CPU reference.\n" << graph << '\n';
  run_on_reference(graph, data);
}

}  // namespace sample
