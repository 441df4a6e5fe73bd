// The cache's level on disk. It takes no lock: a file appears whole or not at all, and the last writer wins.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "weft/cache/record.hpp"
#include "weft/core/file.hpp"
#include "weft/core/log.hpp"
#include "weft/core/sort.hpp"

namespace weft::detail {

class Folder {
  using Time = std::filesystem::file_time_type;

 public:
  struct Item {
    std::filesystem::path path;
    std::size_t bytes;
    Time last_use;
  };

  Folder(std::filesystem::path path, std::size_t limit) : path_(std::move(path)), limit_(limit), unchecked_(slack()) {}

  const std::filesystem::path& path() const { return path_; }

  std::optional<Record> read(const std::filesystem::path& file) const {
    std::error_code ignored;
    if (!std::filesystem::is_regular_file(file, ignored)) return std::nullopt;
    try {
      return Record::decode(read_file(file, limit_));
    } catch (const Error&) {
      return std::nullopt;
    }
  }

  std::optional<std::string> find(const std::string& key) const {
    const std::filesystem::path file = file_for(key);
    std::optional<Record> record = read(file);
    if (!record || record->key != key) return std::nullopt;
    std::error_code ignored;
    std::filesystem::last_write_time(file, Time::clock::now(), ignored);
    return std::move(record->value);
  }

  void keep(const Record& record) {
    const std::string bytes = record.encode();
    if (room_for(bytes.size()) > limit_ - slack()) return;
    // The entries hold machine code, so others may not put any there.
    if (std::error_code ignored; std::filesystem::create_directories(path_, ignored)) {
      std::filesystem::permissions(path_, std::filesystem::perms::owner_all, ignored);
    }
    try {
      write_file(file_for(record.key), bytes);
    } catch (const Error& error) {
      return log_info("the cache keeps nothing: ", error.what());
    }
    if ((unchecked_ += room_for(bytes.size())) > slack()) trim();
  }

  /// Entries and unfinished ones, the most recently used first. Others may remove any of them meanwhile.
  std::vector<Item> items() const {
    std::vector<Item> found;
    std::error_code listing;
    for (std::filesystem::directory_iterator each(path_, listing), end; !listing && each != end;
         each.increment(listing)) {
      if (!is_ours(each->path().filename())) continue;
      std::error_code gone;
      const std::size_t bytes = each->file_size(gone);
      const Time last_use = gone ? Time() : each->last_write_time(gone);
      if (!gone) found.push_back({each->path(), bytes, last_use});
    }
    sort_by(found, [](const Item& item) { return -item.last_use.time_since_epoch(); });
    return found;
  }

  void clear() const {
    for (const Item& item : items()) {
      std::error_code error;
      std::filesystem::remove(item.path, error);
      if (error) fail_on_file("remove", item.path, error.value());
    }
  }

 private:
  static constexpr std::string_view suffix = ".weft";
  static constexpr std::size_t digest_length = 16;

  /// Even a small file takes a block.
  static std::size_t room_for(std::size_t bytes) { return (bytes / 4096 + 1) * 4096; }

  static bool is_ours(const std::string& name) {
    if (name.find_first_not_of("0123456789abcdef") != digest_length) return false;
    const std::string_view rest = std::string_view(name).substr(digest_length);
    return rest == suffix || (rest.starts_with(suffix) && rest.ends_with(unfinished_suffix));
  }

  std::filesystem::path file_for(const std::string& key) const { return path_ / text(digest_of(key), suffix); }

  /// What may be written between two looks at the whole folder.
  std::size_t slack() const { return limit_ / 16; }

  void trim() {
    unchecked_ = 0;
    std::size_t total = 0;
    for (const Item& item : items()) {
      total += room_for(item.bytes);
      if (std::error_code ignored; total > limit_ - slack()) std::filesystem::remove(item.path, ignored);
    }
  }

  std::filesystem::path path_;
  std::size_t limit_;
  std::atomic<std::size_t> unchecked_;  // it starts high, so that the first write looks
};

}  // namespace weft::detail
