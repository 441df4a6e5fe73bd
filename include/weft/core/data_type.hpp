#pragma once

#include <cstdint>
#include <string_view>

namespace weft {

/// The two 8-bit floats are those of the OCP standard. E4M3 reaches 448 and has no infinity; E5M2 reaches 57344.
enum class DataType : std::uint8_t { f16, bf16, f32, f64, i32, i64, boolean, f8_e4m3, f8_e5m2, i8, u8 };

inline constexpr DataType f16 = DataType::f16;
inline constexpr DataType bf16 = DataType::bf16;
inline constexpr DataType f32 = DataType::f32;
inline constexpr DataType f64 = DataType::f64;
inline constexpr DataType i32 = DataType::i32;
inline constexpr DataType i64 = DataType::i64;
inline constexpr DataType boolean = DataType::boolean;
inline constexpr DataType f8_e4m3 = DataType::f8_e4m3;
inline constexpr DataType f8_e5m2 = DataType::f8_e5m2;
inline constexpr DataType i8 = DataType::i8;
inline constexpr DataType u8 = DataType::u8;

namespace detail {

struct TypeInfo {
  std::string_view name;
  int bits;
  bool is_float;
};

/// Indexed by `DataType`.
inline constexpr TypeInfo type_table[] = {
    {"f16", 16, true},    {"bf16", 16, true}, {"f32", 32, true},  {"f64", 64, true},
    {"i32", 32, false},   {"i64", 64, false}, {"bool", 8, false}, {"f8_e4m3", 8, true},
    {"f8_e5m2", 8, true}, {"i8", 8, false},   {"u8", 8, false},
};

constexpr const TypeInfo& info(DataType type) { return type_table[static_cast<int>(type)]; }

}  // namespace detail

constexpr std::string_view to_string(DataType type) { return detail::info(type).name; }

/// The bits that one element takes in memory.
constexpr int size_in_bits(DataType type) { return detail::info(type).bits; }

namespace detail {

constexpr bool is_float(DataType type) { return info(type).is_float; }
constexpr bool is_byte_integer(DataType type) { return type == i8 || type == u8; }
constexpr bool is_integer(DataType type) { return is_byte_integer(type) || type == i32 || type == i64; }
constexpr bool is_half(DataType type) { return type == f16 || type == bf16; }
constexpr bool is_fp8(DataType type) { return type == f8_e4m3 || type == f8_e5m2; }
constexpr bool is_wide_float(DataType type) { return is_float(type) && !is_fp8(type); }
constexpr bool is_quantized(DataType type) { return is_fp8(type) || is_byte_integer(type); }
constexpr int element_bytes(DataType type) { return size_in_bits(type) / 8; }

/// The type that holds both: a float beats an integer, then the wider wins. f16 and bf16 meet in f32,
/// the 8-bit floats in f16, one of those and an integer in f32, and the 8-bit integers in i32.
constexpr DataType promote(DataType a, DataType b) {
  if (a == b || a == boolean || b == boolean) return a == boolean ? b : a;
  if (is_float(a) != is_float(b)) return is_fp8(a) || is_fp8(b) ? f32 : is_float(a) ? a : b;
  if (size_in_bits(a) == size_in_bits(b)) return is_fp8(a) ? f16 : is_float(a) ? f32 : i32;
  return size_in_bits(a) >= size_in_bits(b) ? a : b;
}

/// The type in which arithmetic on `type` is done: f32, f64, i32 or i64.
constexpr DataType arithmetic_type(DataType type) { return promote(type, is_float(type) ? f32 : i32); }

}  // namespace detail
}  // namespace weft
