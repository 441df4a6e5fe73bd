// A 16-bit x of few rows times a block-scaled weight, grouped or not.
//
// The weight is dequantized in registers, and is the A factor of mma.m16n8k16: a fragment has 16 of the result's
// columns, and a band 8 of its rows. A sum takes its terms in any order, so a thread reads a run of 16 bytes of a
// weight's row, and meets them with the same run of x. No weight passes between threads. In a round a block's warps
// take neighbouring parts of k, so the block reads x once for each tile. They join their sums in a fixed order.
//
// A thread loads one round ahead, also into its block's next tile. The weight's bytes come by way of slots in shared
// memory that are the thread's own, since only copies to there can be awaited one by one. So each slot is refilled as
// soon as it has been read, and the stream from memory never pauses.
//
// Config:   warps, bands, sets, `fragments` of all sets together, the `rounds` of a tile, the result's `columns`, and
//           `source(at, m)`, the row of x that row m of the result takes. It is negative for zeros.
// Problem:  as for `TileScheduler`.
// X:        an operand of {m, k}, in vectors of 16 bytes.
// Weight:   see packed_weight.cuh.
// Epilogue: a functor of {m, n} that is given the sum of each set.
#pragma once

#include "weft/device/gemm/packed_weight.cuh"
#include "weft/device/gemm/scheduler.cuh"
#include "weft/device/ptx/cp_async.cuh"
#include "weft/device/ptx/mma.cuh"

namespace weft::device {

template <class Config, class Problem, class X, class Weight, class Epilogue>
class WeightOnlyGemm {
 public:
  template <class Arguments>
  static DEVICE void run(const Arguments& at) {
    DYNAMIC_SHARED(memory, sizeof(Shared));
    Shared& shared = *reinterpret_cast<Shared*>(memory);
    if constexpr (!Scheduler::groups_rows) prefetch_first_round(at);  // else the tile is not known before the wait
    await_earlier_kernels();

    Walk next;
    next.start_tile(at, block_index());
    Loaded loaded = load(at, next);
    EACH(fragment, fragments) refill(at, shared, next, fragment);
    for (bool is_first = true; next.has_tile; is_first = false) {
      const Tile tile = next.tile;
      Sums sums = {};
#pragma unroll 1
      for (u32 round = 0; round < rounds; ++round) {
        const Factors factors = prepare(loaded);
        next.k += round_depth;
        if (round == rounds - 1) next.start_tile(at, next.number + block_count());
        loaded = load(at, next);
        EACH(fragment, fragments) {
          cp_async_wait<fragments - 1>();
          const Bytes bytes[] = {shared.slots[2 * fragment][thread_index()],
                                 shared.slots[2 * fragment + 1][thread_index()]};
          refill(at, shared, next, fragment);
          multiply(sums, factors, bytes, fragment);
        }
      }
      if (!is_first) barrier();  // the last tile's sums have been read
      finish(at, shared, tile, sums);
    }
    cp_async_wait_all();
  }

 private:
  using Index = typename Config::Index;
  using Tile = GemmTile<Index>;
  using Half = typename X::T;
  using Bytes = Lanes<u32, 4>;

  static constexpr int warps = Config::warps, threads = 32 * warps, bands = Config::bands;
  static constexpr int fragments = Config::fragments, lines = 2 * fragments, set_lines = lines / Config::sets;
  static constexpr u32 height = 8 * bands, width = 8 * lines, set_width = 8 * set_lines;
  static constexpr Index columns = Config::columns;
  static constexpr int per_byte = elements_per_byte<Weight::format>;
  static constexpr u32 run_depth = 16 * per_byte, round_depth = 4 * warps * run_depth;  // four lanes share a row
  static constexpr u32 rounds = Config::rounds;

  // Where a warp's part of a round lies in one block, its sums are scaled, and not each weight.
  static constexpr bool scales_sums = Weight::format == BlockFormat::int4 && Weight::block_size % (4 * run_depth) == 0;

  using Scale = Conditional<scales_sums, f32, typename Weight::Scales::T>;
  using Decoder = PairDecoder<Weight::format, Half, Scale>;
  using Scheduler = TileScheduler<Problem, height, set_width>;
  using Sums = f32[bands][fragments][4];

  struct Shared {
    Bytes slots[lines][threads];
    f32 sums[warps][height][width + 4];
  };

  // What a thread loads into registers for one round.
  struct Loaded {
    RowScales<Weight, run_depth> scales[lines];
    typename X::Vector x[bands][run_depth / 8];
  };

  // The same, ready for use. Of each 8 elements of a run, pair i has i and i + 4.
  struct Factors {
    Decoder decoders[lines][run_depth / Weight::span];
    u32 x[bands][run_depth / 2];
  };

  // A thread's place in its block's tiles. It has every eighth row of x and of the weight.
  struct Walk {
    Scheduler scheduler;
    Tile tile = {};
    Index number, k;
    bool has_tile;
    i64 sources[bands];

    template <class Arguments>
    DEVICE void start_tile(const Arguments& at, Index tile_number) {
      number = tile_number;
      k = first_k();
      has_tile = scheduler.find(at, number, tile);
      if (!has_tile) tile.end_k = 0;
      EACH(band, bands) {
        const Index m = tile.first_m + 8 * band + thread_index() % 32 / 4;
        sources[band] = has_tile && m < tile.end_m ? Config::source(at, m) : -1;
      }
    }

    DEVICE bool has_run() const { return k < tile.end_k; }
  };

  // One of the results that a thread finishes.
  struct Cell {
    u32 row, place;
    Point<Index, 2> point;
    bool exists;

    DEVICE Cell(const Tile& tile, u32 number)
        : row(number / set_width),
          place(number % set_width),
          point{{tile.first_m + row, first_column(tile) + place}},
          exists(row < height && point[0] < tile.end_m && point[1] >= tile.first_n && point[1] < columns) {}
  };

  static DEVICE Index first_k() { return (thread_index() / 32 * 4 + thread_index() % 4) * run_depth; }

  // The last tile overlaps the one before it, so that its rows of the weight all exist and lie evenly apart.
  static DEVICE Index first_column(const Tile& tile) {
    return columns < set_width ? 0 : minimum<Index>(tile.first_n, columns - set_width);
  }

  static DEVICE Index column(const Tile& tile, int line) {
    const Index n = first_column(tile) + thread_index() % 32 / 4 + line % set_lines * 8;
    return columns < set_width ? minimum<Index>(n, columns - 1) : n;
  }

  template <class Arguments>
  static DEVICE void prefetch_first_round(const Arguments& at) {
    Tile tile;
    const Index k = first_k();
    if (!Scheduler().find(at, block_index(), tile) || k >= tile.end_k) return;
    EACH(line, lines) prefetch_scales<Weight>(at, line / set_lines, 0, column(tile, line), k);
    EACH(line, lines) prefetch(Weight::Data::address(at, line / set_lines, {0, column(tile, line), k / per_byte}));
  }

  template <class Arguments>
  static DEVICE Loaded load(const Arguments& at, const Walk& walk) {
    Loaded loaded = {};
    if (!walk.has_run()) return loaded;
    EACH(band, bands) {
      const i64 m = walk.sources[band];
      EACH(vector, run_depth / 8)
        loaded.x[band][vector] = X::load(at, {Index(m), walk.k + 8 * vector}, m >= 0 ? X::width : 0);
    }
    EACH(line, lines) loaded.scales[line].load(at, line / set_lines, walk.tile.batch, column(walk.tile, line), walk.k);
    return loaded;
  }

  template <class Arguments>
  static DEVICE void refill(const Arguments& at, Shared& shared, const Walk& walk, int fragment) {
    EACH(lower, 2) {
      const int line = 2 * fragment + lower;
      const Point<Index, 3> point = {walk.tile.batch, column(walk.tile, line), walk.k / per_byte};
      cp_async_16(&shared.slots[line][thread_index()], Weight::Data::address(at, line / set_lines, point),
                  walk.has_run() ? 16 : 0);
    }
    cp_async_commit();
  }

  // It ends before the next loads start, so that those can have the same registers, and nothing waits for them early.
  static DEVICE Factors prepare(const Loaded& loaded) {
    Factors factors;
    EACH(band, bands)
      EACH(pair, run_depth / 2) {
        const u32* const words = loaded.x[band][pair / 4].words + pair % 4 / 2;
        pin(factors.x[band][pair] = same_halves(words[0], words[2], pair % 2));
      }
    EACH(line, lines)
      EACH(block, run_depth / Weight::span) {
        Decoder& decoder = factors.decoders[line][block];
        decoder = loaded.scales[line].template decoder<Half, Scale>(block * Weight::span);
        pin(decoder.factor);
        if constexpr (has_zero_points<Weight>) pin(decoder.offsets);
      }
    return factors;
  }

  static DEVICE u32 dequantize(const Bytes& bytes, const Decoder* decoders, int pair) {
    const Decoder& decoder = decoders[2 * pair / Weight::span];
    const int eight = pair / 4, i = pair % 4;
    [[maybe_unused]] const u32 codes = bytes[eight] >> i / 2 * 8;
    if constexpr (scales_sums) {
      return i % 2 == 0 ? decoder.template int4_pair<0, 0>(codes) : decoder.template int4_pair<4, 4>(codes);
    } else if constexpr (per_byte == 2) {
      return i % 2 == 0 ? decoder.decode(codes) : decoder.template decode<4, 4>(codes);
    } else {
      return decoder.decode(permute_bytes(bytes[2 * eight], bytes[2 * eight + 1], 0x400 + i * 0x101));
    }
  }

  static DEVICE void multiply(Sums& sums, const Factors& factors, const Bytes (&bytes)[2], int fragment) {
    f32 unscaled[bands][4] = {};
    EACH(part, run_depth / 4) {
      u32 a[4];
      EACH(j, 4) a[j] = dequantize(bytes[j % 2], factors.decoders[2 * fragment + j % 2], 2 * part + j / 2);
      EACH(band, bands)
        mma_m16n8k16<same<Half, bf16>>(scales_sums ? unscaled[band] : sums[band][fragment], a,
                                       factors.x[band] + 2 * part);
    }
    if constexpr (scales_sums) {
      EACH(i, 4) {
        const f32 scale = bit_cast<f32>(factors.decoders[2 * fragment + i / 2][0].factor);
        EACH(band, bands) pin(sums[band][fragment][i] += unscaled[band][i] * scale);
      }
    }
  }

  template <class Arguments>
  static DEVICE void finish(const Arguments& at, Shared& shared, const Tile& tile, const Sums& sums) {
    u32 thread = thread_index();
    pin(thread);  // or what follows from it would take registers through all rounds
    EACH(band, bands)
      EACH(line, lines)
        EACH(i, 2) {
          shared.sums[thread / 32][band * 8 + thread % 4 * 2 + i][line * 8 + thread % 32 / 4] =
              sums[band][line / 2][line % 2 * 2 + i];
        }

    constexpr int turns = (height * set_width + threads - 1) / threads;
    decltype(Epilogue::load(at, {}, 1)) inputs[turns] = {};
    EACH(turn, turns)
      if (const Cell cell(tile, turn * threads + thread); cell.exists) inputs[turn] = Epilogue::load(at, cell.point, 1);
    barrier();
    EACH(turn, turns) {
      const Cell cell(tile, turn * threads + thread);
      if (!cell.exists) continue;
      Lanes<f32, 1> totals[Config::sets] = {};
      EACH(set, Config::sets) {
        EACH(warp, warps) totals[set][0] += shared.sums[warp][cell.row][set * set_width + cell.place];
        totals[set][0] *= pair_gain<Weight::format, Half>;
      }
      Epilogue::apply(at, cell.point, 1, inputs[turn], tuple_of(totals[0], totals[Config::sets - 1]));
    }
  }
};

}  // namespace weft::device
