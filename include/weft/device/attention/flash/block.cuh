// What the warpgroups of one block of flash attention share.
//
// A block owns a tile of queries or of keys, the outer rows, with 64 for each consumer warpgroup. It loops over tiles
// of the other kind, the inner rows. Either kind has two tensors: q and dO, or k and v. The first has k's head size,
// and the second v's.
//
// Config:
//   keys_are_outer, OuterFirst, OuterSecond, InnerFirst, InnerSecond, reads_outer_second
//   consumers, width, stages     an inner tile has `width` rows
//   ping_pong                    whether the consumers take turns to start their products
//   readers                      the heads of q that a block goes through
//   neighbours                   the heads that are worked on at the same time
//   grain                        so many neighbouring inner rows have one entry of the block mask
//   uses_wgmma, producer_registers, consumer_registers, shared_bytes
//   uses_tma, map(at, tensor)    for the inner tensors 0 and 1, along {column, head, row, batch}
#pragma once

#include "weft/device/attention/delta.cuh"
#include "weft/device/attention/flash/products.cuh"
#include "weft/device/attention/score.cuh"
#include "weft/device/pipeline.cuh"

namespace weft::device::attention::flash {

constexpr int producer_threads = 128;
constexpr f32 log2_e = 1.44269504f;

// Of a thread's dots, number i pairs one of its two outer rows with an inner row.
DEVICE int outer_row(int i) { return thread_index() / 32 * 16 + i / 2 % 2 * 8 + thread_index() % 32 / 4; }
DEVICE int inner_row(int i) { return i / 4 * 8 + thread_index() % 4 * 2 + i % 2; }

// What a backward pass needs of a query: its statistic, as a power of 2 for unscaled dots, and its delta.
using QueryTerms = Lanes<f32, 2>;

template <class ProblemType, class ConfigType>
struct Block {
  using Problem = ProblemType;
  using Config = ConfigType;
  using Index = typename Problem::Index;
  using Position = typename Problem::Position;
  using Element = typename Problem::Q::Element;
  using Products = Conditional<Config::uses_wgmma, WgmmaProducts<Element>, MmaProducts<Element>>;

  static constexpr bool keys_are_outer = Config::keys_are_outer;
  static constexpr int height = 64 * Config::consumers, width = Config::width;
  static constexpr int key_size = Problem::K::size, value_size = Problem::V::size;
  // Unless scores are more than that, dots stay unscaled, and an exponential takes a single multiply-add.
  static constexpr bool keeps_dots = Problem::has_softmax && !modifies_scores<Problem>;

  using Outer = TileRows<Problem, height, keys_are_outer ? 1 : Problem::packed_heads>;
  using Inner = TileRows<Problem, width, keys_are_outer ? Problem::packed_heads : 1>;
  using FirstRing = Pipeline<SharedTile<width, key_size>, Config::stages>;
  using SecondRing = Pipeline<SharedTile<width, value_size>, Config::stages>;
  using RingPosition = typename FirstRing::Position;

  // It comes with each stage of the first ring. A hidden one follows the last tile.
  struct Header {
    Inner rows;
    Visibility visibility;
  };

  struct Shared {
    SharedTile<height, key_size> outer_first;
    Conditional<Config::reads_outer_second, SharedTile<height, value_size>, SharedTile<8, 8>> outer_second;
    FirstRing first;
    Header headers[Config::stages];
    u64 turns[Config::consumers];  // mbarriers: a ping-pong consumer may multiply
    alignas(1024) SecondRing second;
    QueryTerms terms[Config::stages][keys_are_outer ? width : 1];
  };
  static_assert(sizeof(Shared) <= Config::shared_bytes);

  Sequence<Problem> sequence;
  Outer outer;
  Shared& shared;

  // Blocks that run together read the same few heads, which stay in L2. The tiles that a causal mask makes longest go
  // first.
  static DEVICE Block of(const typename Problem::Arguments& at, Index number, Shared& shared) {
    const u64 rows = keys_are_outer ? u64(Problem::max_keys(at)) : u64(Problem::max_queries(at)) * Outer::heads;
    const Index tiles = (rows + height - 1) / height;
    const Index neighbour = take_digit(number, Config::neighbours), tile = take_digit(number, tiles);
    Index entry = number * Config::neighbours + neighbour;
    const Index first_head = take_digit(entry, Problem::heads / Config::readers) * Config::readers;
    const Sequence<Problem> sequence(at, entry);
    const Position first = Position(keys_are_outer ? tile : tiles - 1 - tile) * height;
    return {sequence, {first_head, first, keys_are_outer ? sequence.keys : sequence.queries}, shared};
  }

  // The inner positions that the bounds leave to any outer row.
  DEVICE Range<Position> inner_range() const {
    return keys_are_outer ? queries_seeing(sequence, outer) : keys_seen_by(sequence, outer);
  }

  DEVICE Cell<Problem> cell(int row, const Inner& inner, int column) const {
    if (keys_are_outer) return {inner.head(column), inner.position(column), outer.position(row)};
    return {outer.head(row), outer.position(row), inner.position(column)};
  }

  template <class Rows>
  DEVICE QueryTerms terms_of(const Rows& queries, int row) const {
    if (!Problem::has_softmax || !queries.has(row)) return {};
    const Index head = queries.head(row);
    const Position query = queries.position(row);
    return {stats_of(sequence, head, query) * (keeps_dots ? log2_e : 1), delta_of(sequence, head, query)};
  }
};

}  // namespace weft::device::attention::flash
