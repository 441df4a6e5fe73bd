// Asynchronous matrix products by a warpgroup: [64, 16] times [16, N] of 16-bit floats, summed in f32. They need
// sm_90a.
//
// Warp w has the rows from 16 * w on. Its N / 2 sums are the fragments of mma.m16n8k16, one for each 8 columns.
#pragma once

#include "weft/device/ptx/builtins.cuh"

namespace weft::device {

// Goes before the first product, and after other instructions have touched the registers of one.
DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Waits for all but the last `Pending` commits. Their sums must then be pinned.
template <int Pending>
DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

// The compiler moves no work on `value` across this.
DEVICE void wgmma_pin(float& value) { asm volatile("" : "+f"(value)::"memory"); }
DEVICE void wgmma_pin(int& value) { asm volatile("" : "+r"(value)::"memory"); }
DEVICE void wgmma_pin(unsigned& value) { asm volatile("" : "+r"(value)::"memory"); }

// `shared` takes descriptors of both factors, and `registers` takes the left one as a fragment. A transposed factor is
// contiguous along m or n. Unless `accumulates`, the product replaces `d`.
template <int N>
struct Wgmma;

// clang-format off
#define REGISTERS_16 "%0, %1, %2, %3, %4, %5, %6, %7"
#define REGISTERS_32 REGISTERS_16 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define REGISTERS_48 REGISTERS_32 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define REGISTERS_64 REGISTERS_48 ", %24, %25, %26, %27, %28, %29, %30, %31"
#define REGISTERS_80 REGISTERS_64 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define REGISTERS_96 REGISTERS_80 ", %40, %41, %42, %43, %44, %45, %46, %47"
#define REGISTERS_112 REGISTERS_96 ", %48, %49, %50, %51, %52, %53, %54, %55"
#define REGISTERS_128 REGISTERS_112 ", %56, %57, %58, %59, %60, %61, %62, %63"
#define REGISTERS_144 REGISTERS_128 ", %64, %65, %66, %67, %68, %69, %70, %71"
#define REGISTERS_160 REGISTERS_144 ", %72, %73, %74, %75, %76, %77, %78, %79"
#define REGISTERS_176 REGISTERS_160 ", %80, %81, %82, %83, %84, %85, %86, %87"
#define REGISTERS_192 REGISTERS_176 ", %88, %89, %90, %91, %92, %93, %94, %95"
#define REGISTERS_208 REGISTERS_192 ", %96, %97, %98, %99, %100, %101, %102, %103"
#define REGISTERS_224 REGISTERS_208 ", %104, %105, %106, %107, %108, %109, %110, %111"
#define REGISTERS_240 REGISTERS_224 ", %112, %113, %114, %115, %116, %117, %118, %119"
#define REGISTERS_256 REGISTERS_240 ", %120, %121, %122, %123, %124, %125, %126, %127"

#define EIGHT(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3]), "+f"(d[i + 4]), "+f"(d[i + 5]), "+f"(d[i + 6]), "+f"(d[i + 7])
#define SUMS_16 EIGHT(0)
#define SUMS_32 SUMS_16, EIGHT(8)
#define SUMS_48 SUMS_32, EIGHT(16)
#define SUMS_64 SUMS_48, EIGHT(24)
#define SUMS_80 SUMS_64, EIGHT(32)
#define SUMS_96 SUMS_80, EIGHT(40)
#define SUMS_112 SUMS_96, EIGHT(48)
#define SUMS_128 SUMS_112, EIGHT(56)
#define SUMS_144 SUMS_128, EIGHT(64)
#define SUMS_160 SUMS_144, EIGHT(72)
#define SUMS_176 SUMS_160, EIGHT(80)
#define SUMS_192 SUMS_176, EIGHT(88)
#define SUMS_208 SUMS_192, EIGHT(96)
#define SUMS_224 SUMS_208, EIGHT(104)
#define SUMS_240 SUMS_224, EIGHT(112)
#define SUMS_256 SUMS_240, EIGHT(120)

#define INSTRUCTION(n, type, flag, factors, transposes) \
  "{ .reg .pred p; setp.ne.b32 p, %" #flag ", 0; wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." #type "." #type \
  " {" REGISTERS_##n "}, " factors ", p, 1, 1, " transposes "; }"

#define FROM_SHARED(n, type, o0, o1, o2, o3, o4) \
  asm volatile(INSTRUCTION(n, type, o0, "%" #o1 ", %" #o2, "%" #o3 ", %" #o4) : SUMS_##n \
               : "r"(int(accumulates)), "l"(a), "l"(b), "n"(int(TransposesA)), "n"(int(TransposesB)) : "memory")

#define FROM_REGISTERS(n, type, o0, o1, o2, o3, o4, o5, o6) \
  asm volatile(INSTRUCTION(n, type, o0, "{%" #o1 ", %" #o2 ", %" #o3 ", %" #o4 "}, %" #o5, "%" #o6) : SUMS_##n \
               : "r"(int(accumulates)), "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(int(TransposesB)) \
               : "memory")

// The numbers after the width are those of the operands that follow the sums.
#define WGMMA(n, o0, o1, o2, o3, o4, o5, o6) \
  template <> \
  struct Wgmma<n> { \
    template <bool IsBf16, bool TransposesA, bool TransposesB> \
    static DEVICE void shared(float* d, unsigned long long a, unsigned long long b, bool accumulates) { \
      if constexpr (IsBf16) FROM_SHARED(n, bf16, o0, o1, o2, o3, o4); \
      else FROM_SHARED(n, f16, o0, o1, o2, o3, o4); \
    } \
    template <bool IsBf16, bool TransposesB> \
    static DEVICE void registers(float* d, const unsigned* a, unsigned long long b, bool accumulates) { \
      if constexpr (IsBf16) FROM_REGISTERS(n, bf16, o0, o1, o2, o3, o4, o5, o6); \
      else FROM_REGISTERS(n, f16, o0, o1, o2, o3, o4, o5, o6); \
    } \
  }

WGMMA(16, 8, 9, 10, 11, 12, 13, 14);
WGMMA(32, 16, 17, 18, 19, 20, 21, 22);
WGMMA(48, 24, 25, 26, 27, 28, 29, 30);
WGMMA(64, 32, 33, 34, 35, 36, 37, 38);
WGMMA(80, 40, 41, 42, 43, 44, 45, 46);
WGMMA(96, 48, 49, 50, 51, 52, 53, 54);
WGMMA(112, 56, 57, 58, 59, 60, 61, 62);
WGMMA(128, 64, 65, 66, 67, 68, 69, 70);
WGMMA(144, 72, 73, 74, 75, 76, 77, 78);
WGMMA(160, 80, 81, 82, 83, 84, 85, 86);
WGMMA(176, 88, 89, 90, 91, 92, 93, 94);
WGMMA(192, 96, 97, 98, 99, 100, 101, 102);
WGMMA(208, 104, 105, 106, 107, 108, 109, 110);
WGMMA(224, 112, 113, 114, 115, 116, 117, 118);
WGMMA(240, 120, 121, 122, 123, 124, 125, 126);
WGMMA(256, 128, 129, 130, 131, 132, 133, 134);
// clang-format on

}  // namespace weft::device
