// The backward pass of tiled attention. Each gradient has a kernel of its own, which computes the probabilities anew
// from the statistics. No sum is shared between blocks, so results repeat bit for bit.
#pragma once

#include "weft/device/attention/delta.cuh"
#include "weft/device/attention/tiled/products.cuh"

namespace weft::device::attention::tiled {

template <class Problem>
class Backward {
  using Arguments = typename Problem::Arguments;
  using T = typename Problem::T;
  using Index = typename Problem::Index;
  using Position = typename Problem::Position;
  using Q = typename Problem::Q;
  using K = typename Problem::K;
  using V = typename Problem::V;
  using DO = typename Problem::DO;

 public:
  static DEVICE void dq(const Arguments& at) {
    await_earlier_kernels();
    Index block = block_index();
    const Index first_column = take_digit(block, column_parts<Q, T>) * (result_chunks * size);
    const auto [sequence, queries] = QueryTile<Problem, size>::of(at, block);
    const Range<Position> seen = keys_seen_by(sequence, queries);
    Sums sums = {};
    for (Position first = seen.begin; first < seen.end; first += size) {
      const Keys keys = {queries.first_head, first, seen.end};
      Weights weights = {};
      compute_weights<Gradient::dq>(weights, sequence, queries, keys);
      add_weighted_rows<K>(sums, weights, sequence, keys, first_column);
    }
    write_gradient<typename Problem::DQ>(sequence, queries, sums, first_column);
  }

  static DEVICE void dk(const Arguments& at) { sum_over_queries<Gradient::dk, Q, typename Problem::DK>(at); }
  static DEVICE void dv(const Arguments& at) { sum_over_queries<Gradient::dv, DO, typename Problem::DV>(at); }

  // A block writes one tile, also where that is hidden or past a length.
  static DEVICE void dbias(const Arguments& at) {
    await_earlier_kernels();
    Index block = block_index();
    const Position first_key = take_digit(block, Problem::max_keys(at).template parts<size>()) * size;
    const auto [sequence, queries] = QueryTile<Problem, size>::of(at, block);
    const Range<Position> seen = keys_seen_by(sequence, queries);
    Weights weights = {};
    if (first_key < seen.end && first_key + size > seen.begin) {
      compute_weights<Gradient::dbias>(weights, sequence, queries, {queries.first_head, first_key, seen.end});
    }
    EACH(i, width) {
      if (queries.position(outer_row(i)) >= Problem::max_queries(sequence.at)) continue;
      const auto row = row_of<typename Problem::DBias>(sequence, queries, outer_row(i));
      EACH(j, width) row.write(first_key + inner_row(j), weights[i][j]);
    }
  }

 private:
  static constexpr int width = vector_width<T>, size = tile_size<T>, packed_heads = Problem::packed_heads;

  using Queries = TileRows<Problem, size, packed_heads>;
  using Keys = TileRows<Problem, size, 1>;
  using Weights = T[width][width];
  using Sums = Vector<T>[width][result_chunks];

  enum class Gradient { dq, dk, dv, dbias };

  // The weights of the inner rows in a gradient: P for dV, and else dS. For the bias they are the gradient itself.
  template <Gradient Of>
  static DEVICE void compute_weights(Weights& weights, const Sequence<Problem>& sequence, const Queries& queries,
                                     const Keys& keys) {
    constexpr bool keys_are_outer = Of == Gradient::dk || Of == Gradient::dv;
    Weights d_p = {};
    if constexpr (keys_are_outer) {
      add_dots<K, Q>(weights, sequence, keys, queries);
      if constexpr (Of == Gradient::dk) add_dots<V, DO>(d_p, sequence, keys, queries);
    } else {
      add_dots<Q, K>(weights, sequence, queries, keys);
      add_dots<DO, V>(d_p, sequence, queries, keys);
    }

    EACH(m, width) {
      const int row = keys_are_outer ? inner_row(m) : outer_row(m);
      const Index head = queries.head(row);
      const Position query = queries.position(row);
      const bool has_stats = Problem::has_softmax && queries.has(row);
      const T stats = has_stats ? stats_of(sequence, head, query) : 0;
      const T delta = has_stats && Of != Gradient::dv ? delta_of(sequence, head, query) : 0;
      EACH(n, width) {
        const int i = keys_are_outer ? n : m, j = keys_are_outer ? m : n;
        const Cell<Problem> cell = {head, query, keys.position(keys_are_outer ? outer_row(n) : inner_row(n))};
        const Score<T> score = masked_score(sequence, cell, weights[i][j]);
        const T p = Problem::has_softmax ? exp(add_rn(score.value, -stats)) : score.value;
        const T factor = dropout_factor(sequence, cell);
        const T d_s = (Problem::has_softmax ? p : 1) * ((factor == 0 ? 0 : factor * d_p[i][j]) - delta);
        const T weight = Of == Gradient::dv ? p * factor : d_s * (Of == Gradient::dbias ? score.by_bias : score.by_dot);
        weights[i][j] = score.value == negative_infinity<T>() ? 0 : weight;
      }
    }
  }

  // dK or dV: the weighted rows of `Source`, summed over the heads of q that read a head of `Target`.
  template <Gradient Of, class Source, class Target>
  static DEVICE void sum_over_queries(const Arguments& at) {
    await_earlier_kernels();
    Index block = block_index();
    const Index first_column = take_digit(block, column_parts<Target, T>) * (result_chunks * size);
    const Position first_key = take_digit(block, Problem::max_keys(at).template parts<size>()) * size;
    const Index first_head = take_digit(block, Target::heads) * Target::readers;
    const Sequence<Problem> sequence(at, block);
    const Keys keys = {first_head, first_key, sequence.keys};
    const Range<Position> seeing = queries_seeing(sequence, keys);
    Sums sums = {};
    for (Index head = first_head; head < minimum(first_head + Target::readers, Problem::heads); head += packed_heads) {
      for (Position first = seeing.begin * packed_heads; first < seeing.end * packed_heads; first += size) {
        const Queries queries = {head, first, seeing.end};
        Weights weights = {};
        compute_weights<Of>(weights, sequence, queries, {head, first_key, sequence.keys});
        add_weighted_rows<Source>(sums, weights, sequence, queries, first_column);
      }
    }
    write_gradient<Target>(sequence, keys, sums, first_column);
  }

  template <class Target, class Rows>
  static DEVICE void write_gradient(const Sequence<Problem>& sequence, const Rows& rows, const Sums& sums,
                                    Index first_column) {
    EACH(i, width) {
      const int row = outer_row(i);
      if (rows.has(row)) write_sums(row_of<Target>(sequence, rows, row), sums[i], first_column, T(1));
    }
  }
};

}  // namespace weft::device::attention::tiled
