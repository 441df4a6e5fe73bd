// Loading a compiled program, and launching it.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "weft/engines/jit/binary.hpp"
#include "weft/engines/jit/compiler/tensor_map.hpp"

namespace weft::detail::jit {

/// A binary, loaded on the current GPU.
class JitKernel final : public Kernel {
 public:
  JitKernel(Binary binary, int architecture) : binary_(std::move(binary)), overlaps_launches_(architecture >= 90) {
    if (binary_.stages.empty()) return;
    if (!binary_.parameters.tensor_maps.empty()) TensorMapEncoder::get();
    cudaLibrary_t library = nullptr;
    check(cudaLibraryLoadData(&library, binary_.code.data(), nullptr, nullptr, 0, nullptr, nullptr, 0),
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
  std::size_t workspace_size() const override { return binary_.workspace_bytes.most(); }
  SymInt scratch_bytes() const override { return binary_.workspace_bytes; }
  bool reads_live_sizes() const override { return binary_.parameters.allow_live_sizes(); }
  bool waits_before_access() const override { return !functions_.empty(); }

  void launch(const Launch& launch) const override {
    ArgumentBytes arguments;
    binary_.parameters.pack(arguments, launch,
                            [](const TensorMap& map, SymbolValues symbols, void* address, void* target) {
                              TensorMapEncoder::get()(map, symbols, address, target);
                            });
    void* parameter = &arguments;
    for (std::size_t index = 0; index < functions_.size(); ++index) {
      const Stage& stage = binary_.stages[index];
      const std::int64_t blocks = stage.blocks(launch.sizes.values);
      if (blocks == 0) continue;
      cudaLaunchAttribute attributes[2] = {};
      cudaLaunchConfig_t config{.gridDim = dim3(static_cast<unsigned>(blocks)),
                                .blockDim = dim3(static_cast<unsigned>(stage.threads)),
                                .dynamicSmemBytes = static_cast<std::size_t>(binary_.shared_bytes),
                                .stream = launch.stream,
                                .attrs = attributes,
                                .numAttrs = 0};
      const auto add = [&](cudaLaunchAttributeID id) -> cudaLaunchAttributeValue& {
        attributes[config.numAttrs].id = id;
        return attributes[config.numAttrs++].val;
      };
      if (stage.is_cooperative) {
        add(cudaLaunchAttributeCooperative).cooperative = 1;
      } else if (overlaps_launches_) {
        // Programmatic dependent launch: a kernel may start early, since it waits for earlier ones by itself.
        add(cudaLaunchAttributeProgrammaticStreamSerialization).programmaticStreamSerializationAllowed = 1;
      }
      if (stage.cluster > 1) {
        add(cudaLaunchAttributeClusterDimension).clusterDim = {static_cast<unsigned>(stage.cluster), 1, 1};
      }
      check(cudaLaunchKernelExC(&config, functions_[index], &parameter), "launch a generated kernel");
    }
  }

 private:
  Binary binary_;  // the library may refer to it
  bool overlaps_launches_;
  Owned<cudaLibrary_t, cudaLibraryUnload> library_;
  std::vector<cudaKernel_t> functions_;  // by stage
};

}  // namespace weft::detail::jit
