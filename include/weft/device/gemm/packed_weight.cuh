// A block-scaled weight [batch, n, k], or a pair of them, as the matmuls that read it packed see it.
//
// Weight:
//   format, block_size, blocks   the last is the count in a row
//   span                         the elements that share a scale wherever a `RowScales` starts
//   Data                         `OperandSets` of {batch, n, byte}, in vectors of 16 bytes
//   Scales, ZeroPoints           `OperandSets` of {batch, n, block}. The second may be `NoZeroPoints`
#pragma once

#include "weft/device/block_scale/pairs.cuh"
#include "weft/device/kernel.cuh"

namespace weft::device {

// An operand for each set of weights. They have one type of vector.
template <class First, class Second = First>
struct OperandSets {
  using T = typename First::T;
  using Vector = typename First::Vector;
  using Place = Point<typename First::Index, 3>;

  static constexpr int width = First::width;

  template <class Arguments>
  static DEVICE const T* address(const Arguments& at, int set, const Place& point) {
    return set == 0 ? First::address(at, point) : Second::address(at, point);
  }

  template <class Arguments>
  static DEVICE Vector load(const Arguments& at, int set, const Place& point, int lanes) {
    return set == 0 ? First::load(at, point, lanes) : Second::load(at, point, lanes);
  }
};

struct NoZeroPoints {
  struct Vector {
    DEVICE int operator[](int) const { return 0; }
  };

  template <class... Anything>
  static DEVICE Vector load(const Anything&...) {
    return {};
  }
};

template <class Weight>
constexpr bool has_zero_points = !same<typename Weight::ZeroPoints, NoZeroPoints>;

// Brings the scale and the zero point of an element into L2.
template <class Weight, class Arguments, class Index>
DEVICE void prefetch_scales(const Arguments& at, int set, typename Weight::Index batch, Index n, Index k) {
  const Point<Index, 3> point = {batch, n, k / Weight::block_size};
  prefetch(Weight::Scales::address(at, set, point));
  if constexpr (has_zero_points<Weight>) prefetch(Weight::ZeroPoints::address(at, set, point));
}

// A thread's copy of the scales and zero points for `Depth` elements of one row of a weight.
template <class Weight, int Depth>
class RowScales {
 public:
  using Index = typename Weight::Index;

  // `k` is a multiple of `Depth` within the row. Blocks past the row's end get zeros.
  template <class Arguments>
  DEVICE void load(const Arguments& at, int set, Index batch, Index n, Index k) {
    constexpr bool is_whole = Weight::blocks * Weight::block_size % Depth == 0;
    EACH(vector, vectors) {
      const Point<Index, 3> point = {batch, n, (k + vector * width * Weight::span) / Weight::block_size};
      const int lanes = is_whole ? width : lanes_at<Weight::blocks, width, ~0ull>(point[2]);
      scales_[vector] = Weight::Scales::load(at, set, point, lanes);
      zero_points_[vector] = Weight::ZeroPoints::load(at, set, point, lanes);
    }
  }

  // That of the element `i`. The compiler shares the work of making it among the calls for one block.
  template <class Half, class Scale = typename Weight::Scales::T>
  DEVICE auto decoder(int i) const {
    const int vector = i / Weight::span / width, lane = i / Weight::span % width;
    using Decoder = PairDecoder<Weight::format, Half, Scale>;
    if constexpr (same<Scale, typename Weight::Scales::T>) {
      return Decoder::of(scales_[vector][lane], zero_points_[vector][lane]);
    } else {
      return Decoder::of(to<Scale>(scales_[vector][lane]), zero_points_[vector][lane]);
    }
  }

 private:
  static constexpr int width = Weight::Scales::width, vectors = Depth / Weight::span / width;

  typename Weight::Scales::Vector scales_[vectors];
  typename Weight::ZeroPoints::Vector zero_points_[vectors];
};

}  // namespace weft::device
