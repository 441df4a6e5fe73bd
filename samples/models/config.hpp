// A model's config.json, or an object in it. A key that holds null counts as absent.
#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <string>
#include <utility>
#include <vector>

#include "files.hpp"

namespace models {

class Config {
 public:
  explicit Config(const Path& path) : Config(path.string(), read_json(path)) {}

  bool has(const std::string& key) const { return json_.contains(key) && !json_[key].is_null(); }

  /// An empty list or object sets nothing.
  bool is_set(const std::string& key) const { return has(key) && !json_[key].empty(); }

  template <class T = Json>
  T get(const std::string& key) const {
    const Json& value = at(key);
    return reading(name_of(key), [&] { return value.get<T>(); });
  }

  template <class T>
  T get(const std::string& key, const T& otherwise) const {
    return has(key) ? get<T>(key) : otherwise;
  }

  /// An integer from 0 up. The limit keeps products of two from overflowing.
  std::int32_t index(const std::string& key) const {
    const Json& value = at(key);
    return reading(name_of(key), [&] { return natural(value, 1 << 24); });
  }

  /// A count or a width.
  std::int64_t size(const std::string& key) const {
    if (index(key) == 0) reject(key, "is 0");
    return index(key);
  }

  std::int64_t size(const std::string& key, std::int64_t otherwise) const { return has(key) ? size(key) : otherwise; }

  double positive(const std::string& key) const {
    const auto number = get<double>(key);
    if (number <= 0) reject(key, "is not positive");
    return number;
  }

  double positive(const std::string& key, double otherwise) const { return has(key) ? positive(key) : otherwise; }

  /// The object at `key`, which is empty if there is none.
  Config section(const std::string& key) const {
    if (has(key) && !json_[key].is_object()) reject(key, "is no object");
    return {name_of(key), get(key, Json::object())};
  }

  /// The objects in the array at `key`, if there is one.
  std::vector<Config> sections(const std::string& key) const {
    std::vector<Config> found;
    for (const Json& item : get(key, std::vector<Json>())) found.push_back({name_of(key), item});
    return found;
  }

  /// Calls `visit` with each key and value of an object, each index and item of an array, or a lone value.
  void each(const std::string& key, const std::function<void(const std::string&, const Json&)>& visit) const {
    const Json& value = at(key);
    reading(name_of(key), [&] {
      for (const auto& item : value.items()) visit(item.key(), item.value());
    });
  }

  /// Refuses a setting that would change the model in a way that is not implemented.
  void allow_only(const std::string& key, std::initializer_list<Json> values) const {
    std::string known;
    for (const Json& value : values) {
      if (!has(key) || json_[key] == value) return;
      known += (known.empty() ? "" : " or ") + value.dump();
    }
    reject(key, "is " + json_[key].dump() + ", but only " + known + " is supported");
  }

  /// The same for settings of which no value is implemented.
  void refuse(std::initializer_list<const char*> keys) const {
    for (const char* key : keys) {
      if (is_set(key)) reject(key, "is not supported");
    }
  }

  [[noreturn]] void reject(const std::string& key, const std::string& cause) const { fail(name_of(key), ' ', cause); }

  std::string name_of(const std::string& key) const { return name_ + ": \"" + key + '"'; }

 private:
  Config(std::string name, Json json) : name_(std::move(name)), json_(std::move(json)) {}

  const Json& at(const std::string& key) const {
    if (!has(key)) reject(key, "is missing");
    return json_[key];
  }

  std::string name_;
  Json json_;
};

}  // namespace models
