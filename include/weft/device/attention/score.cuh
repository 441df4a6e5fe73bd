// From the dot product of a query and a key to their score, and dropout.
//
// Problem:
//   has_softmax, scale(at)
//   soft_cap                         0 for none
//   has_bias, bias(at, batch, head, query, key)
//   has_alibi, alibi_slope(at, head)
//   has_score_mod, score_mod(at, score, batch, head, query, key)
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

// What the weighted sum of the values is multiplied by in the end. A query that sees no key gets zeros.
template <class Problem, class T>
DEVICE T normalizer_of(T row_sum) {
  return !Problem::has_softmax ? 1 : row_sum == 0 ? 0 : 1 / row_sum;
}

}  // namespace weft::device::attention
