// Which keys a query sees: for one score, and for a whole tile.
//
// Problem:
//   bottom_right, has_left, left, has_right, right    a bound that is not given is further than any key
//   has_blocks, block_queries, block_keys, block_entry(at, batch, head, row, column)
//   has_mask_mod, mask_mod(at, batch, head, query, key)
#pragma once

#include "weft/device/attention/sequence.cuh"

namespace weft::device::attention {

// The place of one score in a sequence. Positions past the lengths will do, unless they are negative.
template <class Problem>
struct Cell {
  typename Problem::Index head;
  typename Problem::Position query, key;
};

// How much of a block of scores the masks leave.
enum class Visibility { hidden, partial, full };

template <class Position>
struct Range {
  Position begin, end;
};

// The positions under `length` that lie at most `before` and `after` from one of `rows`, moved by `shift`.
template <class Rows, class Position>
DEVICE Range<Position> window_of(const Rows& rows, Position shift, Position before, Position after, Position length) {
  if (!rows.has(0)) return {0, 0};
  return {maximum(rows.position(0) + shift - before, Position(0)), minimum(rows.last() + shift + after + 1, length)};
}

// The keys that the bounds leave to any of `queries`.
template <class Problem, class Rows>
DEVICE auto keys_seen_by(const Sequence<Problem>& sequence, const Rows& queries) {
  return window_of(queries, sequence.diagonal(), Problem::left, Problem::right, sequence.keys);
}

// The queries to which the bounds leave any of `keys`.
template <class Problem, class Rows>
DEVICE auto queries_seeing(const Sequence<Problem>& sequence, const Rows& keys) {
  return window_of(keys, -sequence.diagonal(), Problem::right, Problem::left, sequence.queries);
}

template <class Problem>
DEVICE bool is_within_bounds(const Sequence<Problem>& sequence, typename Problem::Position query,
                             typename Problem::Position key) {
  const auto distance = key - query - sequence.diagonal();
  return (!Problem::has_left || distance >= -Problem::left) & (!Problem::has_right || distance <= Problem::right);
}

// The block mask's entry for a score.
template <class Problem>
DEVICE Visibility block_of(const Sequence<Problem>& sequence, const Cell<Problem>& cell) {
  if constexpr (Problem::has_blocks) {
    using Index = typename Problem::Index;
    const Index row = Index(minimum(cell.query, Problem::max_queries(sequence.at) - 1)) / Problem::block_queries;
    const Index column = Index(minimum(cell.key, Problem::max_keys(sequence.at) - 1)) / Problem::block_keys;
    const i32 entry = Problem::block_entry(sequence.at, sequence.batch, cell.head, row, column);
    return entry == 0 ? Visibility::hidden : entry == 1 ? Visibility::partial : Visibility::full;
  } else {
    return Visibility::partial;
  }
}

// Whether the masks leave a score, the lengths and the pages aside. It has no branch, so that a thread's loads overlap.
template <class Problem>
DEVICE bool passes_masks(const Sequence<Problem>& sequence, const Cell<Problem>& cell, Visibility block) {
  const bool is_kept = Problem::mask_mod(sequence.at, sequence.batch, cell.head, cell.query, cell.key);
  return is_within_bounds(sequence, cell.query, cell.key) &
         ((block == Visibility::full) | ((block == Visibility::partial) & is_kept));
}

template <class Problem>
DEVICE bool is_visible(const Sequence<Problem>& sequence, const Cell<Problem>& cell) {
  return sequence.has_page(cell.key) & passes_masks(sequence, cell, block_of(sequence, cell));
}

// Of the scores of a tile that the bounds do not hide as a whole, the lengths aside. The heads of `queries` must have
// one head of the block mask.
template <bool ReadsPages = true, class Problem, class Queries, class Keys>
DEVICE Visibility visibility_of(const Sequence<Problem>& sequence, const Queries& queries, const Keys& keys) {
  using Position = typename Problem::Position;
  bool shows_any = !Problem::has_blocks, shows_all = Problem::has_blocks || !Problem::has_mask_mod;
  if constexpr (Problem::has_blocks) {
    constexpr Position height = Problem::block_queries, width = Problem::block_keys;
#pragma unroll 1
    for (Position row = queries.position(0) / height; row <= queries.last() / height; ++row) {
#pragma unroll 1
      for (Position column = keys.position(0) / width; column <= keys.last() / width; ++column) {
        const Visibility block = block_of(sequence, {queries.first_head, row * height, column * width});
        shows_any |= block != Visibility::hidden;
        shows_all &= block == Visibility::full || (block == Visibility::partial && !Problem::has_mask_mod);
      }
    }
  }
  if constexpr (ReadsPages && Problem::may_lack_pages) {
    constexpr Position page_size = Problem::page_size;
    bool has_any_page = false;
#pragma unroll 4
    for (Position key = keys.position(0) / page_size * page_size; key <= keys.last(); key += page_size) {
      const bool has_page = sequence.has_page(key);
      has_any_page |= has_page;
      shows_all &= has_page;
    }
    shows_any &= has_any_page;
  }
  shows_all &= is_within_bounds(sequence, queries.position(0), keys.last());
  shows_all &= is_within_bounds(sequence, queries.last(), keys.position(0));
  return !shows_any ? Visibility::hidden : shows_all ? Visibility::full : Visibility::partial;
}

}  // namespace weft::device::attention
