// A plan shows only the way that won. Here each kernel for a recurrent network meets the reference.
#include "support/recurrent.hpp"

#include <catch2/catch_test_macros.hpp>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "gpu/device.hpp"
#include "support/harness.hpp"
#include "support/host_plan.hpp"
#include "weft/engines/cudnn/engine.hpp"
#include "weft/engines/jit/engine.hpp"
#include "weft/runtime/capture.hpp"
#include "weft/runtime/device.hpp"

namespace weft::test {
namespace {

/// Runs a GPU's kernel as a step of a plan on the host: on copies of its operands, inside a CUDA graph.
class RemoteKernel final : public detail::Kernel {
 public:
  RemoteKernel(std::unique_ptr<Kernel> kernel, detail::Step step, const Context& context)
      : kernel_(std::move(kernel)), step_(std::move(step)), context_(context) {}

  void launch(const detail::Launch& launch) const override {
    std::vector<GuardedBlock> blocks;
    std::vector<void*> copies;
    for (std::size_t index = 0; index < launch.operands.size(); ++index) {
      copies.push_back(blocks.emplace_back(bytes(index), detail::default_alignment).data());
      copy(copies[index], launch.operands[index], bytes(index));
    }
    void* workspace = blocks.emplace_back(kernel_->workspace_size(), detail::workspace_alignment).data();
    const detail::CudaGraphExec graph = detail::instantiate(detail::capture(context_.stream(), [&] {
      kernel_->launch({context_.handle(), context_.stream(), copies, workspace});
    }));
    detail::check(cudaGraphLaunch(graph.get(), context_.stream()), "launch a graph");
    for (std::size_t index = 0; index < copies.size(); ++index) {
      if (step_.ir[step_.operands[index]].is_output) copy(launch.operands[index], copies[index], bytes(index));
    }
    for (const GuardedBlock& block : blocks) block.check_guards();
  }

 private:
  std::size_t bytes(std::size_t index) const { return span_bytes(step_.ir[step_.operands[index]]); }

  void copy(void* to, const void* from, std::size_t size) const {
    detail::check(cudaMemcpyAsync(to, from, size, cudaMemcpyDefault, context_.stream()), "copy an operand");
    detail::check(cudaStreamSynchronize(context_.stream()), "copy an operand");
  }

  std::unique_ptr<Kernel> kernel_;
  detail::Step step_;
  const Context& context_;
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
    return {{{label, 1, [=, this] { return std::make_unique<RemoteKernel>(chosen.build(), step, context_); }}}, {}};
  }

  mutable std::size_t count = 0;
  mutable std::string label;

 private:
  const Engine& engine_;
  std::size_t index_;
  const Context& context_;
};

void check_each_candidate(const Trial& trial, const detail::Engine& engine, const Context& context) {
  const ReferenceEngine others(
      "host", [](const detail::Step& step) { return detail::is_recurrent(step.ir.nodes.front().op) ? 0 : 1; });
  for (std::size_t index = 0, count = 1; index < count; ++index) {
    const RemoteEngine remote(engine, index, context);
    const Outcome outcome = trial.check([&](const Graph& graph, const Memory& memory) {
      run_planned(graph, memory.pack(), {&others, &remote}, memory.constants());
    });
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
  const detail::cudnn::CudnnEngine cudnn(context.handle(), {.thorough = true});
  const detail::jit::JitEngine generated(detail::current_gpu(), true);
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
