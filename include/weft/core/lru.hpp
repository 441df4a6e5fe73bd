#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <utility>
#include <vector>

namespace weft::detail {

/// A map that drops its least recently used entries to keep their total cost within a limit.
template <class Key, class Item>
class Lru {
 public:
  explicit Lru(std::size_t limit) : limit_(limit) {}

  std::size_t cost() const { return cost_; }

  /// Null if there is none. It holds until the next change.
  const Item* find(const Key& key) {
    const auto found = entries_.find(key);
    if (found == entries_.end()) return nullptr;
    auto use = by_use_.extract(found->second.last_use);
    use.key() = found->second.last_use = ++clock_;
    by_use_.insert(by_use_.end(), std::move(use));
    return &found->second.item;
  }

  /// Returns the items that made room, so that the caller can choose when they are destroyed.
  std::vector<Item> put(const Key& key, Item item, std::size_t cost) {
    std::vector<Item> dropped;
    if (const auto old = entries_.find(key); old != entries_.end()) dropped.push_back(erase(old));
    if (cost > limit_) return dropped;
    while (cost_ > limit_ - cost) dropped.push_back(erase(by_use_.begin()->second));
    const Position added = entries_.emplace(key, Entry{std::move(item), cost, ++clock_}).first;
    by_use_.emplace(clock_, added);
    cost_ += cost;
    return dropped;
  }

  void clear() {
    while (!entries_.empty()) erase(entries_.begin());
  }

  template <class Visit>
  void for_each(const Visit& visit) const {
    for (const auto& [key, entry] : entries_) visit(key, entry.item);
  }

 private:
  struct Entry {
    Item item;
    std::size_t cost;
    std::uint64_t last_use;
  };

  using Position = typename std::map<Key, Entry>::iterator;

  Item erase(Position position) {
    cost_ -= position->second.cost;
    by_use_.erase(position->second.last_use);
    return std::move(entries_.extract(position).mapped().item);
  }

  std::size_t limit_;
  std::size_t cost_ = 0;
  std::uint64_t clock_ = 0;
  std::map<Key, Entry> entries_;
  std::map<std::uint64_t, Position> by_use_;
};

}  // namespace weft::detail
