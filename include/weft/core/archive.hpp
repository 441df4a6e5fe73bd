// A compact binary form, for what only Weft reads back: cache entries, and the recipes of kernels.
// It takes numbers, enums, strings, optionals, arrays, vectors, and structs that list their `fields` as ops do.
#pragma once

#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <type_traits>

#include "weft/core/error.hpp"

namespace weft::detail {

template <class T>
void write_to(std::string& bytes, const T& value) {
  if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>) {
    bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
  } else if constexpr (std::is_same_v<T, std::string>) {
    write_to<std::uint64_t>(bytes, value.size());
    bytes += value;
  } else if constexpr (requires { value.has_value(); }) {
    write_to(bytes, value.has_value());
    if (value) write_to(bytes, *value);
  } else if constexpr (requires { value.begin(); }) {
    write_to<std::uint64_t>(bytes, value.size());
    for (const auto& item : value) write_to(bytes, item);
  } else {
    T::fields(value, [&bytes](std::string_view, const auto& field) { write_to(bytes, field); });
  }
}

inline void require_intact(bool holds) {
  if (!holds) fail(ErrorCode::format, "the stored data is damaged");
}

/// Takes `value` off the front of `bytes`. It allocates in proportion to the bytes that it finds, whatever they say.
template <class T>
void read_from(std::string_view& bytes, T& value) {
  [[maybe_unused]] std::uint64_t size = 0;
  if constexpr (std::is_same_v<T, bool>) {
    std::uint8_t byte = 0;
    read_from(bytes, byte);
    value = byte != 0;
  } else if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>) {
    require_intact(bytes.size() >= sizeof value);
    std::memcpy(&value, bytes.data(), sizeof value);
    bytes.remove_prefix(sizeof value);
  } else if constexpr (std::is_same_v<T, std::string>) {
    read_from(bytes, size);
    require_intact(size <= bytes.size());
    value = bytes.substr(0, size);
    bytes.remove_prefix(size);
  } else if constexpr (requires { value.has_value(); }) {
    bool is_present = false;
    read_from(bytes, is_present);
    if (is_present) read_from(bytes, value.emplace());
  } else if constexpr (requires { value.emplace_back(); }) {
    for (read_from(bytes, size); size > 0; --size) read_from(bytes, value.emplace_back());
  } else if constexpr (requires { value.begin(); }) {
    read_from(bytes, size);
    require_intact(size == value.size());
    for (auto& item : value) read_from(bytes, item);
  } else {
    T::fields(value, [&bytes](std::string_view, auto& field) { read_from(bytes, field); });
  }
}

template <class T>
std::string archived(const T& value) {
  std::string bytes;
  write_to(bytes, value);
  return bytes;
}

/// Throws unless `bytes` hold exactly one `T`. An enum comes back unchecked.
template <class T>
T unarchived(std::string_view bytes) {
  T value{};
  read_from(bytes, value);
  require_intact(bytes.empty());
  return value;
}

}  // namespace weft::detail
