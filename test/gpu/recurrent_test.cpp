// A plan shows only the way that won. Here each kernel for a recurrent network meets the reference.
#include "support/recurrent.hpp"

#include <catch2/catch_test_macros.hpp>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "gpu/replay.hpp"
#include "support/host_plan.hpp"
#include "weft/engines/cudnn/engine.hpp"
#include "weft/engines/jit/engine.hpp"
#include "weft/runtime/capture.hpp"
#include "weft/runtime/device.hpp"

namespace weft::test {
namespace {

/// A GPU's kernel as a CUDA graph, with device memory for its operands.
class CapturedKernel {
 public:
  CapturedKernel(std::unique_ptr<detail::Kernel> kernel, detail::Step step, const Context& context)
      : kernel_(std::move(kernel)),
        step_(std::move(step)),
        stream_(context.stream()),
        workspace_(kernel_->workspace_size(), detail::workspace_alignment) {
    std::vector<void*> copies;
    copies.reserve(step_.operands.size());
    for (std::size_t index = 0; index < step_.operands.size(); ++index) {
      copies.push_back(blocks_.emplace_back(bytes(index), detail::default_alignment).data());
    }
    graph_ = detail::instantiate(detail::capture(stream_, [&] {
      kernel_->launch({context.handle(), stream_, copies, workspace_.data()});
    }));
  }

  /// The operands are in host memory.
  void run(const detail::Launch& launch) const {
    const auto is_output = [&](std::size_t index) { return step_.ir[step_.operands[index]].is_output; };
    for (std::size_t index = 0; index < blocks_.size(); ++index) {
      copy_async(blocks_[index].data(), launch.operands[index], bytes(index), stream_);
    }
    workspace_.poison(stream_);
    detail::check(cudaGraphLaunch(graph_.get(), stream_), "launch a graph");
    for (std::size_t index = 0; index < blocks_.size(); ++index) {
      if (is_output(index)) copy_async(launch.operands[index], blocks_[index].data(), bytes(index), stream_);
    }
    workspace_.check_guards();
    for (const GuardedBlock& block : blocks_) block.check_guards();
  }

 private:
  std::size_t bytes(std::size_t index) const { return span_bytes(step_.ir[step_.operands[index]]); }

  std::unique_ptr<detail::Kernel> kernel_;
  detail::Step step_;
  cudaStream_t stream_;
  GuardedBlock workspace_;
  std::vector<GuardedBlock> blocks_;
  detail::CudaGraphExec graph_;
};

/// Runs a GPU's kernel as a step of a plan on the host.
class RemoteKernel final : public detail::Kernel {
 public:
  explicit RemoteKernel(const CapturedKernel& captured) : captured_(captured) {}

  void launch(const detail::Launch& launch) const override { captured_.run(launch); }

 private:
  const CapturedKernel& captured_;
};

/// Offers one candidate of an engine for recurrent steps, and remembers the labels of all.
class RemoteEngine final : public detail::Engine {
 public:
  RemoteEngine(const Engine& engine, std::size_t index, const Context& context)
      : engine_(engine), index_(index), context_(context) {}

  std::string_view name() const override { return engine_.name(); }

  detail::Offer offer(const detail::Step& step) const override {
    if (!detail::is_recurrent(step.ir.nodes.front().op)) return detail::decline("it is not recurrent");
    detail::Offer offer = engine_.offer(step);
    if (offer.candidates.empty()) return offer;
    count = offer.candidates.size();
    const detail::Candidate chosen = offer.candidates[index_ % count];
    label = chosen.label;
    return {{{label, detail::roofline_microseconds(step),
              [=, this] { return std::make_unique<RemoteKernel>(captured(chosen, step)); }}},
            {}};
  }

  mutable std::size_t count = 0;
  mutable std::string label;

 private:
  /// Every round launches the same graph.
  const CapturedKernel& captured(const detail::Candidate& candidate, const detail::Step& step) const {
    std::string key = detail::text(step.ir);
    for (const detail::Value& value : step.ir.values) key += detail::text(value.strides);
    const std::scoped_lock lock(mutex_);
    if (!captured_.contains(key)) captured_.try_emplace(key, candidate.build(), step, context_);
    return captured_.at(key);
  }

  mutable std::mutex mutex_;  // the planner builds kernels on several threads
  mutable std::map<std::string, CapturedKernel> captured_;
  const Engine& engine_;
  std::size_t index_;
  const Context& context_;
};

void check_each_candidate(const Trial& trial, const detail::Engine& engine, const Context& context) {
  const ReferenceEngine others(
      "host", [](const detail::Step& step) { return detail::is_recurrent(step.ir.nodes.front().op) ? 0 : 1; });
  for (std::size_t index = 0, count = 1; index < count; ++index) {
    const RemoteEngine remote(engine, index, context);
    const Runner runner = [&](const Graph& graph, const Memory& memory) {
      run_planned(graph, memory.pack(), {&others, &remote}, memory.constants());
    };
    Outcome outcome;
    for (int round = 0; round < launch_rounds && outcome.passed(); ++round) outcome = trial.check(runner, round);
    count = remote.count;
    const bool may_refuse = remote.label.find("persistent") != std::string::npos;
    if (may_refuse && outcome.failure.find("NOT_SUPPORTED") != std::string::npos) continue;
    INFO(engine.name() << ' ' << remote.label << '\n' << outcome.failure);
    CHECK(outcome.passed());
  }
}

TEST_CASE("every kernel for a recurrent network matches the reference", "[candidates][recurrent]") {
  using enum detail::RecurrentCell;
  require_gpu();
  const Context context;
  const detail::cudnn::CudnnEngine cudnn(context.handle(), {.thorough = true}, faults_here());
  detail::Store store({.disk_limit = 0});
  const detail::jit::JitEngine generated(detail::current_gpu(), true, store);
  constexpr RecurrentDirection both = RecurrentDirection::bidirectional;
  const std::vector<std::pair<Network, DataType>> networks = {
      {{.cell = lstm, .steps = 5, .batch = 24, .features = 64, .hidden = 128, .layers = 2, .has_states = true}, f16},
      {{.cell = gru, .steps = 4, .batch = 9, .hidden = 75, .direction = both, .batch_first = true}, bf16},
      {{.cell = lstm, .layers = 2, .direction = both, .has_states = true}, f32},
      {{.cell = rnn_relu, .hidden = 33, .has_input_bias = false, .has_hidden_bias = false}, f64},
  };
  for (const auto& [network, type] : networks) {
    const Trial trial({detail::text(network.cell, '/', type), network, {type}});
    check_each_candidate(trial, cudnn, context);
    check_each_candidate(trial, generated, context);
  }
}

}  // namespace
}  // namespace weft::test
