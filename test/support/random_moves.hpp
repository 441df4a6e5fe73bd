// The ways in which a random graph grows.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "support/sketch.hpp"

namespace weft::test {

inline constexpr int most_nodes_in_a_plain_move = 7;

/// Adds one op on an item, with the few around it that keep its operands in a safe domain. It adds nothing if the
/// item does not suit the op.
struct Move {
  void (*apply)(Sketch&, const Item&);
  int weight;  ///< How often it is picked.
  int most_nodes = most_nodes_in_a_plain_move;
};

std::vector<Move> pointwise_moves();
std::vector<Move> layer_moves();  ///< Contractions, norms and reductions.
std::vector<Move> view_moves();   ///< Views, indexing and in-place updates.
std::vector<Move> training_moves();
std::vector<Move> model_moves();  ///< Experts, quantized layers, flex attention and recurrent networks.

inline std::int64_t elements(const Tensor& tensor) { return detail::element_count(tensor.dims()); }

/// The width of the result of a layer on `x`.
inline std::int64_t width_after(Sketch& s, const Tensor& x) {
  return s.size(std::max(elements(x) / x.dim(-1), x.dim(-1) / 2));
}

/// How many keys `q` attends to.
inline std::int64_t keys_for(Sketch& s, const Tensor& q) {
  return s.size(std::max(elements(q) / q.dim(-1), elements(q) / q.dim(-2)));
}

}  // namespace weft::test
