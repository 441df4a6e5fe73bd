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

struct Forward {
  template <class Block>
  static DEVICE void consume(const Block& block, u32 consumer) {
    using Problem = typename Block::Problem;
    const f32 unit = exponent_unit(block);
    f32 sums[sum_count<Block::value_size>] = {};
    OnlineSoftmax softmax;
    const auto header = await_header(block, {});
    if (header.visibility != Visibility::hidden) add_tiles(sums, softmax, unit, block, header, consumer);

    all_reduce<4, 1, sum_of<f32>>(softmax.row_sum, nullptr);
    Lanes<f32, 2> normalizers;
    EACH(lower, 2) {
      const int row = outer_row(2 * lower);
      normalizers[lower] = normalizer_of<Problem>(softmax.row_sum[lower]);
      if (!block.outer.has(row) || thread_index() % 4 != 0) continue;
      const f32 row_max = softmax.row_max[lower] * (Block::keeps_dots ? unit / log2_e : 1);
      row_of<typename Problem::Stats>(block.sequence, block.outer, row).write(0, row_max + log(softmax.row_sum[lower]));
    }
    if (needs_recomputing<Problem>(sums)) {
      recompute_output(block);
    } else {
      if constexpr (Problem::quantizes) write_scales(block, sums, normalizers);
      write_rows<typename Problem::O>(block, sums, normalizers);
    }
  }

 private:
  // Of each row of a quantized result. The `factors` then take the sums to the range of its type.
  template <class Block, int Count>
  static DEVICE void write_scales(const Block& block, const f32 (&sums)[Count], Lanes<f32, 2>& factors) {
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

  template <class Block, int Count>
  static DEVICE void add_tiles(f32 (&sums)[Count], OnlineSoftmax& softmax, f32 unit, const Block& block,
                               typename Block::Header header, u32 consumer) {
    using Products = typename Block::Products;
    using Element = typename Block::Element;
    auto& keys = block.shared.first;
    auto& values = block.shared.second;
    f32 dots[Block::width / 2];
    u32 weights[Block::width / 4];
    typename Block::RingPosition position, last;
    Products::fence_tiles();
    Products::start_dots(dots, block.shared.outer_first, 64 * consumer, keys[position]);
    Products::template wait<0>();
    Products::pin(dots);
    keys.release(position);
    weigh(dots, softmax, unit, block, header);
    round_pairs<Element>(weights, dots);
    values.wait(position);

#pragma unroll 1
    for (Turns<Block> turns(block, consumer);;) {
      last = position;
      position.advance();
      header = await_header(block, position);
      Products::fence_tiles();
      Products::pin(sums);
      if (header.visibility == Visibility::hidden) break;
      turns.take();
      Products::start_dots(dots, block.shared.outer_first, 64 * consumer, keys[position]);
      Products::start_sums(sums, weights, values[last]);
      turns.pass();
      Products::template wait<1>();
      Products::pin(dots);
      keys.release(position);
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
  }

  template <class Block, int Count>
  static DEVICE void weigh(f32 (&dots)[Count], OnlineSoftmax& softmax, f32 unit, const Block& block,
                           const typename Block::Header& header) {
    if constexpr (!Block::keeps_dots) {
      EACH(i, Count) dots[i] = score_at(block, header.rows, i, dots[i]).value;
    }
    if (header.visibility != Visibility::full) apply_masks(dots, block, header.rows);
    if constexpr (Block::Problem::has_softmax) {
      softmax.update<Block::keeps_dots>(dots, unit);
    } else {
      EACH(i, Count) dots[i] = dots[i] == negative_infinity<f32>() ? 0 : dots[i];
    }
  }
};

}  // namespace weft::device::attention::flash
