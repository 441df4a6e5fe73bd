// The device code that all attention kernels share: where rows lie, which keys a query sees, and how it scores them.
#pragma once

#include <string_view>

namespace weft::detail::jit {

/// It expects the compute type `T`, and the signed `Position`.
inline constexpr std::string_view attention_rows = R"cuda(

constexpr int side = 16, cells = 16 / sizeof(T);

struct Sequence {
  Index batch;
  Position queries, keys;
  Position first_query, first_key;  // among the tokens of a ragged tensor
};

// `Count * side` rows of a sequence, from row `first` on. The rows of `Heads` neighbouring heads take turns.
template <int Count, int Heads>
struct Strip {
  static constexpr int count = Count, slots = Count * side, heads = Heads;

  Index first_head;  // as q numbers them, also for keys
  Position first, length;

  DEVICE Index head(int slot) const { return first_head + Index(first + slot) % Heads; }
  DEVICE Position position(int slot) const { return Position(Index(first + slot) / Heads); }
  DEVICE bool has(int slot) const { return position(slot) < length; }
  DEVICE Position last() const { return minimum(position(slots - 1), length - 1); }
};

// The `Size` elements of one head at one position. If `IsPacked`, a thread's cells are one aligned vector.
// `Pitch` is the distance to the next position's, or 0 if that varies.
template <class Element, Position Size, Index Stride, bool IsPacked, Index Pitch = 0>
struct Row {
  static constexpr Index pitch = Pitch;
  static constexpr Position size = Size;
  static constexpr int bytes = sizeof(Element) * cells < 16 ? sizeof(Element) * cells : 16;
  using Raw = Packed<Element, cells, bytes>;

  const Element* data;
  bool exists = true;  // false in an absent page, which is never read

  DEVICE void read(Raw& raw, Position column) const {
    if (!exists) return;
    if constexpr (IsPacked) load<normal, false>(raw, data + column, column < Size ? cells : 0);
    else EACH(e, cells) if (column + e < Size) raw.set(e, data[Index(column + e) * Stride]);
  }

  // Only for rows of results.
  DEVICE void write(Position column, T value) const {
    if (column < Size) const_cast<Element*>(data)[Index(column) * Stride] = to<Element>(value);
  }
  DEVICE void write(Position column, const Lanes<T, cells>& values) const {
    if constexpr (IsPacked) {
      store<normal, false, bytes>(const_cast<Element*>(data) + column, values, column < Size ? cells : 0);
    } else {
      EACH(e, cells) write(column + e, values[e]);
    }
  }
};

// `Locate` is a function from a sequence, a head and a position to a tensor's row.
template <auto Locate>
using RowOf = decltype(Locate(Arguments(), Sequence(), 0, 0));

DEVICE T join_sum(T a, T b) { return a + b; }
DEVICE T join_peak(T a, T b) { return maximum(a, b); }

// Takes the least significant digit off a block's number.
DEVICE Index take_digit(Index& number, Index base) {
  const Index digit = number % base;
  number /= base;
  return digit;
}
)cuda";

/// It goes before the functions that locate rows.
inline constexpr std::string_view attention_pages = R"cuda(

constexpr Position page_size = $page_size;
constexpr bool may_lack_pages = $may_lack_pages;

// A negative entry lies past the last page.
DEVICE u64 page_entry(const Arguments& at, const Sequence& s, Position key) { return u64(i64($entry)); }

// Whether the page table names a page for a key. Any position from 0 on will do.
DEVICE bool is_present(const Arguments& at, const Sequence& s, Position key) {
  return !may_lack_pages || page_entry(at, s, minimum<Position>(key, $last_key)) < $pages;
}

// An absent page has an address in the pool too.
DEVICE u32 page_at(const Arguments& at, const Sequence& s, Position key) {
  return minimum(u32(page_entry(at, s, key)), u32($pages - 1));
}
)cuda";

/// What a query sees, and how it scores. Its holes are the options of ops/attention_form.hpp.
inline constexpr std::string_view attention_scores = R"cuda(

// `team` neighbouring heads of q have the same head of k and of v.
constexpr Index heads = $heads, team = $team;
constexpr Position left = $left, right = $right;
constexpr bool has_softmax = $softmax, has_left = $has_left, has_right = $has_right;
constexpr bool has_blocks = $has_blocks, has_mask_mod = $has_mask_mod;
constexpr Position block_queries = $block_queries, block_keys = $block_keys;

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
  return {maximum(rows.position(0) + shift - before, Position(0)), minimum(rows.last() + shift + after + 1, length)};
}

template <class Rows>
DEVICE Span keys_seen_by(const Sequence& s, const Rows& rows) {
  return reach(rows, diagonal_shift(s), left, right, s.keys);
}

struct Score {
  T value;       // minus infinity if the key is hidden
  T slope;       // its derivative by the dot product
  T bias_slope;  // and by the bias
};

$functions

enum Block { hidden_block, partial_block, full_block };

// The block mask's entry for a score. Any positions from 0 on will do, here and below.
DEVICE Block block_at(const Arguments& at, const Sequence& s, Index head, Position query, Position key) {
  if constexpr (!has_blocks) return partial_block;
  const Index row = Index(minimum<Position>(query, $most_queries - 1)) / block_queries;
  const Index column = Index(minimum<Position>(key, $most_keys - 1)) / block_keys;
  const i32 entry = to<i32>($block_entry);
  return entry == 0 ? hidden_block : entry == 1 ? partial_block : full_block;
}

DEVICE bool is_within_bounds(const Sequence& s, Position query, Position key) {
  const Position distance = key - query - diagonal_shift(s);
  return (!has_left || distance >= -left) & (!has_right || distance <= right);
}

// Whether the masks leave a score, the lengths aside. It has no branch, so that a thread's loads overlap.
DEVICE bool shows(const Arguments& at, const Sequence& s, Index head, Position query, Position key, Block block) {
  const bool is_kept = $mask_mod;
  return is_present(at, s, key) & is_within_bounds(s, query, key) &
         ((block == full_block) | ((block == partial_block) & is_kept));
}

// Whether a score is more than the scaled dot product.
constexpr bool changes_scores = $soft_cap != 0 || $has_bias || $has_alibi || $has_score_mod;

DEVICE T scale_of(const Arguments& at) { return T($scale); }

// The score that a key has if the masks leave it.
DEVICE Score score_of(const Arguments& at, const Sequence& s, Index head, Position query, Position key, T dot) {
  Score score = {scale_of(at) * dot, scale_of(at), 1};
  if constexpr ($soft_cap != 0) {
    const T ratio = tanh(score.value * T($inverse_cap));
    score = {T($soft_cap) * ratio, score.slope * (1 - ratio * ratio), 1};
  }
  const Position row = minimum<Position>(query, $most_queries - 1), column = minimum<Position>(key, $most_keys - 1);
  const T bias = to<T>($bias);
  if constexpr ($has_bias) score.value += bias;
  const Position distance = key - query - diagonal_shift(s);
  if constexpr ($has_alibi) score.value -= T($alibi_slope) * T(distance < 0 ? -distance : distance);
  const Score changed = $score_mod;
  return {bias == T(-infinity()) ? bias : changed.value, score.slope * changed.bias_slope, changed.bias_slope};
}

// What dropout multiplies a probability by.
DEVICE T dropout_factor(const Arguments& at, const Sequence& s, Index head, Position query, Position key) {
  if constexpr ($dropout == 0) return 1;
  const u64 index = ((u64(s.batch) * heads + head) * $most_queries + query) * $most_keys + key;
  return random_bits($seed, $offset, index) >= $threshold ? T(1 / (1 - $dropout)) : 0;
}
)cuda";

/// What the backward passes share. It needs the rows of O and dO.
inline constexpr std::string_view attention_means = R"cuda(

// The dot product of a query's rows of O and dO, which is the mean of its probabilities' gradients.
DEVICE T& mean_gradient(const Arguments& at, const Sequence& s, Index head, Position query) {
  return reinterpret_cast<T*>(at.workspace)[(u64($entry) * heads + head) * $tokens + s.first_query + query];
}

// `side` threads take one query.
DEVICE void find_mean_gradients(const Arguments& at, Index block, u32 threads) {
  const Position query = take_digit(block, $strips) * (threads / side) + thread_index() / side;
  const Index head = take_digit(block, heads);
  const Sequence s = sequence_at(at, block);
  Lanes<T, 1> dot = {};
#pragma unroll 4
  for (Position column = thread_index() % side * cells; column < RowOf<o_row>::size; column += side * cells) {
    if (query >= s.queries) continue;
    typename RowOf<o_row>::Raw o = {};
    typename RowOf<d_o_row>::Raw d_o = {};
    o_row(at, s, head, query).read(o, column);
    d_o_row(at, s, head, query).read(d_o, column);
    EACH(e, cells) dot[0] += to<T>(o[e]) * to<T>(d_o[e]);
  }
  all_reduce<side, 1, join_sum>(dot, nullptr);
  if (thread_index() % side == 0 && query < s.queries) mean_gradient(at, s, head, query) = dot[0];
}
)cuda";

}  // namespace weft::detail::jit
