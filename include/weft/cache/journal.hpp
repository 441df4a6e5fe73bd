// The cache entries that one plan was made from, which its file holds.
#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "weft/cache/store.hpp"

namespace weft::detail {

/// It stands in front of a cache, and notes every entry that is found or kept.
class Journal final : public Store {
 public:
  using Entries = std::map<std::string, std::string>;

  /// `stored` go before those of `behind`.
  Journal(const Cache& behind, Entries stored)
      : Store({.disk_limit = 0, .memory_limit = 0}), behind_(behind), stored_(std::move(stored)) {}

  Entries entries() const {
    const std::scoped_lock lock(mutex_);
    return noted_;
  }

  bool is_off() const override { return false; }

  std::optional<std::string> find(const std::string& key) override {
    std::unique_lock lock(mutex_);
    noted_.insert(stored_.extract(key));
    if (const auto found = noted_.find(key); found != noted_.end()) return found->second;
    lock.unlock();
    std::optional<std::string> value = of(behind_).is_off() ? std::nullopt : of(behind_).find(key);
    if (value) note(key, *value);
    return value;
  }

  std::optional<std::string> find_quietly(const std::string& key) override { return of(behind_).find_quietly(key); }

  void keep(const Record& record) override {
    note(record.key, record.value);
    if (!of(behind_).is_off()) of(behind_).keep(record);
  }

 private:
  void note(const std::string& key, const std::string& value) {
    const std::scoped_lock lock(mutex_);
    noted_[key] = value;
  }

  Cache behind_;
  mutable std::mutex mutex_;  // for the two that follow
  Entries stored_;            // that nothing has asked for yet
  Entries noted_;
};

}  // namespace weft::detail
