// What the consumers of both passes do with their fragments.
#pragma once

#include "weft/device/attention/flash/strip.cuh"

namespace weft::device::attention::flash {

// In the ping-pong form a consumer starts its products between these two calls.
template <class Config>
class Turns {
 public:
  DEVICE Turns(u64* turns, u32 consumer) : turns_(turns), consumer_(consumer), phase_(consumer == 0) {}

  DEVICE void take() const {
    if constexpr (Config::ping_pong) mbarrier_wait(&turns_[consumer_], phase_);
  }
  DEVICE void pass() {
    if constexpr (Config::ping_pong) mbarrier_arrive_as_warp(&turns_[(consumer_ + 1) % Config::consumers]);
    phase_ ^= 1;
  }

 private:
  u64* turns_;
  u32 consumer_, phase_;
};

// What a dot or a score is multiplied by to give a power of 2.
template <class Block>
DEVICE f32 exponent_unit(const Block& block) {
  return Block::keeps_dots ? maximum(Block::Problem::scale(block.sequence.at) * log2_e, 0x1p-126f) : log2_e;
}

template <class Block>
DEVICE Score<f32> score_at(const Block& block, const typename Block::Inner& inner, int i, f32 dot) {
  return score_of(block.sequence, block.cell(outer_row(i), inner, inner_row(i)), dot);
}

// What dropout multiplies each of a thread's weights in a tile by. The draws are a loop, since a copy of Philox for
// each weight would take far longer to compile than the rest of the kernel.
template <class Block>
class TileDropout {
 public:
  DEVICE TileDropout(const Block& block, const typename Block::Inner& inner) {
    if constexpr (probability != 0) {
      EACH(word, words) {
#pragma unroll 2
        for (int bit = 0; bit < minimum(32, count - 32 * word); ++bit) {
          const int i = 32 * word + bit;
          const bool is_kept = dropout_factor(block.sequence, block.cell(outer_row(i), inner, inner_row(i))) != 0;
          kept_[word] |= u32(is_kept) << bit;
        }
      }
    }
  }

  DEVICE f32 operator[](int i) const {
    return probability == 0 || (kept_[i / 32] >> i % 32 & 1) != 0 ? f32(1 / (1 - probability)) : 0;
  }

 private:
  static constexpr f64 probability = Block::Problem::dropout;
  static constexpr int count = Block::width / 2, words = (count + 31) / 32;

  u32 kept_[words] = {};
};

// Sets what the masks hide to minus infinity. A run of `grain` inner rows shares a load of the block mask's entry.
template <class Block>
DEVICE void apply_masks(f32 (&dots)[Block::width / 2], const Block& block, const typename Block::Header& header) {
  constexpr int grain = Block::Config::grain;
  const auto& inner = header.rows;
  EACH(i, Block::width / 2) {
    const auto cell = block.cell(outer_row(i), inner, inner_row(i));
    const auto run = grain < 8 ? cell : block.cell(outer_row(i), inner, i / 4 * 8 / grain * grain);
    const bool is_kept =
        block.has_inner(header, i, cell) & passes_masks(block.sequence, cell, block_of(block.sequence, run));
    if (!is_kept) dots[i] = negative_infinity<f32>();
  }
}

// Writes a thread's two rows of sums, times `factors`. Neighbouring threads exchange pairs, to write whole sectors.
// `target(row)` is a `Row`, of which `Size` columns are written.
template <int Size, class Block, int Count, class Target>
DEVICE void write_rows(const Block& block, const f32 (&sums)[Count], const Lanes<f32, 2>& factors,
                       const Target& target) {
  const bool is_odd = thread_index() % 2;
  EACH(lower, 2) {
    const bool exists = block.outer.has(outer_row(2 * lower));
    const auto row = target(outer_row(2 * lower));
    EACH(part, (Size + 15) / 16) {
      Lanes<f32, 4> four;
      EACH(e, 2) {
        const int i = 8 * part + 2 * lower + e;
        const f32 early = sums[i] * factors[lower], late = sums[i + 4] * factors[lower];
        const f32 received = shuffle_xor(is_odd ? early : late, 1);
        four[e] = is_odd ? received : early;
        four[2 + e] = is_odd ? late : received;
      }
      const u32 column = 16 * part + is_odd * 8 + thread_index() % 4 / 2 * 4;
      if (exists) row.write(column, four);
    }
  }
}

template <class Tensor, class Block, int Count>
DEVICE void write_rows(const Block& block, const f32 (&sums)[Count], const Lanes<f32, 2>& factors) {
  write_rows<Tensor::size>(block, sums, factors,
                           [&](int row) { return row_of<Tensor>(block.sequence, block.outer, row); });
}

}  // namespace weft::device::attention::flash
