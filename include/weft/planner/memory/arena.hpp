// Fitting blocks with lifetimes into one piece of memory.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include "weft/core/dims.hpp"
#include "weft/core/sort.hpp"
#include "weft/engines/engine.hpp"

namespace weft::detail {

struct Block {
  std::int64_t bytes = 0;
  int first = 0;  ///< The first wave that uses it.
  int last = 0;
  std::int64_t offset = 0;
};

class Arena {
 public:
  explicit Arena(int waves) : waves_(waves), periods_(2 * std::bit_ceil(static_cast<std::size_t>(waves))) {}

  /// Sets each block's offset: the largest first, into the tightest gap that is free for its whole life.
  void place(std::vector<Block*> blocks) {
    sort_by(blocks, [](const Block* block) { return std::tuple(-block->bytes, block->first, block->last); });
    for (Block* block : blocks) place(*block);
  }

  std::int64_t size() const { return size_; }

 private:
  using Range = std::pair<std::int64_t, std::int64_t>;

  /// Some consecutive waves, and the memory that is taken in them. The periods form a binary tree, so that a lifetime
  /// is a few of them however long it is. A block is recorded in those, and in the periods that contain them.
  struct Period {
    std::vector<Range> throughout;
    std::vector<Range> at_times;
  };

  void place(Block& block) {
    const std::int64_t bytes = round_up(block.bytes, workspace_alignment);
    std::vector<Range> ranges;
    visit_periods(block, 1, 0, waves_ - 1, [&](const Period& period, bool is_within) {
      const std::vector<Range>& taken = is_within ? period.at_times : period.throughout;
      ranges.insert(ranges.end(), taken.begin(), taken.end());
    });
    block.offset = tightest_gap(std::move(ranges), bytes);
    const Range range = {block.offset, block.offset + bytes};
    visit_periods(block, 1, 0, waves_ - 1, [&](Period& period, bool is_within) {
      unite(period.at_times, range);
      if (is_within) unite(period.throughout, range);
    });
    size_ = std::max(size_, range.second);
  }

  /// Descends from the period of the waves `first` to `last`, as far as those that lie within the block's life.
  template <class Visit>
  void visit_periods(const Block& block, std::size_t index, int first, int last, const Visit& visit) {
    const bool is_within = block.first <= first && last <= block.last;
    visit(periods_[index], is_within);
    if (is_within) return;
    const int middle = first + (last - first) / 2;
    if (block.first <= middle) visit_periods(block, 2 * index, first, middle, visit);
    if (block.last > middle) visit_periods(block, 2 * index + 1, middle + 1, last, visit);
  }

  /// Keeps `ranges` in order, and joins those that touch: a thousand blocks side by side are then one range.
  static void unite(std::vector<Range>& ranges, Range range) {
    const auto is_before = [&](const Range& other) { return other.second < range.first; };
    const auto first = std::partition_point(ranges.begin(), ranges.end(), is_before);
    auto last = first;
    for (; last != ranges.end() && last->first <= range.second; ++last) {
      range = {std::min(range.first, last->first), std::max(range.second, last->second)};
    }
    ranges.insert(ranges.erase(first, last), range);
  }

  /// The end of the ranges, if no gap between them is large enough.
  static std::int64_t tightest_gap(std::vector<Range> ranges, std::int64_t bytes) {
    std::sort(ranges.begin(), ranges.end());
    std::int64_t free_from = 0;
    std::optional<Range> best;  // its size and its offset
    for (const auto& [begin, end] : ranges) {
      const Range gap = {begin - free_from, free_from};
      if (gap.first >= bytes && (!best || gap < *best)) best = gap;
      free_from = std::max(free_from, end);
    }
    return best ? best->second : free_from;
  }

  int waves_;
  std::vector<Period> periods_;  // all waves at 1, and the halves of i at 2i and 2i + 1
  std::int64_t size_ = 0;
};

}  // namespace weft::detail
