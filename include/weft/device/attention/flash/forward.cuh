// A consumer of the forward pass. While it turns one tile's dots into weights, the tensor cores add up the values of
// the tile before.
#pragma once

#include "weft/device/attention/flash/consumer.cuh"
#include "weft/device/attention/flash/recompute.cuh"

namespace weft::device::attention::flash {

// Of a thread's two rows. Each thread keeps its own part of `row_sum`.
struct OnlineSoftmax {
  Lanes<f32, 2> row_max = {negative_infinity<f32>(), negative_infinity<f32>()}, row_sum = {}, rescale = {};

  // Turns scores into weights, relative to the highest so far. Earlier sums must then be multiplied by `rescale`.
  template <bool AreDots, int Count>
  DEVICE void update(f32 (&scores)[Count], f32 unit) {
    Lanes<f32, 2> new_max = row_max, base;
    EACH(i, Count) new_max[i / 2 % 2] = maximum(new_max[i / 2 % 2], scores[i]);
    all_reduce<4, 1, max_of<f32>>(new_max, nullptr);
    EACH(row, 2) {
      base[row] = new_max[row] == negative_infinity<f32>() ? 0 : new_max[row];
      rescale[row] = approximate_exp2((row_max[row] - base[row]) * unit);
      row_sum[row] *= rescale[row];
    }
    row_max = new_max;
    EACH(i, Count) {
      const int row = i / 2 % 2;
      // A modified score may be so huge that a product with it is off by more than an exponential can bear.
      const f32 exponent = AreDots ? fma(scores[i], unit, -base[row] * unit) : add_rn(scores[i], -base[row]) * unit;
      scores[i] = approximate_exp2(exponent);
      row_sum[row] += scores[i];
    }
  }
};

// Turns the dots of a tile into weights.
template <class Block, int Count>
DEVICE void weigh(f32 (&dots)[Count], OnlineSoftmax& softmax, f32 unit, const Block& block,
                  const typename Block::Header& header) {
  if constexpr (!Block::keeps_dots) {
    EACH(i, Count) dots[i] = score_at(block, header.rows, i, dots[i]).value;
  }
  if (header.visibility != Visibility::full) apply_masks(dots, block, header);
  if constexpr (Block::Problem::has_softmax) {
    softmax.update<Block::keeps_dots>(dots, unit);
  } else {
    EACH(i, Count) dots[i] = dots[i] == negative_infinity<f32>() ? 0 : dots[i];
  }
  if constexpr (Block::Problem::dropout != 0) {
    const TileDropout<Block> dropout(block, header.rows);
    EACH(i, Count) dots[i] *= dropout[i];
  }
}

// Goes through a strip's tiles. The first has `header`, and is at `position`, which ends up after the last.
template <class Block, int Count>
DEVICE void add_tiles(f32 (&sums)[Count], OnlineSoftmax& softmax, const Block& block, typename Block::Header header,
                      typename Block::RingPosition& position, Turns<typename Block::Config>& turns, u32 consumer) {
  using Products = typename Block::Products;
  using Element = typename Block::Element;
  auto& keys = block.shared.first;
  auto& values = block.shared.second;
  const f32 unit = exponent_unit(block);
  f32 dots[Block::width / 2];
  u32 weights[Block::width / 4];
  typename Block::RingPosition last;
  Products::fence_tiles();
  Products::start_dots(dots, block.shared.outer_first, 64 * consumer, keys[position]);
  Products::template wait<0>();
  Products::pin(dots);
  block.release_first(header, position);
  weigh(dots, softmax, unit, block, header);
  round_pairs<Element>(weights, dots);
  values.wait(position);

#pragma unroll 1
  while (true) {
    last = position;
    position.advance();
    const bool has_next = block.await_next(header, position);
    Products::fence_tiles();
    Products::pin(sums);
    if (!has_next) break;
    turns.take();
    Products::start_dots(dots, block.shared.outer_first, 64 * consumer, keys[position]);
    Products::start_sums(sums, weights, values[last]);
    turns.pass();
    Products::template wait<1>();
    Products::pin(dots);
    block.release_first(header, position);
    weigh(dots, softmax, unit, block, header);
    Products::pin(dots);
    values.wait(position);  // its branch keeps the next wait from moving above `weigh`
    Products::template wait<0>();
    Products::pin(sums);
    values.release(last);
    if constexpr (Block::Problem::has_softmax) {
      EACH(i, Count) sums[i] *= softmax.rescale[i / 2 % 2];
    }
    round_pairs<Element>(weights, dots);
  }
  Products::start_sums(sums, weights, values[last]);
  Products::template wait<0>();
  Products::pin(sums);
  values.release(last);
}

// Calls `finish(row, totals, writes)` for a thread's two rows, and returns what that gives. Of the threads that have a
// row, one `writes`, if the row exists.
template <class Block, class Finish>
DEVICE Lanes<f32, 2> finish_rows(const Block& block, OnlineSoftmax& softmax, const Finish& finish) {
  all_reduce<4, 1, sum_of<f32>>(softmax.row_sum, nullptr);
  const f32 to_scores = Block::keeps_dots ? exponent_unit(block) / log2_e : 1;
  Lanes<f32, 2> results;
  EACH(lower, 2) {
    const int row = outer_row(2 * lower);
    const Totals<f32> totals = {softmax.row_max[lower] * to_scores, softmax.row_sum[lower]};
    results[lower] = finish(row, totals, block.outer.has(row) && thread_index() % 4 == 0);
  }
  return results;
}

// Returns the normalizer of a row whose keys have all been seen, and `writes` its statistic.
template <class Block>
DEVICE f32 finish_row(const Block& block, int row, const Totals<f32>& totals, bool writes) {
  const RowEnd<f32> end = end_of_row(block.sequence, block.outer.head(row), totals);
  if (writes) end.write(row_of<typename Block::Problem::Stats>(block.sequence, block.outer, row));
  return end.normalizer;
}

// Of each row of a quantized result. The `factors` then take the sums to the range of its type.
template <class Block, int Count>
DEVICE void write_scales(const Block& block, const f32 (&sums)[Count], Lanes<f32, 2>& factors) {
  using Problem = typename Block::Problem;
  Lanes<f32, 2> amax = {};
  EACH(i, Count) amax[i / 2 % 2] = maximum(amax[i / 2 % 2], f32(fabs(sums[i])));
  all_reduce<4, 1, max_of<f32>>(amax, nullptr);
  EACH(lower, 2) {
    const int row = outer_row(2 * lower);
    const f32 scale = scale_for<typename Problem::O::Element>(amax[lower] * factors[lower]);
    factors[lower] /= scale;
    if (block.outer.has(row) && thread_index() % 4 == 0)
      row_of<typename Problem::Scales>(block.sequence, block.outer, row).write(0, scale);
  }
}

// Writes the results of a strip whose keys have all been seen.
template <class Block, int Count>
DEVICE void write_output(const Block& block, const f32 (&sums)[Count], OnlineSoftmax& softmax) {
  using Problem = typename Block::Problem;
  using O = typename Problem::O;
  Lanes<f32, 2> normalizers = finish_rows(block, softmax, [&](int row, const Totals<f32>& totals, bool writes) {
    return finish_row(block, row, totals, writes);
  });
  if (!needs_recomputing<Problem>(sums)) {
    if constexpr (Problem::quantizes) write_scales(block, sums, normalizers);
    return write_rows<O>(block, sums, normalizers);
  }
  warp_barrier();
  const auto write = [&](int row, const WarpRow<Block::value_size>& redone, const Totals<f32>& totals) {
    f32 factor = finish_row(block, row, totals, recomputes_stats<Problem> && thread_index() % 32 == 0);
    if constexpr (Problem::quantizes) {
      const f32 scale = scale_for<typename O::Element>(redone.amax() * factor);
      factor /= scale;
      row_of<typename Problem::Scales>(block.sequence, block.outer, row).write(thread_index() % 32, scale);
    }
    redone.write(row_of<O>(block.sequence, block.outer, row), factor);
  };
  recompute_output<Block::value_size>(block, 0, write);
}

struct Forward {
  template <class Block>
  static DEVICE void consume(const Block& block, u32 consumer) {
    f32 sums[sum_count<Block::value_size>] = {};
    OnlineSoftmax softmax;
    typename Block::RingPosition position;
    Turns<typename Block::Config> turns(block.shared.turns, consumer);
    const auto header = block.await_header(position);
    if (header.visibility != Visibility::hidden) add_tiles(sums, softmax, block, header, position, turns, consumer);
    write_output(block, sums, softmax);
  }
};

}  // namespace weft::device::attention::flash
