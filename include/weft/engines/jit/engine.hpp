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

#include "weft/core/archive.hpp"
#include "weft/engines/jit/compiler/compiler.hpp"
#include "weft/engines/jit/offer.hpp"

namespace weft::detail::jit {

/// A program, compiled.
struct Binary {
  std::string cubin;
  std::vector<Stage> stages;
  std::size_t workspace_bytes = 0;
  int shared_bytes = 0;

  static Binary of(const Program& program, int architecture) {
    return {program.stages.empty() ? "" : compile_cubin(program.source, architecture), program.stages,
            program.workspace_bytes, program.shared_bytes};
  }

  static void fields(auto& self, auto&& each) {
    auto& [cubin, stages, workspace_bytes, shared_bytes] = self;
    each("cubin", cubin);
    each("stages", stages);
    each("workspace_bytes", workspace_bytes);
    each("shared_bytes", shared_bytes);
  }
};

/// A binary, loaded on the current GPU.
class JitKernel final : public Kernel {
 public:
  JitKernel(Binary binary, int architecture) : binary_(std::move(binary)), overlaps_launches_(architecture >= 90) {
    if (binary_.stages.empty()) return;
    cudaLibrary_t library = nullptr;
    check(cudaLibraryLoadData(&library, binary_.cubin.data(), nullptr, nullptr, 0, nullptr, nullptr, 0),
          "load a generated kernel");
    library_.reset(library);
    for (const Stage& stage : binary_.stages) {
      check(cudaLibraryGetKernel(&functions_.emplace_back(), library, stage.name.c_str()), "find a generated kernel");
      // Loading is lazy. This query forces it now, so that no launch has to.
      cudaFuncAttributes attributes{};
      check(cudaFuncGetAttributes(&attributes, functions_.back()), "load a generated kernel");
      if (binary_.shared_bytes == 0) continue;
      check(cudaFuncSetAttribute(functions_.back(), cudaFuncAttributeMaxDynamicSharedMemorySize, binary_.shared_bytes),
            "give a generated kernel its shared memory");
    }
  }

  std::string recipe() const override { return archived(binary_); }
  std::size_t workspace_size() const override { return binary_.workspace_bytes; }

  void launch(const Launch& launch) const override {
    std::array<void*, max_operands + 1> addresses;  // the kernels' `Arguments`
    *std::copy(launch.operands.begin(), launch.operands.end(), addresses.begin()) = launch.workspace;
    void* parameter = addresses.data();

    // Programmatic dependent launch: a kernel may start early, since it waits for earlier ones by itself.
    cudaLaunchAttribute overlap{};
    overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    overlap.val.programmaticStreamSerializationAllowed = 1;
    cudaLaunchAttribute together{};
    together.id = cudaLaunchAttributeCooperative;
    together.val.cooperative = 1;
    cudaLaunchConfig_t config{};
    config.stream = launch.stream;
    config.dynamicSmemBytes = binary_.shared_bytes;
    for (std::size_t index = 0; index < functions_.size(); ++index) {
      const bool is_cooperative = binary_.stages[index].is_cooperative;
      config.attrs = is_cooperative ? &together : &overlap;
      config.numAttrs = is_cooperative || overlaps_launches_ ? 1 : 0;
      config.gridDim = dim3(static_cast<unsigned>(binary_.stages[index].blocks));
      config.blockDim = dim3(static_cast<unsigned>(binary_.stages[index].threads));
      check(cudaLaunchKernelExC(&config, functions_[index], &parameter), "launch a generated kernel");
    }
  }

 private:
  Binary binary_;  // the library may refer to it
  bool overlaps_launches_;
  Owned<cudaLibrary_t, cudaLibraryUnload> library_;
  std::vector<cudaKernel_t> functions_;  // by stage
};

class JitEngine final : public Engine {
 public:
  JitEngine(const Gpu& gpu, bool thorough)
      : target_{gpu, thorough, [architecture = gpu.architecture](const Program& program) {
                  return std::make_unique<JitKernel>(Binary::of(program, architecture), architecture);
                }} {}

  std::string_view name() const override { return "generated"; }
  Offer offer(const Step& step) const override { return offer_for(step, target_); }

  std::unique_ptr<Kernel> revive(std::string_view recipe, std::size_t operand_count) const override {
    require_intact(operand_count <= max_operands);
    return std::make_unique<JitKernel>(unarchived<Binary>(recipe), target_.gpu.architecture);
  }

 private:
  Target target_;
};

}  // namespace weft::detail::jit
