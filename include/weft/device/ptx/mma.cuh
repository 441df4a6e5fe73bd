// Matrix products by one warp. They need sm_80.
#pragma once

#include "weft/device/ptx/builtins.cuh"

namespace weft::device {

// Adds a [16, 16] times [16, 8] product to `c`.
template <bool IsBf16>
DEVICE void mma_m16n8k16(float* c, const unsigned* a, const unsigned* b) {
#define MMA(types)                                                      \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." types                    \
      ".f32 "                                                           \
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                  \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  if constexpr (IsBf16)
    MMA("bf16.bf16");
  else
    MMA("f16.f16");
#undef MMA
}

// Adds a [16, 8] times [8, 8] product to `c`.
template <bool IsBf16>
DEVICE void mma_m16n8k8(float* c, const unsigned* a, unsigned b) {
#define MMA(types)                                                                                             \
  asm("mma.sync.aligned.m16n8k8.row.col.f32." types ".f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};" \
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                                                         \
      : "r"(a[0]), "r"(a[1]), "r"(b))
  if constexpr (IsBf16)
    MMA("bf16.bf16");
  else
    MMA("f16.f16");
#undef MMA
}

// The same in TF32. The low 13 bits of each factor are ignored.
DEVICE void mma_m16n8k8_tf32(float* c, const unsigned* a, const unsigned* b) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

}  // namespace weft::device
