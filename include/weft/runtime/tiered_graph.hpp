// One CUDA graph for all sizes of one range, which its kernels read from device memory.
//
// The best tiles for 8 rows are not those for 8,000, and a grid for 8,000 would be mostly idle blocks. So the range is
// divided into tiers, each recorded for its largest size, and a switch node picks one on the GPU.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "weft/engines/custom.hpp"
#include "weft/runtime/live_sizes.hpp"

namespace weft::detail {

/// The largest size of each tier. One row and two have kernels of their own. Past a few tiles of rows the bounds are
/// 2^n and 1.5 * 2^n.
inline Dims tier_bounds(const Range& range) {
  Dims bounds = {1, 2, 16, 32, 64};
  for (std::int64_t power = 128; power < range.max; power *= 2) bounds.insert(bounds.end(), {power, power + power / 2});
  std::erase_if(bounds, [&](std::int64_t bound) { return bound < range.min || bound >= range.max; });
  bounds.push_back(range.max);
  return bounds;
}

/// Why `plan` cannot run under a switch; empty if it can. CUDA allows no event or host node there, which a custom op
/// may record, as NCCL does.
inline std::string tier_obstacle(const GeneralPlan& plan) {
  if (std::string obstacle = plan.live_obstacle(); !obstacle.empty()) return obstacle;
  for (const Call& call : plan.executable->calls()) {
    if (call.engine == CustomEngine::engine_name) return text(call.label, " is a custom op: call bind_up_to");
  }
  return {};
}

class TieredGraph {
 public:
  /// `plan` has no `tier_obstacle`. The sizes start at their largest.
  TieredGraph(const GeneralPlan& plan, const CaptureStream& side)
      : plan_(plan),
        live_(plan),
        bounds_(tier_bounds(live_.range())),
        chooser_(live_.load("weft_choose_tier", "choose_tier")) {
    set_sizes(plan.largest_sizes(), side.stream());
    side.finish("set the sizes");
  }

  /// The runs of the tiers, on these addresses.
  std::vector<CudaGraph> record(Arguments arguments, const CaptureStream& side) const {
    std::vector<CudaGraph> tiers;
    for (std::size_t tier = 0; tier < bounds_.size(); ++tier) {
      const Dims least = live_.symbols_at(tier > 0 ? bounds_[tier - 1] + 1 : live_.range().min);
      const Instance most = plan_.instance_with(live_.symbols_at(bounds_[tier]));
      most.apply_to(arguments.bases);
      arguments.bases.sizes.live = live_.words();
      arguments.bases.sizes.least = least;
      tiers.push_back(
          capture(side.stream(), [&] { plan_.executable->enqueue(arguments, side.handle(), side.stream()); }));
    }
    return tiers;
  }

  /// For the runs that follow on `stream`.
  void set_sizes(const Sizes& sizes, cudaStream_t stream) const {
    Dims symbols = plan_.graph.symbols_at(sizes);
    const auto tier = std::ranges::lower_bound(bounds_, sizes.at(live_.range().name)) - bounds_.begin();
    live_.write(std::move(symbols), tier, stream);
  }

  /// Adds a run to what `stream` is capturing, and returns its last node.
  cudaGraphNode_t embed(const std::vector<CudaGraph>& tiers, cudaStream_t stream) const {
    cudaGraphNodeParams parameters = {};
    parameters.type = cudaGraphNodeTypeConditional;
    cudaConditionalNodeParams& choice = parameters.conditional;
    choice.type = cudaGraphCondTypeSwitch;
    choice.size = static_cast<unsigned>(tiers.size());
    check(cudaGraphConditionalHandleCreate(&choice.handle, Frontier::of(stream).graph, 0, 0), "create a switch");
    Dims words(live_.word_count());
    words[0] = static_cast<std::int64_t>(choice.handle);
    chooser_->launch({nullptr, stream, {}, live_.words(), {words}});
    cudaGraphNode_t node = append_node(parameters, stream);
    for (std::size_t tier = 0; tier < tiers.size(); ++tier) add_child(choice.phGraph_out[tier], {}, tiers[tier]);
    return node;
  }

 private:
  const GeneralPlan& plan_;
  LiveSizes live_;
  Dims bounds_;
  std::unique_ptr<Kernel> chooser_;
};

}  // namespace weft::detail
