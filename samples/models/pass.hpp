// What every decoder does in one pass over new tokens, besides its own layers.
#pragma once

#include <cstdint>
#include <string>

#include "model.hpp"

namespace models {

/// The new tokens, and their place in the sequence. A decoding pass has one row, and a prefill pass a chunk of them.
struct Pass {
  std::int64_t rows;
  std::int64_t capacity;  ///< The positions that the caches hold.
  Tensor tokens = {};     ///< [rows]
  Tensor positions = {};  ///< [rows]
  Tensor start = {};      ///< [1]: the first token's position.
  Tensor count = {};      ///< [1]: the rows that are not padding. Empty if there is only one.
  Tensor end = {};        ///< [1]: the sequence's length with the new tokens.

  /// [rows, heads * head] as [1, heads, rows, head].
  Tensor split_heads(Model& g, const Tensor& x, std::int64_t head) const {
    return g.transpose(g.reshape(x, {1, rows, -1, head}), {0, 2, 1, 3});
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
                            {.causal = rows > 1,
                             .diagonal_alignment = weft::DiagonalAlignment::bottom_right,
                             .seq_len_q = count,
                             .seq_len_kv = end})
                         .o;
    return g.reshape(g.transpose(o, {0, 2, 1, 3}), {rows, -1});
  }

  /// The last token's row of `x` [rows, width], which alone says what comes next.
  Tensor last(Model& g, const Tensor& x) const { return count ? g.gather(x, g.sub(count, 1)) : x; }
};

}  // namespace models
