// One step of decoding: turn the new query and key, write the key and value into their caches, and attend to them.
// The caches are full rings: the new entry replaces the oldest, and attention sees every slot.
#include <cmath>
#include <vector>

#include <weft/weft.hpp>

#include "device.hpp"

int main() {
  constexpr int heads = 8, kv_heads = 2, length = 32, head = 64, pairs = head / 2;

  weft::Graph g;
  auto q = g.tensor("q", {1, heads, 1, head});
  auto k = g.tensor("k", {1, kv_heads, 1, head});
  auto v = g.tensor("v", {1, kv_heads, 1, head});
  auto cos = g.tensor("cos", {pairs});
  auto sin = g.tensor("sin", {pairs});
  auto k_cache = g.tensor("k_cache", {1, kv_heads, length, head});
  auto v_cache = g.tensor("v_cache", {1, kv_heads, length, head});
  auto position = g.tensor("position", {1}, {.data_type = weft::i32});  // read on each run, so one plan serves all

  // A write is in place. Later ops use its result, which is the same memory.
  auto keys = g.cache_write(k_cache, g.rotary_embedding(k, cos, sin), position);
  auto values = g.cache_write(v_cache, v, position);
  auto [o, stats] = g.sdpa(g.rotary_embedding(q, cos, sin), keys, values);  // four query heads share each KV head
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
  sample::Check check;
  for (const auto& [h, i] : sample::indices(kv_heads, head)) {
    check(data[k_cache](0, h, slot, i), turned(k, h, i));
    check(data[v_cache](0, h, slot, i), data[v](0, h, 0, i));
  }
  for (int h = 0; h < heads; ++h) {
    const int kv = h / (heads / kv_heads);
    double total = 0;
    std::vector<double> mix(head);
    for (int j = 0; j < length; ++j) {
      double score = 0;
      for (int i = 0; i < head; ++i) score += turned(q, h, i) * data[k_cache](0, kv, j, i);
      const double weight = std::exp(score / std::sqrt(head));
      total += weight;
      for (int i = 0; i < head; ++i) mix[i] += weight * data[v_cache](0, kv, j, i);
    }
    for (int i = 0; i < head; ++i) check(data[o](0, h, 0, i), mix[i] / total);
    check(data[stats](0, h, 0, 0), std::log(total));
  }
  return check.report();
}
