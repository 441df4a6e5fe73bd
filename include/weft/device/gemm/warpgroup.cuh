// The product of two tiles in shared memory by four warps: wgmma on Hopper, and mma.sync elsewhere.
//
// A factor's tile is 64 deep, in the lines of swizzle.cuh. If the factor is contiguous along k, line i holds row or
// column i. Otherwise line 64 * p + k holds the rows or columns from 64 * p on at depth k. Where TMA loads both
// factors along k, their lines may have half the length.
//
// A slab is 64 rows, of which warp w has those from 16 * w on. Its sums are the fragments of mma.m16n8k16.
#pragma once

#include "weft/device/ptx/ldmatrix.cuh"
#include "weft/device/ptx/mma.cuh"
#include "weft/device/ptx/wgmma.cuh"
#include "weft/device/swizzle.cuh"

namespace weft::device {

constexpr int tile_depth = line_elements, slab_rows = 64;

// For the 16 elements of k from `part * 16` on, and for the lines from `line` on.
template <bool InK, int LineBytes = line_bytes>
DEVICE u64 factor_descriptor(const char* tile, u32 line, u32 part) {
  constexpr u32 panel_bytes = InK ? 16 : tile_depth * line_bytes;
  return wgmma_descriptor<panel_bytes, LineBytes>(tile, line * LineBytes + part * (InK ? 32 : 16 * line_bytes));
}

// For products whose stages hold nothing but the factors. See stage_scales.cuh.
struct NoScales {
  static constexpr int count = 0, warps = 0;

  struct Held {
    DEVICE Held(const f32*, u32) {}
    static DEVICE f32 product(int, int, int) { return 1; }
  };

  template <class Arguments, class Tile>
  DEVICE NoScales(const Arguments&, const Tile&) {}
};

// One whose tensor cores keep the sums. Each `start` adds to them or, unless `accumulates`, replaces them.
struct DirectProduct {
  using Sum = f32;
  using Staged = NoScales;
  static constexpr bool is_transposed = false, promotes = false, fills_registers = false;
};

// It multiplies the first `Depth` elements of the tiles' k.
template <class T, bool LeftInK, bool RightInK, int Slabs, int Width, int Depth = tile_depth,
          int LineBytes = line_bytes>
struct WgmmaProduct : DirectProduct {
  static DEVICE void start(f32 (&sums)[Slabs][Width / 2], const char* left, const char* right, bool accumulates) {
    wgmma_fence();
    EACH(part, Depth / 16)
      EACH(slab, Slabs) {
        Wgmma<Width>::template shared<same<T, bf16>, !LeftInK, !RightInK>(
            sums[slab], factor_descriptor<LeftInK, LineBytes>(left, slab * slab_rows, part),
            factor_descriptor<RightInK, LineBytes>(right, 0, part), accumulates || part > 0);
      }
    wgmma_commit();
  }

  // Waits until no more than `Pending` products still read their tiles.
  template <int Pending>
  static DEVICE void wait() {
    wgmma_wait<Pending>();
  }

  static DEVICE void finish(f32 (&sums)[Slabs][Width / 2]) {
    wgmma_wait<0>();
    EACH(slab, Slabs)
      EACH(i, Width / 2) wgmma_pin(sums[slab][i]);
  }
};

template <class T, bool LeftInK, bool RightInK, int Slabs, int Width>
struct MmaProduct : DirectProduct {
  // 16 rows or columns from `first` on, at 16 depths from `k` on, in the order of mma's left fragment.
  template <bool InK>
  static DEVICE void load_fragment(u32* words, const char* tile, u32 first, u32 k) {
    const u32 lane = thread_index() % 32, i = first + lane / 8 % 2 * 8, depth = k + lane / 16 * 8;
    ldmatrix_x4<!InK>(words, tile + (InK ? chunk_offset(i + lane % 8, depth / 8)
                                         : chunk_offset(i / 64 * 64 + depth + lane % 8, i % 64 / 8)));
  }

  static DEVICE void clear(f32 (&sums)[Slabs][Width / 2]) {
    EACH(slab, Slabs)
      EACH(i, Width / 2) sums[slab][i] = 0;
  }

  // The left factor's fragments times the 16 depths of the right from `k` on.
  static DEVICE void add(f32 (&sums)[Slabs][Width / 2], const u32 (&a)[Slabs][4], const char* right, u32 k) {
    u32 b[4];
    EACH(pair, Width / 16) {
      load_fragment<RightInK>(b, right, pair * 16, k);
      EACH(half, 2)
        EACH(slab, Slabs) {
          const u32 columns[] = {b[half], b[half + 2]};
          mma_m16n8k16<same<T, bf16>>(sums[slab] + 8 * pair + 4 * half, a[slab], columns);
        }
    }
  }

  static DEVICE void start(f32 (&sums)[Slabs][Width / 2], const char* left, const char* right, bool accumulates) {
    if (!accumulates) clear(sums);
#pragma unroll 1
    for (u32 k = 0; k < tile_depth; k += 16) {
      u32 a[Slabs][4];
      EACH(slab, Slabs) load_fragment<LeftInK>(a[slab], left, slab * slab_rows + thread_index() / 32 % 4 * 16, k);
      add(sums, a, right, k);
    }
  }

  template <int Pending>
  static DEVICE void wait() {}
  static DEVICE void finish(f32 (&)[Slabs][Width / 2]) {}
};

template <class Config, bool LeftInK, bool RightInK>
using HalfProduct = Conditional<Config::uses_wgmma,
                                WgmmaProduct<typename Config::T, LeftInK, RightInK, Config::slabs, Config::width,
                                             Config::depth, Config::line_bytes>,
                                MmaProduct<typename Config::T, LeftInK, RightInK, Config::slabs, Config::width>>;

}  // namespace weft::device
