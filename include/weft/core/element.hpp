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

/// An IEEE-style float in the unsigned type `Bits`, with `Fraction` bits after the point.
template <class Bits, int Fraction, bool HasInfinity = true>
struct NarrowFloat {
  static constexpr int sign = 1 << (8 * sizeof(Bits) - 1);
  static constexpr int bias = (sign >> (Fraction + 1)) - 1;
  static constexpr int not_a_number = sign - 1;
  /// The magnitude after the largest finite one. Without an infinity, it is the only NaN.
  static constexpr int beyond = HasInfinity ? (2 * bias + 1) << Fraction : not_a_number;

  /// 2^exponent, for exponents that a normal double has.
  static double power_of_two(int exponent) { return std::bit_cast<double>(std::uint64_t(exponent + 1023) << 52); }

  static double decode(Bits bits) {
    const int magnitude = bits & (sign - 1);
    const int exponent = std::max(magnitude >> Fraction, 1);
    double value = (magnitude - ((exponent - 1) << Fraction)) * power_of_two(exponent - bias - Fraction);
    if (magnitude >= beyond) value = std::numeric_limits<double>::quiet_NaN();
    if (magnitude == beyond && HasInfinity) value = std::numeric_limits<double>::infinity();
    return (bits & sign) != 0 ? -value : value;
  }

  /// Rounds once, to the nearest and ties to even. In 8 bits it saturates, though E5M2 keeps an infinity.
  static Bits encode(double value) {
    if (std::isnan(value)) return not_a_number;
    const double size = std::min(std::abs(value), power_of_two(bias + 2));
    const int exponent = std::max(static_cast<int>(std::bit_cast<std::uint64_t>(size) >> 52) - 1023, 1 - bias);
    // A significand that rounds up to the next power of two carries into the exponent.
    const int significand = static_cast<int>(std::nearbyint(size * power_of_two(Fraction - exponent)));
    const bool saturates = sizeof(Bits) == 1 && !(HasInfinity && std::isinf(value));
    const int magnitude = std::min(((exponent + bias - 1) << Fraction) + significand, saturates ? beyond - 1 : beyond);
    return static_cast<Bits>(std::signbit(value) ? magnitude | sign : magnitude);
  }
};

using Float16 = NarrowFloat<std::uint16_t, 10>;
using BFloat16 = NarrowFloat<std::uint16_t, 7>;
using Float8E4M3 = NarrowFloat<std::uint8_t, 3, false>;
using Float8E5M2 = NarrowFloat<std::uint8_t, 2>;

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
  std::memcpy(&value, static_cast<const char*>(data) + index * std::int64_t{sizeof(T)}, sizeof(T));
  return value;
}

template <class T>
void write_as(void* data, std::int64_t index, T value) {
  std::memcpy(static_cast<char*>(data) + index * std::int64_t{sizeof(T)}, &value, sizeof(T));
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
    case f8_e4m3:
      return convert<T>(Float8E4M3::decode(read_as<std::uint8_t>(data, index)));
    case f8_e5m2:
      return convert<T>(Float8E5M2::decode(read_as<std::uint8_t>(data, index)));
    case i8:
      return convert<T>(int{read_as<std::int8_t>(data, index)});
    case u8:
      return convert<T>(int{read_as<std::uint8_t>(data, index)});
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
    case f8_e4m3:
      return write_as(data, index, Float8E4M3::encode(convert<double>(value)));
    case f8_e5m2:
      return write_as(data, index, Float8E5M2::encode(convert<double>(value)));
    case i8:
      return write_as(data, index, convert<std::int8_t>(value));
    case u8:
      return write_as(data, index, convert<std::uint8_t>(value));
    case boolean:
      return write_as(data, index, static_cast<std::uint8_t>(value != 0));
  }
}

}  // namespace weft::detail
