// A residual block and a transformer block in f16, each as one graph: tuned for the GPU, and checked against the
// CPU reference. They are small, so that the reference takes seconds.
#include <cmath>
#include <cstddef>
#include <cstdlib>
#include <iostream>
#include <string>

#include <weft/weft.hpp>

#include "device.hpp"

namespace {

weft::Graph residual_block() {
  weft::Graph g({.io_data_type = weft::f16});
  const weft::TensorOptions nhwc = {.layout = weft::channels_last};
  auto x = g.tensor("x", {4, 64, 28, 28}, nhwc);

  auto y = g.relu(g.conv_fprop(x, g.tensor("w1", {128, 64, 3, 3}, nhwc), {.padding = {1, 1}, .name = "conv1"}));
  y = g.conv_fprop(y, g.tensor("w2", {128, 128, 3, 3}, nhwc), {.padding = {1, 1}, .name = "conv2"});
  auto skip = g.conv_fprop(x, g.tensor("w_skip", {128, 64, 1, 1}, nhwc), {.name = "skip"});
  g.relu(g.add(y, skip)).set_output(true).set_name("y");
  return g;
}

weft::Graph transformer_block() {
  constexpr int batch = 2, length = 128, width = 512, heads = 8;
  weft::Graph g({.io_data_type = weft::f16});
  auto x = g.tensor("x", {batch, length, width});

  const auto norm = [&](const weft::Tensor& input, const std::string& name) {
    auto gamma = g.tensor(name + "_gamma", {width});
    return g.layernorm(input, gamma, g.tensor(name + "_beta", {width}), {.name = name}).y;
  };
  const auto linear = [&](const weft::Tensor& input, int features, const std::string& name) {
    auto weight = g.tensor("w_" + name, {features, input.dim(-1)});
    return g.linear(input, weight, g.tensor("b_" + name, {features}), {.name = name});
  };

  // Views move no data: attention reads q, k and v where the projection wrote them.
  auto qkv = linear(norm(x, "norm1"), 3 * width, "qkv");
  qkv = g.transpose(g.reshape(qkv, {batch, length, 3 * heads, width / heads}), {0, 2, 1, 3});
  auto q = g.slice(qkv, 1, 0, heads);
  auto k = g.slice(qkv, 1, heads, 2 * heads);
  auto v = g.slice(qkv, 1, 2 * heads, 3 * heads);
  auto attended = g.sdpa(q, k, v, {.causal = true, .name = "attention"}).o;
  x = g.add(x, linear(g.reshape(g.transpose(attended, {0, 2, 1, 3}), x.dims()), width, "out"));

  auto hidden = g.gelu(linear(norm(x, "norm2"), 4 * width, "up"));
  g.add(x, linear(hidden, width, "down")).set_output(true).set_name("y");
  return g;
}

/// Random inputs, with each weight divided by the root of its fan-in, so that activations stay near 1.
sample::Data initial_data(const weft::Graph& graph) {
  sample::Data data(graph);
  for (const weft::Tensor& input : graph.inputs()) {
    if (!input.name().starts_with('w')) continue;
    auto& weights = data[input].values;
    const double fan_in = static_cast<double>(weights.size()) / static_cast<double>(input.dim(0));
    for (double& weight : weights) weight /= std::sqrt(fan_in);
  }
  return data;
}

/// Returns whether the block's result is right.
bool demonstrate(const std::string& title, const weft::Graph& graph) {
  std::cout << "\n== " << title << " ==\n";
  const weft::Tensor y = graph.outputs().front();
  sample::Data expected = initial_data(graph);

#ifndef WEFT_NO_CUDA
  if (weft::has_gpu()) {
    sample::Data actual = expected;
    sample::run_on_gpu(graph, actual, {.effort = weft::Effort::tuned, .progress = sample::show_progress});
    sample::run_on_reference(graph, expected);

    sample::Check check(1e-2);  // the plan rounds to f16 between its steps, and the reference only at the end
    for (std::size_t i = 0; i < expected[y].values.size(); ++i) check(actual[y].values[i], expected[y].values[i]);
    std::cout << "Against the reference: ";
    return check.report() == EXIT_SUCCESS;
  }
#endif

  sample::run(graph, expected);
  double squares = 0;
  for (const double value : expected[y].values) squares += value * value;
  const double rms = std::sqrt(squares / static_cast<double>(expected[y].values.size()));
  std::cout << "The root mean square of y is " << rms << '\n';
  return std::isnormal(rms);
}

}  // namespace

int main() {
  const bool residual_is_right = demonstrate("Residual block", residual_block());
  const bool transformer_is_right = demonstrate("Transformer block", transformer_block());
  return residual_is_right && transformer_is_right ? EXIT_SUCCESS : EXIT_FAILURE;
}
