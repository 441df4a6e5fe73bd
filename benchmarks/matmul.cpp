// Weft's own matmul beside cuBLASLt's best, on the linear layers of real models, and SwiGLU in one step beside two.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <functional>
#include <numeric>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include <weft/core/element.hpp>
#include <weft/weft.hpp>

#include "gpu.hpp"

namespace benchmark {
namespace {

using weft::bf16;
using weft::f16;
using weft::Graph;
using weft::Tensor;

struct Layer {
  const char* name;
  weft::DataType type;
  std::int64_t rows, in, out;
};

constexpr Layer layers[] = {
    {"BERT-base, attention output", f16, 256, 768, 768},
    {"BERT-base, down", f16, 256, 3072, 768},
    {"Llama-3-8B, up", bf16, 256, 4096, 14336},
    {"Llama-3-8B, down", bf16, 256, 14336, 4096},
    {"Llama-3-8B, QKV", bf16, 512, 4096, 6144},
    {"GPT-2 large, down", f16, 1024, 5120, 1280},
    {"Gemma-2-9B, query", bf16, 1024, 3584, 4096},
    {"Qwen2.5-7B, up", bf16, 2048, 3584, 18944},
    {"Whisper large, up", f16, 3000, 1280, 5120},
    {"Llama-3-8B, attention output", bf16, 4096, 4096, 4096},
    {"Llama-3-8B, up", f16, 4096, 4096, 14336},
    {"Llama-3-8B, down", bf16, 4096, 14336, 4096},
    {"ViT-B, QKV", f16, 6304, 768, 2304},
    {"Phi-3-mini, down", bf16, 8192, 8192, 3072},
    {"BERT-large, up", f16, 16384, 1024, 4096},
    {"Stable Diffusion 1.5, up", f16, 16384, 320, 2560},
};
constexpr Layer gated_layer = {"Llama-3-8B", f16, 4096, 4096, 14336};

const weft::CompileOptions tuned = {.effort = weft::Effort::tuned};

weft::CompileOptions only(const char* engine, weft::CompileOptions options = {}) {
  options.allowed_engines = {engine};
  return options;
}

/// Normally distributed values on the GPU, which can be drawn again.
class RandomTensor {
 public:
  RandomTensor(weft::DataType type, std::size_t count, double deviation) : count_(count), memory_(allocate(2 * count)) {
    std::normal_distribution<double> normal(0, deviation);
    std::vector<std::uint16_t> pool(2 * run);
    for (std::size_t i = 0; i < pool.size(); ++i) weft::detail::store(type, pool.data(), i, normal(random_));
    pool_ = upload(pool);
  }

  char* data() const { return static_cast<char*>(memory_.get()); }

  void renew() {
    for (std::size_t first = 0; first < count_; first += run) {
      const char* source = static_cast<char*>(pool_.get()) + 2 * (random_() % run);
      check(cudaMemcpy(data() + 2 * first, source, 2 * std::min(run, count_ - first), cudaMemcpyDefault));
    }
  }

 private:
  static constexpr std::size_t run = 1 << 19;

  std::size_t count_;
  std::mt19937_64 random_{count_};
  DeviceMemory memory_, pool_;
};

/// Rival ways to compute one result. Each is a few plans, which run in turn.
class Contest {
 public:
  Contest(const Layer& layer, int weights, const Queue& queue)
      : layer_(layer),
        queue_(queue),
        x_(layer.type, layer.rows * layer.in, 1),
        w_(layer.type, weights * layer.out * layer.in, 1 / std::sqrt(layer.in)) {}

  Graph graph() const { return Graph({.io_data_type = layer_.type}); }
  void* x() const { return x_.data(); }
  void* weight(int index = 0) const { return w_.data() + 2 * index * layer_.out * layer_.in; }

  /// Memory for `count` tensors like the result, which is poisoned before each checked launch.
  void* tensor(int count = 1) { return scratch(2 * count * layer_.rows * layer_.out); }

  /// Starts a rival, and returns where its result goes.
  void* add_rival() { return rivals_.emplace_back(Rival{tensor()}).result; }

  /// Adds a plan to the last rival, and returns its steps.
  std::vector<weft::StepInfo> add_plan(const Graph& g, const weft::CompileOptions& options,
                                       const weft::VariantPack& pack) {
    const weft::Plan plan = weft::compile(g, queue_.handle(), options);
    rivals_.back().calls.push_back({plan, pack, scratch(plan.workspace_size())});
    return plan.steps();
  }

  /// Throws unless all agree with the first. Returns each one's mean time, over shuffled turns: large matmuls run at
  /// the power limit, where the clock swings.
  std::vector<double> microseconds() {
    constexpr int rounds = 40;
    check_results();
    std::vector<Replay> replays;
    replays.reserve(rivals_.size());
    for (const Rival& rival : rivals_) replays.emplace_back(queue_.stream(), [&] { run(rival); });
    std::vector<int> order(replays.size());
    std::iota(order.begin(), order.end(), 0);
    std::vector<double> means(replays.size());
    std::mt19937_64 random(1);
    for (int round = -2; round < rounds; ++round) {
      std::shuffle(order.begin(), order.end(), random);
      for (const int index : order) means[index] += (round >= 0 ? 1e6 / rounds : 0) * replays[index].seconds();
    }
    return means;
  }

 private:
  struct Call {
    weft::Plan plan;
    weft::VariantPack pack;
    void* workspace;
  };
  struct Rival {
    void* result;
    std::vector<Call> calls = {};
  };

  void* scratch(std::size_t bytes) {
    return written_.emplace_back(Written{memory_.emplace_back(allocate(bytes)).get(), bytes}).address;
  }

  void run(const Rival& rival) const {
    for (const Call& call : rival.calls) call.plan.execute(queue_.handle(), call.pack, call.workspace);
  }

  void check_results() {
    Graph g = graph();
    const Tensor found = g.tensor("found", {layer_.rows * layer_.out});
    const Tensor expected = g.tensor("expected", found.shape());
    const Tensor error = g.div(g.sub(found, expected), g.add(g.pointwise(weft::PointwiseMode::abs, expected), 1));
    g.reduce(weft::ReductionMode::amax, error).set_data_type(weft::f32).set_output().set_name("error");
    const weft::Plan comparison = weft::compile(g, queue_.handle());
    const DeviceMemory workspace = allocate(comparison.workspace_size());
    const DeviceMemory worst = allocate(sizeof(float));

    std::vector<weft::BoundPlan> bound;
    for (const Rival& rival : rivals_) {
      for (const Call& call : rival.calls) bound.push_back(call.plan.bind(queue_.handle(), call.pack, call.workspace));
    }
    const auto renew = [&] {
      x_.renew();
      w_.renew();
    };
    const auto launch = [&] {
      for (const weft::BoundPlan& plan : bound) plan.launch();
    };
    check_launches(queue_, written_, renew, launch, [&] {
      for (const Rival& rival : rivals_) {
        comparison.execute(queue_.handle(),
                           {{found, rival.result}, {expected, rivals_[0].result}, {"error", worst.get()}},
                           workspace.get());
        queue_.finish();
        float largest = 0;
        check(cudaMemcpy(&largest, worst.get(), sizeof largest, cudaMemcpyDefault));
        if (!(largest <= (layer_.type == f16 ? 0x1p-8 : 0x1p-6)))
          throw std::runtime_error(std::string(layer_.name) + ": the results differ by " + std::to_string(largest));
      }
    });
  }

  Layer layer_;
  const Queue& queue_;
  RandomTensor x_, w_;
  std::vector<DeviceMemory> memory_;
  std::vector<Written> written_;
  std::vector<Rival> rivals_;
};

Tensor project(Graph& g, const Layer& layer, const char* weight, int copies = 1) {
  const Tensor x = g.inputs().empty() ? g.tensor("x", {layer.rows, layer.in}) : g.find("x");
  return g.linear(x, g.tensor(weight, {copies * layer.out, layer.in}));
}

void compare_layers(const Queue& queue) {
  std::printf("| Layer | Type | Rows x in x out | cuBLASLt, us | Weft, tuned | Ratio | Untuned | Tuned kernel |\n");
  std::printf("|---|---|---|---:|---:|---:|---:|---|\n");
  double tuned_logs = 0;
  double quick_logs = 0;
  for (const Layer& layer : layers) {
    Contest contest(layer, 1, queue);
    Graph g = contest.graph();
    project(g, layer, "w").set_output().set_name("y");
    std::string variant;
    for (const weft::CompileOptions& options : {only("cublaslt", tuned), only("generated"), only("generated", tuned)}) {
      void* y = contest.add_rival();
      variant = contest.add_plan(g, options, {{"x", contest.x()}, {"w", contest.weight()}, {"y", y}}).at(0).variant;
    }
    const std::vector<double> times = contest.microseconds();
    quick_logs += std::log(times[0] / times[1]);
    tuned_logs += std::log(times[0] / times[2]);
    std::printf("| %s | %s | %ld x %ld x %ld | %.1f | %.1f | %.2f | %.2f | %s |\n", layer.name,
                layer.type == f16 ? "f16" : "bf16", layer.rows, layer.in, layer.out, times[0], times[2],
                times[0] / times[2], times[0] / times[1], variant.c_str());
  }
  std::printf("| **Geometric mean** | | | | | **%.3f** | **%.3f** | |\n\n", std::exp(tuned_logs / std::size(layers)),
              std::exp(quick_logs / std::size(layers)));
}

void compare_swiglu(const Layer& layer, const Queue& queue) {
  Contest contest(layer, 2, queue);
  std::vector<std::string> names;
  const auto add_plan = [&](const weft::CompileOptions& options, const std::function<Tensor(Graph&)>& build,
                            const weft::VariantPack& pack) {
    Graph g = contest.graph();
    build(g).set_output().set_name("y");
    for (const weft::StepInfo& step : contest.add_plan(g, options, pack))
      names.back() += " " + step.engine + " " + step.variant + ";";
  };
  const auto add_rival = [&](const char* name) {
    names.emplace_back(name).append(" |");
    return contest.add_rival();
  };
  const auto gate = [&](Graph& g) { return g.silu(project(g, layer, "gate")); };

  for (const bool is_tuned : {true, false}) {
    void* y = add_rival(is_tuned ? "One step" : "One step, quick");
    const auto whole = [&](Graph& g) {
      const Tensor gated = gate(g);
      return g.mul(gated, project(g, layer, "up"));
    };
    add_plan(is_tuned ? tuned : weft::CompileOptions{}, whole,
             {{"x", contest.x()}, {"gate", contest.weight(0)}, {"up", contest.weight(1)}, {"y", y}});
  }

  void* y = add_rival("One matmul on both weights, then the activation");
  void* both = contest.tensor(2);
  add_plan(tuned, [&](Graph& g) { return project(g, layer, "w", 2); },
           {{"x", contest.x()}, {"w", contest.weight()}, {"y", both}});
  add_plan(tuned,
           [&](Graph& g) {
             return g.swiglu(g.tensor("both", {layer.rows, 2 * layer.out}));
           },
           {{"both", both}, {"y", y}});

  y = add_rival("Two matmuls, each with an epilogue");
  void* gated = contest.tensor();
  add_plan(tuned, gate, {{"x", contest.x()}, {"gate", contest.weight(0)}, {"y", gated}});
  const auto up = [&](Graph& g) {
    const Tensor product = project(g, layer, "up");
    return g.mul(g.tensor("gated", product.shape()), product);
  };
  add_plan(tuned, up, {{"x", contest.x()}, {"up", contest.weight(1)}, {"gated", gated}, {"y", y}});

  const std::vector<double> times = contest.microseconds();
  std::printf("| SwiGLU, %ld x %ld x %ld | Kernels | us | Over one step |\n|---|---|---:|---:|\n", layer.rows, layer.in,
              layer.out);
  for (std::size_t i = 0; i < times.size(); ++i)
    std::printf("| %s | %.0f | %.3f |\n", names[i].c_str(), times[i], times[i] / times[0]);
}

}  // namespace
}  // namespace benchmark

int main() try {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  benchmark::print_machine();
  const benchmark::Queue queue;
  benchmark::compare_layers(queue);
  benchmark::compare_swiglu(benchmark::gated_layer, queue);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return EXIT_FAILURE;
}
