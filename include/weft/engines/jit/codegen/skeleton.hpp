// Filling the holes in a piece of CUDA source.
#pragma once

#include <algorithm>
#include <cmath>
#include <initializer_list>
#include <limits>
#include <string>
#include <string_view>

#include "weft/core/data_type.hpp"
#include "weft/core/error.hpp"

namespace weft::detail::jit {

struct Hole {
  template <class T>
  Hole(std::string_view hole_name, const T& value) : name(hole_name), content(text(value)) {}

  std::string_view name;
  std::string content;
};

/// Appends `lines` to the last line of `out`, and indents the later ones as that is.
inline void append_indented(std::string& out, std::string_view lines) {
  const std::size_t line_start = out.rfind('\n') + 1;
  const std::size_t indent = std::min(out.find_first_not_of(' ', line_start), out.size()) - line_start;
  if (lines.starts_with('\n')) lines.remove_prefix(1);
  if (lines.ends_with('\n')) lines.remove_suffix(1);
  for (const char letter : lines) {
    out += letter;
    if (letter == '\n') out.append(indent, ' ');
  }
}

/// `skeleton` with each `$name` replaced, and without its leading line break or the lines that stay blank.
inline std::string fill(std::string_view skeleton, std::initializer_list<Hole> holes) {
  if (skeleton.starts_with('\n')) skeleton.remove_prefix(1);
  std::string out;
  for (std::size_t sign = skeleton.find('$'); sign != std::string_view::npos; sign = skeleton.find('$')) {
    const std::size_t end =
        std::min(skeleton.find_first_not_of("abcdefghijklmnopqrstuvwxyz_", sign + 1), skeleton.size());
    const std::string_view name = skeleton.substr(sign + 1, end - sign - 1);
    const Hole* hole = std::find_if(holes.begin(), holes.end(), [&](const Hole& each) { return each.name == name; });
    if (hole == holes.end()) fail(ErrorCode::backend, "a kernel skeleton has the unknown hole $", name);
    out += skeleton.substr(0, sign);
    append_indented(out, hole->content);
    skeleton.remove_prefix(end);
    const std::size_t line_start = out.rfind('\n') + 1;
    if (skeleton.starts_with('\n') && out.find_first_not_of(' ', line_start) == std::string::npos) {
      out.resize(line_start);
      skeleton.remove_prefix(1);
    }
  }
  return out.append(skeleton);
}

/// The device library's name for a type.
inline std::string_view type_name(DataType type) { return type == boolean ? "boolean" : to_string(type); }

/// An expression of type f64 with exactly this value.
inline std::string real_literal(double value) {
  if (std::isnan(value)) return "not_a_number()";
  if (std::isinf(value)) return value > 0 ? "infinity()" : "-infinity()";
  const std::string digits = text(value);
  return digits.find_first_of(".e") == std::string::npos ? digits + ".0" : digits;
}

/// An expression of type i64 with exactly this value.
inline std::string integer_literal(std::int64_t value) {
  return value == std::numeric_limits<std::int64_t>::min() ? text(value + 1, "ll - 1") : text(value, "ll");
}

/// `expression`, converted to `type`.
inline std::string cast(DataType type, std::string_view expression) {
  return text("to<", type_name(type), ">(", expression, ')');
}

}  // namespace weft::detail::jit
