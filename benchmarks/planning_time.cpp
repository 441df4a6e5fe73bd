// How the host's work grows with a graph: describing it, filling and checking its pack, and planning it.
// It needs no GPU, and fails if ten times the nodes take more than 15 times as long.
// Usage: planning_time [NODES [KIND]]
#include <CLI/CLI.hpp>
#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <memory>
#include <numeric>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <weft/graph.hpp>
#include <weft/pack/interface.hpp>

WEFT_BEGIN_COLD  // as in weft/plan.hpp
#include <weft/planner/planner.hpp>
WEFT_END_COLD

namespace {

using weft::Tensor;

/// Takes every step, so that the time is the planner's own.
class IdleEngine final : public weft::detail::Engine {
 public:
  std::string_view name() const override { return "idle"; }

  weft::detail::Offer offer(const weft::detail::Step& /*step*/) const override {
    return {{{.label = "nothing", .build = [] { return std::make_unique<IdleKernel>(); }}}, {}};
  }

 private:
  struct IdleKernel final : weft::detail::Kernel {
    void launch(const weft::detail::Launch& /*launch*/) const override {}
  };
};

/// A graph that grows to a number of nodes.
class Net : public weft::Graph {
 public:
  explicit Net(int nodes) : Graph({.io_data_type = weft::f16}), nodes_(nodes) {}

  const weft::detail::GraphState& state() const { return *weft::detail::Access::state(*this); }

  /// Whether it has less than this share of its nodes.
  bool is_short_of(double share = 1) const { return state().ir().node_count() < share * nodes_; }

  Tensor input(const weft::Shape& shape, const weft::TensorOptions& options = {}) {
    return tensor("x" + std::to_string(inputs_++), shape, options);
  }

  Tensor constant(const weft::Shape& shape, const weft::TensorOptions& options = {}) {
    return constants.emplace_back(input(shape, options));
  }

  std::vector<Tensor> constants;

 private:
  int nodes_;
  int inputs_ = 0;
};

void chain(Net& g) {
  Tensor x = g.input({64, 64});
  while (g.is_short_of()) x = g.tanh(g.add(x, 1));
  x.set_output();
}

void residual_network(Net& g) {
  const weft::TensorOptions layout = {.layout = weft::channels_last};
  const auto layer = [&](const Tensor& x) {
    const Tensor product = g.conv_fprop(x, g.constant({32, 32, 3, 3}, layout), {.padding = {1}});
    const Tensor scaled = g.mul(product, g.constant({32, 1, 1}));
    return g.add(scaled, g.constant({32, 1, 1}));
  };
  Tensor x = g.input({2, 32, 8, 8}, layout);
  while (g.is_short_of()) x = g.relu(g.add(x, layer(g.relu(layer(x)))));
  x.set_output();
}

void transformer(Net& g) {
  const auto linear = [&](const Tensor& x) {
    const Tensor weight = g.constant({64, 64});
    return g.linear(x, weight, g.constant({64}));
  };
  const auto heads = [&](const Tensor& x) { return g.transpose(g.reshape(linear(x), {2, 16, 4, 16}), {0, 2, 1, 3}); };
  Tensor x = g.input({2, 16, 64});
  while (g.is_short_of()) {
    const Tensor normed = g.rmsnorm(x, g.constant({64})).y;
    const std::array qkv = {heads(normed), heads(normed), heads(normed)};
    const Tensor attended = g.sdpa(qkv[0], qkv[1], qkv[2], {.causal = true}).o;
    x = g.add(x, linear(g.reshape(g.transpose(attended, {0, 2, 1, 3}), {2, 16, 64})));
    x = g.add(x, linear(g.gelu(linear(g.rmsnorm(x, g.constant({64})).y))));
  }
  x.set_output();
}

void quantized_layers(Net& g) {
  const auto dequantized = [&](const Tensor& bytes) { return g.mul(g.cast(bytes, weft::f32), 0.5); };
  Tensor x = g.input({64, 64}, {weft::i8});
  while (g.is_short_of()) {
    const Tensor weight = dequantized(g.constant({64, 64}, {weft::i8}));
    x = g.cast(g.matmul(dequantized(x), weight), weft::i8);
  }
  x.set_output();
}

void fan_out_and_in(Net& g) {
  const Tensor x = g.input({16, 16});
  std::vector<Tensor> branches;
  while (g.is_short_of()) branches.push_back(g.relu(g.matmul(x, g.constant({16, 16}))));
  g.concat(branches, 1).set_output();
}

void views(Net& g) {
  Tensor x = g.relu(g.input({16, 16}));
  while (g.is_short_of()) x = g.transpose(g.reshape(g.reshape(x, {4, 4, 16}), {16, 16}), {1, 0});
  g.matmul(x, g.input({16, 16})).set_output();
}

void updates(Net& g) {
  Tensor total = g.input({64, 64});
  const Tensor x = g.input({64, 64});
  while (g.is_short_of()) total = g.accumulate(total, x);
}

void inputs_and_outputs(Net& g) {
  while (g.is_short_of()) g.relu(g.input({64})).set_output();
}

/// As in training: what the first half makes, in three sizes, the second half reads in reverse.
void long_lives(Net& g) {
  std::vector<Tensor> saved = {g.input({64, 64})};
  while (g.is_short_of(0.33)) {
    saved.push_back(g.matmul(saved.back(), g.input({saved.back().dim(1), 16 << saved.size() % 3})));
  }
  Tensor x = saved.back();
  for (saved.pop_back(); !saved.empty(); saved.pop_back()) {
    x = g.mul(saved.back(), g.matmul(x, g.input({x.dim(1), saved.back().dim(1)})));
  }
  x.set_output();
}

struct Kind {
  const char* name;
  void (*describe)(Net&);
};

constexpr Kind kinds[] = {{"chain", chain},
                          {"residual network", residual_network},
                          {"transformer", transformer},
                          {"quantized layers", quantized_layers},
                          {"fan out and in", fan_out_and_in},
                          {"views", views},
                          {"updates", updates},
                          {"inputs and outputs", inputs_and_outputs},
                          {"long lives", long_lives}};

/// Of describing, of the pack, and of planning.
using Milliseconds = std::array<double, 3>;

/// The CPU time since the last call, which a busy machine disturbs less than the time on the clock.
double lap() {
  static std::clock_t last = 0;
  const std::clock_t before = std::exchange(last, std::clock());
  return 1e3 * static_cast<double>(last - before) / CLOCKS_PER_SEC;
}

/// Gives each tensor memory of its own, at an address that nothing reads.
weft::VariantPack pack_of(const std::vector<Tensor>& tensors) {
  weft::VariantPack pack;
  std::uintptr_t address = 256;
  for (const Tensor& tensor : tensors) {
    pack.set(tensor, reinterpret_cast<void*>(address));
    address += weft::detail::round_up(tensor.size_in_bytes(), 256);
  }
  return pack;
}

Milliseconds measure(const Kind& kind, int nodes) {
  using weft::detail::Interface;
  lap();
  Net g(nodes);
  kind.describe(g);
  g.validate();
  const double describing = lap();

  std::vector<Tensor> tensors = g.inputs();
  for (const Tensor& output : g.outputs()) tensors.push_back(output);
  const Interface interface(g.state());
  interface.resolve(pack_of(tensors), 0);
  const std::vector<void*> constants = interface.constants_in(pack_of(g.constants));
  const double packing = lap();

  const IdleEngine engine;
  weft::detail::Planner(g.state().ir(), interface, constants, {{&engine}}).plan(nullptr);
  return {describing, packing, lap()};
}

double sum(const Milliseconds& times) { return std::accumulate(times.begin(), times.end(), 0.0); }

}  // namespace

int main(int argc, char** argv) try {
  constexpr double most_growth = 15;
  constexpr int repeats = 3;
  // The larger graph has ten times the nodes, and the limit also counts inputs, of which a node brings up to one.
  constexpr int most_nodes = weft::max_graph_nodes / 25;
  int nodes = 1000;
  std::string only;
  CLI::App app("How the time to describe and plan a graph grows with its size");
  app.add_option("nodes", nodes, "Of the smaller graph")->check(CLI::Range(10, most_nodes))->capture_default_str();
  app.add_option("kind", only, "One kind of graph; all unless given");
  CLI11_PARSE(app, argc, argv);
  std::printf("CPU milliseconds for %d and %d nodes, the least of %d runs\n\n", nodes, 10 * nodes, repeats);
  std::puts("| Graph | Describing | Pack | Planning | Growth of all three |\n|---|---|---|---|---|");
  bool is_linear = true;
  for (const Kind& kind : kinds) {
    if (!only.empty() && kind.name != only) continue;
    Milliseconds small = measure(kind, nodes);
    Milliseconds large = measure(kind, 10 * nodes);
    for (int run = 1; run < repeats; ++run) {
      const auto is_quicker = [](const Milliseconds& a, const Milliseconds& b) { return sum(a) < sum(b); };
      small = std::min(small, measure(kind, nodes), is_quicker);
      large = std::min(large, measure(kind, 10 * nodes), is_quicker);
    }
    const double growth = sum(large) / sum(small);
    std::printf("| %s ", kind.name);
    for (std::size_t part = 0; part < small.size(); ++part) std::printf("| %.1f, %.1f ", small[part], large[part]);
    std::printf("| %.1f |\n", growth);
    std::fflush(stdout);
    is_linear = is_linear && growth <= most_growth;
  }
  return is_linear ? EXIT_SUCCESS : EXIT_FAILURE;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return EXIT_FAILURE;
}
