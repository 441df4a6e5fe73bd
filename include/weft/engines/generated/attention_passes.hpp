// Attention's kernels, on the tiles of attention_tiles.hpp. No result depends on the order in which blocks run.
#pragma once

#include <string_view>

namespace weft::detail::generated {

/// What a query sees, and how it scores. Its holes are the options of ops/attention_form.hpp.
inline constexpr std::string_view attention_scores = R"cuda(

// `team` neighbouring heads of q have the same head of k and of v.
constexpr Index heads = $heads, team = $team;
constexpr Position left = $left, right = $right;

DEVICE Position clamped(Position given, Position most) { return minimum(maximum(given, Position(0)), most); }

// It stays inside the tensors whatever the operands hold, since tuning makes up their values.
DEVICE Sequence sequence_at(const Arguments& at, Index batch) {
  const Position first_query = clamped($first_query, $query_tokens), first_key = clamped($first_key, $key_tokens);
  return {batch, clamped($queries, clamped($query_tokens - first_query, $most_queries)),
          clamped($keys, clamped($key_tokens - first_key, $most_keys)), first_query, first_key};
}

// From a query to the key on its diagonal.
DEVICE Position diagonal_shift(const Sequence& s) { return $bottom_right ? s.keys - s.queries : 0; }

// The positions from `begin` up to `end`.
struct Span { Position begin, end; };

// The positions under `length` that lie at most `before` and `after` from one of a strip, moved by `shift`.
template <class Rows>
DEVICE Span reach(const Rows& rows, Position shift, Position before, Position after, Position length) {
  if (!rows.has(0)) return {0, 0};
  const Position last = minimum(rows.position(Rows::slots - 1), rows.length - 1);
  return {maximum(rows.position(0) + shift - before, Position(0)), minimum(last + shift + after + 1, length)};
}

template <class Rows>
DEVICE Span keys_seen_by(const Sequence& s, const Rows& rows) {
  return reach(rows, diagonal_shift(s), left, right, s.keys);
}

struct Score {
  T value;  // minus infinity if the key is hidden
  T slope;  // its derivative by the dot product
};

DEVICE Score score_of(const Arguments& at, const Sequence& s, Index head, Position query, Position key, T dot) {
  const Position distance = key - query - diagonal_shift(s);
  const Score hidden = {T(-infinity()), 0};
  if (query >= s.queries || key >= s.keys || distance < -left || distance > right) return hidden;
  Score score = {T($scale) * dot, T($scale)};
  if constexpr ($soft_cap != 0) {
    const T ratio = tanh(score.value / T($soft_cap));
    score = {T($soft_cap) * ratio, score.slope * (1 - ratio * ratio)};
  }
  if constexpr ($has_bias) {
    const T bias = to<T>($bias);
    if (bias == hidden.value) return hidden;
    score.value += bias;
  }
  if constexpr ($has_alibi) score.value -= T($alibi_slope) * T(distance < 0 ? -distance : distance);
  return score;
}

// What dropout multiplies a probability by.
DEVICE T dropout_factor(const Arguments& at, const Sequence& s, Index head, Position query, Position key) {
  if constexpr ($dropout == 0) return 1;
  const u64 index = ((u64(s.batch) * heads + head) * $most_queries + query) * $most_keys + key;
  return random_bits($seed, $offset, index) >= $threshold ? T(1 / (1 - $dropout)) : 0;
}
)cuda";

/// Softmax in one pass over the keys: the sums are relative to the highest score so far, and shrink when that rises.
/// With several `splits` that many blocks take the tiles of keys in turns, and `merge_splits` joins their results.
inline constexpr std::string_view attention_forward = R"cuda(

constexpr Index splits = $splits;
using Queries = Strip<$count, team>;

// exp(score - peak), or 0 while both are minus infinity.
DEVICE T weight_of(T score, T peak) { return score == T(-infinity()) ? 0 : exp(score - peak); }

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
      weights[i][j] = score_of(at, s, queries.head(own_slot(i)), query, key, weights[i][j]).value;
      new_peak[i] = maximum(new_peak[i], weights[i][j]);
    }
    join_across<join_peak>(new_peak);
    EACH(i, count) {
      const int slot = own_slot(i);
      const T shrink = weight_of(peak[i], new_peak[i]);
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
      write_sums(o_row(at, s, head, query), sums[i], first_column, total[i] == 0 ? 0 : 1 / total[i]);
      if (writes_stats) stats_row(at, s, head, query).write(0, peak[i] + log(total[i]));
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
  for (Index split = 0; split < splits; ++split) total += weight_of(partials[split].peak, peak) * partials[split].total;
  for (Position column = thread_index(); column < $value_size; column += threads) {
    T sum = 0;
    for (Index split = 0; split < splits; ++split) {
      sum += weight_of(partials[split].peak, peak) * partials[split].sums[column];
    }
    o_row(at, s, head, query).write(column, total == 0 ? 0 : sum / total);
  }
  if (thread_index() == 0) stats_row(at, s, head, query).write(0, peak + log(total));
}
)cuda";

/// Each gradient has a kernel of its own, which computes the probabilities anew from the statistics.
inline constexpr std::string_view attention_backward = R"cuda(

using Queries = Strip<cells, team>;
using Keys = Strip<cells, 1>;

// The dot product of a query's rows of O and dO, which is the mean of its probabilities' gradients.
DEVICE T& mean_gradient(const Arguments& at, const Sequence& s, Index head, Position query) {
  return reinterpret_cast<T*>(at.workspace)[(u64($entry) * heads + head) * $tokens + s.first_query + query];
}

// The strip of queries that is left of a block's number, and its sequence.
DEVICE Queries queries_at(const Arguments& at, Index block, Sequence& s) {
  const Position strip = $strips - 1 - take_digit(block, $strips);  // under a causal mask the last take longest
  const Index first_head = take_digit(block, heads / team) * team;
  s = sequence_at(at, block);
  return {first_head, strip * tile, s.queries};
}

DEVICE void find_mean_gradients(const Arguments& at, Index block) {
  Sequence s;
  const Queries queries = queries_at(at, block, s);
  Vector dots = {};
  for (Position first = 0; first < RowOf<o_row>::size; first += tile) {
    const Piece<o_row, Queries> o(at, s, queries, first);
    const Piece<d_o_row, Queries> d_o(at, s, queries, first);
    EACH(i, cells) EACH(e, cells) dots[i] += to<T>(o.raw[i][e]) * to<T>(d_o.raw[i][e]);
  }
  join_across<join_sum>(dots);
  EACH(i, cells) {
    const int slot = own_slot(i);
    if (other_slot(0) != 0 || !queries.has(slot)) continue;
    mean_gradient(at, s, queries.head(slot), queries.position(slot)) = dots[i];
  }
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
    const T stats = queries.has(slot) ? to<T>(*stats_row(at, s, head, query).data) : 0;
    const T mean = queries.has(slot) && Of != of_v ? mean_gradient(at, s, head, query) : 0;
    EACH(n, cells) {
      const int i = owns_keys ? n : m, j = owns_keys ? m : n;
      const Position key = keys.position(owns_keys ? own_slot(n) : other_slot(n));
      const Score score = score_of(at, s, head, query, key, weights[i][j]);
      const T p = exp(score.value - stats), factor = dropout_factor(at, s, head, query, key);
      const T d_score = p * ((factor == 0 ? 0 : factor * d_p[i][j]) - mean);
      const T weight = Of == of_v ? p * factor : Of == of_bias ? d_score : d_score * score.slope;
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

}  // namespace weft::detail::generated
