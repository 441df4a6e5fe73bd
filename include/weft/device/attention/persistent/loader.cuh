// The warpgroup that takes the block's items and loads their tiles.
//
// Each warp loads a quarter of a tile's rows, and each lane finds the page of one. They come by TMA if they all exist
// and the item `prefers_tma`. Otherwise they come by cp.async, with zeros for those that do not exist, and may hold
// anything.
//
// Config:
//   box                 the rows of a TMA copy, which lie in one page; 0 for no TMA
//   map(at, tensor)     of the keys and the values, along {column, head, row, page or batch}
#pragma once

#include "weft/device/attention/persistent/block.cuh"
#include "weft/device/ptx/tma.cuh"

namespace weft::device::attention::persistent {

// A warpgroup copies the item's queries, once the consumers are done with the last ones.
template <class Block>
DEVICE void load_queries(const Block& block, RingPosition<1>& position) {
  using Q = typename Block::Problem::Q;
  using Tile = SharedTile<Block::height, Block::key_size>;
  const u32 chunk = thread_index() % 8;
  block.shared.queries.acquire(position);
#pragma unroll 1
  for (int first = 0; first < Block::height && shuffle_uniform(block.outer.has(first / 64 * 64)); first += 16) {
    const int row = first + thread_index() % 128 / 8;
    const bool exists = block.outer.has(row);
    const auto* source = row_of<Q>(block.sequence, block.outer, exists ? row : 0).data + chunk * 8;
    flash::copy_row<Tile>(block.shared.outer_first.bytes + Tile::offset(row, chunk), source, exists);
  }
  cp_async_mbarrier_arrive(block.shared.queries.full(position));
  position.advance();
}

template <class Problem, class Config>
class Loader {
  using OwnBlock = Block<Problem, Config>;
  using OwnShared = Shared<Problem, Config>;
  using Index = typename Problem::Index;
  using Position = typename Problem::Position;
  using K = typename Problem::K;
  using V = typename Problem::V;

 public:
  // Each thread arrives at a ring for its copies, and each warp for the header.
  static constexpr u32 key_arrivals = 128 + 4, value_arrivals = OwnShared::widens ? key_arrivals : 128;

  DEVICE Loader(const typename Problem::Arguments& at, OwnShared& shared) : at_(at), shared_(shared) {}

  DEVICE void run() {
    const Schedule<Problem, Config> schedule(at_);
    u32 number = ~0u;
    const auto announce = [&](RingPosition<2> slot) {
      if (warp() != 0) return;
      Item<Problem>& item = shared_.items.acquire(slot);
      number = number == ~0u ? block_index() : schedule.item_after(number);
      Item<Problem> found = item_of(schedule.task(number / head_groups<Problem>), number % head_groups<Problem>);
      if constexpr (OwnShared::widens) found.stage = position_.stage, found.phase = position_.phase;
      if (lane() == 0) item = found;
      mbarrier_arrive_as_warp(shared_.items.full(slot));
    };
    for_each_item(
        at_, shared_, [&](const OwnBlock& block) { load_item(block); }, announce);
    cp_async_wait_all();
  }

 private:
  static constexpr int width = Config::width, quarter = width / 4;
  static constexpr bool is_paged = K::addressing == Addressing::page_table;

  // Where the lane's key lies, and which lanes have one.
  struct Place {
    Index key_block, value_block, row;
    u32 present;

    DEVICE Index block(int tensor) const { return tensor == 0 ? key_block : value_block; }
  };

  static DEVICE u32 warp() { return shuffle_uniform(thread_index() / 32 % 4); }
  static DEVICE u32 lane() { return thread_index() % 32; }

  DEVICE Item<Problem> item_of(const Task& task, u32 group) const {
    if (task.splits == 0) return {};
    const Sequence<Problem> sequence(at_, task.sequence);
    Item<Problem> item = {task.sequence,
                          Index(group) * Problem::packed_heads,
                          sequence.query_offset,
                          sequence.queries,
                          sequence.keys,
                          Position(task.strip) * Config::height,
                          {},
                          task.split,
                          task.splits,
                          task.first_partial};
    const OwnBlock block = OwnBlock::of(at_, shared_, item);
    const Range<Position> seen = keys_seen_by(sequence, block.outer), tiles = tiles_of<width>(seen);
    const u32 count = tiles.end - tiles.begin, each = count / task.splits, longer = count % task.splits;
    const auto start_of = [&](u32 split) {
      return (tiles.begin + Position(split * each + minimum(split, longer))) * width;
    };
    item.seen.end = minimum(start_of(task.split + 1), seen.end);
    item.seen.begin = maximum(block.visible_tile(start_of(task.split), item.seen.end), seen.begin);
    return item;
  }

  // The queries follow the first tile, which need not wait for the last item's end. The page table is read a tile
  // ahead, since it may be as far away as the keys are.
  DEVICE void load_item(const OwnBlock& block) {
    const Range<Position> seen = block.item.seen;
    if (shuffle_uniform(seen.begin >= seen.end)) return;
    const Position start = seen.begin / width * width;
    auto entries = block.sequence.page_entries(own_key(start, seen));
#pragma unroll 1
    for (Position first = start, next = 0; shuffle_uniform(first < seen.end); first = next) {
      next = block.visible_tile(first + width, seen.end);
      const Place place = place_of(block.sequence, first, seen, entries);
      entries = block.sequence.page_entries(own_key(next, seen));
      const bool passes_masks = block.judge(first) == Visibility::full;
      const auto describe = [&](TileHeader<Position>& header, u64* full) {
        if (lane() == 0) header.present[thread_index() / 32 % 4] = place.present;
        if (thread_index() % 128 == 0)
          header.first = first, header.passes_masks = passes_masks, header.is_last = next >= seen.end;
        mbarrier_arrive_as_warp(full);
      };
      if constexpr (OwnShared::widens) {
        describe(shared_.staged_headers[position_.stage], load<K>(shared_.staged, 0, block, place));
        position_.advance();
        if constexpr (!Config::values_in_keys) {
          mbarrier_arrive_as_warp(load<V>(shared_.staged, 1, block, place));
          position_.advance();
        }
      } else {
        describe(shared_.headers[position_.stage], load<K>(shared_.first, 0, block, place));
        if constexpr (!Config::values_in_keys) load<V>(shared_.second, 1, block, place);
        position_.advance();
        if (shuffle_uniform(first <= seen.begin)) load_queries(block, query_position_);
      }
    }
  }

  // Of the tile from the key `first` on.
  static DEVICE Position own_row(Position first) {
    return first + Position(thread_index() / 32 % 4 * quarter + lane());
  }

  static DEVICE bool has_key(Position first, const Range<Position>& seen) {
    const Position key = own_row(first);
    return (lane() < quarter) & (key >= seen.begin) & (key < seen.end);
  }

  // A lane that has none gets one that exists.
  static DEVICE Position own_key(Position first, const Range<Position>& seen) {
    return has_key(first, seen) ? own_row(first) : seen.begin;
  }

  static DEVICE Place place_of(const Sequence<Problem>& sequence, Position first, const Range<Position>& seen,
                               const typename Sequence<Problem>::PageEntries& entries) {
    const Position key = own_key(first, seen);
    const u32 present = ballot(has_key(first, seen) & sequence.names_pages(entries));
    if (!is_paged) return {sequence.batch, sequence.batch, Index(key), present};
    return {sequence.page_named(entries.keys), sequence.page_named(entries.values), Index(key) % Problem::page_size,
            present};
  }

  // TMA leaves the instruction slots to warps that are busy. But it fetches a row's lines in separate boxes, and
  // cp.async, which asks for whole rows, reads memory quicker. That decides where at most half of the strip has
  // queries.
  static DEVICE bool prefers_tma(const OwnBlock& block) {
    return Config::box > 0 && (OwnShared::widens || shuffle_uniform(block.outer.has(Config::height / 2)));
  }

  // Starts to fill the ring's next stage, and returns that one's mbarrier.
  template <class Tensor, class Ring>
  DEVICE u64* load(Ring& ring, int tensor, const OwnBlock& block, Place place) const {
    using Tile = SharedTile<width, Tensor::size * sizeof(typename Tensor::Element) / 2>;
    if constexpr (Tensor::has_offsets) place.row += first_row_of<Tensor>(block.sequence);
    const u32 shift = Tensor::has_offsets ? shuffle_uniform(shift_of<Tensor>(block.sequence)) : 0;
    char* const rows = ring.acquire(position_).bytes + warp() * quarter * line_bytes;
    u64* const full = ring.full(position_);
    const Index head = block.outer.first_head / Tensor::readers;
    if (prefers_tma(block) && shift == 0 && place.present == ~0u >> (32 - quarter)) {
      load_boxes<Tensor, Tile>(rows, tensor, head, place, full);
    } else {
      const auto* own = Tensor::data(at_) + shift +
                        (place.block(tensor) * Tensor::batch_stride(at_) + head * Tensor::head_stride(at_) +
                         place.row * Tensor::row_stride(at_));
#pragma unroll 2
      for (u32 first = 0; first < quarter; first += 4) {
        const u32 row = first + lane() / 8;
        const char* source = bit_cast<const char*>(shuffle(bit_cast<u64>(own), row)) + lane() % 8 * 16;
        flash::copy_row<Tile>(rows + chunk_offset(row, lane() % 8), source, place.present >> row & 1);
      }
    }
    cp_async_mbarrier_arrive(full);
    return full;
  }

  template <class Tensor, class Tile>
  DEVICE void load_boxes(char* rows, int tensor, Index head, const Place& place, u64* full) const {
    if constexpr (Config::box > 0) {
      const int y = Tensor::head_stride(at_).largest != 0 ? head : 0;
      EACH(box, quarter / Config::box) {
        const int z = shuffle(u32(place.row), box * Config::box);
        const int w = Tensor::batch_stride(at_).largest != 0 ? shuffle(u32(place.block(tensor)), box * Config::box) : 0;
        if (!elect_one()) continue;
        mbarrier_expect_tx(full, Tile::panels * Config::box * line_bytes);
        EACH(panel, Tile::panels) {
          tma_load(rows + panel * Tile::panel_bytes + box * Config::box * line_bytes, &Config::map(at_, tensor),
                   panel * line_elements, y, z, w, full);
        }
      }
    }
  }

  const typename Problem::Arguments& at_;
  OwnShared& shared_;
  RingPosition<OwnShared::widens ? OwnShared::staged_tiles : Config::stages> position_;
  RingPosition<1> query_position_;
};

}  // namespace weft::device::attention::persistent
