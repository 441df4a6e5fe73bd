// Reading, rounding and writing single elements on the host.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

#include "weft/core/data_type.hpp"

namespace weft::detail {

/// A 16-bit IEEE-style float with `Fraction` bits after the point.
template <int Fraction>
struct Half {
  static constexpr int bias = (1 << (14 - Fraction)) - 1;
  static constexpr int infinity = (2 * bias + 1) << Fraction;

  /// 2^exponent, for exponents that a normal double has.
  static double power_of_two(int exponent) { return std::bit_cast<double>(std::uint64_t(exponent + 1023) << 52); }

  static double decode(std::uint16_t bits) {
    const int magnitude = bits & 0x7fff;
    const int exponent = std::max(magnitude >> Fraction, 1);
    double value = (magnitude - ((exponent - 1) << Fraction)) * power_of_two(exponent - bias - Fraction);
    if (magnitude == infinity) value = std::numeric_limits<double>::infinity();
    if (magnitude > infinity) value = std::numeric_limits<double>::quiet_NaN();
    return (bits & 0x8000) != 0 ? -value : value;
  }

  /// Rounds once, to the nearest and ties to even.
  static std::uint16_t encode(double value) {
    if (std::isnan(value)) return 0x7fff;
    const double size = std::min(std::abs(value), power_of_two(bias + 1));
    const int exponent = std::max(static_cast<int>(std::bit_cast<std::uint64_t>(size) >> 52) - 1023, 1 - bias);
    // A significand that rounds up to the next power of two carries into the exponent, up to infinity.
    const int significand = static_cast<int>(std::nearbyint(size * power_of_two(Fraction - exponent)));
    const int magnitude = ((exponent + bias - 1) << Fraction) + significand;
    return static_cast<std::uint16_t>(std::signbit(value) ? magnitude | 0x8000 : magnitude);
  }
};

using Float16 = Half<10>;
using BFloat16 = Half<7>;

/// A cast between arithmetic types. From float to integer it truncates, saturates and takes NaN to 0.
template <class To, class From>
To convert(From value) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> && !std::is_same_v<To, bool>) {
    using Limits = std::numeric_limits<To>;
    if (std::isnan(value)) return 0;
    if (value <= static_cast<From>(Limits::min())) return Limits::min();
    if (value >= static_cast<From>(Limits::max())) return Limits::max();
  }
  return static_cast<To>(value);
}

template <class T>
T read_as(const void* data, std::int64_t index) {
  T value;
  std::memcpy(&value, static_cast<const char*>(data) + index * sizeof(T), sizeof(T));
  return value;
}

template <class T>
void write_as(void* data, std::int64_t index, T value) {
  std::memcpy(static_cast<char*>(data) + index * sizeof(T), &value, sizeof(T));
}

/// Element `index` of an array of `type`, as a double or an int64.
template <class T>
T load(DataType type, const void* data, std::int64_t index) {
  switch (type) {
    case f16:
      return convert<T>(Float16::decode(read_as<std::uint16_t>(data, index)));
    case bf16:
      return convert<T>(BFloat16::decode(read_as<std::uint16_t>(data, index)));
    case f32:
      return convert<T>(read_as<float>(data, index));
    case f64:
      return convert<T>(read_as<double>(data, index));
    case i32:
      return convert<T>(read_as<std::int32_t>(data, index));
    case i64:
      return convert<T>(read_as<std::int64_t>(data, index));
    case boolean:
      break;
  }
  return convert<T>(read_as<std::uint8_t>(data, index) != 0);
}

template <class T>
void store(DataType type, void* data, std::int64_t index, T value) {
  switch (type) {
    case f16:
      return write_as(data, index, Float16::encode(convert<double>(value)));
    case bf16:
      return write_as(data, index, BFloat16::encode(convert<double>(value)));
    case f32:
      return write_as(data, index, convert<float>(value));
    case f64:
      return write_as(data, index, convert<double>(value));
    case i32:
      return write_as(data, index, convert<std::int32_t>(value));
    case i64:
      return write_as(data, index, convert<std::int64_t>(value));
    case boolean:
      return write_as(data, index, static_cast<std::uint8_t>(value != 0));
  }
}

}  // namespace weft::detail
