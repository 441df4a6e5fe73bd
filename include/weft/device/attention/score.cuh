// From the dot product of a query and a key to their score, and dropout.
//
// Problem:
//   has_softmax, scale(at)
//   soft_cap                         0 for none
//   has_bias, bias(at, batch, head, query, key)
//   has_alibi, alibi_slope(at, head)
//   has_score_mod, score_mod(at, score, batch, head, query, key)
//   has_sinks, sink(at, head)
//   dropout, dropout_threshold, dropout_seed(at), dropout_offset(at)
#pragma once

#include "weft/device/attention/mask.cuh"
#include "weft/device/philox.cuh"

namespace weft::device::attention {

// What a score function returns. Only a backward pass gets the derivative by the score.
template <class T>
struct Dual {
  T value, derivative;
};

template <class T>
struct Score {
  T value;    // minus infinity if the key is hidden
  T by_dot;   // its derivative by the dot product
  T by_bias;  // and by the bias
};

// Whether a score is more than the scaled dot product.
template <class Problem>
constexpr bool modifies_scores =
    Problem::soft_cap != 0 || Problem::has_bias || Problem::has_alibi || Problem::has_score_mod;

// The score that a key has if the masks leave it.
template <class Problem, class T>
DEVICE Score<T> score_of(const Sequence<Problem>& sequence, const Cell<Problem>& cell, T dot) {
  const auto& at = sequence.at;
  T by_dot = Problem::scale(at), value = by_dot * dot;
  if constexpr (Problem::soft_cap != 0) {
    const T ratio = tanh(value * T(1 / Problem::soft_cap));
    value = T(Problem::soft_cap) * ratio;
    by_dot *= 1 - ratio * ratio;
  }
  const T bias = Problem::bias(at, sequence.batch, cell.head, minimum(cell.query, Problem::max_queries(at) - 1),
                               minimum(cell.key, Problem::max_keys(at) - 1));
  if constexpr (Problem::has_bias) value += bias;
  if constexpr (Problem::has_alibi) {
    const auto distance = cell.key - cell.query - sequence.diagonal();
    value -= Problem::alibi_slope(at, cell.head) * T(distance < 0 ? -distance : distance);
  }
  const Dual<T> modified = Problem::score_mod(at, value, sequence.batch, cell.head, cell.query, cell.key);
  return {bias == negative_infinity<T>() ? bias : modified.value, by_dot * modified.derivative, modified.derivative};
}

// A score that is minus infinity wherever a length or a mask hides it.
template <class Problem, class T>
DEVICE Score<T> masked_score(const Sequence<Problem>& sequence, const Cell<Problem>& cell, T dot) {
  const bool is_seen = cell.query < sequence.queries && cell.key < sequence.keys && is_visible(sequence, cell);
  return is_seen ? score_of(sequence, cell, dot) : Score<T>{negative_infinity<T>(), 0, 0};
}

// What dropout multiplies a probability by.
template <class Problem, class T = typename Problem::T>
DEVICE T dropout_factor(const Sequence<Problem>& sequence, const Cell<Problem>& cell) {
  if constexpr (Problem::dropout != 0) {
    const u64 row = (u64(sequence.batch) * Problem::heads + cell.head) * Problem::max_queries(sequence.at) + cell.query;
    const int bits = random_bits(Problem::dropout_seed(sequence.at), Problem::dropout_offset(sequence.at),
                                 row * Problem::max_keys(sequence.at) + cell.key);
    return bits >= Problem::dropout_threshold ? T(1 / (1 - Problem::dropout)) : 0;
  } else {
    return 1;
  }
}

// Of a query's scores: the highest, and the sum of their weights relative to that.
template <class T>
struct Totals {
  T row_max, row_sum;

  // What the weighted sum of the values is multiplied by. A query that sees no key gets zeros.
  DEVICE T normalizer() const { return row_sum == 0 ? 0 : 1 / row_sum; }

  // exp(row_max - peak), or 0 while both are minus infinity.
  DEVICE T rescale_to(T peak) const { return row_max == negative_infinity<T>() ? 0 : exp(add_rn(row_max, -peak)); }
};

template <class T>
struct RowEnd {
  T normalizer, stats, highest;

  // Only some statistics have a second column.
  template <class Tensor>
  DEVICE void write(const Row<Tensor, T>& row) const {
    row.write(0, stats);
    row.write(1, highest);
  }
};

// From the totals of all of a query's keys. Its sink counts here.
template <class Problem, class T>
DEVICE RowEnd<T> end_of_row(const Sequence<Problem>& sequence, typename Problem::Index head, const Totals<T>& keys) {
  if constexpr (!Problem::has_softmax) {
    return {1, negative_infinity<T>(), negative_infinity<T>()};
  } else if constexpr (Problem::has_sinks) {
    const Totals<T> sink = {Problem::sink(sequence.at, minimum(head, Problem::heads - 1)), 1};
    const T peak = maximum(keys.row_max, sink.row_max), rescale = keys.rescale_to(peak);
    const Totals<T> both = {peak, keys.row_sum * rescale + sink.rescale_to(peak)};
    return {rescale * both.normalizer(), peak + log(both.row_sum), peak};
  } else {
    return {keys.normalizer(), keys.row_max + log(keys.row_sum), keys.row_max};
  }
}

}  // namespace weft::device::attention
