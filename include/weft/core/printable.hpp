// Makes a caller's text safe to show: in a terminal, a log, a profiler or a picture.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "weft/core/text.hpp"

namespace weft::detail {

struct CodePoint {
  char32_t value = 0;
  std::size_t bytes = 0;  ///< 0 where the text is not UTF-8.
};

/// `source` is not empty.
inline CodePoint first_code_point(std::string_view source) {
  const char32_t lead = static_cast<unsigned char>(source.front());
  if (lead < 0x80) return {lead, 1};
  const std::size_t bytes = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  if (lead < 0xC2 || lead > 0xF4 || source.size() < bytes) return {};
  char32_t value = lead & (0x7FU >> bytes);
  for (const char next : source.substr(1, bytes - 1)) {
    if ((next & 0xC0) != 0x80) return {};
    value = value << 6 | (next & 0x3F);
  }
  const bool is_overlong = (bytes == 3 && value < 0x800) || (bytes == 4 && value < 0x10000);
  const bool is_surrogate = value >= 0xD800 && value <= 0xDFFF;
  return is_overlong || is_surrogate || value > 0x10FFFF ? CodePoint{} : CodePoint{value, bytes};
}

/// C0 and C1 controls, the line and paragraph separators, and Unicode's Bidi_Control characters.
constexpr bool is_control(char32_t value) {
  return value < 0x20 || (value >= 0x7F && value <= 0x9F) || value == 0x61C || value == 0x200E || value == 0x200F ||
         (value >= 0x2028 && value <= 0x202E) || (value >= 0x2066 && value <= 0x2069);
}

inline void append_escape(std::string& out, std::string_view prefix, char32_t value, int digits) {
  out += prefix;
  while (digits-- > 0) out += "0123456789abcdef"[value >> 4 * digits & 15];
}

/// `source` with controls as in \x1b or \u202e, and bytes that are not UTF-8 as in \xff. A second call changes nothing.
inline std::string printable(std::string_view source, bool keeps_lines = false) {
  std::string out;
  while (!source.empty()) {
    const auto [value, bytes] = first_code_point(source);
    if (bytes > 0 && (!is_control(value) || (keeps_lines && value == '\n'))) {
      out += source.substr(0, bytes);
    } else if (bytes > 1) {
      append_escape(out, "\\u", value, 4);
    } else {
      append_escape(out, "\\x", static_cast<unsigned char>(source.front()), 2);
    }
    source.remove_prefix(bytes > 0 ? bytes : 1);
  }
  return out;
}

/// One line of a listing, whatever the parts hold.
template <class... Parts>
std::string text_line(const Parts&... parts) {
  return printable(text(parts...)) + '\n';
}

}  // namespace weft::detail
