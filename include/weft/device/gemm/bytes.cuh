// The products of 8-bit factors, on Hopper. Both are contiguous along k, so a line of a tile is 128 deep.
#pragma once

#include "weft/device/gemm/warpgroup.cuh"
#include "weft/device/ptx/wgmma_bytes.cuh"

namespace weft::device {

// Where a stage's tiles start. The other half of their descriptors is constant.
template <class Config>
struct ByteTiles {
  static constexpr int line = Config::line_bytes;

  u32 left, right;

  DEVICE ByteTiles(const char* left_tile, u32 first_line, const char* right_tile)
      : left(factor_descriptor<true, line>(left_tile, first_line, 0)),
        right(factor_descriptor<true, line>(right_tile, 0, 0)) {}

  // Starts to multiply the 64 lines from `row` on by the `Width` from `column` on.
  template <class A, class B, int Width>
  DEVICE void start(i32* sums, u32 row, u32 column, bool accumulates) const {
    EACH(part, Config::depth / 32) {
      ByteWgmma<Width>::template shared<A, B>(sums, descriptor_of<line>(left + (row * line + 32 * part) / 16),
                                              descriptor_of<line>(right + (column * line + 32 * part) / 16),
                                              accumulates || part > 0);
    }
  }
};

// Sums of integers are exact, so the tensor cores keep them.
template <class Config, class A, class B>
struct IntegerProduct : DirectProduct {
  using Sum = i32;
  using Sums = Sum[Config::slabs][Config::width / 2];

  static DEVICE void start(Sums& sums, const char* left, const char* right, bool accumulates) {
    const ByteTiles<Config> tiles(left, 0, right);
    wgmma_fence();
    EACH(slab, Config::slabs) tiles.template start<A, B, Config::width>(sums[slab], slab * slab_rows, 0, accumulates);
    wgmma_commit();
  }

  template <int Pending>
  static DEVICE void wait() {
    wgmma_wait<Pending>();
  }

  static DEVICE void finish(Sums& sums) {
    wgmma_wait<0>();
    EACH(slab, Config::slabs)
      EACH(i, Config::width / 2) wgmma_pin(sums[slab][i]);
  }
};

// Multiplies each stage into fresh sums, and adds those to the tile's in f32, times the stage's scales if it has any.
// That keeps the error of FP8's short sums from growing with k. The fresh sums cover `Chunk` columns of one slab at a
// time. While one consumer adds them, the tensor cores work for another. So that it is back in time, it finds the next
// stage while its last product runs.
template <class Config, class A, class B, int Chunk, class Scales>
struct PromotingProduct {
  using Sum = f32;
  using Sums = Sum[Config::slabs][Config::width / 2];
  using Staged = Scales;
  static constexpr bool is_transposed = false, promotes = true;
  // If so, the epilogue's inputs wait for the registers of the fresh sums.
  static constexpr bool fills_registers = Config::slabs * Config::width + Chunk > 256;

  // Adds `steps` stages to the sums. `await(position)` waits for one, and `scales_of(position)` has its scales.
  template <class Ring, class Await, class ScalesOf>
  static DEVICE void multiply(Sums& sums, Ring& ring, typename Ring::Position& position, u32 steps, u32 first_line,
                              const Await& await, const ScalesOf& scales_of) {
    constexpr int across = Config::width / Chunk, chunks = Config::slabs * across;
    const auto tiles_here = [&] { return ByteTiles<Config>(ring[position].left, first_line, ring[position].right); };
    if (steps == 0) return;
    await(position);
    ByteTiles<Config> tiles = tiles_here();
    typename Scales::Held scales(scales_of(position), first_line);
#pragma unroll 1
    do {
      const auto current = position;
      EACH(chunk, chunks) {
        const u32 row = chunk / across * slab_rows, column = chunk % across * Chunk;
        i32 fresh[Chunk / 2];
        wgmma_fence();
        tiles.template start<A, B, Chunk>(&fresh[0], row, column, false);
        wgmma_commit();
        const auto held = scales;
        if (chunk == chunks - 1) {
          position.advance();
          if (--steps > 0) {
            await(position);
            tiles = tiles_here();
            scales = {scales_of(position), first_line};
          }
        }
        wgmma_wait<0>();
        EACH(i, Chunk / 2) wgmma_pin(fresh[i]);
        if (chunk == chunks - 1) ring.release(current);
        f32* const own = sums[chunk / across] + column / 2;
        EACH(i, Chunk / 2) {
          const f32 factor = held.product(chunk / across, i / 2 % 2, column + i / 4 * 8);
          own[i] = fma(is_fp8<A> ? bit_cast<f32>(fresh[i]) : f32(fresh[i]), factor, own[i]);
        }
        EACH(i, Chunk / 2) wgmma_pin(own[i]);
      }
    } while (steps > 0);
  }
};

}  // namespace weft::device
