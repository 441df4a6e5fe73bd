// A product of any type and layout, without tensor cores. A block of 16 x 16 threads makes a 64 x 64 tile.
#pragma once

#include "weft/device/gemm/scheduler.cuh"

namespace weft::device {

// Problem: as for `TileScheduler`. Factors and Epilogue: as for `direct_gemm`, with `left_in_k` and `right_in_k`.
template <class Problem, class Factors, class Epilogue, class Arguments>
DEVICE void tiled_gemm(const Arguments& at) {
  using Index = typename Problem::Index;
  using T = typename Factors::T;
  constexpr int side = 16, cells = 4, size = side * cells, depth = 16, threads = side * side;
  SHARED T lefts[depth][size + 1], rights[depth][size + 1];
  await_earlier_kernels();
  GemmTile<Index> tile;
  if (!TileScheduler<Problem, size, size>().find(at, block_index(), tile)) return;

  const u32 thread = thread_index(), row = thread / side, column = thread % side;
  T sums[cells][cells] = {};
  for (Index first_k = tile.first_k; first_k < tile.end_k; first_k += depth) {
    EACH(slot, depth * size / threads) {
      const u32 index = slot * threads + thread;
      const u32 i = Factors::left_in_k ? index / depth : index % size,
                left_k = Factors::left_in_k ? index % depth : index / size;
      const u32 j = Factors::right_in_k ? index / depth : index % size,
                right_k = Factors::right_in_k ? index % depth : index / size;
      const Index m = tile.first_m + i, n = tile.first_n + j;
      const bool has_left = m < tile.end_m && first_k + left_k < tile.end_k;
      const bool has_right = n < Problem::n(at) && first_k + right_k < tile.end_k;
      lefts[left_k][i] = has_left ? Factors::left(at, tile.batch, m, first_k + left_k) : 0;
      rights[right_k][j] = has_right ? Factors::right(at, tile.batch, n, first_k + right_k) : 0;
    }
    barrier();
    EACH(k, depth)
      EACH(i, cells)
        EACH(j, cells) {
          sums[i][j] = Factors::multiply_add(lefts[k][i * side + row], rights[k][j * side + column], sums[i][j]);
        }
    barrier();
  }
  EACH(i, cells)
    EACH(j, cells) {
      const Point<Index, 3> point = {tile.batch, tile.first_m + i * side + row, tile.first_n + j * side + column};
      if (point[1] >= tile.end_m || point[2] >= Problem::n(at)) continue;
      Epilogue::apply(at, point, 1, Epilogue::load(at, point, 1), tuple_of(Lanes<T, 1>{sums[i][j]}));
    }
}

}  // namespace weft::device
