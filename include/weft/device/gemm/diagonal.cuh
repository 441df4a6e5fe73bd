// A convolution whose groups have 16 or 32 channels. A batch is as many groups as fill a line, so that a stage has one
// tap of all of them. Each group's part of the line is multiplied by that group's filters alone.
#pragma once

#include "weft/device/gemm/loaders.cuh"

namespace weft::device {

// The weight has `Groups` times fewer channels than the image, so only the start of each of its lines is used.
template <int Groups, class Loader>
class DiagonalLoader : public Loader {
 public:
  using Loader::Loader;

  template <class Arguments>
  DEVICE void load(const Arguments& at, char* tile, typename Loader::Index k, u64* full) const {
    Loader::load(at, tile, k / Groups, full);
  }

  template <class Arguments>
  DEVICE void prefetch(const Arguments& at, typename Loader::Index k) const {
    Loader::prefetch(at, k / Groups);
  }
};

// A tile has all the filters of a batch.
template <class Config, int Groups>
struct DiagonalProduct : WgmmaProduct<typename Config::T, true, true, Config::slabs, Config::width> {
  static DEVICE void start(f32 (&sums)[Config::slabs][Config::width / 2], const char* left, const char* right,
                           bool accumulates) {
    constexpr int filters = Config::width / Groups, parts = tile_depth / 16 / Groups;
    wgmma_fence();
    EACH(part, parts)
      EACH(group, Groups)
        EACH(slab, Config::slabs) {
          Wgmma<filters>::template shared<same<typename Config::T, bf16>, false, false>(
              sums[slab] + group * filters / 2, factor_descriptor<true>(left, slab * slab_rows, group * parts + part),
              factor_descriptor<true>(right, group * filters, part), accumulates || part > 0);
        }
    wgmma_commit();
  }
};

}  // namespace weft::device
