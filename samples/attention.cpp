// Attention for serving and for training: a step of decoding, and a backward pass.
#include <cmath>
#include <cstddef>
#include <numeric>
#include <utility>
#include <vector>

#include <weft/weft.hpp>

#include "device.hpp"

namespace {

/// Turns the new query and key, appends the key and value to their caches, and attends to the slots in use.
void decode(sample::Check& check) {
  constexpr int heads = 8, kv_heads = 2, capacity = 32, head = 64, pairs = head / 2;

  weft::Graph g;
  auto q = g.tensor("q", {1, heads, 1, head});
  auto k = g.tensor("k", {1, kv_heads, 1, head});
  auto v = g.tensor("v", {1, kv_heads, 1, head});
  auto cos = g.tensor("cos", {pairs});
  auto sin = g.tensor("sin", {pairs});
  auto k_cache = g.tensor("k_cache", {1, kv_heads, capacity, head});
  auto v_cache = g.tensor("v_cache", {1, kv_heads, capacity, head});
  auto position = g.tensor("position", {1}, {.data_type = weft::i32});  // read on each run, so one plan serves all

  // A write is in place. Later ops use its result, which is the same memory.
  auto keys = g.cache_write(k_cache, g.rotary_embedding(k, cos, sin), position);
  auto values = g.cache_write(v_cache, v, position);
  // Four query heads share each KV head.
  auto [o, stats] = g.sdpa(g.rotary_embedding(q, cos, sin), keys, values, {.seq_len_kv = g.add(position, 1)});
  o.set_output(true);
  stats.set_output(true);

  constexpr int slot = 5;
  sample::Data data(g);
  data[position](0) = slot;
  for (int i = 0; i < pairs; ++i) {
    const double angle = slot * std::pow(10000.0, -1.0 * i / pairs);
    data[cos](i) = std::cos(angle);
    data[sin](i) = std::sin(angle);
  }
  sample::run(g, data);

  const auto turned = [&](const weft::Tensor& x, int h, int i) {
    const double partner = i < pairs ? -data[x](0, h, 0, i + pairs) : data[x](0, h, 0, i - pairs);
    return data[x](0, h, 0, i) * data[cos](i % pairs) + partner * data[sin](i % pairs);
  };
  for (const auto& [h, i] : sample::indices(kv_heads, head)) {
    check(data[k_cache](0, h, slot, i), turned(k, h, i));
    check(data[v_cache](0, h, slot, i), data[v](0, h, 0, i));
  }
  for (int h = 0; h < heads; ++h) {
    const int kv = h / (heads / kv_heads);
    double total = 0;
    std::vector<double> mix(head);
    for (int j = 0; j <= slot; ++j) {
      double score = 0;
      for (int i = 0; i < head; ++i) score += turned(q, h, i) * data[k_cache](0, kv, j, i);
      const double weight = std::exp(score / std::sqrt(head));
      total += weight;
      for (int i = 0; i < head; ++i) mix[i] += weight * data[v_cache](0, kv, j, i);
    }
    for (int i = 0; i < head; ++i) check(data[o](0, h, 0, i), mix[i] / total);
    check(data[stats](0, h, 0, 0), std::log(total));
  }
}

/// The gradients of causal attention in a sliding window, with a bias that is learned too.
void train(sample::Check& check) {
  constexpr int heads = 2, length = 24, head = 16;

  weft::Graph g;
  auto q = g.tensor("q", {1, heads, length, head});
  auto k = g.tensor("k", q.dims());
  auto v = g.tensor("v", q.dims());
  auto d_o = g.tensor("d_o", q.dims());
  auto bias = g.tensor("bias", {heads, length, length});

  weft::SdpaOptions options = {.causal = true, .window_left = 7, .bias = bias};
  const weft::SdpaResult forward = g.sdpa(q, k, v, options);
  const weft::Tensor o = forward.o;
  options.name = "backward";
  auto [dq, dk, dv] = g.sdpa_backward(q, k, v, o, d_o, forward.stats, options);
  auto dbias = g.port("backward::dBias");  // a rarer result is fetched by name
  for (const auto& result : {o, dq, dk, dv, dbias}) result.set_output(true);

  sample::Data data(g);
  sample::run(g, data);

  // Each gradient predicts how the loss, the sum of o * d_o, moves with its operand.
  const auto loss_after = [&](const weft::Tensor& operand, std::size_t index, double step) {
    sample::Data moved = data;
    moved[operand].values[index] += step;
    sample::run_on_reference(g, moved);
    return std::inner_product(moved[o].values.begin(), moved[o].values.end(), moved[d_o].values.begin(), 0.0);
  };
  constexpr double step = 0.02;
  for (const auto& [operand, gradient] : {std::pair{q, dq}, {k, dk}, {v, dv}, {bias, dbias}}) {
    for (const std::size_t index : {24, 124, 700}) {
      const double slope = (loss_after(operand, index, step) - loss_after(operand, index, -step)) / (2 * step);
      check(data[gradient].values[index], slope);
    }
  }
}

}  // namespace

int main() {
  sample::Check check;
  decode(check);
  train(check);
  return check.report();
}
