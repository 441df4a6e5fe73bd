// A kernel of the caller's own as a custom op: silu(gate) * up, in f32.
#pragma once

#ifdef WEFT_SAMPLE_NCCL
#include <nvrtc.h>
#endif

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include <weft/weft.hpp>

#include "../device.hpp"

namespace sample {

/// Without `enqueue` it serves only the reference.
inline weft::CustomOp swiglu_op(std::function<void(const weft::CustomCall&)> enqueue = {}) {
  const auto infer = [](const std::vector<weft::TensorType>& inputs) {
    if (inputs.size() != 2 || inputs[0] != inputs[1] || inputs[0].data_type != weft::f32) {
      throw std::invalid_argument("it takes two f32 tensors with the same dims");
    }
    return weft::CustomResults{.results = {inputs[0]}};
  };
  const auto host = [](const weft::CustomCall& call) {
    const auto* gate = static_cast<const float*>(call.inputs[0].data);
    const auto* up = static_cast<const float*>(call.inputs[1].data);
    auto* out = static_cast<float*>(call.results[0].data);
    const std::int64_t count = call.results[0].elements();
    for (std::int64_t i = 0; i < count; ++i) out[i] = gate[i] / (1 + std::exp(-gate[i])) * up[i];
  };
  return weft::CustomOp(
      {.name = "swiglu", .infer = infer, .enqueue = std::move(enqueue), .host = host, .runs_padded = true});
}

#ifdef WEFT_SAMPLE_NCCL

/// The op's `enqueue`, for the current GPU. NVRTC compiles the kernel, so that the samples need no nvcc.
class SwigluKernel {
 public:
  SwigluKernel() {
    int device = 0;
    cudaDeviceProp gpu{};
    check_cuda(cudaGetDevice(&device));
    check_cuda(cudaGetDeviceProperties(&gpu, device));
    const std::string cubin = cubin_for(10 * gpu.major + gpu.minor);
    cudaLibrary_t library = nullptr;
    check_cuda(cudaLibraryLoadData(&library, cubin.data(), nullptr, nullptr, 0, nullptr, nullptr, 0));
    library_.reset(library, cudaLibraryUnload);
    check_cuda(cudaLibraryGetKernel(&kernel_, library, "swiglu"));
  }

  void operator()(const weft::CustomCall& call) const {
    constexpr unsigned threads = 256;
    void *gate = call.inputs[0].data, *up = call.inputs[1].data, *out = call.results[0].data;
    std::int64_t count = call.results[0].elements();
    if (count == 0) return;
    void* arguments[] = {&gate, &up, &out, &count};
    const auto blocks = static_cast<unsigned>((count + threads - 1) / threads);
    check_cuda(cudaLaunchKernel(static_cast<const void*>(kernel_), blocks, threads, arguments, 0, call.stream));
  }

  /// `architecture` is 90 for sm_90.
  static std::string cubin_for(int architecture) {
    constexpr const char* source = R"(
      extern "C" __global__ void swiglu(const float* gate, const float* up, float* out, long long count) {
        const long long i = blockIdx.x * static_cast<long long>(blockDim.x) + threadIdx.x;
        if (i < count) out[i] = gate[i] / (1 + expf(-gate[i])) * up[i];
      })";
    const auto check = [](nvrtcResult status) {
      if (status != NVRTC_SUCCESS) throw std::runtime_error(nvrtcGetErrorString(status));
    };
    nvrtcProgram program = nullptr;
    check(nvrtcCreateProgram(&program, source, "swiglu.cu", 0, nullptr, nullptr));
    const std::unique_ptr<nvrtcProgram, decltype(&nvrtcDestroyProgram)> owner(&program, nvrtcDestroyProgram);
    const std::string target = "-arch=sm_" + std::to_string(architecture);
    const char* options[] = {target.c_str()};
    check(nvrtcCompileProgram(program, 1, options));
    std::size_t size = 0;
    check(nvrtcGetCUBINSize(program, &size));
    std::string cubin(size, '\0');
    check(nvrtcGetCUBIN(program, cubin.data()));
    return cubin;
  }

 private:
  std::shared_ptr<CUlib_st> library_;
  cudaKernel_t kernel_ = nullptr;
};

#endif

}  // namespace sample
