// A 16-bit x of few rows times a block-scaled weight, grouped or not.
//
// The weight goes from global memory to registers, is dequantized there, and is the A factor of mma.m16n8k16: a
// fragment has 16 of the result's columns, and a band 8 of its rows. A sum takes its terms in any order, so a thread
// reads a run of 16 bytes of a weight's row, and meets them with the same run of x. No weight passes between threads.
// A block's warps take turns along k, and join their sums in a fixed order.
//
// Config:   warps, bands, sets, `fragments` of all sets together, `depth`, the steps that a thread has in flight, and
//           `source(at, m)`, the row of x that row m of the result takes. It is negative for zeros.
// Problem:  as for `TileScheduler`.
// X:        an operand of {m, k}, in vectors of 16 bytes.
// Weight:   see packed_weight.cuh.
// Epilogue: a functor of {m, n} that is given the sum of each set.
#pragma once

#include "weft/device/gemm/packed_weight.cuh"
#include "weft/device/gemm/scheduler.cuh"
#include "weft/device/ptx/mma.cuh"

namespace weft::device {

// A thread's part of both factors for one step along k.
template <class Config, class Problem, class X, class Weight>
class WeightOnlyStage {
 public:
  using Index = typename Config::Index;
  using Tile = GemmTile<Index>;

  static constexpr int bands = Config::bands, fragments = Config::fragments;
  static constexpr int set_lines = 2 * fragments / Config::sets;
  static constexpr int per_byte = elements_per_byte<Weight::format>;
  static constexpr int run = 16 * per_byte, runs = 4;  // four neighbouring lanes share a row

  // A thread's rows of x.
  struct Rows {
    i64 sources[bands];

    template <class Arguments>
    DEVICE Rows(const Arguments& at, const Tile& tile) {
      EACH(band, bands) sources[band] = Config::source(at, own_line(tile.first_m, band, tile.end_m));
    }
  };

  static DEVICE bool exists(const Tile& tile, Index step) { return step * runs * run < tile.end_k; }

  template <class Arguments>
  static DEVICE void prefetch_weight(const Arguments& at, const Tile& tile, Index step) {
    const Index k = own_k(step);
    EACH(line, 2 * fragments) {
      const Index n = own_line(tile.first_n, line % set_lines, Problem::n(at));
      if (k < Problem::k(at)) prefetch(Weight::Data::address(at, line / set_lines, {0, n, k / per_byte}));
    }
  }

  template <class Arguments>
  DEVICE void load(const Arguments& at, const Tile& tile, const Rows& rows, Index step) {
    if (!exists(tile, step)) return;
    const Index k = own_k(step);
    if (Problem::k(at) % (runs * run) != 0 && k >= Problem::k(at)) {
      *this = {};
      return;
    }
    EACH(line, 2 * fragments) {
      const Index n = own_line(tile.first_n, line % set_lines, Problem::n(at));
      bytes_[line] = Weight::Data::load(at, line / set_lines, {tile.batch, n, k / per_byte}, Weight::Data::width);
      scales_[line].load(at, line / set_lines, tile.batch, n, k);
    }
    EACH(band, bands) {
      const i64 m = rows.sources[band];
      EACH(vector, run / 8) x_[band][vector] = X::load(at, {Index(m), k + 8 * vector}, m >= 0 ? X::width : 0);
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
          a[j] = scales_[line].template dequantize<Half>(codes(bytes_[line].words, i + j / 2), i);
        }
        EACH(band, bands) mma_m16n8k16<same<Half, bf16>>(sums[band][fragment], a, b[band]);
      }
    }
  }

 private:
  static DEVICE Index own_k(Index step) { return (step * runs + thread_index() % runs) * run; }

  // The elements i and i + 4, at the bits 0 and 16.
  static DEVICE u32 codes(const u32* words, int i) {
    if constexpr (per_byte == 2) return words[i / 8] >> i % 8 * 4;
    return permute_bytes(words[i / 4], words[i / 4 + 1], 0x400 + 0x101 * (i % 4));
  }

  // A thread has every eighth row or column. Past the end it repeats the last, whose sums are dropped.
  static DEVICE Index own_line(Index first, int line, Index end) {
    return minimum<Index>(first + line * 8 + thread_index() % 32 / runs, end - 1);
  }

  typename Weight::Data::Vector bytes_[2 * fragments];
  RowScales<Weight, run> scales_[2 * fragments];
  typename X::Vector x_[bands][run / 8];
};

template <class Config, class Problem, class X, class Weight, class Epilogue, class Arguments>
DEVICE void weight_only_gemm(const Arguments& at) {
  using Index = typename Config::Index;
  using Stage = WeightOnlyStage<Config, Problem, X, Weight>;
  constexpr int warps = Config::warps, bands = Config::bands, fragments = Config::fragments, depth = Config::depth;
  constexpr u32 height = 8 * bands, width = 16 * fragments, set_width = width / Config::sets;
  using Scheduler = TileScheduler<Problem, height, set_width>;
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
  for (Index number = block_index(); scheduler.find(at, number, tile); number += block_count()) {
    const typename Stage::Rows rows(at, tile);
    Stage stages[depth];
    f32 sums[bands][fragments][4] = {};
    EACH(slot, depth) stages[slot].load(at, tile, rows, slot * warps + warp);
#pragma unroll 1
    for (Index first = warp; Stage::exists(tile, first); first += depth * warps) {
      EACH(slot, depth) {
        const Index step = first + slot * warps;
        if (Stage::exists(tile, step)) stages[slot].multiply(sums);
        stages[slot].load(at, tile, rows, step + depth * warps);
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
    for (u32 cell = thread; cell < height * set_width; cell += 32 * warps) {
      const u32 row = cell / set_width, column = cell % set_width;
      const Point<Index, 2> point = {tile.first_m + row, tile.first_n + column};
      if (point[0] >= tile.end_m || point[1] >= Problem::n(at)) continue;
      Lanes<f32, 1> totals[Config::sets] = {};
      EACH(set, Config::sets) {
        EACH(each, warps) totals[set][0] += by_warp[each][row][set * set_width + column];
        totals[set][0] *= pair_gain<Weight::format, typename X::T>;
      }
      evaluate<Epilogue>(at, point, 1, tuple_of(totals[0], totals[Config::sets - 1]));
    }
  }
}

}  // namespace weft::device
