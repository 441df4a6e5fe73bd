// The host's time in `BoundPlan::launch` and `Plan::execute`, the latter beside cuDNN's own calls.
#include <chrono>
#include <cstdio>
#include <exception>
#include <functional>
#include <vector>
#include <weft/weft.hpp>

#include "backend_convolution.hpp"
#include "gpu.hpp"

namespace benchmark {
namespace {

using weft::Tensor;

constexpr weft::GraphOptions half_precision = {.io_data_type = weft::f16};

Tensor image(weft::Graph& g, const char* name, const weft::Shape& shape) {
  return g.tensor(name, shape, {.layout = weft::channels_last});
}

weft::Graph residual_block() {
  weft::Graph g(half_precision);
  const Tensor x = image(g, "x", {16, 64, 56, 56});
  Tensor y = g.relu(g.conv_fprop(x, image(g, "w1", {128, 64, 3, 3}), {.padding = {1, 1}}));
  y = g.conv_fprop(y, image(g, "w2", {128, 128, 3, 3}), {.padding = {1, 1}});
  g.relu(g.add(y, g.conv_fprop(x, image(g, "shortcut", {128, 64, 1, 1})))).set_output();
  return g;
}

weft::Graph transformer_block() {
  constexpr int length = 128;
  constexpr int heads = 12;
  constexpr int width = 768;
  weft::Graph g(half_precision);
  Tensor x = g.tensor("x", {1, length, width});
  Tensor y = g.layernorm(x, g.tensor("g1", {width}), g.tensor("b1", {width})).y;
  y = g.matmul(y, g.tensor("w_qkv", {width, 3 * width}));
  y = g.transpose(g.reshape(y, {1, length, 3 * heads, -1}), {0, 2, 1, 3});
  const auto third = [&](int index) { return g.slice(y, 1, index * heads, (index + 1) * heads); };
  y = g.sdpa(third(0), third(1), third(2), {.causal = true}).o;
  x = g.add(x, g.matmul(g.flatten(g.transpose(y, {0, 2, 1, 3}), 2), g.tensor("w_out", {width, width})));
  y = g.layernorm(x, g.tensor("g2", {width}), g.tensor("b2", {width})).y;
  y = g.gelu(g.matmul(y, g.tensor("w_up", {width, 4 * width})));
  g.add(x, g.matmul(y, g.tensor("w_down", {4 * width, width}))).set_output();
  return g;
}

/// A plan, with random data for the graph's inputs and then its outputs.
struct Runnable {
  Runnable(const weft::Graph& graph, const Queue& queue)
      : plan(weft::compile(graph, queue.handle())), workspace(allocate(plan.workspace_size())) {
    std::mt19937_64 random(1);
    for (const auto& tensors : {graph.inputs(), graph.outputs()}) {
      for (const Tensor& tensor : tensors) {
        memory.push_back(upload(random_halves(tensor.size_in_bytes() / sizeof(std::uint16_t), random)));
        pack.set(tensor, memory.back().get());
      }
    }
  }

  weft::Plan plan;
  DeviceMemory workspace;
  std::vector<DeviceMemory> memory;
  weft::VariantPack pack;
};

struct Contender {
  const char* name;
  std::function<void()> call;
};

/// Prints each contender's median time for one call. They take turns, in batches that are short enough for the
/// launch queue never to fill, since a full queue would make the host wait for the GPU.
void print_host_times(const Queue& queue, const std::vector<Contender>& contenders) {
  constexpr int batches = 301;
  constexpr int calls = 16;
  using Clock = std::chrono::steady_clock;
  std::vector<std::vector<double>> samples(contenders.size());
  for (int batch = 0; batch < batches; ++batch) {
    for (std::size_t i = 0; i < contenders.size(); ++i) {
      const Clock::time_point start = Clock::now();
      for (int call = 0; call < calls; ++call) contenders[i].call();
      samples[i].push_back(std::chrono::duration<double, std::micro>(Clock::now() - start).count() / calls);
      queue.finish();
    }
  }
  for (std::size_t i = 0; i < contenders.size(); ++i) {
    std::printf("  %-40s%7.2f us\n", contenders[i].name, median(samples[i]));
  }
  std::fflush(stdout);
}

void time_block(const char* name, const weft::Graph& graph, const Queue& queue) {
  const Runnable block(graph, queue);
  const weft::BoundPlan bound = block.plan.bind(queue.handle(), block.pack, block.workspace.get());
  std::printf("%s, %zu steps\n", name, block.plan.steps().size());
  print_host_times(queue,
                   {{"launch", [&] { bound.launch(); }},
                    {"execute", [&] { block.plan.execute(queue.handle(), block.pack, block.workspace.get()); }}});
}

void time_convolution(const Queue& queue) {
  const weft::Dims padding = {1, 1};
  weft::Graph g(half_precision);
  const Tensor x = image(g, "x", {1, 64, 28, 28});
  const Tensor w = image(g, "w", {64, 64, 3, 3});
  const Tensor y = g.conv_fprop(x, w, {.padding = padding}).set_output();

  const Runnable ours(g, queue);
  const BackendConvolution backend(queue.handle(), x, w, y, padding);
  void* const x_data = ours.memory[0].get();
  void* const w_data = ours.memory[1].get();
  void* const y_data = ours.memory[2].get();
  const auto execute = [&](const weft::VariantPack& pack) {
    ours.plan.execute(queue.handle(), pack, ours.workspace.get());
  };
  const weft::StepInfo& step = ours.plan.steps().front();
  std::printf("One convolution, on %s %s; cuDNN's own calls take engine %d\n", step.engine.c_str(),
              step.variant.c_str(), static_cast<int>(backend.engine()));
  print_host_times(queue, {{"cuDNN's own calls", [&] { backend.execute(x_data, w_data, y_data); }},
                           {"execute, making the pack each time",
                            [&] {
                              execute({{x, x_data}, {w, w_data}, {y, y_data}});
                            }},
                           {"execute, keeping the pack", [&] { execute(ours.pack); }}});
}

}  // namespace
}  // namespace benchmark

int main() try {
  benchmark::print_machine();
  const benchmark::Queue queue;
  benchmark::time_block("Residual block", benchmark::residual_block(), queue);
  benchmark::time_block("Transformer block", benchmark::transformer_block(), queue);
  benchmark::time_convolution(queue);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
