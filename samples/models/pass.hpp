// What every decoder does in one pass over new tokens, besides its own layers.
#pragma once

#include <cstdint>
#include <string>

#include "model.hpp"

namespace models {

/// The new tokens, and their place in the sequence. A decoding pass has one row, and a prefill pass a range of them.
struct Pass {
  weft::Dim rows;
  std::int64_t capacity;  ///< The positions that the caches hold.
  Tensor tokens = {};     ///< [rows]
  Tensor positions = {};  ///< [rows]
  Tensor start = {};      ///< [1]: the first token's position.
  Tensor end = {};        ///< [1]: the sequence's length with the new tokens.

  /// [rows, heads * head] as [1, heads, rows, head].
  Tensor split_heads(Model& g, const Tensor& x, std::int64_t head) const {
    return g.transpose(g.reshape(x, {1, rows, x.dim(1) / head, head}), {0, 2, 1, 3});
  }

  /// Adds `kv`, the keys' heads and then the values', to the layer's cache, and attends to all that it holds.
  /// The result is [rows, heads * head].
  Tensor attend(Model& g, const std::string& layer, const Tensor& q, const Tensor& kv) const {
    const std::int64_t heads = kv.dim(1) / 2;
    Tensor cache = g.tensor(layer + "cache", {1, 2 * heads, capacity, kv.dim(3)}, {.data_type = g.type()});
    cache = g.cache_write(cache, kv, start);
    const Tensor keys = g.slice(cache, 1, 0, heads);
    const Tensor values = g.slice(cache, 1, heads, 2 * heads);
    const Tensor o = g.sdpa(q, keys, values,
                            {.causal = rows.size() > 1,
                             .diagonal_alignment = weft::DiagonalAlignment::bottom_right,
                             .seq_len_kv = end})
                         .o;
    return g.reshape(g.transpose(o, {0, 2, 1, 3}), {rows, q.dim(1) * q.dim(3)});
  }

  /// The last token's row of `x` [rows, width], which alone says what comes next.
  Tensor last(Model& g, const Tensor& x) const { return rows.size() > 1 ? g.slice(x, 0, -1, rows) : x; }
};

}  // namespace models
