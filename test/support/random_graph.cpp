#include "support/random_graph.hpp"

#include <optional>

#include "support/random_moves.hpp"

namespace weft::test {
namespace {

/// Every move, as many times as its weight.
std::vector<Move> weighted_moves() {
  std::vector<Move> moves;
  for (const auto family : {pointwise_moves, layer_moves, view_moves, training_moves, model_moves}) {
    for (const Move& move : family()) moves.insert(moves.end(), move.weight, move);
  }
  return moves;
}

void grow(TestGraph& g, std::uint64_t seed) {
  constexpr int most_nodes = 30;
  static const std::vector<Move> moves = weighted_moves();
  Sketch sketch(g, seed);
  const std::int64_t wanted = sketch.random.between(2, most_nodes - most_nodes_in_a_plain_move + 1);
  while (g.ir().node_count() < wanted) {
    const Item item = sketch.pick();
    const Move& move = moves[sketch.random.below(std::ssize(moves))];
    if (g.ir().node_count() + move.most_nodes <= most_nodes) move.apply(sketch, item);
  }
  sketch.finish();
}

}  // namespace

Case random_case(std::uint64_t seed) {
  Random random(~seed);
  const auto io_type =
      random.pick<std::optional<DataType>>({f16, f16, f16, f16, f16, bf16, bf16, f32, f32, f32, f32, f64, {}, {}, {}});
  return {.name = detail::text(seed),
          .build = [seed](TestGraph& g) { grow(g, seed); },
          .options = {io_type},
          .seed = seed,
          .redraw = random_case};
}

}  // namespace weft::test
