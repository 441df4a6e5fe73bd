// A mixture-of-experts layer: whole, from its parts, and with its gradients.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include <weft/weft.hpp>

#include "device.hpp"

int main() {
  constexpr int tokens = 12, width = 16, hidden = 8, experts = 5, k = 2;

  weft::Graph g;
  auto x = g.tensor("x", {tokens, width});
  auto scores = g.tensor("scores", {tokens, experts});  // a router's, such as g.linear(x, router)
  auto up = g.tensor("up", {experts, 2 * hidden, width});
  auto down = g.tensor("down", {experts, width, hidden});
  auto y = g.mixture_of_experts(x, scores, up, down, {.top_k = k}).set_output(true);

  // The same from its parts, for another way to route or another expert. The counts never leave the device.
  auto [best, choices] = g.top_k(scores, k);
  auto sorted = g.sort_by_expert(choices, experts);
  auto rows = g.gather(x, sorted.tokens);
  auto h = g.swiglu(g.grouped_matmul(rows, g.transpose(up, {0, 2, 1}), sorted.counts));
  auto results = g.grouped_matmul(h, g.transpose(down, {0, 2, 1}), sorted.counts);
  auto z = g.combine_experts(results, sorted.inverse, g.softmax(best)).set_output(true);

  // Before the hidden rows are quantized, a rotation spreads their outliers, and each expert gets its own scale.
  auto rotated = g.hadamard(h, hidden).set_output(true);
  auto amax = g.grouped_amax(rotated, sorted.counts).set_output(true);
  auto counts = sorted.counts.set_output(true);

  auto dy = g.tensor("dy", {tokens, width});
  auto ddown = g.mixture_of_experts_backward(dy, x, scores, up, down, {.top_k = k}).ddown.set_output(true);

  sample::Data data(g);
  sample::run(g, data);

  sample::Array expected(y);
  sample::Array expected_ddown(ddown);
  std::ranges::fill(expected.values, 0);
  std::ranges::fill(expected_ddown.values, 0);
  for (int t = 0; t < tokens; ++t) {
    std::vector<int> order(experts);
    std::iota(order.begin(), order.end(), 0);
    std::sort(order.begin(), order.end(), [&](int a, int b) { return data[scores](t, a) > data[scores](t, b); });
    double total = 0;
    for (int j = 0; j < k; ++j) total += std::exp(data[scores](t, order[j]));
    for (const auto& [j, unit] : sample::indices(k, hidden)) {
      const int e = order[j];
      double gate = 0;
      double value = 0;
      for (int i = 0; i < width; ++i) {
        gate += data[x](t, i) * data[up](e, unit, i);
        value += data[x](t, i) * data[up](e, hidden + unit, i);
      }
      const double shared = gate / (1 + std::exp(-gate)) * value * std::exp(data[scores](t, e)) / total;
      for (int i = 0; i < width; ++i) {
        expected(t, i) += shared * data[down](e, i, unit);
        expected_ddown(e, i, unit) += shared * data[dy](t, i);
      }
    }
  }

  sample::Check check;
  for (const auto& [t, i] : sample::indices(tokens, width)) {
    check(data[y](t, i), expected(t, i));
    check(data[z](t, i), expected(t, i));
  }
  for (const auto& [e, i, unit] : sample::indices(experts, width, hidden)) {
    check(data[ddown](e, i, unit), expected_ddown(e, i, unit));
  }
  auto element = data[rotated].values.begin();
  for (int e = 0; e < experts; ++e) {
    double largest = 0;
    for (int i = 0; i < data[counts](e) * hidden; ++i) largest = std::max(largest, std::abs(*element++));
    check(data[amax](e), largest);
  }
  return check.report();
}
