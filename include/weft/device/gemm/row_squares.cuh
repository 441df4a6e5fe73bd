// A store that also adds up the squares of what it stores, for a norm that follows.
#pragma once

#include "weft/device/gemm/epilogue.cuh"

namespace weft::device {

// Squares: T, the type of the stored output; `run`; and `address(at, batch, m, index)` of the sum of a row's run of
// columns with that index.
template <class Problem, class Config, class Squares, class Store>
class RowSquaresStore : public Store {
  using Index = typename Problem::Index;
  static constexpr int runs = Config::panel / Squares::run, pairs = Squares::run / 4;

 public:
  using Store::Store;

  template <class Arguments>
  DEVICE void put(const Arguments& at, const Point<Index, 3>& corner, Index end_m, const u32* words) {
    Store::put(at, corner, end_m, words);
    EACH(run, runs) {
      Lanes<f32, 2> totals = {};  // of the upper and the lower row
      EACH(pair, pairs) {
        const Packed<typename Squares::T, 2, 4> stored = {{words[run * pairs + pair]}};
        EACH(i, 2) totals[pair % 2] += to<f32>(stored[i]) * to<f32>(stored[i]);
      }
      all_reduce<4, 1, add>(totals, nullptr);
      const u32 member = thread_index() % 4;  // the first two take a row each
      const Index m = pair_in_panel(corner, 0)[1] + member * 8, n = corner[2] + run * Squares::run;
      if (member < 2 && m < end_m && n < Problem::n(at)) {
        *Squares::address(at, corner[0], m, n / Squares::run) = member == 0 ? totals[0] : totals[1];
      }
    }
  }

 private:
  static DEVICE f32 add(f32 a, f32 b) { return a + b; }
};

}  // namespace weft::device
