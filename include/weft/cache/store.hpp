// What a `Cache` holds.
#pragma once

#include <cstdlib>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "weft/cache/cache.hpp"
#include "weft/cache/folder.hpp"
#include "weft/core/lru.hpp"
#include "weft/planner/tune/step_cache.hpp"
#include "weft/version.hpp"

namespace weft::detail {

inline std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

/// Empty if the environment names none.
inline std::string default_cache_directory() {
  if (std::string ours = environment("WEFT_CACHE_DIR"); !ours.empty()) return ours;
  // The XDG specification has a relative path ignored.
  if (const std::string base = environment("XDG_CACHE_HOME"); base.starts_with('/')) return base + "/weft";
  const std::string home = environment("HOME");
  return home.empty() ? "" : home + "/.cache/weft";
}

class Store {
 public:
  explicit Store(const CacheOptions& options) : memory_(options.memory_limit), has_memory_(options.memory_limit > 0) {
    const std::string directory = options.directory ? *options.directory : default_cache_directory();
    std::error_code ignored;  // absolute, since the process may change its folder
    if (options.disk_limit > 0 && !directory.empty()) {
      folder_.emplace(std::filesystem::absolute(directory, ignored), options.disk_limit);
    }
  }

  virtual ~Store() = default;

  static Store& of(const Cache& cache) { return *cache.store_; }
  static Cache as_cache(std::shared_ptr<Store> store) { return Cache(std::move(store)); }

  virtual bool is_off() const { return !has_memory_ && !folder_; }
  const std::optional<Folder>& folder() const { return folder_; }

  virtual std::optional<std::string> find(const std::string& key) {
    std::unique_lock lock(mutex_);
    if (const std::string* held = memory_.find(key)) {
      ++counts_.hits;
      return *held;
    }
    lock.unlock();
    std::optional<std::string> value = folder_ ? folder_->find(key) : std::nullopt;
    if (value) hold(key, *value);
    lock.lock();
    ++(value ? counts_.hits : counts_.misses);
    return value;
  }

  /// On the disk alone, and without counting.
  virtual std::optional<std::string> find_quietly(const std::string& key) {
    return folder_ ? folder_->find(key) : std::nullopt;
  }

  virtual void keep(const Record& record) {
    hold(record.key, record.value);
    if (folder_) folder_->keep(record);
  }

  CacheStatistics statistics() const {
    const std::scoped_lock lock(mutex_);
    return {counts_.hits, counts_.misses, memory_.cost()};
  }

  void clear() {
    if (folder_) folder_->clear();
    const std::scoped_lock lock(mutex_);
    memory_.clear();
  }

 private:
  void hold(const std::string& key, const std::string& value) {
    constexpr std::size_t bookkeeping = 256;
    const std::scoped_lock lock(mutex_);
    memory_.put(key, value, key.size() + value.size() + bookkeeping);
  }

  mutable std::mutex mutex_;  // for the two that follow
  Lru<std::string, std::string> memory_;
  CacheStatistics counts_;
  bool has_memory_;
  std::optional<Folder> folder_;
};

/// The part of a store that belongs to this release, one machine and one set of options, which `scope` spells out.
class ScopedCache final : public StepCache {
 public:
  ScopedCache(Store& store, const std::string& scope)
      : store_(store), scope_("Weft " WEFT_VERSION_STRING " " + scope), earlier_scope_("Weft 0.1.0 " + scope) {}

  std::optional<std::string> find(const std::string& key) override { return store_.find(scope_ + key); }
  std::optional<std::string> find_earlier(const std::string& key) override {
    return store_.find_quietly(earlier_scope_ + key);
  }

  void keep(const std::string& key, const std::string& subject, const std::string& bytes) override {
    store_.keep({scope_ + key, text(subject, " (", scope_, ')'), bytes});
  }

 private:
  Store& store_;
  std::string scope_;
  std::string earlier_scope_;
};

}  // namespace weft::detail
