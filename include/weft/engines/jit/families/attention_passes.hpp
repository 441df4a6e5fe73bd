// Attention's kernels, on the tiles of attention_tiles.hpp. No result depends on the order in which blocks run.
#pragma once

#include <string_view>

namespace weft::detail::jit {

/// Softmax in one pass over the keys: the sums are relative to the highest score so far, and shrink when that rises.
/// With several `splits` that many blocks take the tiles of keys in turns, and `merge_splits` joins their results.
inline constexpr std::string_view attention_forward = R"cuda(

constexpr Index splits = $splits;
using Queries = Strip<$count, team>;

// exp(score - peak), or 0 while both are minus infinity.
DEVICE T weight_of(T score, T peak) {
  return score == T(-infinity()) ? 0 : has_softmax ? exp(add_rn(score, -peak)) : score;
}

// What the sums so far are multiplied by when the peak rises, and in the end.
DEVICE T shrink_of(T peak, T new_peak) { return has_softmax ? weight_of(peak, new_peak) : 1; }
DEVICE T share_of(T total) { return !has_softmax ? 1 : total == 0 ? 0 : 1 / total; }

DEVICE T stats_of(T peak, T total) { return has_softmax ? peak + log(total) : T(-infinity()); }

// What one split has found for one query. The sums are not yet divided by the total.
struct Partial {
  T peak, total, sums[$value_size + 1];
};

DEVICE Partial* partials_of(const Arguments& at, const Sequence& s, Index head, Position query) {
  return reinterpret_cast<Partial*>(at.workspace) + ((u64(s.batch) * heads + head) * $most_queries + query) * splits;
}

DEVICE void attend(const Arguments& at, Index block) {
  constexpr int count = Queries::count;
  const Index split = take_digit(block, splits);
  const Position first_column = take_digit(block, $parts) * (pieces * tile);
  const Position strip = $strips - 1 - take_digit(block, $strips);  // under a causal mask the last take longest
  const Index first_head = take_digit(block, heads / team) * team;
  const Sequence s = sequence_at(at, block);
  const Queries queries = {first_head, strip * Queries::slots, s.queries};
  const Span seen = keys_seen_by(s, queries);

  Vector sums[count][pieces] = {};
  Lanes<T, count> peak, total = {};  // each thread keeps its own part of the total
  EACH(i, count) peak[i] = T(-infinity());
  for (Position first = seen.begin + Position(split) * tile; first < seen.end; first += Position(splits) * tile) {
    const Strip<cells, 1> keys = {first_head, first, seen.end};
    T weights[count][cells] = {};
    add_dots<q_row, k_row>(weights, at, s, queries, keys);
    Lanes<T, count> new_peak = peak;
    EACH(i, count) EACH(j, cells) {
      const Position query = queries.position(own_slot(i)), key = first + other_slot(j);
      weights[i][j] = seen_score(at, s, queries.head(own_slot(i)), query, key, weights[i][j]).value;
      new_peak[i] = maximum(new_peak[i], weights[i][j]);
    }
    join_across<join_peak>(new_peak);
    EACH(i, count) {
      const int slot = own_slot(i);
      const T shrink = shrink_of(peak[i], new_peak[i]);
      total[i] *= shrink;
      EACH(piece, pieces) EACH(e, cells) sums[i][piece].lane[e] *= shrink;
      EACH(j, cells) {
        weights[i][j] = weight_of(weights[i][j], new_peak[i]);
        total[i] += weights[i][j];
        weights[i][j] *= dropout_factor(at, s, queries.head(slot), queries.position(slot), first + other_slot(j));
      }
    }
    peak = new_peak;
    add_weighted_rows<v_row>(sums, weights, at, s, keys, first_column);
  }

  join_across<join_sum>(total);
  const bool writes_stats = own_column(first_column) == 0;
  EACH(i, count) {
    if (!queries.has(own_slot(i))) continue;
    const Index head = queries.head(own_slot(i));
    const Position query = queries.position(own_slot(i));
    if constexpr (splits > 1) {
      Partial& partial = partials_of(at, s, head, query)[split];
      write_sums(Row<T, $value_size, 1, false>{partial.sums}, sums[i], first_column, 1);
      if (writes_stats) partial.peak = peak[i], partial.total = total[i];
    } else {
      write_sums(o_row(at, s, head, query), sums[i], first_column, share_of(total[i]));
      if (writes_stats) stats_row(at, s, head, query).write(0, stats_of(peak[i], total[i]));
    }
  }
}

// A block finishes one query.
DEVICE void merge_splits(const Arguments& at, Index block, u32 threads) {
  const Position query = take_digit(block, $most_queries);
  const Index head = take_digit(block, heads);
  const Sequence s = sequence_at(at, block);
  if (query >= s.queries) return;
  const Partial* partials = partials_of(at, s, head, query);
  T peak = T(-infinity()), total = 0;
  for (Index split = 0; split < splits; ++split) peak = maximum(peak, partials[split].peak);
  for (Index split = 0; split < splits; ++split) total += shrink_of(partials[split].peak, peak) * partials[split].total;
  for (Position column = thread_index(); column < $value_size; column += threads) {
    T sum = 0;
    for (Index split = 0; split < splits; ++split) {
      sum += shrink_of(partials[split].peak, peak) * partials[split].sums[column];
    }
    o_row(at, s, head, query).write(column, sum * share_of(total));
  }
  if (thread_index() == 0) stats_row(at, s, head, query).write(0, stats_of(peak, total));
}
)cuda";

/// Each gradient has a kernel of its own, which computes the probabilities anew from the statistics.
inline constexpr std::string_view attention_backward = R"cuda(

using Queries = Strip<cells, team>;
using Keys = Strip<cells, 1>;

// The strip of queries that is left of a block's number, and its sequence.
DEVICE Queries queries_at(const Arguments& at, Index block, Sequence& s) {
  const Position strip = $strips - 1 - take_digit(block, $strips);  // under a causal mask the last take longest
  const Index first_head = take_digit(block, heads / team) * team;
  s = sequence_at(at, block);
  return {first_head, strip * tile, s.queries};
}

enum Gradient { of_q, of_k, of_v, of_bias };

// The weights of the other strip's rows in a gradient, which for the bias are the gradient itself.
template <Gradient Of>
DEVICE void find_weights(T (&weights)[cells][cells], const Arguments& at, const Sequence& s, const Queries& queries,
                         const Keys& keys) {
  constexpr bool owns_keys = Of == of_k || Of == of_v;
  T d_p[cells][cells] = {};
  if constexpr (owns_keys) add_dots<k_row, q_row>(weights, at, s, keys, queries);
  else add_dots<q_row, k_row>(weights, at, s, queries, keys);
  if constexpr (Of == of_k) add_dots<v_row, d_o_row>(d_p, at, s, keys, queries);
  else if constexpr (!owns_keys) add_dots<d_o_row, v_row>(d_p, at, s, queries, keys);

  EACH(m, cells) {
    const int slot = owns_keys ? other_slot(m) : own_slot(m);
    const Index head = queries.head(slot);
    const Position query = queries.position(slot);
    const T stats = has_softmax && queries.has(slot) ? to<T>(*stats_row(at, s, head, query).data) : 0;
    const T mean = has_softmax && queries.has(slot) && Of != of_v ? mean_gradient(at, s, head, query) : 0;
    EACH(n, cells) {
      const int i = owns_keys ? n : m, j = owns_keys ? m : n;
      const Position key = keys.position(owns_keys ? own_slot(n) : other_slot(n));
      const Score score = seen_score(at, s, head, query, key, weights[i][j]);
      const T p = has_softmax ? exp(add_rn(score.value, -stats)) : score.value;
      const T factor = dropout_factor(at, s, head, query, key);
      const T d_score = (has_softmax ? p : 1) * ((factor == 0 ? 0 : factor * d_p[i][j]) - mean);
      const T weight = Of == of_v ? p * factor : d_score * (Of == of_bias ? score.bias_slope : score.slope);
      weights[i][j] = score.value == T(-infinity()) ? 0 : weight;
    }
  }
}

template <auto Locate, class Rows>
DEVICE void write_gradient(const Arguments& at, const Sequence& s, const Rows& rows,
                           const Vector (&sums)[cells][pieces], Position first_column) {
  EACH(i, cells) {
    const int slot = own_slot(i);
    if (rows.has(slot)) write_sums(Locate(at, s, rows.head(slot), rows.position(slot)), sums[i], first_column, 1);
  }
}

DEVICE void query_gradient(const Arguments& at, Index block, Index parts) {
  const Position first_column = take_digit(block, parts) * (pieces * tile);
  Sequence s;
  const Queries queries = queries_at(at, block, s);
  const Span seen = keys_seen_by(s, queries);
  Vector sums[cells][pieces] = {};
  for (Position first = seen.begin; first < seen.end; first += tile) {
    const Keys keys = {queries.first_head, first, seen.end};
    T weights[cells][cells] = {};
    find_weights<of_q>(weights, at, s, queries, keys);
    add_weighted_rows<k_row>(sums, weights, at, s, keys, first_column);
  }
  write_gradient<dq_row>(at, s, queries, sums, first_column);
}

// dK or dV: the weighted rows of `Source`, summed over the heads of q that read a head of `Target`.
template <Gradient Of, auto Source, auto Target>
DEVICE void key_gradient(const Arguments& at, Index block, Index parts, Index target_heads) {
  const Index readers = maximum(heads / target_heads, Index(1));
  const Position first_column = take_digit(block, parts) * (pieces * tile);
  const Position first_key = take_digit(block, $key_tiles) * tile;
  const Index first_head = take_digit(block, target_heads) * readers;
  const Sequence s = sequence_at(at, block);
  const Keys keys = {first_head, first_key, s.keys};
  const Span seers = reach(keys, -diagonal_shift(s), right, left, s.queries);
  Vector sums[cells][pieces] = {};
  for (Index head = first_head; head < minimum(first_head + readers, heads); head += team) {
    for (Position first = seers.begin * Position(team); first < seers.end * Position(team); first += tile) {
      const Queries queries = {head, first, seers.end};
      T weights[cells][cells] = {};
      find_weights<Of>(weights, at, s, queries, {head, first_key, s.keys});
      add_weighted_rows<Source>(sums, weights, at, s, queries, first_column);
    }
  }
  write_gradient<Target>(at, s, keys, sums, first_column);
}

// A block writes one tile, also where that is hidden or past a length.
DEVICE void bias_gradient(const Arguments& at, Index block) {
  const Position first_key = take_digit(block, $key_tiles) * tile;
  Sequence s;
  const Queries queries = queries_at(at, block, s);
  const Span seen = keys_seen_by(s, queries);
  T weights[cells][cells] = {};
  if (first_key < seen.end && first_key + tile > seen.begin) {
    find_weights<of_bias>(weights, at, s, queries, {queries.first_head, first_key, seen.end});
  }
  EACH(i, cells) EACH(j, cells) {
    const Position query = queries.position(own_slot(i));
    if (query >= $most_queries) continue;
    dbias_row(at, s, queries.head(own_slot(i)), query).write(first_key + other_slot(j), weights[i][j]);
  }
}
)cuda";

}  // namespace weft::detail::jit
