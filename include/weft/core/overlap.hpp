// Whether strided tensors share memory.
#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <utility>
#include <vector>

#include "weft/core/dims.hpp"

namespace weft::detail {

/// Looks for indices, each within its bounds, whose products with their strides add up to a target.
/// That is NP-hard in general, but the nested strides of real tensors leave one or two choices for each index.
class OffsetSearch {
 public:
  void add(std::int64_t stride, std::int64_t lowest, std::int64_t highest) {
    if (stride == 0 || (lowest == 0 && highest == 0)) return;
    auto at = std::find_if(terms_.begin(), terms_.end(), [&](const Term& term) { return term.stride <= stride; });
    if (at == terms_.end() || at->stride != stride) at = terms_.insert(at, {stride, 0, 0});
    at->lowest += lowest;
    at->highest += highest;
  }

  /// Also true when the search gives up, so that a layout too tangled to prove apart is refused.
  bool reaches(std::int64_t target) { return reaches(target, 0); }

 private:
  struct Term {
    std::int64_t stride, lowest, highest;
  };

  static std::int64_t floor_div(std::int64_t a, std::int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }

  /// The terms from `first` to any later one add up to a multiple of their common divisor, so the terms after them
  /// must be able to make up the remainder. This settles interleavings, which have too many indices to try.
  bool can_divide(std::int64_t target, std::size_t first) const {
    std::int64_t divisor = 0;
    for (std::size_t last = first; last < terms_.size(); ++last) {
      divisor = std::gcd(divisor, terms_[last].stride);
      const auto [lowest, highest] = range_from(last + 1);
      if (floor_div(target - lowest, divisor) * divisor < target - highest) return false;
    }
    return true;
  }

  /// The least and the most that the terms from `first` on add up to.
  std::pair<std::int64_t, std::int64_t> range_from(std::size_t first) const {
    std::pair<std::int64_t, std::int64_t> range;
    for (std::size_t i = first; i < terms_.size(); ++i) {
      range.first += terms_[i].stride * terms_[i].lowest;
      range.second += terms_[i].stride * terms_[i].highest;
    }
    return range;
  }

  bool reaches(std::int64_t target, std::size_t first) {
    if (first == terms_.size()) return target == 0;
    if (!can_divide(target, first)) return false;
    const auto [rest_lowest, rest_highest] = range_from(first + 1);
    const auto [stride, lowest, highest] = terms_[first];
    const std::int64_t last = std::min(highest, floor_div(target - rest_lowest, stride));
    for (std::int64_t index = std::max(lowest, -floor_div(rest_highest - target, stride)); index <= last; ++index) {
      if (--tries_left_ < 0 || reaches(target - index * stride, first + 1)) return true;
    }
    return false;
  }

  std::vector<Term> terms_;  // by falling stride
  int tries_left_ = 1 << 20;
};

/// Whether two indices of one tensor address the same element.
inline bool overlaps_itself(const Dims& dims, const Dims& strides) {
  if (element_count(dims) == 0) return false;
  // Two such indices differ first on some axis, and freely on the later ones.
  for (int first = 0; first < rank(dims); ++first) {
    if (dims[first] == 1) continue;
    OffsetSearch search;
    search.add(strides[first], 1, dims[first] - 1);
    for (int axis = first + 1; axis < rank(dims); ++axis) search.add(strides[axis], 1 - dims[axis], dims[axis] - 1);
    if (search.reaches(0)) return true;
  }
  return false;
}

/// The bytes that a tensor's elements cover, from its address on.
struct Footprint {
  Dims dims;
  Dims strides;
  int element_bytes = 1;
};

/// Whether two non-empty tensors share a byte when `b` starts `distance` bytes after `a`.
inline bool overlap(const Footprint& a, const Footprint& b, std::int64_t distance) {
  OffsetSearch search;
  for (int axis = 0; axis < rank(a.dims); ++axis) search.add(a.strides[axis] * a.element_bytes, 0, a.dims[axis] - 1);
  for (int axis = 0; axis < rank(b.dims); ++axis) search.add(b.strides[axis] * b.element_bytes, 1 - b.dims[axis], 0);
  search.add(1, 1 - b.element_bytes, a.element_bytes - 1);
  return search.reaches(distance);
}

}  // namespace weft::detail
