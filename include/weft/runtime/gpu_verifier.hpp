// Runs the exact check of a library's kernel on the GPU.
#pragma once

#include <string>
#include <vector>

#include "weft/planner/tune/exact_check.hpp"
#include "weft/runtime/scratch.hpp"
#include "weft/runtime/warmup.hpp"

namespace weft::detail {

class GpuVerifier final : public Verifier {
 public:
  GpuVerifier(Scratch& scratch, Warmup& warmup) : scratch_(scratch), warmup_(warmup) {}

  std::vector<char> sample(const ExactCheck& exact, const Kernel& kernel) override {
    const Step& step = exact.step();
    const auto turn = warmup_.lock();
    const StepBuffers buffers = scratch_.lay_out({{&step, &kernel}}).front();
    scratch_.poison(buffers.workspace, kernel.workspace_size());
    for (std::size_t index = 0; index < step.operands.size(); ++index) {
      const ValueId id = step.operands[index];
      if (step.ir[id].is_input()) {
        scratch_.fill(buffers.operands[index], step.ir[id], exact.pattern(id));
      } else if (step.ir[id].overwrites == none) {
        scratch_.poison(buffers.operands[index], span_bytes(step.ir[id]));
      }
    }
    scratch_.launch(kernel, buffers);

    const std::int64_t size = element_bytes(step.ir[step.operands.back()].type);
    std::vector<char> found(exact.runs().size() * exact.runs().front().length * size);
    char* next = found.data();
    for (const ExactCheck::Run& run : exact.runs()) {
      scratch_.copy(next, static_cast<char*>(buffers.operands.back()) + run.offset * size, run.length * size);
      next += run.length * size;
    }
    scratch_.side().finish(text("check a kernel for ", summary_of(step)));
    return found;
  }

 private:
  Scratch& scratch_;
  Warmup& warmup_;
};

}  // namespace weft::detail
