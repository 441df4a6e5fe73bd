// One sort for all of planning. Each instance of std::sort would cost every includer a third of a second.
#pragma once

#include <algorithm>
#include <cstddef>
#include <numeric>
#include <utility>
#include <vector>

#include "weft/core/cold.hpp"

namespace weft::detail {

using PositionOrder = bool (*)(const void* context, std::size_t a, std::size_t b);

/// The numbers under `count` in that order. Equal ones stay as they are.
inline std::vector<std::size_t> sorted_positions(std::size_t count, PositionOrder precedes, const void* context) {
  std::vector<std::size_t> positions(count);
  std::iota(positions.begin(), positions.end(), 0);
  std::sort(positions.begin(), positions.end(),
            [&](std::size_t a, std::size_t b) { return a < b ? !precedes(context, b, a) : precedes(context, a, b); });
  return positions;
}

WEFT_BEGIN_COLD
/// A stable sort by rising `key(item)`.
template <class T, class Key>
void sort_by(std::vector<T>& items, const Key& key) {
  const auto precedes = [&](std::size_t a, std::size_t b) { return key(items[a]) < key(items[b]); };
  const auto erased = [](const void* context, std::size_t a, std::size_t b) {
    return (*static_cast<decltype(&precedes)>(context))(a, b);
  };
  std::vector<T> sorted;
  for (const std::size_t position : sorted_positions(items.size(), erased, &precedes)) {
    sorted.push_back(std::move(items[position]));
  }
  items.swap(sorted);
}

template <class T>
void sort_rising(std::vector<T>& items) {
  sort_by(items, [](const T& item) -> const T& { return item; });
}
WEFT_END_COLD

}  // namespace weft::detail
