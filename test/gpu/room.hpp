// Runs of a bound plan with ranges.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "gpu/replay.hpp"

namespace weft::test {

/// Device memory for the largest sizes, to which a plan is bound.
class Room {
 public:
  Room(const RangedCase& ranged, const Plan& plan) : workspace_(make_workspace(plan.workspace_size())) {
    const TestGraph graph = ranged.subject.graph();
    std::vector<Tensor> tensors = graph.inputs();
    for (const Tensor& output : graph.outputs()) tensors.push_back(output);
    for (const Tensor& tensor : tensors) {
      pack_.set(tensor.name(),
                blocks_.emplace_back(tensor.size_in_bytes() + guard_bytes, detail::default_alignment).data());
    }
  }

  BoundPlan bind(const Plan& plan) const { return plan.bind(shared_context().handle(), pack_, workspace_.data()); }

  BoundPlan bind_up_to(const Plan& plan, const Sizes& most) const {
    return plan.bind_up_to(shared_context().handle(), pack_, workspace_.data(), most);
  }

  /// Judges `launch` on the trial's inputs, with the guards that follow its smaller tensors.
  Outcome check(const Trial& trial, const std::function<void()>& launch) const {
    return trial.check([&](const Graph& /*graph*/, const Memory& memory) {
      cudaStream_t stream = shared_context().stream();
      const auto copy = [&](bool is_upload) {
        for (std::size_t index = 0; index < blocks_.size(); ++index) {
          const std::span<std::byte> image = memory.buffers()[index].image().subspan(guard_bytes);
          std::byte* device = blocks_[index].data();
          if (is_upload) blocks_[index].poison(stream);
          copy_async(is_upload ? device : image.data(), is_upload ? image.data() : device, image.size(), stream);
        }
      };
      copy(true);
      workspace_.poison(stream);
      launch();
      copy(false);
      detail::check(cudaStreamSynchronize(stream), "finish a run");
      workspace_.check_guards();
    });
  }

 private:
  GuardedBlock workspace_;
  std::vector<GuardedBlock> blocks_;
  VariantPack pack_;
};

}  // namespace weft::test
