// Where the tiles of a product lie. In a grouped one that depends on counts which only the kernel can read.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>

#include "weft/engines/jit/families/product.hpp"

namespace weft::detail::jit {

inline constexpr std::string_view tile_walk_source = R"cuda(

// It may reach past `end_m` and `size_n`, and sums from `first_k` up to `end_k`.
struct Tile { Index batch, first_m, end_m, first_n, first_k, end_k; };

// Finds tiles by their numbers, which must not fall from one call to the next.
struct TileWalk {
  static constexpr bool groups_m = $groups_m, groups_k = $groups_k;
  static constexpr Index batches = $batches, height = $height, width = $width, across = (size_n + width - 1) / width;

  Index batch = 0, first_row = 0, first_tile = 0;

  // What is left after the last group is one more.
  DEVICE Index rows(const Arguments& at) const {
    const Index left = (groups_m ? size_m : size_k) - first_row;
    return batch < batches ? Index(minimum<i64>(maximum<i64>($count, 0), left)) : left;
  }

  // Tiles go down a band before they go across, so that those which run together share their factors.
  DEVICE void place(Tile& tile, Index number, Index down) const {
    constexpr Index band = 16;
    const Index top = number / across / band * band, rest = number - top * across, tall = minimum(Index(band), down - top);
    tile.first_m += (top + rest % tall) * height;
    tile.first_n = rest / tall * width;
  }

  // Returns false if there is no such tile.
  DEVICE bool find(const Arguments& at, Index number, Tile& tile) {
    if constexpr (groups_m) {
      for (; batch <= batches; ++batch) {
        const Index count = rows(at), down = (count + height - 1) / height;
        if (number - first_tile < down * across) {
          tile = {batch, first_row, first_row + count, 0, 0, batch < batches ? size_k : 0};
          place(tile, number - first_tile, down);
          return true;
        }
        first_row += count;
        first_tile += down * across;
      }
      return false;
    } else {
      constexpr Index down = (size_m + height - 1) / height;
      tile = {number / (down * across), 0, size_m, 0, 0, size_k};
      if (tile.batch >= batches) return false;
      if constexpr (groups_k) {
        for (; batch < tile.batch; ++batch) first_row += rows(at);
        tile.first_k = first_row;
        tile.end_k = first_row + rows(at);
      }
      place(tile, number % (down * across), down);
      return true;
    }
  }
};
)cuda";

/// The definition of `TileWalk`, which needs `size_m`, `size_n` and `size_k`.
inline std::string tile_walk(const Product& product, int height, int width) {
  return fill(tile_walk_source, {{"groups_m", product.grouping == Product::groups_m},
                                 {"groups_k", product.grouping == Product::groups_k},
                                 {"batches", product.batches},
                                 {"height", height},
                                 {"width", width},
                                 {"count", product.count}});
}

/// How many tiles there are at most, whatever the counts. Each group may end in a part of one.
inline std::int64_t most_tiles(const Product& product, int height, int width) {
  const std::int64_t down = ceil_div(product.m, height);
  return ceil_div(product.n, width) *
         (product.grouping == Product::groups_m ? std::min(down + product.batches, product.m) : down * product.batches);
}

}  // namespace weft::detail::jit
