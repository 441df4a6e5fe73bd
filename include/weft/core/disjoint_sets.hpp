#pragma once

#include <cstddef>
#include <vector>

namespace weft::detail {

/// Union-find on the numbers from 0 up. Each starts in a set of its own.
class DisjointSets {
 public:
  /// The one member that stands for the set of `number`.
  std::size_t leader(std::size_t number) {
    while (parents_.size() <= number) parents_.push_back(parents_.size());
    while (parents_[number] != number) number = parents_[number] = parents_[parents_[number]];
    return number;
  }

  /// The set of `host` keeps its leader.
  void join(std::size_t guest, std::size_t host) {
    const std::size_t kept = leader(host);
    const std::size_t dropped = leader(guest);
    parents_[dropped] = kept;
  }

 private:
  std::vector<std::size_t> parents_;
};

}  // namespace weft::detail
