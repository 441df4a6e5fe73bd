// A warpgroup that multiplies, and writes an item's results or its partial ones.
#pragma once

#include "weft/device/attention/flash/forward.cuh"
#include "weft/device/attention/persistent/thin.cuh"

namespace weft::device::attention::persistent {

// The tensor of which a row of `Workspace::sums` is a `Row`.
template <class Problem>
struct PartialSums {
  using Index = typename Problem::Index;
  using Element = f32;
  using Pointer = f32*;
  static constexpr Index size = Problem::V::size, column_stride = 1;
  static constexpr bool is_vectorized = true;
};

template <class Problem, class Config>
class Consumer {
  using OwnBlock = Block<Problem, Config>;
  using Products = typename OwnBlock::Products;

 public:
  DEVICE Consumer(Shared<Problem, Config>& shared, u32 number) : shared_(shared), number_(number) {}

  DEVICE void run(const typename Problem::Arguments& at) {
    for_each_item(at, shared_, [&](const OwnBlock& block) {
      const bool has_tiles = shuffle_uniform(block.item.has_tiles());
      if (has_tiles) shared_.queries.wait(query_position_), query_position_.advance();
      if constexpr (Shared<Problem, Config>::takes_thin_strips) {
        if (block.is_thin()) return take_keys(block);
      }
      if constexpr (Config::is_wide) {
        take_columns(block, has_tiles);
      } else if (shuffle_uniform(block.outer.has(64 * number_))) {
        take_rows(block, has_tiles);
      } else {
        skip_tiles(block, has_tiles);
      }
    });
  }

 private:
  static constexpr int width = Config::width, columns = OwnBlock::value_size / (Config::is_wide ? 2 : 1);
  static constexpr int count = flash::sum_count<columns>;

  DEVICE void take_rows(const OwnBlock& block, bool has_tiles) {
    f32 sums[count] = {};
    flash::OnlineSoftmax softmax;
    flash::Turns<Config> no_turns(nullptr, number_);
    if (has_tiles) flash::add_tiles(sums, softmax, block, block.await_header(position_), position_, no_turns, number_);
    write(block, sums, finish(block, softmax), 0);
  }

  DEVICE void take_keys(const OwnBlock& block) {
    ThinStrip<Problem, Config> strip;
    strip.add_tiles(block);
    if (!strip.join(block, share_position_)) return;
    const Lanes<f32, 2> normalizers = finish(block, strip.softmax);
    if (flash::needs_recomputing<Problem>(strip.sums)) return recompute(block, 0);
    if (is_whole(block)) return strip.write_rows(block, normalizers, whole_rows(block, 0));
    strip.write_rows(block, normalizers, partial_rows(block, 0));
  }

  // With no rows of its own it only keeps the rings going.
  DEVICE void skip_tiles(const OwnBlock& block, bool has_tiles) {
    for_each_tile(block, has_tiles, [&](const typename OwnBlock::Header& header) {
      block.release_first(header, position_);
      shared_.second.wait(position_);
      shared_.second.release(position_);
    });
  }

  // The first consumer makes the weights for both. Each tile is released as soon as it can be, since only two fit.
  DEVICE void take_columns(OwnBlock block, bool has_tiles) {
    f32 sums[count] = {};
    u32 weights[width / 4] = {};
    Lanes<f32, 2> factors;
    if (number_ == 0) {
      const f32 unit = flash::exponent_unit(block);
      flash::OnlineSoftmax softmax;
      for_each_tile(block, has_tiles, [&](const typename OwnBlock::Header& header) {
        f32 dots[width / 2];
        Products::fence_tiles();
        Products::start_dots(dots, shared_.outer_first, 0, shared_.first[position_]);
        Products::template wait<0>();
        Products::pin(dots);
        block.release_first(header, position_);
        flash::weigh(dots, softmax, unit, block, header);
        flash::round_pairs<typename OwnBlock::Element>(weights, dots);
        hand_over(weights, softmax.rescale);
        add_values(sums, weights, softmax.rescale);
      });
      factors = finish(block, softmax);
      hand_over(weights, factors);
    } else {
      block.outer.first -= 64;  // its threads count their rows from 64 on
      for_each_tile(block, has_tiles, [&](const typename OwnBlock::Header& header) {
        block.release_first(header, position_);
        const Lanes<f32, 2> rescale = take_over(weights);
        add_values(sums, weights, rescale);
      });
      factors = take_over(weights);
    }
    write(block, sums, factors, number_ * columns);
  }

  template <class Visit>
  DEVICE void for_each_tile(const OwnBlock& block, bool has_next, const Visit& visit) {
#pragma unroll 1
    for (; has_next; position_.advance()) {
      const auto header = block.await_header(position_);
      visit(header);
      has_next = !header.is_last;
    }
  }

  DEVICE void hand_over(const u32 (&weights)[width / 4], const Lanes<f32, 2>& factors) {
    auto& slot = shared_.handover.acquire(handover_position_);
    EACH(i, width / 16)
      slot.weights[i][thread_index()] = {weights[4 * i], weights[4 * i + 1], weights[4 * i + 2], weights[4 * i + 3]};
    slot.factors[thread_index()] = factors;
    mbarrier_arrive_as_warp(shared_.handover.full(handover_position_));
    handover_position_.advance();
  }

  DEVICE Lanes<f32, 2> take_over(u32 (&weights)[width / 4]) {
    const auto& slot = shared_.handover.wait(handover_position_);
    EACH(i, width / 16) {
      const Lanes<u32, 4> four = slot.weights[i][thread_index() % 128];
      EACH(e, 4) weights[4 * i + e] = four[e];
    }
    const Lanes<f32, 2> factors = slot.factors[thread_index() % 128];
    shared_.handover.release(handover_position_);
    handover_position_.advance();
    return factors;
  }

  DEVICE auto& value_ring() const {
    if constexpr (Config::values_in_keys) {
      return shared_.first;
    } else {
      return shared_.second;
    }
  }

  DEVICE void add_values(f32 (&sums)[count], u32 (&weights)[width / 4], const Lanes<f32, 2>& rescale) {
    using Half = SharedTile<width, columns>;
    EACH(i, count) sums[i] *= rescale[i / 2 % 2];
    const Half* halves = reinterpret_cast<const Half*>(&value_ring().wait(position_));
    Products::fence_tiles();
    Products::pin(sums);
    Products::start_sums(sums, weights, halves[number_]);
    Products::template wait<0>();
    Products::pin(sums);
    value_ring().release(position_);
  }

  static DEVICE auto& workspace(const OwnBlock& block) { return Workspace<Problem, Config>::of(block.sequence.at); }

  static DEVICE f32 finish_row(const OwnBlock& block, int row, const Totals<f32>& totals, bool writes) {
    if (block.item.splits == 1) return flash::finish_row(block, row, totals, writes);
    if (writes) workspace(block).totals[block.partial_of(row)] = totals;
    return totals.normalizer();
  }

  // Returns the normalizers of the thread's rows.
  static DEVICE Lanes<f32, 2> finish(const OwnBlock& block, flash::OnlineSoftmax& softmax) {
    return flash::finish_rows(block, softmax, [&](int row, const Totals<f32>& totals, bool writes) {
      return finish_row(block, row, totals, writes);
    });
  }

  static DEVICE bool is_whole(const OwnBlock& block) { return shuffle_uniform(block.item.splits) == 1; }

  static DEVICE auto whole_rows(const OwnBlock& block, u32 first_column) {
    return [&block, first_column](int row) {
      return row_of<typename Problem::O>(block.sequence, block.outer, row).from(first_column);
    };
  }

  static DEVICE auto partial_rows(const OwnBlock& block, u32 first_column) {
    return [&block, first_column](int row) {
      return Row<PartialSums<Problem>, f32>{workspace(block).sums[block.partial_of(row)] + first_column};
    };
  }

  static DEVICE void recompute(const OwnBlock& block, u32 first_column) {
    const auto whole = whole_rows(block, first_column);
    const auto partial = partial_rows(block, first_column);
    flash::recompute_output<columns>(
        block, first_column, [&](int row, const flash::WarpRow<columns>& redone, const Totals<f32>& totals) {
          const f32 normalizer = finish_row(block, row, totals, false);
          is_whole(block) ? redone.write(whole(row), normalizer) : redone.write(partial(row), normalizer);
        });
  }

  static DEVICE void write(const OwnBlock& block, const f32 (&sums)[count], const Lanes<f32, 2>& normalizers,
                           u32 first_column) {
    if (!shuffle_uniform(block.outer.has(thread_index() / 32 * 16))) return;
    if (flash::needs_recomputing<Problem>(sums)) {
      recompute(block, first_column);
    } else if (is_whole(block)) {
      flash::write_rows<columns>(block, sums, normalizers, whole_rows(block, first_column));
    } else {
      flash::write_rows<columns>(block, sums, normalizers, partial_rows(block, first_column));
    }
  }

  Shared<Problem, Config>& shared_;
  u32 number_;
  RingPosition<Config::stages> position_;
  RingPosition<1> query_position_, handover_position_, share_position_;
};

}  // namespace weft::device::attention::persistent
