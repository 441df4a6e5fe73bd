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

#include "weft/cache/store.hpp"
#include "weft/engines/jit/engine.hpp"
#include "weft/runtime/general_plan.hpp"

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

class TieredGraph {
 public:
  /// `plan` has no `live_obstacle`. The sizes start at their largest.
  TieredGraph(const GeneralPlan& plan, const CaptureStream& side)
      : plan_(plan),
        range_(
            *std::ranges::find_if(plan.graph.graph()->ranges(), [](const Range& each) { return each.min < each.max; })),
        bounds_(tier_bounds(range_)),
        symbols_(plan.executable->program().ranged->symbols->list().size()),
        writer_(load("weft_write_sizes", "write_sizes")),
        chooser_(load("weft_choose_tier", "choose_tier")),
        live_(allocate({}, (symbols_ + 1) * sizeof(std::int64_t))) {
    set_sizes(plan.largest_sizes(), side.stream());
    side.finish("set the sizes");
  }

  /// The runs of the tiers, on these addresses.
  std::vector<CudaGraph> record(Arguments arguments, const CaptureStream& side) const {
    std::vector<CudaGraph> tiers;
    Sizes sizes = plan_.largest_sizes();
    for (std::size_t tier = 0; tier < bounds_.size(); ++tier) {
      sizes[range_.name] = tier > 0 ? bounds_[tier - 1] + 1 : range_.min;
      const Dims least = plan_.graph.symbols_at(sizes);
      sizes[range_.name] = bounds_[tier];
      const Instance most = plan_.instance_at(sizes);
      most.apply_to(arguments.bases);
      arguments.bases.sizes.live = static_cast<const std::int64_t*>(live_.get());
      arguments.bases.sizes.least = least;
      tiers.push_back(
          capture(side.stream(), [&] { plan_.executable->enqueue(arguments, side.handle(), side.stream()); }));
    }
    return tiers;
  }

  /// For the runs that follow on `stream`.
  void set_sizes(const Sizes& sizes, cudaStream_t stream) const {
    Dims words = plan_.graph.symbols_at(sizes);
    words.push_back(std::ranges::lower_bound(bounds_, sizes.at(range_.name)) - bounds_.begin());
    writer_->launch({nullptr, stream, {}, live_.get(), {words}});
  }

  /// Adds a run to what `stream` is capturing, and returns its last node.
  cudaGraphNode_t embed(const std::vector<CudaGraph>& tiers, cudaStream_t stream) const {
    cudaGraphNodeParams parameters = {};
    parameters.type = cudaGraphNodeTypeConditional;
    cudaConditionalNodeParams& choice = parameters.conditional;
    choice.type = cudaGraphCondTypeSwitch;
    choice.size = static_cast<unsigned>(tiers.size());
    check(cudaGraphConditionalHandleCreate(&choice.handle, Frontier::of(stream).graph, 0, 0), "create a switch");
    Dims words(symbols_ + 1);
    words[0] = static_cast<std::int64_t>(choice.handle);
    chooser_->launch({nullptr, stream, {}, live_.get(), {words}});
    cudaGraphNode_t node = append_node(parameters, stream);
    for (std::size_t tier = 0; tier < tiers.size(); ++tier) add_child(choice.phGraph_out[tier], {}, tiers[tier]);
    return node;
  }

 private:
  std::unique_ptr<Kernel> load(const std::string& name, std::string_view kernel) const {
    jit::Program program;
    program.include("live_sizes.cuh");
    program.parameters.symbols = symbols_ + 1;
    program.add_kernel({name, 1, 32}, jit::template_id(kernel, symbols_));
    const int architecture = plan_.gpu.architecture;
    return std::make_unique<jit::JitKernel>(jit::compiled(program, architecture, Store::of(plan_.cache)), architecture);
  }

  const GeneralPlan& plan_;
  Range range_;
  Dims bounds_;
  std::size_t symbols_;
  std::unique_ptr<Kernel> writer_;
  std::unique_ptr<Kernel> chooser_;
  DeviceMemory live_;
};

}  // namespace weft::detail
