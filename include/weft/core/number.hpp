#pragma once

#include <cstdint>
#include <string>

#include "weft/core/text.hpp"

namespace weft::detail {

/// A number fixed in a graph. An integer stays exact beyond the 53 bits of a double.
struct Number {
  bool is_integer = false;
  std::int64_t integer = 0;  ///< Only if `is_integer`.
  double real = 0;           ///< Always.

  static constexpr Number of_integer(std::int64_t value) { return {true, value, static_cast<double>(value)}; }
  static constexpr Number of_real(double value) { return {false, 0, value}; }
};

inline std::string to_string(const Number& number) {
  return number.is_integer ? text(number.integer) : text(number.real);
}

}  // namespace weft::detail
