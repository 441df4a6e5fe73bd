// Attention with any mix of options, from a short description.
#pragma once

#include <cstdint>
#include <optional>

#include "support/case.hpp"

namespace weft::test {

/// Bits of `AttentionProblem::features`.
struct With {
  enum : unsigned {
    causal = 1 << 0,
    bottom_right = 1 << 1,
    left_bound = 1 << 2,
    right_bound = 1 << 3,
    bias = 1 << 4,
    mask = 1 << 5,
    alibi = 1 << 6,
    soft_cap = 1 << 7,
    sinks = 1 << 8,
    dropout = 1 << 9,
    query_lengths = 1 << 10,
    key_lengths = 1 << 11,
    ragged_queries = 1 << 12,
    ragged_keys = 1 << 13,
    pages = 1 << 14,  ///< Not with `ragged_keys`, and there is no backward pass.
    negative_scale = 1 << 15,
    scale_tensor = 1 << 16,
    value_pages = 1 << 17,  ///< With `pages`: v has a page table of its own.
    lengths = query_lengths | key_lengths,
    ragged = ragged_queries | ragged_keys,
  };
};

struct AttentionProblem {
  unsigned features = 0;
  std::int64_t batch = 3, heads = 4, kv_heads = 2, queries = 11, keys = 19, key_size = 12, value_size = 12;
  Axes bias_axes = {1, 2, 3};  ///< The axes of the scores along which the bias varies.
  Axes mask_axes = {0, 2, 3};
  std::optional<DataType> bias_type = {};
  DataType index_type = i32;
  std::int64_t page_size = 4;
  bool is_token_major = false;  ///< Whether the data lies as [batch, length, heads, head].
  std::uint64_t seed = 0;       ///< Of the lengths and the page table.

  bool has(unsigned feature) const { return (features & feature) != 0; }
};

struct AttentionInputs {
  Tensor q, k, v;
  SdpaOptions options;
};

/// The inputs are named "q", "k" and "v", and as their options.
AttentionInputs attention_inputs(TestGraph& g, const AttentionProblem& problem);

/// Adds the forward pass, and the backward pass from the input "dO" if it is wanted and exists. Every result is an
/// output; the gradient of the input "x" is named "dx".
void add_attention_passes(TestGraph& g, const AttentionInputs& in, bool backward = true);

/// A seeded mix of options, sizes, types and layouts, named "attention_" and the seed.
Case random_attention_case(std::uint64_t seed);

}  // namespace weft::test
