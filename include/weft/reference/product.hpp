// Matrix products in tiles that fit the cache, on all cores. Each element is summed in rising order of k.
#pragma once

#include <algorithm>
#include <functional>
#include <utility>
#include <vector>

#include "weft/reference/call.hpp"

namespace weft::detail::cpu {

/// The sizes of `matrices` products of [m, k] and [k, n].
struct ProductSizes {
  Index matrices, m, k, n;
};

/// A part of one matrix, of at most `tile_size` rows and columns.
struct Block {
  Index matrix, row, column, rows, columns;
};

inline constexpr Index tile_size = 64;

/// From a row of a tile to the next. A power of two would put a column into few sets of the cache.
inline constexpr Index tile_pitch = tile_size + 8;

/// Writes a block of a factor into a tile.
template <class T>
using Factor = std::function<void(const Block&, T* tile)>;

// nvcc warns of this pragma.
#ifdef __CUDACC__
#define WEFT_DETAIL_UNROLL
#else
#define WEFT_DETAIL_UNROLL _Pragma("GCC unroll 16")
#endif

/// Adds `depth` products to a patch of `sums` that is small enough to stay in registers.
template <int Rows, int Columns, class T>
void multiply_patch(const T* left, const T* right, Index depth, T* sums) {
  constexpr int cells = Rows * Columns;
  T patch[cells];
  WEFT_DETAIL_UNROLL
  for (int cell = 0; cell < cells; ++cell) patch[cell] = sums[cell / Columns * tile_pitch + cell % Columns];
  for (Index k = 0; k < depth; ++k) {
    WEFT_DETAIL_UNROLL
    for (int cell = 0; cell < cells; ++cell) {
      patch[cell] += left[cell / Columns * tile_pitch + k] * right[k * tile_pitch + cell % Columns];
    }
  }
  WEFT_DETAIL_UNROLL
  for (int cell = 0; cell < cells; ++cell) sums[cell / Columns * tile_pitch + cell % Columns] = patch[cell];
}

#undef WEFT_DETAIL_UNROLL

/// It may also change the sums to the right of the block.
template <class T>
void multiply_tiles(const T* left, const T* right, Index depth, const Block& block, T* sums) {
  Index row = 0;
  for (; row + 4 <= block.rows; row += 4) {
    for (Index column = 0; column < block.columns; column += 4) {
      multiply_patch<4, 4>(left + row * tile_pitch, right + column, depth, sums + row * tile_pitch + column);
    }
  }
  for (; row < block.rows; ++row) {
    for (Index column = 0; column < block.columns; column += 16) {
      multiply_patch<1, 16>(left + row * tile_pitch, right + column, depth, sums + row * tile_pitch + column);
    }
  }
}

/// The products, as [matrices, m, n].
template <class T>
std::vector<T> multiply(ProductSizes size, const Factor<T>& left, const Factor<T>& right) {
  const Index across = ceil_div(size.n, tile_size);
  const Index tiles = ceil_div(size.m, tile_size) * across;
  const auto part = [](Index first, Index whole) { return std::min(tile_size, whole - first); };
  std::vector<T> products(size.matrices * size.m * size.n);
  for_each_task(size.matrices * tiles, part(0, size.m + 4) * size.k * part(0, size.n), [&](Index task) {
    const Index row = task % tiles / across * tile_size;
    const Index column = task % across * tile_size;
    const Block block{task / tiles, row, column, part(row, size.m), part(column, size.n)};
    std::vector<T> lefts(block.rows * tile_pitch);
    std::vector<T> rights(part(0, size.k) * tile_pitch);
    std::vector<T> sums(block.rows * tile_pitch);
    for (Index k = 0; k < size.k; k += tile_size) {
      interruption_point();
      left({block.matrix, row, k, block.rows, part(k, size.k)}, lefts.data());
      right({block.matrix, k, column, part(k, size.k), block.columns}, rights.data());
      multiply_tiles(lefts.data(), rights.data(), part(k, size.k), block, sums.data());
    }
    for (Index i = 0; i < block.rows; ++i) {
      std::copy_n(&sums[i * tile_pitch], block.columns, &products[(block.matrix * size.m + row + i) * size.n + column]);
    }
  });
  return products;
}

/// The matrices in the last two axes of `stored`, which begin at `starts`. It is read in the order of its memory.
template <class T>
Factor<T> stored_factor(Stored stored, Integers starts) {
  return [stored = std::move(stored), starts = std::move(starts)](const Block& block, T* tile) {
    const Index down = stored.strides.end()[-2];
    const Index along = stored.strides.back();
    const Index first = starts[block.matrix] + block.row * down + block.column * along;
    if (block.columns == 1 || (block.rows > 1 && down < along)) {
      for (Index j = 0; j < block.columns; ++j) stored.read(first + j * along, down, block.rows, tile + j, tile_pitch);
    } else {
      for (Index i = 0; i < block.rows; ++i) stored.read(first + i * down, along, block.columns, tile + i * tile_pitch);
    }
  };
}

}  // namespace weft::detail::cpu
