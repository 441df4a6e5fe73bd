// A projection of queries, keys and values, of which the last two go into caches.
#pragma once

#include <cstdint>

#include "support/corpus.hpp"

namespace weft::test {

struct CachedProjection {
  enum Cache {
    dense,      ///< Two, with a position for each sequence. The first starts before its cache, and others end beyond.
    paged,      ///< One for both, with a page for each token. Some pages do not exist.
    paged_fp8,  ///< Two, with a scale for each and a table for each sequence.
  };

  Cache cache = dense;
  std::int64_t batch = 1;
  std::int64_t length = 1;  ///< With `is_ranged`, the most.
  std::int64_t width = 64;
  std::int64_t heads = 2;  ///< Of each of q, k and v.
  std::int64_t head = 16;
  bool is_ranged = false;

  void operator()(TestGraph& g) const {
    const Dim tokens = is_ranged ? g.range("tokens", 1, length) : Dim(length);
    const Tensor cos = g.input({tokens, head / 2}, {f32});
    const Tensor sin = g.input({tokens, head / 2}, {f32});
    const Tensor x = g.input({batch, tokens, width});
    const Tensor all = g.linear(x, weights(g, {3 * heads * head, width}, {}, true));
    const Tensor split = g.transpose(g.reshape(all, {batch, tokens, 3 * heads, head}), {0, 2, 1, 3});
    const auto part = [&](std::int64_t index) { return g.slice(split, 1, index * heads, (index + 1) * heads); };
    const Tensor q = g.rotary_embedding(part(0), cos, sin);
    const Tensor k = g.rotary_embedding(part(1), cos, sin);
    if (cache == paged) {
      const Tensor kv = g.transpose(g.concat({k, part(2)}, 1), {2, 1, 0, 3});
      const Tensor table = g.input({tokens, 1}, {i32}, pages(length));
      g.paged_cache_write(g.input({length, 2 * heads, 2, head}), kv, table, g.input({tokens}, {i64}, {0, 1}));
    } else {
      const Tensor position = g.input({batch}, {i32}, {.values = {length > 1 ? -1.0 : 2.0, 3, 1e9}});
      for (const Tensor& values : {k, part(2)}) write(g, values, position);
    }
    g.relu(q).set_output();
  }

 private:
  /// Each of `count` pages at most once, from the last down, with gaps that are below and above them.
  static Hint pages(std::int64_t count) {
    return {.draw = [count](Random& /*random*/, std::int64_t index) {
      return static_cast<double>(index % 7 == 3 ? -1 : index % 7 == 5 ? count : count - 1 - index);
    }};
  }

  void write(TestGraph& g, const Tensor& values, const Tensor& position) const {
    if (cache == dense) {
      g.cache_write(g.input({batch, heads, length + 2, head}), values, position);
      return;
    }
    const std::int64_t each = length / 4 + 1;
    const Tensor bytes = g.quantize(values, g.input({1}, {f32}, {0.01, 0.02}), f8_e4m3);
    const Tensor table = g.input({batch, each}, {i32}, pages(batch * each));
    g.paged_cache_write(g.input({batch * each, heads, 4, head}, {f8_e4m3}), bytes, table, position);
  }
};

}  // namespace weft::test
