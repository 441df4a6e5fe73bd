// A 16-bit x of few rows times a block-scaled weight, grouped or not.
//
// The weight goes from global memory to registers, is dequantized there, and is the A factor of mma.m16n8k16: a
// fragment has 16 of the result's columns, and a band 8 of its rows. A sum takes its terms in any order, so a thread
// reads a run of 16 bytes of a weight's row, and meets them with the same run of x. No weight passes between threads.
// A block's warps take turns along k, and join their sums in a fixed order.
//
// Config:   blocks, warps, bands, fragments, format, block_size, and `depth`, the steps that a thread has in flight.
// Problem:  as for `TileScheduler`.
// X:        an operand of {m, k}, in vectors of 16 bytes.
// Data:     the weight's elements: an operand of {batch, n, byte}, in vectors of 16 bytes.
// Scales:   an operand of {batch, n, block}.
// Epilogue: a functor of {m, n} that is given the sum.
#pragma once

#include "weft/device/block_scale/formats.cuh"
#include "weft/device/gemm/scheduler.cuh"
#include "weft/device/ptx/mma.cuh"

namespace weft::device {

// A thread's part of both factors for one step along k.
template <class Config, class Problem, class X, class Data, class Scales>
class WeightOnlyStage {
 public:
  using Index = typename Config::Index;
  using Tile = GemmTile<Index>;

  static constexpr int bands = Config::bands, fragments = Config::fragments;
  static constexpr int per_byte = elements_per_byte<Config::format>;
  static constexpr int run = 16 * per_byte, runs = 4;  // four neighbouring lanes share a row
  static constexpr int scales_in_run = run > Config::block_size ? run / Config::block_size : 1;

  static DEVICE bool exists(const Tile& tile, Index step) { return step * runs * run < tile.end_k; }

  template <class Arguments>
  static DEVICE void prefetch_weight(const Arguments& at, const Tile& tile, Index step) {
    const Index k = own_k(step);
    EACH(line, 2 * fragments) {
      if (k < Problem::k(at)) {
        prefetch(Data::address(at, {0, own_line(tile.first_n, line, Problem::n(at)), k / per_byte}));
      }
    }
  }

  template <class Arguments>
  DEVICE void load(const Arguments& at, const Tile& tile, Index step) {
    if (!exists(tile, step)) return;
    const Index k = own_k(step);
    if (Problem::k(at) % (runs * run) != 0 && k >= Problem::k(at)) {
      *this = {};
      return;
    }
    EACH(line, 2 * fragments) {
      const Index n = own_line(tile.first_n, line, Problem::n(at));
      bytes_[line] = Data::load(at, {tile.batch, n, k / per_byte}, Data::width);
      EACH(each, scales_in_run) {
        scales_[line][each] = *Scales::address(at, {tile.batch, n, k / Config::block_size + each});
      }
    }
    EACH(band, bands) {
      const Index m = own_line(tile.first_m, band, tile.end_m);
      EACH(vector, run / 8) x_[band][vector] = X::load(at, {m, k + 8 * vector}, X::width);
    }
  }

  // Each mma takes the pairs (i, i + 4) and (i + 1, i + 5) from each thread's run.
  DEVICE void multiply(f32 (&sums)[bands][fragments][4]) const {
    using Half = typename X::T;
    EACH(part, run / 4) {
      const int vector = part / 2, word = part % 2, i = 8 * vector + 2 * word;
      u32 b[bands][2];
      EACH(band, bands) {
        const u32* const words = x_[band][vector].words;
        EACH(j, 2) b[band][j] = same_halves(words[word], words[word + 2], j);
      }
      EACH(fragment, fragments) {
        u32 a[4];
        EACH(j, 4) {
          const int line = 2 * fragment + j % 2;
          a[j] = dequantize_pair<Config::format, Half>(bytes_[line], i + j / 2, scales_[line][i * scales_in_run / run]);
        }
        EACH(band, bands) mma_m16n8k16<same<Half, bf16>>(sums[band][fragment], a, b[band]);
      }
    }
  }

 private:
  static DEVICE Index own_k(Index step) { return (step * runs + thread_index() % runs) * run; }

  // A thread has every eighth row or column. Past the end it repeats the last, whose sums are dropped.
  static DEVICE Index own_line(Index first, int line, Index end) {
    return minimum<Index>(first + line * 8 + thread_index() % 32 / runs, end - 1);
  }

  typename Data::Vector bytes_[2 * fragments];
  typename Scales::T scales_[2 * fragments][scales_in_run];
  typename X::Vector x_[bands][run / 8];
};

template <class Config, class Problem, class X, class Data, class Scales, class Epilogue, class Arguments>
DEVICE void weight_only_gemm(const Arguments& at) {
  using Index = typename Config::Index;
  using Stage = WeightOnlyStage<Config, Problem, X, Data, Scales>;
  constexpr int warps = Config::warps, bands = Config::bands, fragments = Config::fragments, depth = Config::depth;
  constexpr u32 height = 8 * bands, width = 16 * fragments;
  using Scheduler = TileScheduler<Problem, height, width>;
  const u32 thread = thread_index();

  // Where a group's tiles lie is not known before the wait.
  if (GemmTile<Index> first; !Scheduler::groups_rows && Scheduler().find(at, block_index(), first)) {
    EACH(slot, depth) Stage::prefetch_weight(at, first, slot * warps + thread / 32);
  }
  await_earlier_kernels();

  SHARED f32 by_warp[warps][height][width + 4];
  const u32 warp = shuffle_uniform(thread / 32);
  Scheduler scheduler;
  GemmTile<Index> tile;
  for (Index number = block_index(); scheduler.find(at, number, tile); number += Config::blocks) {
    Stage stages[depth];
    f32 sums[bands][fragments][4] = {};
    EACH(slot, depth) stages[slot].load(at, tile, slot * warps + warp);
#pragma unroll 1
    for (Index first = warp; Stage::exists(tile, first); first += depth * warps) {
      EACH(slot, depth) {
        const Index step = first + slot * warps;
        if (Stage::exists(tile, step)) stages[slot].multiply(sums);
        stages[slot].load(at, tile, step + depth * warps);
      }
    }

    if (number != block_index()) barrier();  // the last tile's sums have been read
    EACH(band, bands) {
      EACH(fragment, fragments) {
        EACH(i, 4) {
          const u32 row = band * 8 + thread % 4 * 2 + i % 2, column = fragment * 16 + i / 2 * 8 + thread % 32 / 4;
          by_warp[warp][row][column] = sums[band][fragment][i];
        }
      }
    }
    barrier();
#pragma unroll 1
    for (u32 cell = thread; cell < height * width; cell += 32 * warps) {
      const Point<Index, 2> point = {tile.first_m + cell / width, tile.first_n + cell % width};
      if (point[0] >= tile.end_m || point[1] >= Problem::n(at)) continue;
      Lanes<f32, 1> total = {};
      EACH(each, warps) total[0] += by_warp[each][cell / width][cell % width];
      Epilogue::apply(at, point, 1, Epilogue::load(at, point, 1), tuple_of(total));
    }
  }
}

}  // namespace weft::device
