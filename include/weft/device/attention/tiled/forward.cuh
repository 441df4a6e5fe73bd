// The forward pass of tiled attention, with an online softmax: the sums are relative to the highest score so far, and
// are rescaled when that rises. No result depends on the order in which blocks run.
#pragma once

#include "weft/device/attention/tiled/products.cuh"

namespace weft::device::attention::tiled {

// Each thread has `Count` queries. With several `Splits` so many blocks take the tiles of keys in turn, and `combine`
// joins their results.
template <class Problem, int Count, int Splits>
class Forward {
  using Arguments = typename Problem::Arguments;
  using T = typename Problem::T;
  using Index = typename Problem::Index;
  using Position = typename Problem::Position;
  using Q = typename Problem::Q;
  using K = typename Problem::K;
  using V = typename Problem::V;
  using O = typename Problem::O;
  using Stats = typename Problem::Stats;

 public:
  static DEVICE void run(const Arguments& at) {
    await_earlier_kernels();
    Index block = block_index();
    const Index split = take_digit(block, Splits);
    const Index first_column = take_digit(block, column_parts<V, T>) * (result_chunks * tile_size<T>);
    const auto tile = QueryTile<Problem, Count * side>::of(at, block);
    const Sequence<Problem>& sequence = tile.sequence;
    const auto& queries = tile.queries;
    const Range<Position> seen = keys_seen_by(sequence, queries);

    Vector<T> sums[Count][result_chunks] = {};
    Lanes<T, Count> row_max, row_sum = {};  // each thread keeps its own part of `row_sum`
    EACH(i, Count) row_max[i] = negative_infinity<T>();
    for (Position first = seen.begin + Position(split) * tile_size<T>; first < seen.end;
         first += Splits * tile_size<T>) {
      const TileRows<Problem, tile_size<T>, 1> keys = {queries.first_head, first, seen.end};
      const auto cell = [&](int i, int j) {
        return Cell<Problem>{queries.head(outer_row(i)), queries.position(outer_row(i)), first + inner_row(j)};
      };
      T weights[Count][width] = {};
      add_dots<Q, K>(weights, sequence, queries, keys);
      Lanes<T, Count> new_max = row_max;
      EACH(i, Count) {
        EACH(j, width) {
          weights[i][j] = masked_score(sequence, cell(i, j), weights[i][j]).value;
          new_max[i] = maximum(new_max[i], weights[i][j]);
        }
      }
      all_reduce<side, 1, max_of<T>>(new_max, nullptr);
      EACH(i, Count) {
        const T rescale = rescale_of(row_max[i], new_max[i]);
        row_sum[i] *= rescale;
        EACH(chunk, result_chunks) {
          EACH(e, width) sums[i][chunk][e] *= rescale;
        }
        EACH(j, width) {
          weights[i][j] = weight_of(weights[i][j], new_max[i]);
          row_sum[i] += weights[i][j];
          weights[i][j] *= dropout_factor(sequence, cell(i, j));
        }
      }
      row_max = new_max;
      add_weighted_rows<V>(sums, weights, sequence, keys, first_column);
    }

    all_reduce<side, 1, sum_of<T>>(row_sum, nullptr);
    const bool writes_stats = first_column + thread_column<T>() == 0;
    EACH(i, Count) {
      const int row = outer_row(i);
      if (!queries.has(row)) continue;
      if constexpr (Splits > 1) {
        Partial& partial = partials_of(sequence, queries.head(row), queries.position(row))[split];
        write_sums(Row<PartialSums, T>{partial.sums}, sums[i], first_column, T(1));
        if (writes_stats) partial.row_max = row_max[i], partial.row_sum = row_sum[i];
      } else {
        const RowEnd<T> end = end_of_row(sequence, queries.head(row), Totals<T>{row_max[i], row_sum[i]});
        write_sums(row_of<O>(sequence, queries, row), sums[i], first_column, end.normalizer);
        if (writes_stats) end.write(row_of<Stats>(sequence, queries, row));
      }
    }
  }

  // A block finishes one query.
  template <int Threads>
  static DEVICE void combine(const Arguments& at) {
    await_earlier_kernels();
    Index block = block_index();
    const Position query = take_digit(block, Problem::max_queries(at));
    const Index head = take_digit(block, Problem::heads);
    const Sequence<Problem> sequence(at, block);
    if (query >= sequence.queries) return;
    const Partial* const partials = partials_of(sequence, head, query);
    T row_max = negative_infinity<T>(), row_sum = 0;
    for (int split = 0; split < Splits; ++split) row_max = maximum(row_max, partials[split].row_max);
    const auto rescale = [&](int split) { return rescale_of(partials[split].row_max, row_max); };
    for (int split = 0; split < Splits; ++split) row_sum += rescale(split) * partials[split].row_sum;
    const RowEnd<T> end = end_of_row(sequence, head, Totals<T>{row_max, row_sum});
    for (Index column = thread_index(); column < V::size; column += Threads) {
      T sum = 0;
      for (int split = 0; split < Splits; ++split) sum += rescale(split) * partials[split].sums[column];
      row_of<O>(sequence, head, query).write(column, sum * end.normalizer);
    }
    if (thread_index() == 0) end.write(row_of<Stats>(sequence, head, query));
  }

 private:
  static constexpr int width = vector_width<T>;

  // What one split has found for one query, in the workspace. The spare sum is for a head size of 0.
  struct Partial {
    T row_max, row_sum, sums[V::size + 1];
  };

  struct PartialSums {
    using Index = typename Problem::Index;
    using Element = T;
    using Pointer = T*;
    static constexpr Index size = V::size, column_stride = 1;
    static constexpr bool is_vectorized = false;
  };

  static DEVICE Partial* partials_of(const Sequence<Problem>& sequence, Index head, Position query) {
    const u64 row = (u64(sequence.batch) * Problem::heads + head) * Problem::max_queries(sequence.at) + query;
    return reinterpret_cast<Partial*>(sequence.at.workspace) + row * Splits;
  }

  // exp(score - row_max), or 0 while both are minus infinity.
  static DEVICE T weight_of(T score, T row_max) {
    return score == negative_infinity<T>() ? 0 : Problem::has_softmax ? exp(add_rn(score, -row_max)) : score;
  }

  static DEVICE T rescale_of(T old_max, T new_max) { return Problem::has_softmax ? weight_of(old_max, new_max) : 1; }
};

}  // namespace weft::device::attention::tiled
