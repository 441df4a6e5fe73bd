// Fitting blocks with lifetimes into one piece of memory.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include "weft/core/dims.hpp"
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
  /// Sets each block's offset: the largest first, into the tightest gap that is free for its whole life.
  void place(std::vector<Block*> blocks) {
    std::sort(blocks.begin(), blocks.end(), [](const Block* a, const Block* b) {
      return std::tuple(-a->bytes, a->first, a->last) < std::tuple(-b->bytes, b->first, b->last);
    });
    for (Block* block : blocks) place(*block);
  }

  std::int64_t size() const { return size_; }

 private:
  using Range = std::pair<std::int64_t, std::int64_t>;

  void place(Block& block) {
    const std::int64_t bytes = round_up(block.bytes, workspace_alignment);
    if (std::ssize(taken_) <= block.last) {
      taken_.resize(block.last + 1);
      starting_.resize(block.last + 1);
    }
    std::vector<Range> ranges = taken_[block.first];
    for (int wave = block.first + 1; wave <= block.last; ++wave) {
      ranges.insert(ranges.end(), starting_[wave].begin(), starting_[wave].end());
    }
    block.offset = tightest_gap(std::move(ranges), bytes);
    const Range range = {block.offset, block.offset + bytes};
    starting_[block.first].push_back(range);
    for (int wave = block.first; wave <= block.last; ++wave) taken_[wave].push_back(range);
    size_ = std::max(size_, block.offset + bytes);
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

  std::vector<std::vector<Range>> taken_;     // by wave
  std::vector<std::vector<Range>> starting_;  // by the first wave
  std::int64_t size_ = 0;
};

}  // namespace weft::detail
