// The ways in which a bound plan follows the sizes of its graph's ranges.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "weft/runtime/binding.hpp"
#include "weft/runtime/tiered_graph.hpp"

namespace weft::detail {

/// Its kernels read the sizes from device memory, and a switch picks them.
class TieredBinding final : public Binding {
 public:
  TieredBinding(std::shared_ptr<const GeneralPlan> plan, cudnnHandle_t handle)
      : Binding(plan->executable, plan->whole(), handle),
        plan_(std::move(plan)),
        graph_(*plan_, CaptureStream(handle)) {}

  void set_sizes(const Sizes& sizes, cudaStream_t stream, bool /*in_captures*/) override {
    graph_.set_sizes(sizes, stream);
  }

  void launch(cudaStream_t stream) const override {
    if (is_capturing(stream)) {
      graph_.embed(tiers_, stream);
    } else {
      Binding::launch(stream);
    }
  }

  cudaGraphNode_t add_to(cudaGraph_t graph, std::span<const cudaGraphNode_t> dependencies) override {
    const Stream stream = create_stream();
    cudaGraphNode_t node = nullptr;
    capture_into(graph, dependencies, stream.get(), [&] { node = graph_.embed(tiers_, stream.get()); });
    return node;
  }

  void update(cudaGraphExec_t /*instance*/, cudaGraphNode_t /*node*/) const override {
    fail(ErrorCode::unsupported, "CUDA cannot update the node of a plan that reads its sizes on the GPU: add it again");
  }

 private:
  void bind(const Arguments& arguments, const CaptureStream& side) override {
    std::vector<CudaGraph> tiers = graph_.record(arguments, side);
    replace(capture(side.stream(), [&] { graph_.embed(tiers, side.stream()); }));
    tiers_ = std::move(tiers);
  }

  std::shared_ptr<const GeneralPlan> plan_;
  TieredGraph graph_;
  std::vector<CudaGraph> tiers_;
};

/// Its kernels read the sizes from device memory, and its custom ops run at `most` whatever those are. It has no
/// switch.
class PaddedBinding final : public Binding {
 public:
  /// `plan` has no `live_obstacle`.
  PaddedBinding(std::shared_ptr<const GeneralPlan> plan, const Sizes& most, cudnnHandle_t handle)
      : Binding(plan->executable, plan->instance_at(most), handle),
        plan_(std::move(plan)),
        live_(*plan_),
        most_(most.at(live_.range().name)) {
    const CaptureStream side(handle);
    live_.write(live_.symbols_at(most_), 0, side.stream());
    side.finish("set the sizes");
  }

  void set_sizes(const Sizes& sizes, cudaStream_t stream, bool /*in_captures*/) override {
    Dims symbols = plan_->graph.symbols_at(sizes);
    const std::string& name = live_.range().name;
    if (const std::int64_t size = sizes.at(name); size > most_)
      fail(ErrorCode::invalid_argument, "range \"", name, "\" is bound up to ", most_, ", not ", size);
    live_.write(std::move(symbols), 0, stream);
  }

 private:
  void bind(const Arguments& arguments, const CaptureStream& side) override {
    const Dims least = live_.symbols_at(live_.range().min);
    Arguments padded = arguments;
    padded.bases.sizes.live = live_.words();
    padded.bases.sizes.least = least;
    record(padded, side);
  }

  std::shared_ptr<const GeneralPlan> plan_;
  LiveSizes live_;
  std::int64_t most_;
};

/// The host updates its graph when the sizes change.
class UpdatedBinding final : public Binding {
 public:
  UpdatedBinding(std::shared_ptr<const GeneralPlan> plan, cudnnHandle_t handle)
      : Binding(plan->executable, plan->whole(), handle), plan_(std::move(plan)), sizes_(plan_->largest_sizes()) {}

  void set_sizes(const Sizes& sizes, cudaStream_t /*stream*/, bool in_captures) override {
    const bool has_other_sizes = !plan_->executable->program().ranged->symbols->list().empty();
    if (in_captures && has_other_sizes) {
      fail(ErrorCode::unsupported, "this plan takes its sizes only in launch, since ", tier_obstacle(*plan_));
    }
    if (sizes == sizes_) return;
    const DeviceScope scope(plan_->gpu.ordinal);
    record_at(sizes, arguments_, CaptureStream(handle()));
    sizes_ = sizes;
  }

 private:
  void bind(const Arguments& arguments, const CaptureStream& side) override {
    record_at(sizes_, arguments, side);
    arguments_ = arguments;
  }

  void record_at(const Sizes& sizes, Arguments arguments, const CaptureStream& side) {
    const Instance instance = plan_->instance_at(sizes);
    instance.apply_to(arguments.bases);
    record(arguments, side);
  }

  std::shared_ptr<const GeneralPlan> plan_;
  Sizes sizes_;
  Arguments arguments_;
};

inline std::shared_ptr<Binding> binding_for(const std::shared_ptr<const GeneralPlan>& plan, cudnnHandle_t handle) {
  plan->executable->require_current_device();
  const std::string obstacle = tier_obstacle(*plan);
  if (obstacle.empty()) return std::make_shared<TieredBinding>(plan, handle);
  log_info("the bound plan is updated for each size, since ", obstacle);
  return std::make_shared<UpdatedBinding>(plan, handle);
}

/// It takes no other way, since ranks that differed in theirs would give a collective different counts.
inline std::shared_ptr<Binding> binding_up_to(const std::shared_ptr<const GeneralPlan>& plan, const Sizes& most,
                                              cudnnHandle_t handle) {
  plan->executable->require_current_device();
  if (const std::string obstacle = plan->live_obstacle(); !obstacle.empty())
    fail(ErrorCode::unsupported, "bind_up_to: the plan cannot read its sizes on the GPU, since ", obstacle);
  return std::make_shared<PaddedBinding>(plan, most, handle);
}

}  // namespace weft::detail
