// The producer warpgroup of flash attention. It finds the inner tiles that the masks leave, and loads them.
//
// A whole tile comes by TMA. One that holds a row which must read as zeros is copied by cp.async, and so are pages.
#pragma once

#include "weft/device/attention/flash/block.cuh"
#include "weft/device/ptx/tma.cuh"

namespace weft::device::attention::flash {

template <class Block>
class Producer {
  using Problem = typename Block::Problem;
  using Config = typename Block::Config;
  using Index = typename Block::Index;
  using Position = typename Block::Position;
  using Inner = typename Block::Inner;
  using Header = typename Block::Header;

 public:
  DEVICE explicit Producer(const Block& block) : block_(block) {}

  // The outer tiles arrive with the first stage. Each warp judges 32 inner tiles at a time, one in each lane.
  DEVICE void run() {
    copy<typename Config::OuterFirst>(block_.shared.outer_first, block_.outer);
    if constexpr (Config::reads_outer_second)
      copy<typename Config::OuterSecond>(block_.shared.outer_second, block_.outer);
    const Range<Position> range = block_.inner_range();
    const Position end = range.begin < range.end ? range.end * Inner::heads : 0;
    const Position length = Block::keys_are_outer ? block_.sequence.queries : block_.sequence.keys;
    const Index first_head = block_.outer.first_head;
#pragma unroll 1
    for (Index head = first_head; head < first_head + Config::readers; head += Problem::packed_heads) {
#pragma unroll 1
      for (Position first = range.begin * Inner::heads / width * width; first < end; first += 32 * width) {
        const u32 lane = thread_index() % 32;
        const Inner judged = {head, first + Position(lane) * width, length};
        const Visibility own = judged.first < end ? judge(judged) : Visibility::hidden;
        Lanes<u32, 2> lanes = {u32(own != Visibility::hidden) << lane, u32(own == Visibility::full) << lane};
        all_reduce<32, 1, union_of>(lanes, nullptr);
        u32 visible = shuffle_uniform(lanes[0]), full = shuffle_uniform(lanes[1]);
#pragma unroll 1
        for (Position next = first; visible != 0; next += width, visible >>= 1, full >>= 1) {
          if (visible % 2) fill_stage({{head, next, length}, full % 2 ? Visibility::full : Visibility::partial});
        }
      }
    }
    fill_stage({{}, Visibility::hidden});
    cp_async_wait_all();
  }

 private:
  static constexpr int width = Block::width, pass_rows = producer_threads / 8;

  DEVICE Visibility judge(const Inner& inner) const {
    const Visibility masks = Block::keys_are_outer ? visibility_of(block_.sequence, inner, block_.outer)
                                                   : visibility_of(block_.sequence, block_.outer, inner);
    return masks == Visibility::full && !inner.has(width - 1) ? Visibility::partial : masks;
  }

  DEVICE void fill_stage(const Header& header) {
    auto& shared = block_.shared;
    const u32 thread = thread_index() % producer_threads;
    const bool is_end = header.visibility == Visibility::hidden;
    const bool has_terms = Block::keys_are_outer && !is_end && thread < width;
    const QueryTerms terms = has_terms ? block_.terms_of(header.rows, thread) : QueryTerms{};

    auto& first = shared.first.acquire(position_);
    if (!is_end) load<typename Config::InnerFirst>(first, 0, header.rows, shared.first.full(position_));
    cp_async_mbarrier_arrive(shared.first.full(position_));
    if (has_terms) shared.terms[position_.stage][thread] = terms;
    if (thread == 0) shared.headers[position_.stage] = header;
    mbarrier_arrive_as_warp(shared.first.full(position_));
    if (is_end) return;

    load<typename Config::InnerSecond>(shared.second.acquire(position_), 1, header.rows, shared.second.full(position_));
    cp_async_mbarrier_arrive(shared.second.full(position_));
    position_.advance();
  }

  // Keys behind the window of the sequence's first query may hold anything.
  template <class Tensor, class Rows>
  DEVICE bool is_behind_window(const Rows& rows, int row) const {
    return Tensor::addressing != Addressing::query_offset && Problem::has_left &&
           rows.position(row) < block_.sequence.diagonal() - Problem::left;
  }

  template <class Tensor, class Rows>
  DEVICE bool is_whole(const Rows& rows) const {
    return Tensor::addressing != Addressing::page_table && rows.has(Rows::size - 1) &&
           !is_behind_window<Tensor>(rows, 0);
  }

  template <class Tensor, class Tile>
  DEVICE void load(Tile& tile, int tensor, const Inner& rows, u64* full) const {
    if constexpr (Config::uses_tma) {
      if (is_whole<Tensor>(rows) && shift_of<Tensor>(block_.sequence) == 0) {
        if (thread_index() % producer_threads != 0) return;
        const Sequence<Problem>& sequence = block_.sequence;
        const int head = Tensor::head_stride(sequence.at).largest != 0 ? rows.first_head / Tensor::readers : 0;
        const int row = first_row_of<Tensor>(sequence) + rows.position(0);
        const int batch = Tensor::batch_stride(sequence.at).largest != 0 ? sequence.batch : 0;
        mbarrier_expect_tx(full, sizeof tile);
        EACH(panel, Tile::panels) {
          tma_load(tile.bytes + panel * Tile::panel_bytes, &Config::map(sequence.at, tensor), panel * line_elements,
                   head, row, batch, full);
        }
        return;
      }
    }
    copy<Tensor, /*MayBeWhole=*/!Config::uses_tma>(tile, rows);
  }

  // Eight threads take a row. In a whole tile their next rows lie a constant distance further on.
  template <class Tensor, bool MayBeWhole = true, class Tile, class Rows>
  DEVICE void copy(Tile& tile, const Rows& rows) const {
    const u32 first_row = thread_index() % producer_threads / 8, chunk = thread_index() % 8;
    char* target = tile.bytes + Tile::offset(first_row, chunk);
    if (MayBeWhole && is_whole<Tensor>(rows)) {
      const u64 distance = u64(pass_rows / Rows::heads) * Tensor::row_stride(block_.sequence.at);
      const auto* source = row_of<Tensor>(block_.sequence, rows, first_row).data + chunk * 8;
      EACH(pass, Rows::size / pass_rows)
        copy_row<Tile>(target + pass * pass_rows * line_bytes, source + pass * distance, true);
      return;
    }
#pragma unroll 2
    for (int row = first_row; row < Rows::size; row += pass_rows, target += pass_rows * line_bytes) {
      const auto source = row_of<Tensor>(block_.sequence, rows.head(row), rows.has(row) ? rows.position(row) : 0);
      copy_row<Tile>(target, source.data + chunk * 8,
                     rows.has(row) && source.exists && !is_behind_window<Tensor>(rows, row));
    }
  }

  const Block& block_;
  typename Block::RingPosition position_;
};

}  // namespace weft::device::attention::flash
