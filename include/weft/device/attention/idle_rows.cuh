// The results of the tokens that are no query of any sequence: zeros, and statistics of minus infinity. A result with
// offsets of its own has no such rows.
//
// Problem:
//   clears_idle_rows    false if there are none, or if other steps see to them
#pragma once

#include "weft/device/attention/sequence.cuh"

namespace weft::device::attention {

// The last sequence that starts at or before a ragged token, or else the first. A warp tries 32 at a time.
template <class Problem>
DEVICE typename Problem::Index sequence_at(const typename Problem::Arguments& at, typename Problem::Position token) {
  using Index = typename Problem::Index;
  Index first = 0;
  for (Index count = Problem::sequences(at); count > 1;) {
    const Index step = (count + 31) / 32, distance = thread_index() % 32 * step;
    const bool has_begun = distance < count && Sequence<Problem>::first_query(at, first + distance) <= token;
    Index passed = 0;
    for (u32 lanes = ballot(has_begun) >> 1; lanes != 0; lanes >>= 1) passed += step;
    first += passed;
    count = minimum<Index>(step, count - passed);
  }
  return first;
}

// Each of so many `warps` takes every n-th token.
template <class Problem>
DEVICE void clear_idle_rows(const typename Problem::Arguments& at, u32 warp, u32 warps) {
  using Index = typename Problem::Index;
  using Position = typename Problem::Position;
  using O = typename Problem::O;
  using Stats = typename Problem::Stats;
  using T = typename Problem::T;
  constexpr Index width = vector_width<T>, vectors = O::size > 0 && !O::has_offsets ? (O::size + width - 1) / width : 1;
  const Index length = Problem::query_tokens(at);
  const Index tokens = Problem::has_ragged_queries ? length : length * Problem::sequences(at);
#pragma unroll 1
  for (Index token = shuffle_uniform(warp); token < tokens; token += warps) {
    const Sequence<Problem> sequence(at,
                                     Problem::has_ragged_queries ? sequence_at<Problem>(at, token) : token / length);
    const Position query = Position(token % length) - sequence.query_offset;
    if (shuffle_uniform(query >= 0 && query < sequence.queries)) continue;
#pragma unroll 1
    for (Index first = 0; first < Problem::heads * vectors; first += 32) {
      const Index index = minimum<Index>(first + thread_index() % 32, Problem::heads * vectors - 1);
      const Index head = index / vectors, column = index % vectors * width;
      if constexpr (!O::has_offsets) row_of<O>(sequence, head, query).write(column, Lanes<T, width>{});
      if (Stats::has_offsets || column != 0) continue;
      EACH(e, 2) row_of<Stats>(sequence, head, query).write(e, negative_infinity<T>());
    }
  }
}

// The same as a kernel.
template <class Problem, int Threads>
DEVICE void idle_rows(const typename Problem::Arguments& at) {
  await_earlier_kernels();
  clear_idle_rows<Problem>(at, block_index() * (Threads / 32) + thread_index() / 32, block_count() * (Threads / 32));
}

}  // namespace weft::device::attention
