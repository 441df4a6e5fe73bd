// Into how many splits the keys of each sequence are cut.
//
// A sequence's queries, with the rows of packed heads alternating, fill strips. An item of work is one split of the
// tiles that a strip sees, for one group of packed heads. Too few items leave blocks idle, and each further one costs
// its start and a partial result. So several cuts are estimated, and the quickest is taken. Cut n aims at n items for
// each block, and cut 0 splits nothing.
//
// Config:
//   blocks, height, width
//   product_cycles, memory_cycles    of a tile: to multiply it, and to read it while all blocks do
//   item_cycles                      to start and end an item
//   merge_cycles, partial_cycles     what merging adds: once, and for each row of a split
//   spare_tasks, max_partials        the room for further splits, and for their rows
#pragma once

#include "weft/device/attention/mask.cuh"

namespace weft::device::attention::persistent {

constexpr int cuts = 16;

template <class Problem>
constexpr u32 head_groups = Problem::heads / Problem::packed_heads;

template <class Problem, class Config>
using StripRows = TileRows<Problem, Config::height, Problem::packed_heads>;

// The tiles that hold any of `keys`.
template <int Width, class Position>
DEVICE Range<Position> tiles_of(const Range<Position>& keys) {
  if (keys.begin >= keys.end) return {0, 0};
  return {keys.begin / Width, (keys.end + Width - 1) / Width};
}

// What one sequence asks for.
template <class Problem, class Config>
struct alignas(16) Demand {
  u32 queries;
  f32 tiles;                        // of the longest strip
  f32 longest_cycles, mean_cycles;  // of a strip

  static DEVICE Demand of(const Sequence<Problem>& sequence) {
    Demand demand = {u32(sequence.queries), 0, 0, 0};
    if (demand.queries == 0) return demand;
    const auto tiles_in = [&](u32 strip) {
      const StripRows<Problem, Config> rows = {0, typename Problem::Position(strip) * Config::height, sequence.queries};
      const auto seen = tiles_of<Config::width>(keys_seen_by(sequence, rows));
      return f32(seen.end - seen.begin);
    };
    const f32 first = tiles_in(0), last = tiles_in(demand.strips() - 1);
    const f32 reading = Config::memory_cycles * approximate_reciprocal(f32(demand.strips()));  // all but one read L2
    const f32 tile_cycles = maximum(f32(Config::product_cycles), reading);
    demand.tiles = maximum(first, last);
    demand.longest_cycles = demand.tiles * tile_cycles;
    demand.mean_cycles = (first + last) / 2 * tile_cycles;
    return demand;
  }

  DEVICE u32 strips() const { return (u64(queries) * Problem::packed_heads + Config::height - 1) / Config::height; }
  DEVICE f32 cycles() const { return mean_cycles * f32(strips()) * head_groups<Problem>; }

  // `total` is the cycles of the whole batch. The slack keeps an exact fit from being rounded down.
  DEVICE u32 splits(u32 cut, f32 total) const {
    constexpr f32 most = 1024, slack = 1.001f;
    const f32 wanted = mean_cycles * f32(cut * Config::blocks) * slack * approximate_reciprocal(total + 1);
    return u32(maximum(minimum(minimum(wanted, tiles), most), 1.f));
  }

  // Its FMA is explicit, so that each call rounds alike.
  DEVICE f32 longest_item(u32 count) const {
    const f32 most_tiles = ceil(tiles * 0.999f * approximate_reciprocal(f32(count)));
    return fma(most_tiles * approximate_reciprocal(maximum(tiles, 1.f)), longest_cycles, f32(Config::item_cycles));
  }
};

// The time of one cut, for blocks that take the longest items first.
template <class Problem, class Config>
class Estimate {
 public:
  DEVICE void add(const Demand<Problem, Config>& demand, u32 splits) {
    if (demand.queries == 0) return;
    const f32 tasks = f32(demand.strips()) * f32(splits), items = tasks * head_groups<Problem>;
    const f32 cycles = demand.mean_cycles * approximate_reciprocal(f32(splits)) + Config::item_cycles;
    sums_[total] += items * cycles;
    sums_[squares] += items * cycles * cycles;
    sums_[further_tasks] += f32(demand.strips()) * f32(splits - 1);
    sums_[partials] += splits > 1 ? f32(demand.queries) * Problem::heads * f32(splits) : 0;
    longest_[0] = maximum(longest_[0], demand.longest_item(splits));
  }

  // Joins what the lanes of a warp have added.
  DEVICE void join() {
    all_reduce<32, 1, sum_of<f32>>(sums_, nullptr);
    all_reduce<32, 1, max_of<f32>>(longest_, nullptr);
  }

  DEVICE f32 longest_item() const { return longest_[0]; }

  // The items count as equal ones, of the length at which a cycle is spent on average. Those run in whole rounds.
  DEVICE f32 cycles() const {
    if (sums_[further_tasks] > Config::spare_tasks || sums_[partials] > Config::max_partials) return f32(infinity());
    if (sums_[total] == 0) return 0;
    const f32 typical = sums_[squares] * approximate_reciprocal(sums_[total]);
    const f32 rounds = ceil(sums_[total] * approximate_reciprocal(typical * Config::blocks) * 0.999f);
    const f32 merging = sums_[partials] > 0 ? Config::merge_cycles + sums_[partials] * Config::partial_cycles : 0;
    return maximum(rounds * typical + (longest_[0] - typical) / 4, longest_[0]) + merging;
  }

 private:
  enum Sum { total, squares, further_tasks, partials };

  Lanes<f32, 4> sums_ = {};
  Lanes<f32, 1> longest_ = {};
};

// Lane n of a warp gives the time of cut n % cuts. Of equal ones the first is taken.
DEVICE u32 quickest_cut(f32 cycles) {
  Lanes<u32, 1> best = {(bit_cast<u32>(cycles) & ~u32(cuts - 1)) | thread_index() % cuts};
  all_reduce<cuts, 1, min_of<u32>>(best, nullptr);
  return best[0] % cuts;
}

}  // namespace weft::device::attention::persistent
