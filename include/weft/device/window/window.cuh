// Positions in images, and those that a sliding window reads. A position in the padding wraps around, and so is past
// the end.
#pragma once

#include "weft/device/kernel.cuh"

namespace weft::device {

// A row-major grid. Its functions recurse over the axes: constant sizes would fold too late in a loop for the compiler
// to find the ranges of coordinates, or to unroll their users.
template <class Index, int Rank>
struct Grid {
  Index sizes[Rank];

  // Of the first `Axes`.
  template <int Axes = Rank>
  DEVICE Index size() const {
    if constexpr (Axes == 0) {
      return 1;
    } else {
      return size<Axes - 1>() * sizes[Axes - 1];
    }
  }

  // `index` must be below the size.
  DEVICE Point<Index, Rank> unflatten(Index index) const {
    Point<Index, Rank> point = {};
    place<Rank - 1>(point, index);
    return point;
  }

  // The index within a run of such grids, of which this is number `outer`.
  template <int Axis = 0>
  DEVICE Index flatten(const Point<Index, Rank>& point, Index outer = 0) const {
    if constexpr (Axis == Rank) {
      return outer;
    } else {
      return flatten<Axis + 1>(point, outer * sizes[Axis] + point[Axis]);
    }
  }

 private:
  template <int Axis>
  DEVICE void place(Point<Index, Rank>& point, Index index) const {
    const bool is_outermost = size<Axis>() == 1;
    point[Axis] = is_outermost ? index : index % sizes[Axis];
    if constexpr (Axis > 0) place<Axis - 1>(point, is_outermost ? 0 : index / sizes[Axis]);
  }
};

// The input position that `tap` of `output` reads. In the padding it clears `inside`, and gives 0, which is safe to
// read.
template <u32 Stride, u32 Dilation, u32 Padding, bool IsPadded, class Index>
DEVICE Index input_position(Index output, Index tap, Index input_size, bool& inside) {
  const Index input = output * Stride + tap * Dilation - Padding;
  const bool is_padding = IsPadded && input >= input_size;
  if (is_padding) inside = false;
  return is_padding ? 0 : input;
}

// The reverse: the output position whose `tap` reads `input`. It clears `inside` if there is none.
template <u32 Stride, u32 Dilation, u32 Padding, class Index>
DEVICE Index output_position(Index input, Index tap, Index output_size, bool& inside) {
  const Index start = input + Padding - tap * Dilation;
  if (start > (output_size - 1) * Stride || start % Stride != 0) inside = false;
  return start / Stride;
}

// Axis: its `index` among the spatial axes, the extents `input` and `output`, taps, stride, dilation, the `padding`
// before the input, and `is_padded` on either side.
template <class Index, class... Axes>
struct SlidingWindow {
  static constexpr int rank = sizeof...(Axes);
  using Position = Point<Index, rank>;
  static constexpr Index tap_count = (Axes::taps * ...);

  static DEVICE Grid<Index, rank> taps() { return {{Axes::taps...}}; }
  template <class Arguments>
  static DEVICE Grid<Index, rank> inputs(const Arguments& at) {
    return {{Index(Axes::input(at))...}};
  }
  template <class Arguments>
  static DEVICE Grid<Index, rank> outputs(const Arguments& at) {
    return {{Index(Axes::output(at))...}};
  }

  // The position that starts at coordinate `First` of `point`.
  template <int First, int Rank>
  static DEVICE Position position_in(const Point<Index, Rank>& point) {
    return {point[First + Axes::index]...};
  }

  // The point that the functors of images take.
  static DEVICE Point<Index, rank + 2> pixel(Index sample, const Position& position, Index channel) {
    return {sample, position[Axes::index]..., channel};
  }

  // A tap reads at the sum of its window's origin and its own shift.
  static DEVICE Position origin_of(const Position& output) {
    return {output[Axes::index] * Axes::stride - Axes::padding...};
  }
  static DEVICE Position shift_of(const Position& tap) { return {tap[Axes::index] * Axes::dilation...}; }
  static DEVICE bool is_inside(const Grid<Index, rank>& image, const Position& origin, const Position& shift) {
    return ((!Axes::is_padded || origin[Axes::index] + shift[Axes::index] < image.sizes[Axes::index]) & ...);
  }

  // Only the first `Checked` axes may clear `inside`.
  template <int Checked = rank, class Arguments>
  static DEVICE Position input_of(const Arguments& at, const Position& output, const Position& tap, bool& inside) {
    return {input_position<Axes::stride, Axes::dilation, Axes::padding, (Axes::is_padded && Axes::index < Checked)>(
        output[Axes::index], tap[Axes::index], Index(Axes::input(at)), inside)...};
  }

  template <class Arguments>
  static DEVICE Position output_of(const Arguments& at, const Position& input, const Position& tap, bool& inside) {
    return {output_position<Axes::stride, Axes::dilation, Axes::padding>(input[Axes::index], tap[Axes::index],
                                                                         Index(Axes::output(at)), inside)...};
  }
};

}  // namespace weft::device
