// The first kernel of a backward pass. A query's delta is the dot product of its rows of O and dO, which is the mean
// of its probabilities' gradients. Then dS = P * (dP - delta).
#pragma once

#include "weft/device/attention/sequence.cuh"

namespace weft::device::attention {

// The workspace has one for each row of q. Problem: `has_ragged_queries`.
template <class Problem, class T = typename Problem::T>
DEVICE T& delta_of(const Sequence<Problem>& sequence, typename Problem::Index head, typename Problem::Position query) {
  const u64 batch = Problem::has_ragged_queries ? 0 : sequence.batch;
  T* const deltas = reinterpret_cast<T*>(sequence.at.workspace);
  return deltas[(batch * Problem::heads + head) * Problem::query_tokens(sequence.at) + sequence.query_offset + query];
}

// The log of a query's sum of exponentials, from the forward pass. Canonical form has 0 in place of minus infinity,
// unless the tensors have offsets of their own.
template <class Problem, class T = typename Problem::T>
DEVICE T stats_of(const Sequence<Problem>& sequence, typename Problem::Index head, typename Problem::Position query) {
  const T stats = to<T>(*row_of<typename Problem::Stats>(sequence, head, query).data);
  return Problem::has_own_offsets && stats == negative_infinity<T>() ? 0 : stats;
}

// A block takes `Queries` of one head, with `Members` threads for each.
template <class Problem, int Queries, int Members>
DEVICE void compute_deltas(const typename Problem::Arguments& at) {
  using T = typename Problem::T;
  using Index = typename Problem::Index;
  using O = typename Problem::O;
  using DO = typename Problem::DO;
  constexpr int width = vector_width<T>;

  await_earlier_kernels();
  Index block = block_index();
  const Index tile = take_digit(block, Problem::max_queries(at).template parts<Queries>());
  const typename Problem::Position query = tile * Queries + thread_index() / Members;
  const Index head = take_digit(block, Problem::heads);
  const Sequence<Problem> sequence(at, block);
  Lanes<T, 1> dot = {};
#pragma unroll 4
  for (Index column = thread_index() % Members * width; column < O::size; column += Members * width) {
    if (query >= sequence.queries) continue;
    typename Row<O, T>::Raw o = {};
    typename Row<DO, T>::Raw d_o = {};
    row_of<O>(sequence, head, query).read(o, column);
    row_of<DO>(sequence, head, query).read(d_o, column);
    EACH(e, width) dot[0] += to<T>(o[e]) * to<T>(d_o[e]);
  }
  all_reduce<Members, 1, sum_of<T>>(dot, nullptr);
  if (thread_index() % Members == 0 && query < sequence.queries) delta_of(sequence, head, query) = dot[0];
}

}  // namespace weft::device::attention
