// Scales that change along k. The three producer warps that start no TMA copy read them as they lie, one step ahead,
// and put each stage's beside it.
#pragma once

#include "weft/device/gemm/scheduler.cuh"
#include "weft/device/gemm/warpgroup.cuh"
#include "weft/device/ptx/mbarrier.cuh"

namespace weft::device {

// Left and Right: see scaled_epilogue.cuh, which applies the scales of a factor unless it `varies_in_k`.
// Each `Grain` columns of a tile have one scale.
template <class Problem, class Config, class Left, class Right, int Grain>
class StageScales {
  using Index = typename Problem::Index;
  static constexpr int slabs = (Config::height + slab_rows - 1) / slab_rows, rows = slabs * slab_rows;
  static constexpr int set_width = Config::width / Config::sets, grains = Config::width / Grain;
  static constexpr Index absent = ~Index(0);

 public:
  static constexpr int count = rows + grains, warps = 3;

  // Those of one stage that a consumer's thread needs.
  class Held {
   public:
    DEVICE Held(const f32* staged, u32 first_line) {
      const u32 row = first_line + thread_index() / 32 % 4 * 16 + thread_index() % 32 / 4;
      EACH(slab, Config::slabs)
        EACH(lower, 2) left_[slab][lower] = Left::varies_in_k ? staged[row + slab * slab_rows + 8 * lower] : 1;
      EACH(grain, grains) right_[grain] = Right::varies_in_k ? staged[rows + grain] : 1;
    }

    DEVICE f32 product(int slab, int lower, int column) const { return left_[slab][lower] * right_[column / Grain]; }

   private:
    f32 left_[Config::slabs][2], right_[grains];
  };

  template <class Arguments>
  DEVICE StageScales(const Arguments& at, const GemmTile<Index>& tile) : batch_(tile.batch), end_k_(tile.end_k) {
    EACH(slab, slabs) {
      const Index m = tile.first_m + slab * slab_rows + place();
      places_[slab] = takes_rows() && m < tile.end_m ? Index(Left::source(at, m)) : absent;
    }
    const Index n = tile.first_n + place() * Grain % set_width;
    if (takes_columns() && n < Problem::n(at)) places_[0] = n;
    fetch(at, tile.first_k);
  }

  // All producer warps call it.
  template <class Arguments>
  DEVICE void load(const Arguments& at, f32* staged, Index k, u64* full) {
    if (warp() == 0) return;
    if (takes_rows())
      EACH(slab, slabs) staged[slab * slab_rows + place()] = values_[slab];
    if (takes_columns()) staged[rows + place()] = values_[0];
    mbarrier_arrive_as_warp(full);
    fetch(at, k + line_bytes);
  }

 private:
  static DEVICE u32 warp() { return thread_index() / 32 % 4; }
  static DEVICE u32 place() { return thread_index() % (warp() == 1 ? 32 : 64); }
  static DEVICE bool takes_rows() { return Left::varies_in_k && warp() >= 2; }
  static DEVICE bool takes_columns() { return Right::varies_in_k && warp() == 1 && place() < grains; }

  template <class Arguments>
  DEVICE void fetch(const Arguments& at, Index k) {
    if (k >= end_k_) return;
    if (takes_rows()) {
      EACH(slab, slabs) values_[slab] = places_[slab] != absent ? Left::scale(at, 0, batch_, places_[slab], k) : 0;
    } else {
      values_[0] = places_[0] != absent ? Right::scale(at, place() * Grain / set_width, batch_, places_[0], k) : 0;
    }
  }

  Index batch_, end_k_;
  Index places_[slabs];  // rows of the left factor, or a column of the right
  f32 values_[slabs];
};

}  // namespace weft::device
