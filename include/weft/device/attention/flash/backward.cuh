// A consumer of the backward pass, which computes the probabilities anew. The gradient of the first outer tensor, q or
// k, sums the first inner rows by dS. That of v sums dO by P.
#pragma once

#include "weft/device/attention/flash/consumer.cuh"
#include "weft/device/attention/flash/recompute.cuh"

namespace weft::device::attention::flash {

template <bool WantsFirst, bool WantsValues>
struct Backward {
  template <class Block>
  static DEVICE void consume(const Block& block, u32 consumer) {
    using Products = typename Block::Products;
    auto& shared = block.shared;
    const f32 unit = exponent_unit(block);
    f32 d_first[sum_count<Block::key_size>] = {}, d_v[sum_count<Block::value_size>] = {};
    QueryTerms outer_terms[2] = {};
    if constexpr (!Block::keys_are_outer) {
      EACH(lower, 2) outer_terms[lower] = block.terms_of(block.outer, outer_row(2 * lower));
    }
    Turns<typename Block::Config> turns(shared.turns, consumer);
#pragma unroll 1
    for (typename Block::RingPosition position;; position.advance()) {
      const auto header = block.await_header(position);
      if (header.visibility == Visibility::hidden) break;
      const TileDropout<Block> dropout(block, header.rows);
      const auto& first = shared.first[position];
      const auto& second = shared.second.wait(position);
      Products::fence_tiles();
      f32 dots[Block::width / 2], d_p[Block::width / 2];
      turns.take();
      Products::start_dots(dots, shared.outer_first, 64 * consumer, first);
      if constexpr (WantsFirst) Products::start_dots(d_p, shared.outer_second, 64 * consumer, second);
      turns.pass();
      Products::template wait<0>();
      Products::pin(dots);
      if constexpr (WantsFirst) Products::pin(d_p);
      if constexpr (!WantsValues) shared.second.release(position);

      if (header.visibility != Visibility::full) apply_masks(dots, block, header);
      EACH(i, Block::width / 2) {
        const QueryTerms terms =
            Block::keys_are_outer ? shared.terms[position.stage][inner_row(i)] : outer_terms[i / 2 % 2];
        if constexpr (WantsFirst) d_p[i] *= dropout[i];
        differentiate(dots[i], d_p[i], terms, unit, block, header.rows, i);
        dots[i] *= dropout[i];
      }

      u32 p[Block::width / 4], d_s[Block::width / 4];
      if constexpr (WantsValues) round_pairs<typename Block::Element>(p, dots), Products::pin(d_v);
      if constexpr (WantsFirst) round_pairs<typename Block::Element>(d_s, d_p), Products::pin(d_first);
      if constexpr (WantsValues) Products::start_sums(d_v, p, second);
      if constexpr (WantsFirst) Products::start_sums(d_first, d_s, first);
      Products::template wait<0>();
      if constexpr (WantsFirst) Products::pin(d_first);
      if constexpr (WantsValues) Products::pin(d_v), shared.second.release(position);
      shared.first.release(position);
    }
    write(block, d_first, d_v);
  }

 private:
  // Turns a thread's dot number i into P, and its dP into dS. For unscaled dots the scale is left for the
  // end.
  template <class Block>
  static DEVICE void differentiate(f32& dot, f32& d_p, const QueryTerms& terms, f32 unit, const Block& block,
                                   const typename Block::Inner& inner, int i) {
    constexpr bool has_softmax = Block::Problem::has_softmax;
    if constexpr (Block::keeps_dots) {
      dot = approximate_exp2(fma(dot, unit, -terms[0]));
      if constexpr (WantsFirst) d_p = dot * (d_p - terms[1]);
    } else {
      const Score<f32> score = score_at(block, inner, i, dot);
      const bool is_hidden = (dot == negative_infinity<f32>()) | (score.value == negative_infinity<f32>());
      const f32 p = has_softmax ? approximate_exp(add_rn(score.value, -terms[0])) : score.value;
      dot = is_hidden ? 0 : p;
      if constexpr (WantsFirst) d_p = is_hidden ? 0 : score.by_dot * (has_softmax ? p : 1) * (d_p - terms[1]);
    }
  }

  // The recomputing comes last, when no sums take up registers.
  template <class Block, class First, class Values>
  static DEVICE void write(const Block& block, const First& d_first, const Values& d_v) {
    using Problem = typename Block::Problem;
    using DFirst = Conditional<Block::keys_are_outer, typename Problem::DK, typename Problem::DQ>;
    using DV = typename Problem::DV;
    const f32 factor = Block::keeps_dots ? Problem::scale(block.sequence.at) : 1;
    const bool redoes_first = WantsFirst && needs_recomputing<Problem>(d_first);
    const bool redoes_values = WantsValues && needs_recomputing<Problem>(d_v);
    if (WantsFirst && !redoes_first) write_rows<DFirst>(block, d_first, {factor, factor});
    if (WantsValues && !redoes_values) write_rows<DV>(block, d_v, {1, 1});
    if (redoes_first) recompute_gradient<false, DFirst>(block);
    if (redoes_values) recompute_gradient<true, DV>(block);
  }
};

}  // namespace weft::device::attention::flash
