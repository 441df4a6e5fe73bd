// The workspace of a graph with ranges. Its blocks keep their order at all sizes, and each sinks onto those below it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <map>
#include <numeric>
#include <vector>

#include "weft/core/sort.hpp"
#include "weft/core/sym_int.hpp"
#include "weft/planner/memory/arena.hpp"

namespace weft::detail {

class Stacking {
 public:
  /// Adds a block, at or above the planned offsets of all earlier ones. Returns its number.
  int add(const Block& planned, const SymInt& bytes) {
    const int number = static_cast<int>(blocks_.size());
    Entry& entry = blocks_.emplace_back(Entry{round_up(bytes, workspace_alignment)});
    const auto from = [&](int wave) {
      return tops_.try_emplace(wave, std::prev(tops_.upper_bound(wave))->second).first;
    };
    const auto end = from(planned.last + 1);
    const auto first = from(planned.first);
    for (auto top = first; top != end; ++top) {
      if (top->second != none) entry.below.push_back(top->second);
    }
    tops_.erase(std::next(first), end);
    first->second = number;
    return number;
  }

  /// Sets each block's offset in one run, and returns their end.
  std::int64_t place(SymbolValues symbols, Dims& offsets) const {
    return place([&](const SymInt& bytes) { return bytes(symbols); }, offsets);
  }

  /// The end that no run passes.
  std::int64_t most_bytes() const {
    Dims offsets;
    return place([](const SymInt& bytes) { return bytes.most(); }, offsets);
  }

 private:
  struct Entry {
    SymInt bytes;
    std::vector<int> below = {};  ///< The topmost earlier block in each wave of its life.
  };

  std::int64_t place(const std::invocable<SymInt> auto& size_of, Dims& offsets) const {
    Dims ends(blocks_.size());
    offsets.assign(blocks_.size(), 0);
    for (std::size_t index = 0; index < blocks_.size(); ++index) {
      for (const int lower : blocks_[index].below) offsets[index] = std::max(offsets[index], ends[lower]);
      ends[index] = offsets[index] + size_of(blocks_[index].bytes);
    }
    return ends.empty() ? 0 : std::ranges::max(ends);
  }

  std::vector<Entry> blocks_;
  std::map<int, int> tops_ = {{0, none}};  // the topmost block, from each of these waves up to the next
};

}  // namespace weft::detail
