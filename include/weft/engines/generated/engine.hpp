// The engine that writes its kernels and compiles them with NVRTC. It accepts every simple op.
#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "weft/engines/generated/compiler.hpp"
#include "weft/engines/generated/offer.hpp"

namespace weft::detail::generated {

/// A program, loaded on the current GPU.
class GeneratedKernel final : public Kernel {
 public:
  GeneratedKernel(const Program& program, int architecture)
      : stages_(program.stages), workspace_bytes_(program.workspace_bytes), overlaps_launches_(architecture >= 90) {
    if (stages_.empty()) return;
    cubin_ = compile_cubin(program.source, architecture);
    cudaLibrary_t library = nullptr;
    check(cudaLibraryLoadData(&library, cubin_.data(), nullptr, nullptr, 0, nullptr, nullptr, 0),
          "load a generated kernel");
    library_.reset(library);
    for (const Stage& stage : stages_) {
      check(cudaLibraryGetKernel(&functions_.emplace_back(), library, stage.name.c_str()), "find a generated kernel");
      // Loading is lazy. This query forces it now, so that no launch has to.
      cudaFuncAttributes attributes{};
      check(cudaFuncGetAttributes(&attributes, functions_.back()), "load a generated kernel");
    }
  }

  std::size_t workspace_size() const override { return workspace_bytes_; }

  void launch(const Launch& launch) const override {
    std::array<void*, max_operands + 1> addresses;  // the kernels' `Arguments`
    *std::copy(launch.operands.begin(), launch.operands.end(), addresses.begin()) = launch.workspace;
    void* parameter = addresses.data();

    // Programmatic dependent launch: a kernel may start early, since it waits for earlier ones by itself.
    cudaLaunchAttribute overlap{};
    overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    overlap.val.programmaticStreamSerializationAllowed = 1;
    cudaLaunchConfig_t config{};
    config.stream = launch.stream;
    config.attrs = &overlap;
    config.numAttrs = overlaps_launches_ ? 1 : 0;
    for (std::size_t index = 0; index < stages_.size(); ++index) {
      config.gridDim = dim3(static_cast<unsigned>(stages_[index].blocks));
      config.blockDim = dim3(static_cast<unsigned>(stages_[index].threads));
      check(cudaLaunchKernelExC(&config, functions_[index], &parameter), "launch a generated kernel");
    }
  }

 private:
  std::vector<Stage> stages_;
  std::size_t workspace_bytes_;
  bool overlaps_launches_;
  std::string cubin_;  // the library may refer to it
  Owned<cudaLibrary_t, cudaLibraryUnload> library_;
  std::vector<cudaKernel_t> functions_;  // by stage
};

class GeneratedEngine final : public Engine {
 public:
  GeneratedEngine(const Gpu& gpu, bool thorough)
      : target_{gpu, thorough, [architecture = gpu.architecture](const Program& program) {
                  return std::make_unique<GeneratedKernel>(program, architecture);
                }} {}

  std::string_view name() const override { return "generated"; }
  Offer offer(const Step& step) const override { return offer_for(step, target_); }

 private:
  Target target_;
};

}  // namespace weft::detail::generated
