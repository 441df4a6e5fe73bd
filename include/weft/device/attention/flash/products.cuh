// The two products of flash attention, by a warpgroup: wgmma on Hopper, and mma.sync elsewhere.
//
// Warp w has the rows from 16 * w on, as fragments of mma.m16n8k16. A fragment of results, rounded in pairs, is the
// left factor of the next product as it is.
#pragma once

#include "weft/device/convert.cuh"
#include "weft/device/ptx/cp_async.cuh"
#include "weft/device/ptx/fence.cuh"
#include "weft/device/ptx/ldmatrix.cuh"
#include "weft/device/ptx/mma.cuh"
#include "weft/device/ptx/wgmma.cuh"
#include "weft/device/swizzle.cuh"

namespace weft::device::attention::flash {

// Rows of a head in shared memory, in panels of 64 columns.
template <int Rows, int Columns>
struct SharedTile {
  static constexpr int rows = Rows, columns = Columns;
  static constexpr int panels = (Columns + line_elements - 1) / line_elements, panel_bytes = Rows * line_bytes;

  char bytes[panels * panel_bytes];

  // Of the 8 columns from `8 * chunk` on.
  static DEVICE u32 offset(u32 row, u32 chunk) { return chunk / 8 * panel_bytes + chunk_offset(row, chunk % 8); }
};

// Eight threads copy a row, each one chunk of each panel. `target` and `source` are the thread's in the first panel. A
// row that does not exist, and columns past the head's end, become zeros unread.
template <class Tile>
DEVICE void copy_row(char* target, const void* source, bool exists) {
  EACH(panel, Tile::panels) {
    const u32 column = panel * line_elements;
    const bool is_inside = Tile::columns % line_elements == 0 || column + thread_index() % 8 * 8 < Tile::columns;
    cp_async_16(target + panel * Tile::panel_bytes, static_cast<const char*>(source) + panel * line_bytes,
                exists && is_inside ? 16 : 0);
  }
}

// A thread's sums for a head of `Size`.
template <int Size>
constexpr int sum_count = (Size + line_elements - 1) / line_elements* line_elements / 2;

template <class T, int Count>
DEVICE void round_pairs(u32 (&pairs)[Count / 2], const f32 (&values)[Count]) {
  EACH(i, Count / 2) pairs[i] = encode_pair<T>(values[2 * i], values[2 * i + 1]);
}

// One instruction has at most `Widest` columns. Its registers must fit those that a thread starts with.
template <class T, int Widest>
struct WgmmaProducts {
  // dots = 64 rows of `outer`, from `first_row` on, times the transpose of `inner`.
  template <int Count, class Outer, class Inner>
  static DEVICE void start_dots(f32 (&dots)[Count], const Outer& outer, u32 first_row, const Inner& inner) {
    wgmma_fence();
    multiply_from<0>(dots, outer, first_row, inner);
    wgmma_commit();
  }

  // sums += `weights` times `inner`.
  template <int Count, class Inner>
  static DEVICE void start_sums(f32 (&sums)[Count], u32 (&weights)[Inner::rows / 4], const Inner& inner) {
    constexpr int part = 2 * Count <= Widest ? Count : Count % 64 == 0 ? 64 : 32;
    pin(weights);
    wgmma_fence();
    EACH(step, Inner::rows / 16) {
      EACH(i, Count / part) {
        const u32 offset = step * 16 * line_bytes + i * part / 32 * Inner::panel_bytes;
        Wgmma<2 * part>::template registers<same<T, bf16>, true>(sums + i * part, weights + 4 * step,
                                                                 describe(inner, offset), true);
      }
    }
    wgmma_commit();
  }

  // Waits for all but the last `Pending` products. Their results must then be pinned.
  template <int Pending>
  static DEVICE void wait() {
    wgmma_wait<Pending>();
  }

  template <class Value, int Count>
  static DEVICE void pin(Value (&values)[Count]) {
    EACH(i, Count) wgmma_pin(values[i]);
  }

  // It goes between the arrival of a tile that cp.async may have written, and a product on it.
  static DEVICE void fence_tiles() { fence_proxy_async(); }

 private:
  template <class Tile>
  static DEVICE u64 describe(const Tile& tile, u32 offset) {
    return wgmma_descriptor<Tile::panel_bytes>(tile.bytes, offset);
  }

  // It recurs, since the compiler may leave a loop rolled, and would then wait for each step.
  template <int Column, int Count, class Outer, class Inner>
  static DEVICE void multiply_from(f32 (&dots)[Count], const Outer& outer, u32 first_row, const Inner& inner) {
    constexpr u32 panel = Column / line_elements, within = Column % line_elements * 2;
    Wgmma<2 * Count>::template shared<same<T, bf16>, false, false>(
        dots, describe(outer, 0) + first_row * (line_bytes / 16) + (panel * Outer::panel_bytes + within) / 16,
        describe(inner, panel * Inner::panel_bytes + within), Column != 0);
    if constexpr (Column + 16 < Outer::columns) multiply_from<Column + 16>(dots, outer, first_row, inner);
  }
};

// The same calls, which have ended when they return.
template <class T>
struct MmaProducts {
  template <int Count, class Outer, class Inner>
  static DEVICE void start_dots(f32 (&dots)[Count], const Outer& outer, u32 first_row, const Inner& inner) {
    const u32 lane = thread_index() % 32, warp_row = first_row + thread_index() / 32 % 4 * 16;
    EACH(i, Count) dots[i] = 0;
#pragma unroll 1
    for (u32 chunk = 0; chunk * 8 < Outer::columns; chunk += 2) {
      u32 a[4], b[4];
      ldmatrix_x4<false>(a, outer.bytes + Outer::offset(warp_row + lane % 16, chunk + lane / 16));
      EACH(pair, Count / 8) {
        ldmatrix_x4<false>(b, inner.bytes + Inner::offset(pair * 16 + lane / 16 * 8 + lane % 8, chunk + lane / 8 % 2));
        EACH(half, 2) mma_m16n8k16<same<T, bf16>>(dots + 8 * pair + 4 * half, a, b + 2 * half);
      }
    }
  }

  template <int Count, class Inner>
  static DEVICE void start_sums(f32 (&sums)[Count], u32 (&weights)[Inner::rows / 4], const Inner& inner) {
    const u32 lane = thread_index() % 32;
    EACH(step, Inner::rows / 16) {
      EACH(pair, (Inner::columns + 15) / 16) {
        u32 b[4];
        ldmatrix_x4<true>(b, inner.bytes + Inner::offset(step * 16 + lane % 16, 2 * pair + lane / 16));
        EACH(half, 2) mma_m16n8k16<same<T, bf16>>(sums + 8 * pair + 4 * half, weights + 4 * step, b + 2 * half);
      }
    }
  }

  template <int Pending>
  static DEVICE void wait() {}
  template <class Value, int Count>
  static DEVICE void pin(Value (&)[Count]) {}
  static DEVICE void fence_tiles() {}
};

}  // namespace weft::device::attention::flash
