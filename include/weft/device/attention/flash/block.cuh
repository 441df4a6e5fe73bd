// What the warpgroups of one block of flash attention share.
//
// A block owns a strip, with 64 outer rows for each consumer warpgroup. Queries and keys have two tensors each: q and
// dO, or k and v. The first has k's head size, and the second v's.
//
// Config, besides what strip.cuh lists:
//   OuterFirst, OuterSecond, InnerFirst, InnerSecond, reads_outer_second
//   readers                      the heads of q that a block goes through
//   neighbours                   the heads that are worked on at the same time
//   producer_registers, consumer_registers, shared_bytes
//   uses_tma, map(at, tensor)    for the inner tensors 0 and 1, along {column, head, row, batch}
#pragma once

#include "weft/device/attention/delta.cuh"
#include "weft/device/attention/flash/strip.cuh"

namespace weft::device::attention::flash {

// What a backward pass needs of a query: its statistic, as a power of 2 for unscaled dots, and its delta.
using QueryTerms = Lanes<f32, 2>;

template <class Problem, class Config>
struct Block : Strip<Problem, Config> {
  using Base = Strip<Problem, Config>;
  using Base::keys_are_outer, Base::height, Base::width, Base::key_size, Base::value_size, Base::keeps_dots;
  using Base::sequence, Base::outer;
  using typename Base::Index, typename Base::Position, typename Base::Outer, typename Base::Inner;

  using FirstRing = Pipeline<SharedTile<width, key_size>, Config::stages>;
  using SecondRing = Pipeline<SharedTile<width, value_size>, Config::stages>;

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

  Shared& shared;

  // Blocks that run together read the same few heads, which stay in L2. The tiles that a causal mask makes longest go
  // first.
  static DEVICE Block of(const typename Problem::Arguments& at, Index number, Shared& shared) {
    const u64 rows = keys_are_outer ? u64(Problem::max_keys(at)) : u64(Problem::max_queries(at)) * Outer::heads;
    const Index tiles = (rows + height - 1) / height;
    const Index neighbour = take_digit(number, Config::neighbours), tile = take_digit(number, tiles);
    Index entry = number * Config::neighbours + neighbour;
    const Index first_head = take_digit(entry, Problem::heads / Config::readers) * Config::readers;
    const Sequence<Problem> own(at, entry);
    const Position first = Position(keys_are_outer ? tile : tiles - 1 - tile) * height;
    return {{own, {first_head, first, keys_are_outer ? own.keys : own.queries}}, shared};
  }

  // The inner positions that the bounds leave to any outer row.
  DEVICE Range<Position> inner_range() const {
    return keys_are_outer ? queries_seeing(sequence, outer) : keys_seen_by(sequence, outer);
  }

  DEVICE Header await_header(RingPosition<Config::stages> position) const {
    shared.first.wait(position);
    const Header header = shared.headers[position.stage];
    return {header.rows, Visibility(shuffle_uniform(u32(header.visibility)))};
  }

  // Replaces `header` by that of the next tile, which is at `position`. Returns whether there is one.
  DEVICE bool await_next(Header& header, RingPosition<Config::stages> position) const {
    header = await_header(position);
    return header.visibility != Visibility::hidden;
  }

  // The dots of a tile are done.
  DEVICE void release_first(const Header&, RingPosition<Config::stages> position) const {
    shared.first.release(position);
  }

  // Whether the inner row of a thread's dot number `i` exists.
  DEVICE bool has_inner(const Header& header, int i, const Cell<Problem>& cell) const {
    return header.rows.has(inner_row(i)) & sequence.has_page(cell.key);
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
