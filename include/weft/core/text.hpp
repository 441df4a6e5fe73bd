// Joins values into a string, without the compile time of <sstream>.
#pragma once

#include <charconv>
#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace weft::detail {

inline void append_integer(std::string& out, std::int64_t number) { out += std::to_string(number); }

/// Appends the shortest digits that read back as the same number.
inline void append_real(std::string& out, double number) {
  char digits[32];
  out.append(digits, std::to_chars(digits, digits + sizeof digits, number).ptr);
}

template <class T>
void append(std::string& out, const T& part) {
  if constexpr (std::is_same_v<T, bool>) {
    out += part ? "true" : "false";
  } else if constexpr (std::is_same_v<T, char> || std::is_convertible_v<const T&, std::string_view>) {
    out += part;
  } else if constexpr (std::is_integral_v<T>) {
    append_integer(out, static_cast<std::int64_t>(part));
  } else if constexpr (std::is_floating_point_v<T>) {
    append_real(out, part);
  } else if constexpr (requires { part.begin(); }) {
    out += '[';
    for (auto item = part.begin(); item != part.end(); ++item) {
      if (item != part.begin()) out += ',';
      append(out, *item);
    }
    out += ']';
  } else {
    out += to_string(part);
  }
}

/// Strings, numbers, lists and whatever has a `to_string`, one after the other.
template <class... Parts>
[[gnu::noinline]] std::string text(const Parts&... parts) {
  std::string out;
  (append(out, parts), ...);
  return out;
}

/// `number` with a fixed count of decimals.
inline std::string fixed(double number, int decimals) {
  char digits[400];  // the largest double has 309 digits
  return {digits, std::to_chars(digits, digits + sizeof digits, number, std::chars_format::fixed, decimals).ptr};
}

inline std::string joined(const std::vector<std::string>& parts, std::string_view separator) {
  std::string out;
  for (std::size_t i = 0; i < parts.size(); ++i) out.append(i == 0 ? "" : separator).append(parts[i]);
  return out;
}

}  // namespace weft::detail
