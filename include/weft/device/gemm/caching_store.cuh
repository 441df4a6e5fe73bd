// A store that also puts a run of its columns into a cache.
#pragma once

#include "weft/device/gemm/cache_writes.cuh"
#include "weft/device/gemm/epilogue.cuh"

namespace weft::device {

// Write: as in cache_writes.cuh, with a functor of width 2.
template <class Config, class Write, class Store>
class CachingStore : public Store {
  using Index = typename Write::Index;

 public:
  using Store::Store;

  template <class Arguments>
  DEVICE void put(const Arguments& at, const Point<Index, 3>& corner, Index end_m, const u32* words) {
    Store::put(at, corner, end_m, words);
    if (corner[2] + Config::panel <= Write::first || corner[2] >= Write::first + Write::columns) return;
    // All loads come before the first store, which for all that the compiler knows could change them.
    const auto inputs = Write::Functor::load(at, {}, 2);
    Index rows[2], shifts[2];  // of the upper and the lower row
    int lanes[2];
    EACH(half, 2) {
      const Point<Index, 3> point = pair_in_panel(corner, half);
      lanes[half] = point[1] < end_m ? 2 : 0;
      rows[half] = Write::row(at, point);
      shifts[half] = Write::shift(at, rows[half], lanes[half]);
    }
    EACH(pair, Config::panel / 4) {
      const Index column = pair_in_panel(corner, pair)[2] - Write::first;
      const Packed<typename Write::T, 2, 4> stored = {{words[pair]}};
      Write::Functor::apply(at, {rows[pair % 2], column, shifts[pair % 2]},
                            column < Write::columns ? lanes[pair % 2] : 0, inputs,
                            tuple_of(Lanes<typename Write::T, 2>{stored[0], stored[1]}));
    }
  }
};

}  // namespace weft::device
