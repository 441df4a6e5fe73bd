// What the engine is asked, what it answers, and how much it takes at once.
#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "bpe.hpp"

namespace models {

/// The operands of `Graph::sample`. These defaults are greedy.
struct Sampling {
  float temperature = 0;
  std::int32_t top_k = 0;
  float top_p = 1;
  float min_p = 0;
  std::int64_t seed = 0;
};

struct Request {
  Tokens prompt;
  std::int64_t max_tokens = 1;  ///< There are fewer if the sequence reaches its capacity.
  Sampling sampling = {};
  bool ignores_eos = false;
};

/// Why a request has ended: at a token that ends texts, or at its most tokens.
enum class Finish { none, stop, length };

/// One new token of a request.
struct Output {
  std::int32_t token;
  Finish finish;
  std::span<const float> logits;  ///< Those that it was drawn from, if the engine keeps them.
};

using Listener = std::function<void(const Output&)>;

/// The sizes that the graphs are compiled for.
struct Limits {
  std::int64_t capacity;   ///< The most tokens in a sequence.
  std::int64_t sequences;  ///< The most sequences in a batch.
  std::int64_t chunk;      ///< The most tokens in a batch.
  std::int64_t page_size;  ///< In tokens.
  std::int64_t pages;      ///< In the cache: enough for one full sequence, at least.

  std::int64_t pages_for(std::int64_t tokens) const { return (tokens + page_size - 1) / page_size; }
  std::int64_t table_width() const { return pages_for(capacity); }
};

}  // namespace models
