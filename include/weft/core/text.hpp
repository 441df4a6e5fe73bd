// Joins values into a string, without the compile time of <sstream>.
#pragma once

#include <charconv>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "weft/core/cold.hpp"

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

/// A reference to one part of a text. There are hundreds of lists of parts, and this gives them all one body.
class Part {
 public:
  Part(const char* letters) : object_(letters), append_(append_letters) {}

  template <class T>
  Part(const T& object) : object_(&object), append_(append_object<T>) {}

  void append_to(std::string& out) const { append_(out, object_); }

 private:
  static void append_letters(std::string& out, const void* letters) { out += static_cast<const char*>(letters); }

  template <class T>
  static void append_object(std::string& out, const void* object) {
    append(out, *static_cast<const T*>(object));
  }

  const void* object_;
  void (*append_)(std::string&, const void*);
};

[[gnu::noinline]] inline std::string text_of(std::initializer_list<Part> parts) {
  std::string out;
  for (const Part& part : parts) part.append_to(out);
  return out;
}

WEFT_BEGIN_COLD
/// Strings, numbers, lists and whatever has a `to_string`, one after the other.
template <class... Parts>
std::string text(const Parts&... parts) {
  return text_of({parts...});
}
WEFT_END_COLD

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
