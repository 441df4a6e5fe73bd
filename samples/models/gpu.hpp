// The device for a GPU: one stream, and a bound plan for each graph.
#pragma once

#include <cstddef>
#include <cstring>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>

#include <weft/weft.hpp>

#include "device.hpp"
#include "files.hpp"

namespace models {

#ifndef WEFT_NO_CUDA

inline void check(cudaError_t status) {
  if (status != cudaSuccess) fail("CUDA: ", cudaGetErrorString(status));
}

inline void check(cudnnStatus_t status) {
  if (status != CUDNN_STATUS_SUCCESS) fail("cuDNN: ", cudnnGetErrorString(status));
}

/// Owns what a C function creates through its first argument.
template <class Object, class Status, class... Flags>
std::shared_ptr<Object> create(Status (*make)(Object**, Flags...), Status (*destroy)(Object*),
                               std::type_identity_t<Flags>... flags) {
  Object* object = nullptr;
  check(make(&object, flags...));
  return {object, destroy};
}

class Gpu final : public Device {
 public:
  explicit Gpu(weft::Effort effort) : effort_(effort) { check(cudnnSetStream(handle_.get(), stream_.get())); }

  std::string description() const override {
    int ordinal = 0;
    cudaDeviceProp properties{};
    check(cudaGetDevice(&ordinal));
    check(cudaGetDeviceProperties(&properties, ordinal));
    return properties.name + (", with cuDNN " + std::to_string(cudnnGetVersion()));
  }

  bool is_gpu() const override { return true; }

  Buffer allocate(std::size_t bytes, bool is_for_host) override {
    if (bytes == 0) return nullptr;
    if (is_for_host) {
      Buffer pinned = create<void, cudaError_t, std::size_t>(cudaMallocHost, cudaFreeHost, bytes);
      std::memset(pinned.get(), 0, bytes);
      return pinned;
    }
    Buffer buffer = create<void, cudaError_t, std::size_t>(cudaMalloc, cudaFree, bytes);
    check(cudaMemsetAsync(buffer.get(), 0, bytes, stream_.get()));
    return buffer;
  }

  void copy(void* target, const void* source, std::size_t bytes) override {
    check(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDefault, stream_.get()));
  }

  Event record() override {
    const auto event = create(cudaEventCreateWithFlags, cudaEventDestroy, cudaEventDisableTiming);
    check(cudaEventRecord(event.get(), stream_.get()));
    return {[event] { check(cudaEventSynchronize(event.get())); }};
  }

  std::unique_ptr<Weights> create_weights() override { return std::make_unique<GpuWeights>(*this); }

 private:
  class Run final : public Program {
   public:
    Run(Gpu& gpu, weft::Plan plan, Buffers buffers)
        : gpu_(gpu),
          plan_(std::move(plan)),
          buffers_(std::move(buffers)),
          workspace_(gpu.allocate(plan_.workspace_size(), false)),
          bound_(plan_.bind(gpu.handle_.get(), pack_of(buffers_), workspace_.get())) {}

    // The plan's kernels and memory must outlast its runs.
    ~Run() override { cudaStreamSynchronize(gpu_.stream_.get()); }

    void launch(const weft::Sizes& sizes) override { bound_.launch(sizes); }

    std::string profile(const weft::Sizes& sizes) override {
      return to_string(plan_.at(sizes).profile(gpu_.handle_.get(), pack_of(buffers_), workspace_.get()));
    }

   private:
    Gpu& gpu_;
    weft::Plan plan_;
    Buffers buffers_;
    Buffer workspace_;
    weft::BoundPlan bound_;
  };

  class GpuWeights final : public Weights {
   public:
    explicit GpuWeights(Gpu& gpu) : gpu_(gpu) {}

    bool has(const std::string& name) const override { return weights_.contains(name); }
    void set(const weft::Tensor& input, const void* values) override { weights_.set(input, values); }

    std::unique_ptr<Program> bind(weft::Graph graph, Buffers variables) const override {
      weft::Plan plan = weft::compile(graph, gpu_.handle_.get(), {.effort = gpu_.effort_, .constants = weights_});
      return std::make_unique<Run>(gpu_, std::move(plan), std::move(variables));
    }

   private:
    Gpu& gpu_;
    weft::Weights weights_{weft::WeightsOptions{.frozen = true}};  // so that batch norms are folded
  };

  weft::Effort effort_;
  std::shared_ptr<CUstream_st> stream_ = create(cudaStreamCreateWithFlags, cudaStreamDestroy, cudaStreamNonBlocking);
  std::shared_ptr<cudnnContext> handle_ = create(cudnnCreate, cudnnDestroy);
};

#endif

/// The GPU, or the reference where there is none.
inline std::unique_ptr<Device> open_device([[maybe_unused]] bool tunes = false) {
#ifndef WEFT_NO_CUDA
  if (weft::has_gpu()) return std::make_unique<Gpu>(tunes ? weft::Effort::tuned : weft::Effort::quick);
#endif
  return std::make_unique<Reference>();
}

}  // namespace models
