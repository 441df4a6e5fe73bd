// The device code that every generated kernel builds on: types, conversions, vectors and reductions across threads.
// It reaches the hardware only through intrinsics.hpp.
#pragma once

#include <string_view>

namespace weft::detail::jit {

inline constexpr std::string_view library_source = R"cuda(
using u32 = unsigned;
using u64 = unsigned long long;
using i8 = signed char;
using i32 = int;
using i64 = long long;
using f32 = float;
using f64 = double;
struct f16 { unsigned short bits; };
struct bf16 { unsigned short bits; };
struct f8_e4m3 { unsigned char bits; };
struct f8_e5m2 { unsigned char bits; };
struct boolean { unsigned char bits; };

template <class A, class B> constexpr bool same = false;
template <class A> constexpr bool same<A, A> = true;
template <class T> constexpr bool is_half = same<T, f16> || same<T, bf16>;
template <class T> constexpr bool is_fp8 = same<T, f8_e4m3> || same<T, f8_e5m2>;
template <class T> constexpr bool is_integer = same<T, i8> || same<T, i32> || same<T, i64>;

template <class To, class From>
DEVICE To bit_cast(From from) {
  union { From from; To to; } both = {from};
  return both.to;
}

DEVICE f64 infinity() { return bit_cast<f64>(0x7ff0000000000000ull); }
DEVICE f64 not_a_number() { return bit_cast<f64>(0x7ff8000000000000ull); }

// Both keep a NaN from either side.
template <class T> DEVICE T maximum(T a, T b) { return a > b || a != a ? a : b; }
template <class T> DEVICE T minimum(T a, T b) { return a < b || a != a ? a : b; }

// ---- Conversions

// An inexact result gets an odd last bit, so that rounding it again to 16 bits is as good as rounding once.
DEVICE f32 round_to_odd(f64 value) {
  const f32 nearest = f32(value);
  if (f64(nearest) == value || value != value) return nearest;
  return bit_cast<f32>((bit_cast<u32>(nearest) - (fabs(f64(nearest)) > fabs(value))) | 1);
}

template <class Half>
DEVICE u32 encode_pair(f32 low, f32 high) {
  return same<Half, f16> ? encode_f16_pair(low, high) : encode_bf16_pair(low, high);
}

// Rounds to the nearest and saturates, but E5M2 keeps an infinity.
template <class Fp8>
DEVICE u32 encode_fp8(f32 value) {
  constexpr bool is_e4m3 = same<Fp8, f8_e4m3>;
  const u32 is_infinite = !is_e4m3 && fabs(value) == f32(infinity());
#ifdef HAS_FP8_CONVERSIONS
  return (is_e4m3 ? saturate_to_e4m3(value) : saturate_to_e5m2(value)) + is_infinite;
#else
  constexpr u32 fraction = is_e4m3 ? 3 : 2, bias = is_e4m3 ? 7 : 15, dropped = 23 - fraction;
  if (value != value) return 0x7f;
  const f32 size = minimum(f32(fabs(value)), is_e4m3 ? 448.f : 57344.f);
  const u32 bits = bit_cast<u32>(size);
  const u32 rounded = (bits + (1u << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
  const u32 normal = rounded - ((127 - bias) << fraction);
  const u32 subnormal = u32(rint(size * (1 << (bias - 1 + fraction))));
  return (bit_cast<u32>(value) >> 24 & 0x80) | ((bits >> 23 > 127 - bias ? normal : subnormal) + is_infinite);
#endif
}

// Floats round to the nearest. To an integer they truncate and saturate, and NaN gives 0.
template <class To, class From>
DEVICE To to(From value) {
  if constexpr (same<From, boolean>) {
    if constexpr (same<To, boolean>) return value;
    else return to<To>(value.bits != 0 ? 1 : 0);
  } else if constexpr (same<To, From>) {
    return value;
  } else if constexpr (same<From, f16>) {
    return to<To>(decode_f16(value.bits));
  } else if constexpr (same<From, bf16>) {
    return to<To>(bit_cast<f32>(u32(value.bits) << 16));
  } else if constexpr (same<From, f8_e5m2>) {
    return to<To>(decode_f16(value.bits << 8));
  } else if constexpr (same<From, f8_e4m3>) {
#ifdef HAS_FP8_CONVERSIONS
    return to<To>(decode_e4m3(value.bits));
#else
    const u32 magnitude = value.bits & 0x7f;  // in the place of an f16's, it is 256 times too small
    return to<To>(256 * decode_f16((value.bits & 0x80) << 8 | (magnitude == 0x7f ? 0x7fff : magnitude << 7)));
#endif
  } else if constexpr (same<From, i8>) {
    return to<To>(i32(value));
  } else if constexpr (is_fp8<To>) {
    return {static_cast<unsigned char>(encode_fp8<To>(same<From, f64> ? round_to_odd(f64(value)) : f32(value)))};
  } else if constexpr (same<To, boolean>) {
    return {value != 0};
  } else if constexpr (is_half<To>) {
    const bool is_exact = same<From, f32> || (same<From, i32> && same<To, f16>);  // or overflows either way
    return {static_cast<unsigned short>(encode_pair<To>(is_exact ? f32(value) : round_to_odd(f64(value)), 0))};
  } else if constexpr (is_integer<To> && !is_integer<From>) {
    constexpr To highest = To(~0ull >> (65 - 8 * sizeof(To)));
    return value != value ? 0 : value >= From(highest) ? highest : value <= From(~highest) ? ~highest : To(value);
  } else {
    return To(value);
  }
}

// ---- Vectors

// A thread's neighbouring elements, one to a register. A single one stands for all lanes.
template <class T, int Width>
struct alignas(sizeof(T) * Width < 16 ? sizeof(T) * Width : 16) Lanes {
  T lane[Width];

  DEVICE T& operator[](int i) { return lane[Width == 1 ? 0 : i]; }
  DEVICE T operator[](int i) const { return lane[Width == 1 ? 0 : i]; }
};

// The same as they lie in memory, which is read or written `Bytes` at a time.
template <class T, int Width, int Bytes>
struct Packed {
  static constexpr int accesses = Width * sizeof(T) / Bytes;
  static constexpr int bits = 8 * sizeof(T);

  u32 words[accesses * Bytes / 4];

  DEVICE T operator[](int i) const {
    if constexpr (bits == 64) return bit_cast<T>(u64(words[2 * i + 1]) << 32 | words[2 * i]);
    else if constexpr (bits == 32) return bit_cast<T>(words[i]);
    else if constexpr (same<T, i8>) return i8(words[i / 4] >> i % 4 * 8);
    else return {static_cast<decltype(T::bits)>(words[i * bits / 32] >> i * bits % 32)};
  }

  // The lane must be zero.
  DEVICE void set(int i, T value) {
    if constexpr (bits == 64) {
      EACH(k, 2) words[2 * i + k] = u32(bit_cast<u64>(value) >> 32 * k);
    } else if constexpr (bits == 32) {
      words[i] = bit_cast<u32>(value);
    } else if constexpr (same<T, i8>) {
      words[i / 4] |= u32(value & 0xff) << i % 4 * 8;
    } else {
      words[i * bits / 32] |= u32(value.bits) << i * bits % 32;
    }
  }
};

// How many lanes of the vector at `index` are below `Size`. No vector of the kernel ends after `Reach`.
template <u64 Size, int Width, u64 Reach, class Index>
DEVICE int lanes_at(Index index) {
  if (Reach <= Size) return Width;
  if (index >= Index(Size)) return 0;
  return Size % Width == 0 || index + Width <= Index(Size) ? Width : Size % Width;
}

// Unless `Ragged`, `lanes` is `Width` or 0.
template <Caching Hint, bool Ragged, class T, int Width, int Bytes>
DEVICE void load(Packed<T, Width, Bytes>& packed, const T* from, int lanes) {
  using P = Packed<T, Width, Bytes>;
  if (lanes == Width) {
    EACH(k, P::accesses) read_words<Hint, Bytes / 4>(packed.words + k * Bytes / 4, from + k * Bytes / sizeof(T));
  } else if (Ragged) {
    EACH(i, Width) if (i < lanes) packed.set(i, from[i]);
  }
}

template <Caching Hint, bool Ragged, int Bytes, class T, class Wide, int Width>
DEVICE void store(T* target, const Lanes<Wide, Width>& values, int lanes) {
  using P = Packed<T, Width, Bytes>;
  P packed = {};
  if constexpr (is_half<T> && same<Wide, f32>) {
    EACH(k, Width / 2) packed.words[k] = encode_pair<T>(values[2 * k], values[2 * k + 1]);
  } else {
    EACH(i, Width) packed.set(i, to<T>(values[i]));
  }
  if (lanes == Width) {
    EACH(k, P::accesses) write_words<Hint, Bytes / 4>(target + k * Bytes / sizeof(T), packed.words + k * Bytes / 4);
  } else if (Ragged) {
    EACH(i, Width) if (i < lanes) target[i] = packed[i];
  }
}

// ---- Reductions

// A product with the reciprocal, and one correction: as exact as a division, and far shorter when `count` is known
// or shared. The remainder is NaN if the total is not finite.
template <class T>
DEVICE T mean_of(T total, T count) {
  const T share = 1 / count;
  const T guess = total * share;
  const T remainder = fma(-guess, count, total);
  return remainder == remainder ? fma(remainder, share, guess) : guess;
}

// Joins `value` over teams of `Members` threads that lie `Stride` apart, and gives all members the same result.
// A team that spans warps goes through `scratch`, which the next call must not use.
template <int Members, int Stride, auto Join, class T, int Width>
DEVICE void all_reduce(Lanes<T, Width>& value, void* scratch) {
  constexpr u32 span = Members * Stride;
  EACH(bit, 5) {
    const u32 distance = 1u << bit;
    if (distance < Stride || distance >= span) continue;
    EACH(i, Width) value[i] = Join(value[i], shuffle_xor(value[i], distance));
  }
  if constexpr (Members > 1 && span > 32) {
    constexpr u32 teams = Stride < 32 ? Stride : 32;  // in one warp
    constexpr u32 step = Stride < 32 ? 32 : Stride;   // from a member to the next in another warp
    const u32 thread = thread_index();
    const u32 first = thread / span * span + thread % Stride;
    Lanes<T, Width>* partial = static_cast<Lanes<T, Width>*>(scratch);
    if (thread % 32 < teams) partial[thread / 32 * teams + thread % teams] = value;
    barrier();
    partial += first / 32 * teams + first % teams;
    value = partial[0];
    EACH(k, int(span / step) - 1) {
      const Lanes<T, Width> other = partial[(k + 1) * (step / 32 * teams)];
      EACH(i, Width) value[i] = Join(value[i], other[i]);
    }
  }
}

// ---- Approximations, for results that are rounded to 16 bits

DEVICE f32 approximate_exp(f32 x) { return approximate_exp2(x * 1.44269504f); }
DEVICE f32 approximate_sigmoid(f32 x) { return approximate_reciprocal(1 + approximate_exp2(x * -1.44269504f)); }

// The normal distribution function. The polynomial is a minimax fit of log2 of its tail, whose relative error
// stays under 4e-6 up to |x| = 4.2. It falls without bound from there.
DEVICE f32 approximate_normal_cdf(f32 x) {
  const f32 t = fabs(x);
  f32 p = -1.658599e-06f * t + 5.86710714e-05f;
  p = p * t - 0.00091181917f;
  p = p * t + 0.00844998187f;
  p = p * t - 0.0538704728f;
  p = p * t - 0.458528339f;
  p = p * t - 1.15123458f;
  const f32 tail = approximate_exp2(p * t - 0.999995959f);
  return x > 0 ? 1 - tail : tail;
}
)cuda";

}  // namespace weft::detail::jit
