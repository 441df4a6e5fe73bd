// The element types, under the names that graphs give them.
#pragma once

#include "weft/device/ptx/builtins.cuh"

namespace weft::device {

// NOLINTBEGIN(readability-identifier-naming)
using u32 = unsigned;
using u64 = unsigned long long;
using i8 = signed char;
using u8 = unsigned char;
using i32 = int;
using i64 = long long;
using f32 = float;
using f64 = double;
struct f16 {
  unsigned short bits;
};
struct bf16 {
  unsigned short bits;
};
struct f8_e4m3 {
  unsigned char bits;
};
struct f8_e5m2 {
  unsigned char bits;
};
struct boolean {
  unsigned char bits;
};
// NOLINTEND(readability-identifier-naming)

template <class A, class B>
constexpr bool same = false;
template <class A>
constexpr bool same<A, A> = true;
template <class T>
constexpr bool is_half = same<T, f16> || same<T, bf16>;
template <class T>
constexpr bool is_fp8 = same<T, f8_e4m3> || same<T, f8_e5m2>;
template <class T>
constexpr bool is_byte_integer = same<T, i8> || same<T, u8>;
template <class T>
constexpr bool is_integer = is_byte_integer<T> || same<T, i32> || same<T, i64>;

template <class To, class From>
DEVICE To bit_cast(From from) {
  union {
    From from;
    To to;
  } both = {from};
  return both.to;
}

DEVICE f64 infinity() { return bit_cast<f64>(0x7ff0000000000000ull); }
DEVICE f64 not_a_number() { return bit_cast<f64>(0x7ff8000000000000ull); }

template <bool Condition, class A, class B>
struct Choice {
  using Type = A;
};
template <class A, class B>
struct Choice<false, A, B> {
  using Type = B;
};
template <bool Condition, class A, class B>
using Conditional = typename Choice<Condition, A, B>::Type;

}  // namespace weft::device
