// wgmma on 8-bit factors: [64, 32] times [32, N], both contiguous along k. It needs sm_90a.
//
// Integers are summed in i32, which wraps. FP8 is summed in the format of f32, but each term and the sum so far are
// first cut to 14 bits below the top of the largest.
#pragma once

#include "weft/device/ptx/wgmma.cuh"
#include "weft/device/types.cuh"

namespace weft::device {

// `A` and `B` are both FP8, or both integers. For FP8, `d` holds the bits of floats. `shared` takes descriptors of
// both factors. `registers` takes the left one as a fragment of integers, and a right one of i8.
template <int N>
struct ByteWgmma;

// clang-format off
#define WORDS(i) "+r"(d[i]), "+r"(d[i + 1]), "+r"(d[i + 2]), "+r"(d[i + 3]), "+r"(d[i + 4]), "+r"(d[i + 5]), "+r"(d[i + 6]), "+r"(d[i + 7])
#define WORDS_16 WORDS(0)
#define WORDS_32 WORDS_16, WORDS(8)
#define WORDS_48 WORDS_32, WORDS(16)
#define WORDS_64 WORDS_48, WORDS(24)
#define WORDS_80 WORDS_64, WORDS(32)
#define WORDS_96 WORDS_80, WORDS(40)
#define WORDS_112 WORDS_96, WORDS(48)
#define WORDS_128 WORDS_112, WORDS(56)
#define WORDS_144 WORDS_128, WORDS(64)
#define WORDS_160 WORDS_144, WORDS(72)
#define WORDS_176 WORDS_160, WORDS(80)
#define WORDS_192 WORDS_176, WORDS(88)
#define WORDS_208 WORDS_192, WORDS(96)
#define WORDS_224 WORDS_208, WORDS(104)
#define WORDS_240 WORDS_224, WORDS(112)
#define WORDS_256 WORDS_240, WORDS(120)

#define OF_BYTES(n, types, signs, o0, o1, o2) \
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %" #o0 ", 0; wgmma.mma_async.sync.aligned.m64n" #n "k32." types \
               " {" REGISTERS_##n "}, %" #o1 ", %" #o2 ", p" signs "; }" \
               : WORDS_##n : "r"(int(accumulates)), "l"(a), "l"(b) : "memory")

#define OF_FRAGMENT(n, type, o0, o1, o2, o3, o4, o5) \
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %" #o0 ", 0; wgmma.mma_async.sync.aligned.m64n" #n "k32.s32." type ".s8" \
               " {" REGISTERS_##n "}, {%" #o1 ", %" #o2 ", %" #o3 ", %" #o4 "}, %" #o5 ", p; }" \
               : WORDS_##n : "r"(int(accumulates)), "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b) : "memory")

// The numbers after the width are those of the operands that follow the sums.
#define BYTE_WGMMA(n, o0, o1, o2, o3, o4, o5) \
  template <> \
  struct ByteWgmma<n> { \
    template <class A, class B> \
    static DEVICE void shared(int* d, unsigned long long a, unsigned long long b, bool accumulates) { \
      if constexpr (same<A, f8_e4m3> && same<B, f8_e4m3>) OF_BYTES(n, "f32.e4m3.e4m3", ", 1, 1", o0, o1, o2); \
      else if constexpr (same<A, f8_e4m3>) OF_BYTES(n, "f32.e4m3.e5m2", ", 1, 1", o0, o1, o2); \
      else if constexpr (same<B, f8_e4m3>) OF_BYTES(n, "f32.e5m2.e4m3", ", 1, 1", o0, o1, o2); \
      else if constexpr (same<A, f8_e5m2>) OF_BYTES(n, "f32.e5m2.e5m2", ", 1, 1", o0, o1, o2); \
      else if constexpr (same<A, i8> && same<B, i8>) OF_BYTES(n, "s32.s8.s8", "", o0, o1, o2); \
      else if constexpr (same<A, i8>) OF_BYTES(n, "s32.s8.u8", "", o0, o1, o2); \
      else if constexpr (same<B, i8>) OF_BYTES(n, "s32.u8.s8", "", o0, o1, o2); \
      else OF_BYTES(n, "s32.u8.u8", "", o0, o1, o2); \
    } \
    template <class A> \
    static DEVICE void registers(int* d, const unsigned* a, unsigned long long b, bool accumulates) { \
      if constexpr (same<A, i8>) OF_FRAGMENT(n, "s8", o0, o1, o2, o3, o4, o5); \
      else OF_FRAGMENT(n, "u8", o0, o1, o2, o3, o4, o5); \
    } \
  }

BYTE_WGMMA(16, 8, 9, 10, 11, 12, 13);
BYTE_WGMMA(32, 16, 17, 18, 19, 20, 21);
BYTE_WGMMA(48, 24, 25, 26, 27, 28, 29);
BYTE_WGMMA(64, 32, 33, 34, 35, 36, 37);
BYTE_WGMMA(80, 40, 41, 42, 43, 44, 45);
BYTE_WGMMA(96, 48, 49, 50, 51, 52, 53);
BYTE_WGMMA(112, 56, 57, 58, 59, 60, 61);
BYTE_WGMMA(128, 64, 65, 66, 67, 68, 69);
BYTE_WGMMA(144, 72, 73, 74, 75, 76, 77);
BYTE_WGMMA(160, 80, 81, 82, 83, 84, 85);
BYTE_WGMMA(176, 88, 89, 90, 91, 92, 93);
BYTE_WGMMA(192, 96, 97, 98, 99, 100, 101);
BYTE_WGMMA(208, 104, 105, 106, 107, 108, 109);
BYTE_WGMMA(224, 112, 113, 114, 115, 116, 117);
BYTE_WGMMA(240, 120, 121, 122, 123, 124, 125);
BYTE_WGMMA(256, 128, 129, 130, 131, 132, 133);
// clang-format on

}  // namespace weft::device
