#pragma once

#include <cstdint>
#include <string_view>

namespace weft {

enum class DataType : std::uint8_t { f16, bf16, f32, f64, i32, i64, boolean };

inline constexpr DataType f16 = DataType::f16;
inline constexpr DataType bf16 = DataType::bf16;
inline constexpr DataType f32 = DataType::f32;
inline constexpr DataType f64 = DataType::f64;
inline constexpr DataType i32 = DataType::i32;
inline constexpr DataType i64 = DataType::i64;
inline constexpr DataType boolean = DataType::boolean;

namespace detail {

struct TypeInfo {
  std::string_view name;
  int bits;
  bool is_float;
};

/// Indexed by `DataType`.
inline constexpr TypeInfo type_table[] = {
    {"f16", 16, true},  {"bf16", 16, true}, {"f32", 32, true},  {"f64", 64, true},
    {"i32", 32, false}, {"i64", 64, false}, {"bool", 8, false},
};

constexpr const TypeInfo& info(DataType type) { return type_table[static_cast<int>(type)]; }

}  // namespace detail

constexpr std::string_view to_string(DataType type) { return detail::info(type).name; }

/// The bits that one element takes in memory.
constexpr int size_in_bits(DataType type) { return detail::info(type).bits; }

namespace detail {

constexpr bool is_float(DataType type) { return info(type).is_float; }
constexpr bool is_integer(DataType type) { return type == i32 || type == i64; }
constexpr bool is_half(DataType type) { return type == f16 || type == bf16; }
constexpr int element_bytes(DataType type) { return size_in_bits(type) / 8; }

/// The type that holds both: a float beats an integer, then the wider wins. f16 and bf16 meet in f32.
constexpr DataType promote(DataType a, DataType b) {
  if (is_float(a) != is_float(b)) return is_float(a) ? a : b;
  if (a != b && is_half(a) && is_half(b)) return f32;
  return size_in_bits(a) >= size_in_bits(b) ? a : b;
}

/// The type in which arithmetic on `type` is done: f32, f64, i32 or i64.
constexpr DataType arithmetic_type(DataType type) { return promote(type, is_float(type) ? f32 : i32); }

}  // namespace detail
}  // namespace weft
