#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "weft/core/config.hpp"

namespace weft {

namespace detail {
class Store;
}

/// Limits are in bytes, and 0 turns that level off.
struct CacheOptions {
  /// Unless given: `$WEFT_CACHE_DIR`, else `$XDG_CACHE_HOME/weft`, else `$HOME/.cache/weft`.
  std::optional<std::string> directory = {};
  std::size_t disk_limit = std::size_t{1} << 30;
  std::size_t memory_limit = std::size_t{128} << 20;
};

/// A file in the cache's folder.
struct CacheEntry {
  std::string path = {};
  std::size_t bytes = 0;
  std::string subject = {};  ///< The step and the machine that it is about. Empty if the file is damaged.
};

/// Since the cache was made, in this process.
struct CacheStatistics {
  std::size_t hits = 0;
  std::size_t misses = 0;
  std::size_t memory_bytes = 0;  ///< Held now.
};

/// A cache in memory, in front of one on disk. Copies share it, and so may threads; processes may share its folder.
/// Whatever goes wrong with the disk is only a miss.
class Cache {
 public:
  /// The process's own, with the default options. `WEFT_CACHE_DISABLE=1` turns it off.
  WEFT_ENTRY Cache();
  WEFT_ENTRY explicit Cache(const CacheOptions& options);

  // With no move, none is ever empty.
  Cache(const Cache&) = default;
  Cache& operator=(const Cache&) = default;

  /// Remembers nothing.
  static Cache none() { return Cache({.disk_limit = 0, .memory_limit = 0}); }

  /// Empty if it keeps nothing on disk.
  WEFT_ENTRY std::string directory() const;

  /// Those on disk, the most recently used first.
  WEFT_ENTRY std::vector<CacheEntry> entries() const;

  WEFT_ENTRY CacheStatistics statistics() const;

  /// Empties both levels, and leaves the folder's other files alone. Throws if an entry cannot be removed.
  WEFT_ENTRY void clear() const;

 private:
  friend class detail::Store;

  explicit Cache(std::shared_ptr<detail::Store> store) : store_(std::move(store)) {}

  std::shared_ptr<detail::Store> store_;
};

}  // namespace weft
