// Four 8 x 8 matrices of 16-bit elements, between shared memory and the fragments of mma.
// Lane l gives the address of row l % 8 of matrix l / 8.
#pragma once

#include "weft/device/ptx/builtins.cuh"

namespace weft::device {

template <bool Transposes>
DEVICE void ldmatrix_x4(unsigned* w, const void* row) {
  if constexpr (Transposes) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3])
                 : "r"(shared_address(row))
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3])
                 : "r"(shared_address(row))
                 : "memory");
  }
}

// The first two.
DEVICE void ldmatrix_x2(unsigned* w, const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
               : "=r"(w[0]), "=r"(w[1])
               : "r"(shared_address(row))
               : "memory");
}

// It needs sm_90.
DEVICE void stmatrix_x4(void* row, const unsigned* w) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(shared_address(row)), "r"(w[0]),
               "r"(w[1]), "r"(w[2]), "r"(w[3])
               : "memory");
}

}  // namespace weft::device
