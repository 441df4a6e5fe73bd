// The host's stand-in for weft/device/ptx/ldmatrix.cuh.
#pragma once

#include "weft/device/ptx/builtins.cuh"

namespace weft::device {

// Calls `move(half of a word, element)` for the lane's 8 elements.
template <bool Transposes, class Move>
DEVICE void for_each_in_matrices(const void* own_row, const Move& move) {
  static const void* rows[32];
  const int lane = thread_index() % 32;
  if (reinterpret_cast<uintptr_t>(own_row) % 16 != 0) machine->fault("a row of a matrix is misaligned");
  rows[lane] = own_row;
  warp_barrier();
  EACH(half, 8) {
    const int row = lane / 4, column = lane % 4 * 2 + half % 2;
    move(half, static_cast<uint16_t*>(const_cast<void*>(rows[half / 2 * 8 + (Transposes ? column : row)])) +
                   (Transposes ? row : column));
  }
  warp_barrier();
}

template <bool Transposes>
DEVICE void ldmatrix_x4(unsigned* w, const void* row) {
  for_each_in_matrices<Transposes>(
      row, [w](int half, const uint16_t* element) { memcpy(reinterpret_cast<char*>(w) + 2 * half, element, 2); });
}

DEVICE void ldmatrix_x2(unsigned* w, const void* row) {
  unsigned all[4];
  ldmatrix_x4<false>(all, row);
  memcpy(w, all, 2 * sizeof *w);
}

DEVICE void stmatrix_x4(void* row, const unsigned* w) {
  for_each_in_matrices<false>(row, [w](int half, uint16_t* element) { *element = w[half / 2] >> half % 2 * 16; });
}

}  // namespace weft::device
