// What every decoder does in one pass over a batch, besides its own layers.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "model.hpp"
#include "request.hpp"

namespace models {

/// A batch, as tensors of a graph.
struct Pass {
  struct Paging {
    Tensor pages;    ///< [rows, 1]: the page that takes each token,
    Tensor places;   ///< [rows]: and its place there.
    Tensor offsets;  ///< [sequences + 1]: where each sequence's rows start.
    Tensor table;    ///< [sequences, pages of a sequence]
  };

  Limits limits;
  weft::Dim rows;
  Tensor tokens;     ///< [rows]
  Tensor positions;  ///< [rows]
  Tensor lengths;    ///< [sequences], with the new tokens.
  /// Without it there is one token, whose sequence has the cache's first pages, in order.
  std::optional<Paging> paging = {};

  /// [rows, heads * head] as [1, heads, rows, head].
  Tensor split_heads(Model& g, const Tensor& x, std::int64_t head) const {
    return g.transpose(g.reshape(x, {1, rows, x.dim(1) / head, head}), {0, 2, 1, 3});
  }

  /// Adds `kv`, the keys' heads and then the values', to the layer's cache, and lets each token attend to its sequence
  /// so far. The result is [rows, heads * head].
  Tensor attend(Model& g, const std::string& layer, const Tensor& q, const Tensor& kv) const {
    const Tensor cache = write_cache(g, layer + "cache", kv);
    const std::int64_t heads = kv.dim(1) / 2;
    weft::SdpaOptions options = {.seq_len_kv = lengths};
    if (paging) {
      options.causal = true;
      options.diagonal_alignment = weft::DiagonalAlignment::bottom_right;
      options.ragged_offsets_q = paging->offsets;
      options.page_table = paging->table;
    }
    const Tensor keys = g.slice(cache, 1, 0, heads);
    const Tensor o = g.sdpa(q, keys, g.slice(cache, 1, heads, 2 * heads), options).o;
    return g.reshape(g.transpose(o, {0, 2, 1, 3}), {rows, q.dim(1) * q.dim(3)});
  }

 private:
  /// In memory a cache is [heads, pages, page size, head], so that pages in order are also a dense cache.
  Tensor write_cache(Model& g, const std::string& name, const Tensor& kv) const {
    const std::int64_t heads = kv.dim(1);
    const std::int64_t head = kv.dim(3);
    const std::int64_t page_stride = limits.page_size * head;
    const std::int64_t head_stride = limits.pages * page_stride;
    if (!paging) {
      const Tensor dense = g.tensor(name, {1, heads, limits.capacity, head},
                                    {.data_type = g.type(), .stride = {heads * head_stride, head_stride, head, 1}});
      return g.cache_write(dense, kv, positions);
    }
    const Tensor pool = g.tensor(name, {limits.pages, heads, limits.page_size, head},
                                 {.data_type = g.type(), .stride = {page_stride, head_stride, head, 1}});
    // Each token is written as a sequence of its own, which has one row and one page.
    return g.paged_cache_write(pool, g.transpose(kv, {2, 1, 0, 3}), paging->pages, paging->places);
  }
};

/// A model's layers, in two parts, since only some of a batch's tokens need logits.
class Decoder {
 public:
  virtual ~Decoder() = default;

  /// The most positions that it was made for.
  virtual std::int64_t context() const = 0;
  /// The last layer's result, [rows, width].
  virtual Tensor hidden(Model& g, const Pass& pass) const = 0;
  /// For some of those rows, the logits [rows, vocabulary] of the tokens that follow them.
  virtual Tensor logits(Model& g, const Tensor& x) const = 0;
};

}  // namespace models
