// Whole graphs, planned with cuDNN and a last resort, reach cuDNN with the expected cuts.
#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <string>
#include <vector>

#include "engines/cudnn/offers.hpp"
#include "support/cases.hpp"
#include "support/host_plan.hpp"
#include "support/random_graph.hpp"

namespace weft::test {
namespace {

using Lines = std::vector<std::string>;

/// Takes any step but one that fuses a contraction.
const ReferenceEngine& catch_all() {
  static const ReferenceEngine engine("last resort", [](const detail::Step& step) {
    if (step.ir.nodes.front().op.role() != detail::Role::contraction) return 1.0;
    return step.ir.node_count() == 1 ? 100.0 : 0.0;
  });
  return engine;
}

/// A line for each step: its ops, and then cuDNN's variant up to the index of its engine.
Lines cuts_of(const Graph& graph) {
  Lines lines;
  for (const PlannedStep& planned : planned_steps(graph, {&cudnn_on_h100(), &catch_all()})) {
    Lines ops;
    for (const detail::Node& node : planned.step.ir.nodes) ops.emplace_back(node.op.name());
    const std::string variant = planned.variant.substr(0, planned.variant.find(" engine "));
    lines.push_back(detail::joined(ops, " ") + (planned.engine == "cudnn" ? ": " + variant : ""));
  }
  return lines;
}

Tensor biased_conv(TestGraph& g, const Tensor& x, int filters, int taps, int stride = 1) {
  const Tensor w = g.input({filters, x.dim(1), taps, taps}, {.layout = channels_last});
  return g.bias(g.conv_fprop(x, w, {.padding = {taps / 2}, .stride = {stride}}), g.input({filters}), {.axis = 1});
}

TEST_CASE("All convolutions of ResNet-50 have precompiled engines", "[cudnn]") {
  for (const int batch : {1, 32}) {
    TestGraph g({.io_data_type = f16});
    Tensor x = g.relu(biased_conv(g, g.input({batch, 3, 224, 224}, {.layout = channels_last}), 64, 7, 2));
    x.set_output();
    x = g.input({batch, 64, 56, 56}, {.layout = channels_last});  // after pooling
    int width = 64;
    for (const int blocks : {3, 4, 6, 3}) {
      for (int block = 0; block < blocks; ++block) {
        const int stride = block == 0 && width > 64 ? 2 : 1;
        const Tensor inner = g.relu(biased_conv(g, g.relu(biased_conv(g, x, width, 1)), width, 3, stride));
        const Tensor skip = block == 0 ? biased_conv(g, x, 4 * width, 1, stride) : x;
        x = g.relu(g.add(biased_conv(g, inner, 4 * width, 1), skip));
      }
      width *= 2;
    }
    x.set_output();
    const Lines cuts = cuts_of(g);
    CHECK(cuts.size() == 53);
    for (const std::string& cut : cuts) {
      CAPTURE(batch, cut);
      CHECK(cut.ends_with("with bias and activation, precompiled"));
    }
  }
}

TEST_CASE("Branches write their channels of a concatenation directly", "[cudnn]") {
  TestGraph g({.io_data_type = f16});
  const Tensor x = g.input({16, 64, 56, 56}, {.layout = channels_last});
  g.concat({g.relu(biased_conv(g, x, 32, 1)), g.relu(biased_conv(g, x, 64, 3)), g.relu(biased_conv(g, x, 32, 5))}, 1)
      .set_stride({128 * 56 * 56, 1, 128 * 56, 128})
      .set_output();
  CHECK(cuts_of(g) == Lines(3, "conv_fprop add relu: conv_fprop, runtime-compiled"));
}

TEST_CASE("An MLP is two steps", "[cudnn]") {
  TestGraph g({.io_data_type = f16});
  const Tensor hidden = g.gelu(g.linear(g.input({8, 1024, 768}), g.input({3072, 768}), g.input({3072})));
  g.linear(hidden, g.input({768, 3072}), g.input({768})).set_output();
  CHECK(cuts_of(g) ==
        Lines{"matmul add gelu: matmul, gelu by tanh, runtime-compiled", "matmul add: matmul, runtime-compiled"});
}

TEST_CASE("Causal attention reads slices of one projection without a copy", "[cudnn]") {
  struct Sizes {
    int batch, length, heads, kv_heads, head;
  };
  for (const Sizes& s : {Sizes{8, 1024, 12, 12, 64}, Sizes{1, 128, 12, 12, 64}, Sizes{1, 4096, 32, 8, 128}}) {
    TestGraph g({.io_data_type = f16});
    const int width = s.heads * s.head;
    const Tensor projected =
        g.matmul(g.input({s.batch, s.length, width}), g.input({width, width + 2 * s.kv_heads * s.head}));
    const Tensor qkv = g.transpose(g.reshape(projected, {s.batch, s.length, -1, s.head}), {0, 2, 1, 3});
    const Tensor q = g.slice(qkv, 1, 0, s.heads);
    const Tensor k = g.slice(qkv, 1, s.heads, s.heads + s.kv_heads);
    const Tensor v = g.slice(qkv, 1, s.heads + s.kv_heads, qkv.dim(1));
    const Tensor o = g.transpose(g.sdpa(q, k, v, {.causal = true}).o, {0, 2, 1, 3});
    g.matmul(g.reshape(o, {s.batch, s.length, width}), g.input({width, width})).set_output();
    const std::string matmul = "matmul: matmul, runtime-compiled";
    CHECK(cuts_of(g) == Lines{matmul, "sdpa: composite attention, runtime-compiled", matmul});
  }
}

TEST_CASE("Attention reaches cuDNN whatever its scale", "[cudnn]") {
  for (const bool causal : {false, true}) {
    TestGraph g({.io_data_type = f16});
    const Tensor x = g.input({2, 4, 32, 64});
    for (const Operand& scale : {Operand(0), Operand(-1), Operand(g.input({1}))}) {
      g.sdpa(x, x, x, {.attn_scale = scale, .causal = causal}).o.set_output();
    }
    const Lines cuts = cuts_of(g);
    const std::string flash = "sdpa: " + (causal ? "composite attention" : plain_attention()) + ", runtime-compiled";
    CHECK(std::count(cuts.begin(), cuts.end(), flash) == 3);
  }
}

/// Passes on cuDNN's offers, and keeps the reasons in which it calls a descriptor wrong, rather than unsupported.
class Auditor : public detail::Engine {
 public:
  explicit Auditor(Lines& complaints) : complaints_(complaints) {}

  std::string_view name() const override { return "cudnn"; }

  detail::Offer offer(const detail::Step& step) const override {
    detail::Offer offer = cudnn_on_h100().offer(step);
    if (offer.reason.find("BAD_PARAM") != std::string::npos) complaints_.push_back(offer.reason);
    return offer;
  }

 private:
  Lines& complaints_;
};

TEST_CASE("cuDNN finds no lowering of the corpus or of random graphs malformed", "[cudnn]") {
  std::vector<Case> cases = all_cases();
  for (int seed = 0; seed < 200; ++seed) cases.push_back(random_case(seed));
  for (const Case& subject : cases) {
    CAPTURE(subject.name);
    Lines complaints;
    const Auditor auditor(complaints);
    planned_steps(subject.graph(), {&auditor, &catch_all()});
    CAPTURE(complaints);
    CHECK(complaints.empty());
  }
}

}  // namespace
}  // namespace weft::test
