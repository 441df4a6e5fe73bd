// What flash attention does when a sum comes out as NaN. Tensor cores multiply a hidden row by a weight of 0, which
// lets its NaN or infinity through. So the warp computes its 16 rows again, from the rows that each one sees.
#pragma once

#include <string_view>

namespace weft::detail::jit {

/// It goes between the ring and the pass.
inline constexpr std::string_view flash_exact = R"cuda(
// Whether a tile can hold a row that is hidden. Those past a length, or in an absent page, are zeros there.
constexpr bool hides_rows = has_left || has_right || has_blocks || has_mask_mod || changes_scores;

// Whether any thread of the warp has a NaN among its sums.
template <int Count>
DEVICE bool has_nan(const f32 (&sums)[Count]) {
  Lanes<f32, 1> total = {};
  EACH(i, Count) total[0] += sums[i];
  all_reduce<32, 1, join_sum>(total, nullptr);
  return shuffle_uniform(total[0] != total[0]);
}

template <class A, class B>
DEVICE f32 warp_dot(const A& a, const B& b) {
  Lanes<f32, 1> dot = {};
  for (int column = thread_index() % 32; column < A::size; column += 32) {
    dot[0] += to<f32>(a.data[column]) * to<f32>(b.data[column]);
  }
  all_reduce<32, 1, join_sum>(dot, nullptr);
  return dot[0];
}

// A row of sums, of which each thread of a warp has every 32nd.
template <int Size>
struct WarpRow {
  static constexpr int count = (Size + 31) / 32;

  f32 sums[count] = {};

  // Returns whether a sum is still a number.
  template <class Source>
  DEVICE bool add(const Source& row, f32 weight, f32 shrink = 1) {
    Lanes<u32, 1> has_number = {};
    EACH(i, count) {
      const int column = i * 32 + thread_index() % 32;
      if (column >= Size) continue;
      sums[i] = sums[i] * shrink + weight * to<f32>(row.data[column]);
      has_number[0] |= sums[i] == sums[i];
    }
    all_reduce<32, 1, join_bits>(has_number, nullptr);
    return has_number[0];
  }

  template <class Target>
  DEVICE void write(const Target& row, f32 factor = 1) const {
    EACH(i, count) row.write(i * 32 + thread_index() % 32, sums[i] * factor);
  }
};

// Calls `visit(slot)` for the own rows of the warp.
template <class Visit>
DEVICE void for_each_own_row(const Own& own, Visit visit) {
#pragma unroll 1
  for (int slot = thread_index() / 32 * 16, end = slot + 16; slot < end && own.has(slot); ++slot) visit(slot);
}

// Calls `visit(cell, score)` for the scores of an own row that nothing hides, for as long as it returns true.
template <class Visit>
DEVICE void for_each_score(const Arguments& at, const Sequence& s, const Own& own, int slot, Visit visit) {
  const Span others = others_seen_by(s, own);
#pragma unroll 1
  for (Index reader = 0; reader < (owns_keys ? readers : 1); ++reader) {
#pragma unroll 1
    for (Position other = others.begin; other < others.end; ++other) {
      const Index head = own.head(slot) + reader;
      const Position query = owns_keys ? other : own.position(slot), key = owns_keys ? own.position(slot) : other;
      if (!shows(at, s, head, query, key, block_at(at, s, head, query, key))) continue;
      const f32 dot = warp_dot(q_row(at, s, head, query), k_row(at, s, head, key));
      const Score score = score_of(at, s, head, query, key, dot);
      if (score.value != f32(-infinity()) && !visit(Cell{head, query, key}, score)) return;
    }
  }
}
)cuda";

inline constexpr std::string_view flash_exact_forward = R"cuda(
DEVICE void write_exact_rows(const Arguments& at, const Sequence& s, const Own& own) {
  for_each_own_row(own, [&](int slot) {
    WarpRow<value_size> row;
    f32 peak = f32(-infinity()), total = 0;
    for_each_score(at, s, own, slot, [&](const Cell& cell, const Score& score) {
      const f32 highest = maximum(peak, score.value);
      const f32 shrink = has_softmax ? approximate_exp(peak - highest) : 1;
      const f32 weight = has_softmax ? approximate_exp(add_rn(score.value, -highest)) : score.value;
      peak = highest;
      total = total * shrink + weight;
      return row.add(v_row(at, s, cell.head, cell.key), weight, shrink);
    });
    row.write(o_row(at, s, own.head(slot), own.position(slot)), !has_softmax ? 1 : total == 0 ? 0 : 1 / total);
  });
}
)cuda";

inline constexpr std::string_view flash_exact_backward = R"cuda(
// The gradient `Target`: that of v if `OfValues`, and else that of q or k.
template <bool OfValues, auto Target>
DEVICE void write_exact_rows(const Arguments& at, const Sequence& s, const Own& own) {
  for_each_own_row(own, [&](int slot) {
    WarpRow<OfValues ? value_size : key_size> row;
    for_each_score(at, s, own, slot, [&](const Cell& cell, const Score& score) {
      const f32 stats = has_softmax ? to<f32>(*stats_row(at, s, cell.head, cell.query).data) : 0;
      const f32 p = has_softmax ? approximate_exp(add_rn(score.value, -stats)) : score.value;
      const auto d_o = d_o_row(at, s, cell.head, cell.query);
      if constexpr (OfValues) return row.add(d_o, p);
      const f32 d_p = warp_dot(d_o, v_row(at, s, cell.head, cell.key));
      const f32 weight = score.slope * (has_softmax ? p * (d_p - mean_gradient(at, s, cell.head, cell.query)) : d_p);
      if constexpr (owns_keys) return row.add(q_row(at, s, cell.head, cell.query), weight);
      else return row.add(k_row(at, s, cell.head, cell.key), weight);
    });
    row.write(Target(at, s, own.head(slot), own.position(slot)));
  });
}
)cuda";

}  // namespace weft::detail::jit
