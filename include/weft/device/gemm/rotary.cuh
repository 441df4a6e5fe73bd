// An epilogue that turns heads of the sums by a rotary embedding, and hands them on to another.
//
// A tile holds whole heads, and a thread has the same columns of each 8. So it has both members of its pairs.
#pragma once

#include "weft/device/gemm/epilogue.cuh"

namespace weft::device {

// Rotary:
//   head, columns    the first `columns` are heads of that size
//   Cos, Sin         operands of {batch, m, column of a head} and width 2. One of half a head serves both halves
//   cos_width, sin_width
//   has_bias, Bias   an operand of {batch, m, n}, which is added first
template <class Problem, class Config, class Rotary, class Next>
class RotaryEpilogue : public Next {
  using Index = typename Problem::Index;
  using Tile = GemmTile<Index>;
  using Sums = f32[Config::width / 2];
  static constexpr int half = Rotary::head / 2;

 public:
  using Next::Next;

  template <class Arguments>
  DEVICE void finish(const Arguments& at, const Tile& tile, Sums (&sums)[Config::slabs]) {
    EACH(slab, Config::slabs) {
      const Point<Index, 3> corner = {tile.batch, tile.first_m + slab * slab_rows, tile.first_n};
      if constexpr (Rotary::has_bias) add_bias(at, corner, sums[slab]);
      if (tile.first_n < Rotary::columns) turn(at, corner, tile.end_m, sums[slab]);
    }
    Next::finish(at, tile, sums);
  }

 private:
  template <class Arguments>
  static DEVICE void add_bias(const Arguments& at, const Point<Index, 3>& corner, Sums& sums) {
    EACH(group, Config::width / 8) {
      const Point<Index, 3> point = pair_in_panel(corner, 2 * group);
      const auto bias = Rotary::Bias::load(at, point, Problem::n(at).template lanes_at<2, Config::width>(point[2]));
      EACH(i, 4) sums[4 * group + i] += to<f32>(bias[i % 2]);
    }
  }

  template <class Table, int Width, class Arguments>
  static DEVICE auto entries(const Arguments& at, const Point<Index, 3>& point, int member) {
    return Table::load(at, {point[0], point[1], point[2] + member * half % Width}, 2);
  }

  template <class Arguments>
  static DEVICE void turn(const Arguments& at, const Point<Index, 3>& corner, Index end_m, Sums& sums) {
    EACH(pair, half / 4) {
      Point<Index, 3> point = pair_in_panel<Index>({corner[0], corner[1], 0}, pair);
      point[1] = minimum(point[1], Index(end_m - 1));
      const auto cos_a = entries<typename Rotary::Cos, Rotary::cos_width>(at, point, 0);
      const auto cos_b = entries<typename Rotary::Cos, Rotary::cos_width>(at, point, 1);
      const auto sin_a = entries<typename Rotary::Sin, Rotary::sin_width>(at, point, 0);
      const auto sin_b = entries<typename Rotary::Sin, Rotary::sin_width>(at, point, 1);
      EACH(head, Config::width / Rotary::head) {
        const bool is_turned = corner[2] + head * Rotary::head < Rotary::columns;
        EACH(i, 2) {
          f32& a = sums[head * half + 2 * pair + i];
          f32& b = sums[head * half + half / 2 + 2 * pair + i];
          const f32 new_a = a * to<f32>(cos_a[i]) - b * to<f32>(sin_a[i]);
          const f32 new_b = b * to<f32>(cos_b[i]) + a * to<f32>(sin_b[i]);
          a = is_turned ? new_a : a;
          b = is_turned ? new_b : b;
        }
      }
    }
  }
};

}  // namespace weft::device
