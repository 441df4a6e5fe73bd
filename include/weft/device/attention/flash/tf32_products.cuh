// The two products of flash attention on f32 data, by tensor cores. Each factor is split into a TF32 number and what
// that leaves, and three of the four products of those parts are added up.
//
// Tensor cores round their sums towards zero. So none of those outlasts a tile, and the dots keep the small products
// apart. In a tile an element takes two columns.
#pragma once

#include "weft/device/attention/flash/products.cuh"

namespace weft::device::attention::flash {

// A fragment in its two parts. Of a number that is not finite, the low one is NaN.
template <int Count>
struct SplitFragment {
  u32 high[Count], low[Count];

  DEVICE void set(int i, f32 value) {
    high[i] = (bit_cast<u32>(value) + 0x1000) & ~0x1fffu;
    low[i] = bit_cast<u32>(value - bit_cast<f32>(high[i]));
  }
};

struct Tf32Products {
  template <int Count, class Outer, class Inner>
  static DEVICE void multiply_dots(f32 (&dots)[Count], const Outer& outer, const Inner& inner) {
    const u32 lane = thread_index() % 32, warp_row = thread_index() / 32 * 16;
    f32 small[Count] = {};
    EACH(i, Count) dots[i] = 0;
#pragma unroll 1
    for (u32 chunk = 0; chunk * 8 < Outer::columns; chunk += 2) {
      const SplitFragment<4> a = load(outer.bytes + Outer::offset(warp_row + lane % 16, chunk + lane / 16));
      EACH(pair, Count / 8) {
        const SplitFragment<4> b =
            load(inner.bytes + Inner::offset(pair * 16 + lane / 16 * 8 + lane % 8, chunk + lane / 8 % 2));
        EACH(half, 2)
          add_product(dots + 8 * pair + 4 * half, small + 8 * pair + 4 * half, a, b.high + 2 * half, b.low + 2 * half);
      }
    }
    EACH(i, Count) dots[i] += small[i];
  }

  // sums += `weights` times `inner`. A thread has the weights of the rows 2t and 2t + 1, where a left factor would have
  // t and t + 4. So it reads those rows of `inner`.
  template <int Count, class Inner>
  static DEVICE void add_sums(f32 (&sums)[Count], const f32 (&weights)[Inner::rows / 2], const Inner& inner) {
    constexpr int groups = Inner::columns / 16, together = groups <= 8 ? groups : groups % 2 == 0 ? groups / 2 : 1;
    const u32 lane = thread_index() % 32;
    EACH(part, groups / together) {
      f32 fresh[together][4] = {};
      EACH(step, Inner::rows / 8) {
        SplitFragment<4> a;
        EACH(i, 4) a.set(i, weights[4 * step + i % 2 * 2 + i / 2]);
        EACH(group, together) {
          SplitFragment<2> b;
          EACH(i, 2) {
            const u32 offset =
                Inner::offset(lane % 4 * 2 + i, 2 * (part * together + group) + lane / 16) + lane / 4 % 4 * 4;
            b.set(i, *reinterpret_cast<const f32*>(inner.bytes + offset + step * 8 * line_bytes));
          }
          add_product(fresh[group], fresh[group], a, b.high, b.low);
        }
      }
      EACH(i, 4 * together) sums[4 * part * together + i] += fresh[i / 4][i % 4];
    }
  }

 private:
  static DEVICE SplitFragment<4> load(const char* row) {
    u32 words[4];
    ldmatrix_x4<false>(words, row);
    SplitFragment<4> parts;
    EACH(i, 4) parts.set(i, bit_cast<f32>(words[i]));
    return parts;
  }

  static DEVICE void add_product(f32* large, f32* small, const SplitFragment<4>& a, const u32* high, const u32* low) {
    mma_m16n8k8_tf32(small, a.low, high);
    mma_m16n8k8_tf32(large, a.high, high);
    mma_m16n8k8_tf32(small, a.high, low);
  }
};

}  // namespace weft::device::attention::flash
