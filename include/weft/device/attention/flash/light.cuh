// The forward pass in blocks of a single warpgroup, which copies and multiplies by turns. Several share a
// multiprocessor, and hide each other's waits. That suits very short sequences, and f32 data, which wgmma cannot read
// transposed.
//
// Config, besides what strip.cuh lists:
//   has_one_tile, shared_bytes
#pragma once

#include "weft/device/attention/flash/forward.cuh"
#include "weft/device/attention/flash/tf32_products.cuh"

namespace weft::device::attention::flash {

template <class Problem, class Config>
struct LightBlock : Strip<Problem, Config> {
  using Base = Strip<Problem, Config>;
  using Base::sequence, Base::outer, Base::width;
  using typename Base::Element, typename Base::Index, typename Base::Position, typename Base::Inner;

  static constexpr bool is_f32 = same<Element, f32>;

  template <int Rows, int Size>
  using Tile = SharedTile<Rows, Size * sizeof(Element) / 2>;

  struct Shared {
    Tile<Base::height, Base::key_size> queries;
    Tile<width, Base::key_size> keys;
    Tile<width, Base::value_size> values;
  };

  struct Header {
    Inner rows;
    Visibility visibility;
  };

  // The strips of a head are neighbours, and the longest under a causal mask goes first.
  static DEVICE LightBlock of(const typename Problem::Arguments& at, Index number) {
    const Index strips = (u64(Problem::max_queries(at)) * Problem::packed_heads + Base::height - 1) / Base::height;
    const Index strip = strips - 1 - take_digit(number, strips);
    const Index first_head = take_digit(number, Problem::heads / Problem::packed_heads) * Problem::packed_heads;
    const Sequence<Problem> own(at, number);
    return {{own, {first_head, Position(strip) * Base::height, own.queries}}};
  }

  DEVICE Range<Position> inner_range() const { return keys_seen_by(sequence, outer); }

  DEVICE bool has_inner(const Header& header, int i, const Cell<Problem>& cell) const {
    return header.rows.has(inner_row(i)) & sequence.has_page(cell.key);
  }

  // The first tile from the key `first` on that the masks leave. It is hidden if there is none.
  DEVICE Header tile_from(Position first) const {
#pragma unroll 1
    for (const Position end = inner_range().end; first < end; first += width) {
      const Inner rows = {outer.first_head, first, end};
      const auto masks = Visibility(shuffle_uniform(u32(visibility_of(sequence, outer, rows))));
      if (masks != Visibility::hidden) return {rows, rows.has(width - 1) ? masks : Visibility::partial};
    }
    return {{}, Visibility::hidden};
  }

  // Rows before the position `begin` become zeros, like those that do not exist.
  template <class Tensor, class Target, class Rows>
  DEVICE void copy(Target& tile, const Rows& rows, Position begin = 0) const {
    const u32 chunk = thread_index() % 8;
#pragma unroll 2
    for (int first = 0; first < Rows::size; first += 16) {
      const int row = first + thread_index() / 8;
      const auto source = row_of<Tensor>(sequence, rows.head(row), rows.has(row) ? rows.position(row) : 0);
      copy_row<Target>(tile.bytes + Target::offset(row, chunk), source.data + chunk * vector_width<Element>,
                       rows.has(row) && source.exists && rows.position(row) >= begin);
    }
  }
};

template <class Problem, class Config>
DEVICE void light_attention(const typename Problem::Arguments& at) {
  using Block = LightBlock<Problem, Config>;
  using Products = MmaProducts<typename Block::Element>;
  static_assert(sizeof(typename Block::Shared) <= Config::shared_bytes);
  DYNAMIC_SHARED(memory, Config::shared_bytes);
  auto& shared = *reinterpret_cast<typename Block::Shared*>(memory);
  const auto await_copies = [] { cp_async_wait_all(), barrier(); };

  await_earlier_kernels();
  const Block block = Block::of(at, block_index());
  if (!block.outer.has(0)) return;
  const auto seen = block.inner_range();
  const f32 unit = exponent_unit(block);
  f32 sums[(Block::value_size + 15) / 16 * 8] = {};
  OnlineSoftmax softmax;
  auto header = block.tile_from(seen.begin < seen.end ? seen.begin / Block::width * Block::width : seen.end);
  if (header.visibility != Visibility::hidden) {
    block.template copy<typename Problem::Q>(shared.queries, block.outer);
    block.template copy<typename Problem::K>(shared.keys, header.rows, seen.begin);
  }
  // The values arrive during the dots, and the next keys during the sums.
#pragma unroll 1
  for (bool is_first = true; header.visibility != Visibility::hidden; is_first = false) {
    if (!is_first) await_copies();
    block.template copy<typename Problem::V>(shared.values, header.rows, seen.begin);
    if (is_first) await_copies();
    f32 dots[Block::width / 2];
    if constexpr (Block::is_f32) {
      Tf32Products::multiply_dots(dots, shared.queries, shared.keys);
    } else {
      Products::start_dots(dots, shared.queries, 0, shared.keys);
    }
    weigh(dots, softmax, unit, block, header);
    header.visibility = Visibility::hidden;
    if constexpr (!Config::has_one_tile) {
      if constexpr (Problem::has_softmax) {
        EACH(i, int(sizeof sums / sizeof(f32))) sums[i] *= softmax.rescale[i / 2 % 2];
      }
      await_copies();
      header = block.tile_from(header.rows.first + Block::width);
      if (header.visibility != Visibility::hidden) block.template copy<typename Problem::K>(shared.keys, header.rows);
    }
    if constexpr (Block::is_f32) {
      Tf32Products::add_sums(sums, dots, shared.values);
    } else {
      u32 weights[Block::width / 4];
      round_pairs<typename Block::Element>(weights, dots);
      Products::start_sums(sums, weights, shared.values);
    }
  }
  write_output(block, sums, softmax);
}

}  // namespace weft::device::attention::flash
