// A product of any type and layout, without tensor cores. Each of a block's 16 x 16 threads keeps `rows` x `columns`
// sums. It fetches the next 16 terms into registers while it multiplies those in shared memory. `splits` blocks share a
// tile's k, and their sums are added in a fixed order.
#pragma once

#include "weft/device/gemm/scheduler.cuh"

namespace weft::device {

// Config:  the counts above, and `along_m`: whether neighbouring threads store neighbouring rows.
// Problem: as for `TileScheduler`. Factors and Epilogue: as for `direct_gemm`, with `left_in_k` and `right_in_k`.
template <class Config, class Problem, class Factors, class Epilogue>
class TiledProduct {
  using Index = typename Problem::Index;
  using T = typename Factors::T;
  using Tile = GemmTile<Index>;
  static constexpr int side = 16, depth = side, threads = side * side;
  static constexpr int rows = Config::rows, columns = Config::columns, cells = rows * columns;
  static constexpr Index splits = Config::splits;
  using Scheduler = TileScheduler<Problem, side * rows, side * columns>;

  // A thread's elements of one factor for one k. They are of lines 16 apart, and lie together in shared memory.
  template <int Count>
  struct Fragment {
    static constexpr int width = Count % 4 == 0 ? 4 : Count % 2 == 0 ? 2 : 1, vectors = Count / width;
    using Stage = Lanes<T, width>[depth][vectors * side + 1];  // padded, so that stores along k meet in no bank

    Lanes<T, width> parts[vectors];

    DEVICE T& operator[](int i) { return parts[i / width][i % width]; }
    DEVICE void read(const Stage& stage, u32 k, u32 line) {
      EACH(v, vectors) parts[v] = stage[k][v * side + line];
    }

    DEVICE void write(Stage& stage, u32 k, u32 line, bool exists) const {
      EACH(v, vectors) stage[k][v * side + line] = exists ? parts[v] : Lanes<T, width>{};
    }
  };

  struct Place {
    u32 first, second;
  };

  // A thread's coordinates in the block. Neighbours differ in the first, or else in the second.
  static DEVICE Place place(bool along_first) {
    const u32 fast = thread_index() % side, slow = thread_index() / side;
    return {along_first ? fast : slow, along_first ? slow : fast};
  }

 public:
  // With several splits it leaves their sums in the workspace.
  template <class Arguments>
  static DEVICE void multiply(const Arguments& at) {
    SHARED typename Fragment<rows>::Stage lefts[2];
    SHARED typename Fragment<columns>::Stage rights[2];
    await_earlier_kernels();
    Tile tile;
    if (!Scheduler().find(at, block_index() / splits, tile)) return;
    const Index share = (tile.end_k - tile.first_k + splits * depth - 1) / (splits * depth) * depth;
    const Index first_k = tile.first_k + block_index() % splits * share;
    const Index end_k = minimum(Index(first_k + share), tile.end_k);

    const auto [left_k, left_line] = place(Factors::left_in_k);
    const auto [right_k, right_line] = place(Factors::right_in_k);
    const auto [row, column] = place(Config::along_m);
    Fragment<rows> next_left;
    Fragment<columns> next_right;
    T sums[rows][columns] = {};
    if (first_k < end_k) fetch(at, tile, first_k, next_left, next_right);
    u32 stage = 0;
    for (Index k = first_k; k < end_k; k += depth, stage ^= 1) {
      next_left.write(lefts[stage], left_k, left_line, k + left_k < end_k);
      next_right.write(rights[stage], right_k, right_line, k + right_k < end_k);
      barrier();
      fetch(at, tile, k + depth, next_left, next_right);
      EACH(term, depth) {
        Fragment<rows> left;
        Fragment<columns> right;
        left.read(lefts[stage], term, row);
        right.read(rights[stage], term, column);
        EACH(i, rows)
          EACH(j, columns) sums[i][j] = Factors::multiply_add(left[i], right[j], sums[i][j]);
      }
    }
    EACH(i, rows)
      EACH(j, columns) {
        if constexpr (splits > 1) {
          partial_sum(at, block_index(), i * columns + j) = sums[i][j];
        } else {
          store(at, tile, i, j, sums[i][j]);
        }
      }
  }

  // The second launch. A block adds up the splits of one of each thread's sums.
  template <class Arguments>
  static DEVICE void join(const Arguments& at) {
    const Index number = block_index() / cells;
    const int cell = int(block_index() % cells);
    await_earlier_kernels();
    Tile tile;
    if (!Scheduler().find(at, number, tile)) return;
    T sum = {};
#pragma unroll 16
    for (Index split = 0; split < splits; ++split) sum += partial_sum(at, number * splits + split, cell);
    store(at, tile, cell / columns, cell % columns, sum);
  }

 private:
  // Past an end it reads the last line or term again. Such lines are not stored, and such terms are written as zeros.
  template <class Arguments>
  static DEVICE void fetch(const Arguments& at, const Tile& tile, Index k, Fragment<rows>& left,
                           Fragment<columns>& right) {
    const auto within = [](Index index, Index end) { return minimum(index, Index(end - 1)); };
    const auto [left_k, left_line] = place(Factors::left_in_k);
    const auto [right_k, right_line] = place(Factors::right_in_k);
    EACH(i, rows) {
      const Index m = within(tile.first_m + i * side + left_line, tile.end_m);
      left[i] = Factors::left(at, tile.batch, m, within(k + left_k, tile.end_k));
    }
    EACH(j, columns) {
      const Index n = within(tile.first_n + j * side + right_line, Problem::n(at));
      right[j] = Factors::right(at, tile.batch, n, within(k + right_k, tile.end_k));
    }
  }

  template <class Arguments>
  static DEVICE T& partial_sum(const Arguments& at, Index block, int cell) {
    return reinterpret_cast<T*>(at.workspace)[(block * cells + cell) * threads + thread_index()];
  }

  template <class Arguments>
  static DEVICE void store(const Arguments& at, const Tile& tile, int i, int j, T sum) {
    const auto [row, column] = place(Config::along_m);
    const Point<Index, 3> point = {tile.batch, tile.first_m + i * side + row, tile.first_n + j * side + column};
    if (point[1] < tile.end_m && point[2] < Problem::n(at))
      evaluate<Epilogue>(at, point, 1, tuple_of(Lanes<T, 1>{sum}));
  }
};

}  // namespace weft::device
