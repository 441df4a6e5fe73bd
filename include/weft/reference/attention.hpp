#pragma once

#include <algorithm>
#include <cmath>
#include <utility>

#include "weft/ops/attention.hpp"
#include "weft/reference/reduction.hpp"

namespace weft::detail::cpu {

/// Turns a row of scores into probabilities, and returns its log-sum-exp. A row that sees nothing becomes empty.
inline double to_probabilities(Reals& row) {
  double peak = -infinity;
  for (const double score : row) peak = maximum(peak, score);
  if (peak == -infinity) {
    row.clear();
    return peak;
  }
  double total = 0;
  for (double& score : row) {
    score = std::exp(score - peak);
    total += score;
  }
  for (double& weight : row) weight /= total;
  return peak + std::log(total);
}

/// Adds `weights` [rows] times the first `columns` columns of `matrix` [rows, width] to `sums`.
inline void add_weighted_rows(const double* weights, Index rows, const double* matrix, Index width, double* sums,
                              Index columns) {
  for (Index row = 0; row < rows; ++row) {
    const double weight = weights[row];
    for (Index column = 0; column < columns; ++column) sums[column] += weight * matrix[row * width + column];
  }
}

inline Arrays evaluate(const Sdpa& op, const Call& call) {
  const auto heads_of = [&](int port) { return element_count(batch_dims(call.dims(port))); };  // of all batch entries
  const Index queries = call.operand(Sdpa::q).dim(-2);
  const Index keys = call.operand(Sdpa::k).dim(-2);
  const Index key_size = call.operand(Sdpa::k).dim(-1);
  const Index value_size = call.operand(Sdpa::v).dim(-1);
  const Index heads_per_key = heads_of(Sdpa::q) / heads_of(Sdpa::k);
  const Index heads_per_value = heads_of(Sdpa::q) / heads_of(Sdpa::v);
  const double scale = call.scalar(Sdpa::scale);
  const Reals& q = call.elements(Sdpa::q);
  const Reals& v = call.elements(Sdpa::v);
  // Transposed, so that both products run along rows.
  const Reals k = gather(call.elements(Sdpa::k), {heads_of(Sdpa::k), key_size, keys}, {keys * key_size, 1, key_size});

  const Index rows = heads_of(Sdpa::q) * queries;
  Reals o(rows * value_size);
  Reals stats(rows);
  for_each_task(rows, keys * (key_size + value_size), [&](Index row) {
    const Index head = row / queries;
    Reals scores(op.causal ? std::min(row % queries + 1, keys) : keys);
    add_weighted_rows(q.data() + row * key_size, key_size, k.data() + head / heads_per_key * key_size * keys, keys,
                      scores.data(), std::ssize(scores));
    for (double& score : scores) score *= scale;
    stats[row] = to_probabilities(scores);
    add_weighted_rows(scores.data(), std::ssize(scores), v.data() + head / heads_per_value * keys * value_size,
                      value_size, o.data() + row * value_size, value_size);
  });
  return results(std::move(o), std::move(stats));
}

}  // namespace weft::detail::cpu
