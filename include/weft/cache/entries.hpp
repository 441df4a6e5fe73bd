// The definitions of `Cache`'s methods.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "weft/cache/store.hpp"

namespace weft {

WEFT_ENTRY Cache::Cache() {
  // Never destroyed, since threads may still be compiling while the process exits.
  static const Cache* const shared = [] {
    const std::string disable = detail::environment("WEFT_CACHE_DISABLE");
    return new Cache(disable.empty() || disable == "0" ? Cache(CacheOptions{}) : none());
  }();
  store_ = shared->store_;
}

WEFT_ENTRY Cache::Cache(const CacheOptions& options) : store_(std::make_shared<detail::Store>(options)) {}

WEFT_ENTRY std::string Cache::directory() const { return store_->folder() ? store_->folder()->path().string() : ""; }

WEFT_ENTRY std::vector<CacheEntry> Cache::entries() const {
  std::vector<CacheEntry> found;
  const std::optional<detail::Folder>& folder = store_->folder();
  if (!folder) return found;
  for (const detail::Folder::Item& item : folder->items()) {
    const std::optional<detail::Record> record = folder->read(item.path);
    found.push_back({item.path, item.bytes, record ? record->subject : ""});
  }
  return found;
}

WEFT_ENTRY CacheStatistics Cache::statistics() const { return store_->statistics(); }
WEFT_ENTRY void Cache::clear() const { store_->clear(); }

}  // namespace weft
