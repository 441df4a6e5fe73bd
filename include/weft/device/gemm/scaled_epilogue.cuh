// An epilogue that turns the sums of 8-bit factors into those of their real values, and hands them on to another.
//
// With zero points p and q, the sum of (a - p)(b - q) is that of ab, less p times that of b, less q times that of a -
// p.
#pragma once

#include "weft/device/gemm/epilogue.cuh"

namespace weft::device {

// Left and Right:
//   scale(at, set, batch, i, k), varies_in_k     i is a column, or a row as `source(at, m)` gives it
//   zero_point(at, set, batch, i, 0)             0 if there is none
//   total(at, set, batch, i, 0)                  the sum of that row or column, or 0 if the other has no zero point
template <class Problem, class Config, class Left, class Right, class Next>
class ScaledEpilogue : public Next {
  using Index = typename Problem::Index;
  using Tile = GemmTile<Index>;
  static constexpr int set_width = Config::width / Config::sets;

 public:
  using Next::Next;

  template <class Arguments, class Sum>
  DEVICE void finish(const Arguments& at, const Tile& tile, const Sum (&sums)[Config::slabs][Config::width / 2]) {
    // The rows after the last group have no weight, and give zeros whatever their scales are.
    const bool has_weight = Problem::grouping == Grouping::none || tile.batch < Problem::batches(at);
    const Index batch = has_weight ? tile.batch : 0;
    Terms rows[Config::slabs][2] = {};
    EACH(slab, Config::slabs)
      EACH(lower, 2) {
        const Index m = pair_in_panel<Index>({0, tile.first_m + slab * slab_rows, 0}, lower)[1];
        const i64 source = has_weight && m < tile.end_m ? Left::source(at, m) : -1;
        Terms& row = rows[slab][lower];
        if (source >= 0) row = terms_of<Left>(at, 0, batch, Index(source));
        row.total -= u32(Problem::k(at)) * row.zero_point;
      }

    f32 reals[Config::slabs][Config::width / 2];
    EACH(group, Config::width / 8) {
      const Index first = first_column(at, tile.first_n, group * 8 % set_width) + thread_index() % 4 * 2;
      EACH(member, 2) {
        const Index n = Config::has_whole_panels ? first + member : minimum(Index(first + member), last_column(at));
        const Terms column = terms_of<Right>(at, group * 8 / set_width, batch, n);
        EACH(slab, Config::slabs)
          EACH(lower, 2) {
            const int i = 4 * group + 2 * lower + member;
            reals[slab][i] = real(sums[slab][i], rows[slab][lower], column, has_weight);
          }
      }
    }
    Next::finish(at, tile, reals);
  }

 private:
  // Integers are unsigned, so that they wrap.
  struct Terms {
    f32 scale;
    u32 zero_point, total;
  };

  template <class Factor, class Arguments>
  static DEVICE Terms terms_of(const Arguments& at, int set, Index batch, Index i) {
    return {Factor::varies_in_k ? 1 : Factor::scale(at, set, batch, i, 0),
            u32(Factor::zero_point(at, set, batch, i, 0)), u32(Factor::total(at, set, batch, i, 0))};
  }

  template <class Arguments>
  static DEVICE Index last_column(const Arguments& at) {
    return Problem::n(at) - 1;
  }

  // Whole panels past the end read the last one, so that the loads of a panel differ only in a constant.
  template <class Arguments>
  static DEVICE Index first_column(const Arguments& at, Index first_n, int offset) {
    if (!Config::has_whole_panels) return first_n + offset;
    const int within = offset % Config::panel;
    return minimum(Index(first_n + offset - within), Index(Problem::n(at) - Config::panel)) + within;
  }

  template <class Sum>
  static DEVICE f32 real(Sum sum, const Terms& row, const Terms& column, bool has_weight) {
    if constexpr (same<Sum, i32>) sum = i32(u32(sum) - row.zero_point * column.total - column.zero_point * row.total);
    return f32(sum) * row.scale * (has_weight ? column.scale : 0);
  }
};

}  // namespace weft::device
