// What flash attention does when a sum comes out as NaN. Tensor cores multiply a hidden row by a weight of 0, which
// lets its NaN or infinity through. So the warp computes its 16 rows again, from the rows that each one sees.
//
// Its branches are marked as uniform. Otherwise the compiler would take the warp for divergent in all that may follow.
#pragma once

#include "weft/device/attention/flash/block.cuh"
#include "weft/device/quantize/scale.cuh"

namespace weft::device::attention::flash {

// f32 data is multiplied in parts, which turns any infinity into NaN, in the dots too.
template <class Problem>
constexpr bool multiplies_parts = same<typename Problem::Q::Element, f32>;
template <class Problem>
constexpr bool recomputes_stats = multiplies_parts<Problem>&& Problem::Stats::size > 0;

// Whether the warp has to. Rows past a length, or in an absent page, are zeros in a tile, and need no care.
template <class Problem, int Count>
DEVICE bool needs_recomputing(const f32 (&sums)[Count]) {
  if constexpr (Problem::has_left || Problem::has_right || Problem::has_blocks || Problem::has_mask_mod ||
                modifies_scores<Problem> || multiplies_parts<Problem>) {
    Lanes<f32, 1> total = {};
    EACH(i, Count) total[0] += sums[i];
    all_reduce<32, 1, sum_of<f32>>(total, nullptr);
    return shuffle_uniform(total[0] != total[0]);
  } else {
    return false;
  }
}

template <class A, class B>
DEVICE f32 warp_dot(const Row<A, f32>& a, const Row<B, f32>& b) {
  Lanes<f32, 1> dot = {};
#pragma unroll 4
  for (u32 first = 0; first < A::size; first += 32) {
    const u32 column = first + thread_index() % 32;
    if (column < A::size) dot[0] += to<f32>(a.data[column]) * to<f32>(b.data[column]);
  }
  all_reduce<32, 1, sum_of<f32>>(dot, nullptr);
  return dot[0];
}

// A row of sums, of which each thread of a warp has every 32nd.
template <int Size>
class WarpRow {
 public:
  // Returns whether a sum is still a number.
  template <class Source>
  DEVICE bool add(const Source& row, f32 weight, f32 rescale = 1) {
    Lanes<u32, 1> has_number = {};
    EACH(i, count) {
      const int column = i * 32 + thread_index() % 32;
      if (column >= Size) continue;
      sums_[i] = sums_[i] * rescale + weight * to<f32>(row.data[column]);
      has_number[0] |= sums_[i] == sums_[i];
    }
    all_reduce<32, 1, union_of>(has_number, nullptr);
    return has_number[0];
  }

  DEVICE f32 amax() const {
    Lanes<f32, 1> largest = {};
    EACH(i, count) largest[0] = maximum(largest[0], f32(fabs(sums_[i])));
    all_reduce<32, 1, max_of<f32>>(largest, nullptr);
    return largest[0];
  }

  template <class Target>
  DEVICE void write(const Target& row, f32 factor = 1) const {
    EACH(i, count) row.write(i * 32 + thread_index() % 32, sums_[i] * factor);
  }

 private:
  static constexpr int count = (Size + 31) / 32;

  f32 sums_[count] = {};
};

// Calls `visit(row)` for the outer rows of the warp.
template <class Block, class Visit>
DEVICE void for_each_outer_row(const Block& block, const Visit& visit) {
#pragma unroll 1
  for (int row = shuffle_uniform(thread_index() / 32 * 16), end = row + 16;
       row < end && shuffle_uniform(block.outer.has(row)); ++row)
    visit(row);
}

// Calls `visit(cell, score)` for the scores of an outer row that nothing hides, for as long as it returns true.
template <class Block, class Visit>
DEVICE void for_each_score(const Block& block, int row, const Visit& visit) {
  using Problem = typename Block::Problem;
  constexpr bool is_key = Block::keys_are_outer;
  const auto& sequence = block.sequence;
  const auto range = block.inner_range();
  const auto outer = block.outer.position(row);
  typename Block::Index readers = 1;
  if constexpr (is_key) readers = Block::Config::readers;
#pragma unroll 1
  for (typename Block::Index reader = 0; reader < readers; ++reader) {
#pragma unroll 1
    for (auto inner = range.begin; shuffle_uniform(inner < range.end); ++inner) {
      const Cell<Problem> cell = {block.outer.head(row) + reader, is_key ? inner : outer, is_key ? outer : inner};
      if (!shuffle_uniform(is_visible(sequence, cell))) continue;
      const f32 dot = warp_dot(row_of<typename Problem::Q>(sequence, cell.head, cell.query),
                               row_of<typename Problem::K>(sequence, cell.head, cell.key));
      const Score<f32> score = score_of(sequence, cell, dot);
      if (shuffle_uniform(score.value != negative_infinity<f32>()) && !shuffle_uniform(visit(cell, score))) return;
    }
  }
}

// Of `Size` columns from `first_column` on. It calls `write(row, sums, totals)` for each row.
template <int Size, class Block, class Write>
DEVICE void recompute_output(const Block& block, u32 first_column, const Write& write) {
  using Problem = typename Block::Problem;
  for_each_outer_row(block, [&](int row) {
    WarpRow<Size> sums;
    f32 row_max = negative_infinity<f32>(), row_sum = 0;
    for_each_score(block, row, [&](const Cell<Problem>& cell, const Score<f32>& score) {
      const f32 new_max = maximum(row_max, score.value);
      const f32 rescale = Problem::has_softmax ? approximate_exp(row_max - new_max) : 1;
      const f32 weight = Problem::has_softmax ? approximate_exp(add_rn(score.value, -new_max)) : score.value;
      row_max = new_max;
      row_sum = row_sum * rescale + weight;
      const auto values = row_of<typename Problem::V>(block.sequence, cell.head, cell.key).from(first_column);
      const f32 kept = dropout_factor(block.sequence, cell);
      return sums.add(values, weight * kept, rescale) || (recomputes_stats<Problem> && !is_nan(row_sum));
    });
    write(row, sums, Totals<f32>{row_max, row_sum});
  });
}

// `Target` is the gradient of v if `OfValues`, and else that of q or k.
template <bool OfValues, class Target, class Block>
DEVICE void recompute_gradient(const Block& block) {
  using Problem = typename Block::Problem;
  const auto& sequence = block.sequence;
  for_each_outer_row(block, [&](int row) {
    WarpRow<OfValues ? Block::value_size : Block::key_size> sums;
    for_each_score(block, row, [&](const Cell<Problem>& cell, const Score<f32>& score) {
      const f32 stats = Problem::has_softmax ? stats_of(sequence, cell.head, cell.query) : 0;
      const f32 p = Problem::has_softmax ? approximate_exp(add_rn(score.value, -stats)) : score.value;
      const auto d_o = row_of<typename Problem::DO>(sequence, cell.head, cell.query);
      const f32 kept = dropout_factor(sequence, cell);
      if constexpr (OfValues) {
        return sums.add(d_o, p * kept);
      } else {
        const f32 d_p = kept * warp_dot(d_o, row_of<typename Problem::V>(sequence, cell.head, cell.key));
        const f32 d_s = Problem::has_softmax ? p * (d_p - delta_of(sequence, cell.head, cell.query)) : d_p;
        const auto inner = Block::keys_are_outer ? cell.query : cell.key;
        return sums.add(row_of<typename Block::Config::InnerFirst>(sequence, cell.head, inner), score.by_dot * d_s);
      }
    });
    sums.write(row_of<Target>(sequence, block.outer, row));
  });
}

}  // namespace weft::device::attention::flash
