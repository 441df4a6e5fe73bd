// What the warpgroups of one block of persistent attention share, and the item that they work on.
//
// Config, besides what flash/strip.cuh and schedule.cuh list:
//   is_wide            two consumers have the same 64 rows, and half of the values' columns each
//   values_in_keys     the values are the first columns of the keys, and have no ring
//   staged_tiles       the 8-bit tiles that can wait to be widened; 0 for 16-bit keys and values
//   shared_bytes
#pragma once

#include "weft/device/attention/flash/strip.cuh"
#include "weft/device/attention/persistent/schedule.cuh"

namespace weft::device::attention::persistent {

using flash::SharedTile;

struct Nothing {};

// A split of a strip, for one group of heads. One with no splits follows a block's last.
template <class Problem>
struct Item {
  using Index = typename Problem::Index;
  using Position = typename Problem::Position;

  Index sequence, first_head;
  Position query_offset, queries, keys, first_row;
  Range<Position> seen;  // its keys, from the first tile on that the masks leave
  u32 split, splits, first_partial;
  u32 stage = 0, phase = 0;  // of its first tile, if that is staged

  DEVICE bool has_tiles() const { return seen.begin < seen.end; }
};

// It comes with a tile of keys.
template <class Position>
struct TileHeader {
  u32 present[4];  // of each quarter of the rows, a bit for those that are not zeros in a key's stead
  Position first;
  bool passes_masks, is_last;
};

// What the first of two wide consumers gives the second, for each of its threads.
template <int Width>
struct Handover {
  Lanes<u32, 4> weights[Width / 16][128];
  Lanes<f32, 2> factors[128];
};

constexpr int thin_rows = 16, thin_warps = 8;

// What a warp has found for a thin strip, for each of its threads.
template <int ValueSize>
struct Share {
  Lanes<f32, 4> totals[32], sums[ValueSize / 8][32];
};

// Those of all warps but the first.
template <int ValueSize>
using Shares = Share<ValueSize>[thin_warps - 1];

template <class Problem, class Config>
struct Shared {
  static constexpr int width = Config::width, key_size = Problem::K::size, value_size = Problem::V::size;
  static constexpr bool widens = Config::staged_tiles > 0;
  static constexpr int staged_tiles = widens ? Config::staged_tiles : 1;
  // Whether thin.cuh applies: each warp has 16 keys, the queries fit its registers, and the shares the ring of keys.
  static constexpr bool takes_thin_strips =
      widens && !Config::is_wide && 4 * Config::consumers == thin_warps && width == 16 * thin_warps &&
      key_size <= 128 && sizeof(Shares<value_size>) <= Config::stages * sizeof(SharedTile<width, key_size>);

  using Header = TileHeader<typename Problem::Position>;
  // Keys and values take turns in one ring. Two of their elements count as a column.
  using Staged = SharedTile<width, (key_size > value_size ? key_size : value_size) / 2>;

  template <bool Exists, class Stage, int Stages>
  using Ring = Conditional<Exists, Pipeline<Stage, Stages>, Nothing>;

  SharedTile<Config::height, key_size> outer_first;
  Pipeline<SharedTile<width, key_size>, Config::stages> first;
  alignas(Config::values_in_keys
              ? 8
              : 1024) Ring<!Config::values_in_keys, SharedTile<width, value_size>, Config::stages> second;
  alignas(widens ? 1024 : 8) Ring<widens, Staged, staged_tiles> staged;
  Ring<Config::is_wide, Handover<width>, 1> handover;
  Ring<takes_thin_strips, Nothing, 1> shares;
  Pipeline<Nothing, 1> queries;  // guards `outer_first`
  Pipeline<Item<Problem>, 2> items;
  Header headers[Config::stages], staged_headers[staged_tiles];
};

// With a widener a thread starts with 128 registers.
template <class Problem, class Config>
using Strip = flash::Strip<Problem, Config, Shared<Problem, Config>::widens ? 128 : 256>;

// An item as the parts of flash attention see it.
template <class Problem, class Config>
struct Block : Strip<Problem, Config> {
  using Base = persistent::Strip<Problem, Config>;
  using Base::sequence, Base::outer, Base::width;
  using typename Base::Position, typename Base::Inner, typename Base::RingPosition;

  static constexpr int quarter = width / 4;

  struct Header {
    Inner rows;
    Visibility visibility;
    u32 present;  // the bits of the thread's own columns, with those of the quarters interleaved
    bool is_last;
  };

  Shared<Problem, Config>& shared;
  const Item<Problem>& item;

  static DEVICE Block of(const typename Problem::Arguments& at, Shared<Problem, Config>& shared,
                         const Item<Problem>& item) {
    const Sequence<Problem> own(at, item.sequence, item.query_offset, item.queries, item.keys);
    return {{own, {item.first_head, item.first_row, own.queries}}, shared, item};
  }

  DEVICE Range<Position> inner_range() const { return item.seen; }

  // Whether the consumers read the staged tiles themselves. The whole warp calls it.
  DEVICE bool is_thin() const {
    return Shared<Problem, Config>::takes_thin_strips && shuffle_uniform(item.has_tiles() && !outer.has(thin_rows));
  }

  DEVICE device::RingPosition<Shared<Problem, Config>::staged_tiles> first_staged() const {
    return {shuffle_uniform(item.stage), shuffle_uniform(item.phase)};
  }

  DEVICE Visibility judge(Position first) const {
    return visibility_of</*ReadsPages=*/false>(sequence, outer, Inner{outer.first_head, first, sequence.keys});
  }

  // The first tile from the key `first` on that the block mask leaves, if that lies before `end`.
  DEVICE Position visible_tile(Position first, Position end) const {
    while (Problem::has_blocks && shuffle_uniform(first < end && judge(first) == Visibility::hidden)) first += width;
    return first;
  }

  DEVICE Header await_header(RingPosition position) const {
    shared.first.wait(position);
    const auto header = shared.headers[position.stage];
    u32 all = ~0u, own = 0;
    EACH(part, 4) {
      all &= header.present[part];
      own |= (header.present[part] >> thread_index() % 4 * 2 & 0x03030303) << 2 * part;
    }
    const u32 flags =
        shuffle_uniform(u32(header.passes_masks && all == ~0u >> (32 - quarter)) | u32(header.is_last) << 1);
    return {{outer.first_head, header.first, sequence.keys},
            flags % 2 ? Visibility::full : Visibility::partial,
            own,
            flags > 1};
  }

  DEVICE bool await_next(Header& header, RingPosition position) const {
    if (header.is_last) return false;
    header = await_header(position);
    return true;
  }

  DEVICE void release_first(const Header& header, RingPosition position) const {
    if constexpr (!Config::values_in_keys) shared.first.release(position);
    if (header.is_last) shared.queries.release({});
  }

  DEVICE bool has_inner(const Header& header, int i, const Cell<Problem>&) const {
    const int column = i / 4 * 8;
    return header.present >> (column % quarter + column / quarter * 2 + i % 2) & 1;
  }

  // Among the workspace's.
  DEVICE u32 partial_of(int row) const {
    return item.first_partial + u32(outer.position(row) * Problem::heads + outer.head(row)) * item.splits + item.split;
  }
};

// Calls `visit(block)` for each item that the block takes. Whole warps call it. One of them also calls `announce(slot)`
// before each, to fill that in.
template <class Problem, class Config, class Visit, class Announce>
DEVICE void for_each_item(const typename Problem::Arguments& at, Shared<Problem, Config>& shared, const Visit& visit,
                          const Announce& announce) {
#pragma unroll 1
  for (RingPosition<2> slot;; slot.advance()) {
    announce(slot);
    const Item<Problem>& item = shared.items.wait(slot);
    if (shuffle_uniform(item.splits) == 0) return;
    visit(Block<Problem, Config>::of(at, shared, item));
    shared.items.release(slot);
  }
}

template <class Problem, class Config, class Visit>
DEVICE void for_each_item(const typename Problem::Arguments& at, Shared<Problem, Config>& shared, const Visit& visit) {
  for_each_item(at, shared, visit, [](RingPosition<2>) {});
}

}  // namespace weft::device::attention::persistent
