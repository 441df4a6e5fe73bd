// Where the tiles of a product lie. In a grouped one that depends on counts which only the kernel can read.
#pragma once

#include "weft/device/kernel.cuh"

namespace weft::device {

// In a grouped product each batch is a group, which has its own part of the rows or of the sum. With
// `depths` each batch has all rows, and a sum of its own length.
enum class Grouping { none, rows, sum, depths };

// It may reach past `end_m` and the last column, and sums from `first_k` up to `end_k`.
template <class Index>
struct GemmTile {
  Index batch, first_m, end_m, first_n, first_k, end_k;
};

// Finds tiles by their numbers, which must not fall from one call to the next. Tiles go down a band of `Band` before
// they go across, so that those which run together share their factors in L2.
//
// Problem: the extents `batches`, `m`, `n` and `k`, `grouping`, and `count(at, batch)`, the size given for a group.
template <class Problem, int Height, int Width, int Band = 16>
class TileScheduler {
 public:
  using Index = typename Problem::Index;
  using Tile = GemmTile<Index>;

  static constexpr bool groups_rows = Problem::grouping == Grouping::rows;
  static constexpr Index height = Height, width = Width;

  template <class Arguments>
  static DEVICE Index across(const Arguments& at) {
    return (Problem::n(at) + width - 1) / width;
  }

  // Returns false if there is no such tile.
  template <class Arguments>
  DEVICE bool find(const Arguments& at, Index number, Tile& tile) {
    if constexpr (groups_rows) {
      for (; batch_ <= Problem::batches(at); ++batch_) {
        const Index count = group_size(at), down = (count + height - 1) / height;
        if (number - first_tile_ < down * across(at)) {
          tile = {batch_, first_row_, first_row_ + count,
                  0,      0,          batch_ < Problem::batches(at) ? Index(Problem::k(at)) : 0};
          place(tile, number - first_tile_, down, across(at));
          return true;
        }
        first_row_ += count;
        first_tile_ += down * across(at);
      }
      return false;
    } else {
      const Index down = (Problem::m(at) + height - 1) / height, each = down * across(at);
      if (number >= each * Problem::batches(at)) return false;
      tile = {
          decltype(Problem::batches(at))::largest == 1 ? 0 : number / each, 0, Problem::m(at), 0, 0, Problem::k(at)};
      if constexpr (Problem::grouping == Grouping::sum) {
        for (; batch_ < tile.batch; ++batch_) first_row_ += group_size(at);
        tile.first_k = first_row_;
        tile.end_k = first_row_ + group_size(at);
      }
      if constexpr (Problem::grouping == Grouping::depths) tile.end_k = Problem::count(at, tile.batch);
      place(tile, number - tile.batch * each, down, across(at));
      return true;
    }
  }

 private:
  // What is left after the last group is one more.
  template <class Arguments>
  DEVICE Index group_size(const Arguments& at) const {
    const Index left = (groups_rows ? Index(Problem::m(at)) : Index(Problem::k(at))) - first_row_;
    return batch_ < Problem::batches(at) ? Index(minimum<i64>(maximum<i64>(Problem::count(at, batch_), 0), left))
                                         : left;
  }

  static DEVICE void place(Tile& tile, Index number, Index down, Index across) {
    // For a constant `down`, the first case removes the division by `tall`.
    const Index top = down <= Band ? 0 : number / across / Band * Band;
    const Index rest = number - top * across, tall = minimum(Index(Band), down - top);
    tile.first_m += (top + rest % tall) * height;
    tile.first_n = rest / tall * width;
  }

  Index batch_ = 0, first_row_ = 0, first_tile_ = 0;
};

}  // namespace weft::device
