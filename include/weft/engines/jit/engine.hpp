// The engine that writes its kernels and compiles them with NVRTC. It accepts every simple op.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "weft/engines/beside_capture.hpp"
#include "weft/engines/jit/compiler/code_cache.hpp"
#include "weft/engines/jit/families/plain_convolution.hpp"
#include "weft/engines/jit/kernel.hpp"
#include "weft/engines/jit/offer.hpp"

namespace weft::detail::jit {

inline Binary compiled(const Program& program, int architecture, Store& store) {
  return {program.stages.empty() ? "" : cached_code(store, program.stages.front().name, program.unit(), architecture),
          program.stages, program.workspace_bytes, program.shared_bytes, program.parameters};
}

class JitEngine final : public Engine {
 public:
  JitEngine(const Gpu& gpu, bool thorough, Store& store)
      : target_{gpu, thorough,
                [ordinal = gpu.ordinal, architecture = gpu.architecture, &store](const Program& program) {
                  const BesideCapture beside_capture;  // a family may build on threads of its own
                  check(cudaSetDevice(ordinal), "select the GPU");
                  return std::make_unique<JitKernel>(compiled(program, architecture, store), architecture);
                }} {}

  std::string_view name() const override { return "generated"; }
  bool is_library() const override { return false; }
  bool takes_chains() const override { return true; }
  const Target& target() const { return target_; }

  Offer offer(const Step& step) const override {
    Offer offer = offer_for(step, target_);
    if (offer.candidates.empty() || !is_plain_convolution(step)) return offer;
    return with_plain_convolutions(std::move(offer), step, target_);
  }

  std::unique_ptr<Kernel> revive(std::string_view recipe, std::size_t operand_count) const override {
    return std::make_unique<JitKernel>(binary_of(recipe, operand_count), target_.gpu.architecture);
  }

 private:
  Target target_;
};

}  // namespace weft::detail::jit
