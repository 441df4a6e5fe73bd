// The work of a Llama-style layer around its attention, for the next token of each of a few sequences.
#pragma once

#include <cstdint>

#include "support/corpus.hpp"

namespace weft::test {

struct DecoderLayer {
  std::int64_t rows, width, heads, kv_heads, head, hidden;

  void operator()(TestGraph& g) const {
    const auto norm = [&](const Tensor& x) { return g.rmsnorm(x, g.input({width}, {}, {.low = 0.5, .high = 1.5})).y; };
    const auto project = [&](const Tensor& x, std::int64_t columns) {
      return g.linear(x, g.input({columns, x.dim(-1)}, {}, weights_for(x.dim(-1))));
    };
    const Tensor cos = g.input({rows, 1, 1, head / 2}, {f32});
    const Tensor sin = g.input({rows, 1, 1, head / 2}, {f32});
    const Tensor x = g.input({rows, width});
    const std::int64_t all = heads + 2 * kv_heads;
    const Tensor qkv = g.reshape(project(norm(x), all * head), {rows, all, 1, head});
    const Tensor q = g.rotary_embedding(g.slice(qkv, 1, 0, heads), cos, sin);
    const Tensor k = g.rotary_embedding(g.slice(qkv, 1, heads, heads + kv_heads), cos, sin);
    const Tensor kv = g.concat({k, g.slice(qkv, 1, heads + kv_heads, all)}, 1);
    const Tensor cache = g.input({rows, 2 * kv_heads, 4, head});
    g.cache_write(cache, kv, g.input({rows}, {i32}, {0, 3}));

    const Tensor sum = g.add(x, project(g.reshape(q, {rows, heads * head}), width));
    const Tensor normed = norm(sum);
    const Tensor gate = g.silu(project(normed, hidden));
    g.add(sum, project(g.mul(gate, project(normed, hidden)), width)).set_output();
  }
};

}  // namespace weft::test
