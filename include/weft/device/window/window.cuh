// Positions in images, and those that a sliding window reads. A position in the padding wraps around, and so is past
// the end.
#pragma once

#include "weft/device/kernel.cuh"

namespace weft::device {

// A row-major grid.
template <class Index, Index... Sizes>
struct Grid {
  static constexpr int rank = sizeof...(Sizes);
  static constexpr Index size = (Sizes * ...);

  static DEVICE Point<Index, rank> unflatten(Index index) {
    Index span = size;
    return {next_coordinate<Sizes>(index, span)...};
  }

  // The index within a run of such grids, of which this is number `outer`.
  static DEVICE Index flatten(const Point<Index, rank>& point, Index outer = 0) {
    int axis = 0;
    ((outer = outer * Sizes + point[axis++]), ...);
    return outer;
  }

 private:
  // `span` is the product of the sizes that are left.
  template <Index Size>
  static DEVICE Index next_coordinate(Index index, Index& span) {
    const bool is_outermost = span == size;
    span /= Size;
    return is_outermost ? index / span : index / span % Size;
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

// Axis: its `index` among the spatial axes, the sizes `input` and `output`, taps, stride, dilation, the `padding`
// before the input, and `is_padded` on either side.
template <class Index, class... Axes>
struct SlidingWindow {
  static constexpr int rank = sizeof...(Axes);
  using Position = Point<Index, rank>;
  using Inputs = Grid<Index, Axes::input...>;
  using Outputs = Grid<Index, Axes::output...>;
  using Taps = Grid<Index, Axes::taps...>;

  // The position that starts at coordinate `First` of `point`.
  template <int First, int Rank>
  static DEVICE Position position_in(const Point<Index, Rank>& point) {
    return {point[First + Axes::index]...};
  }

  // The point that the functors of images take.
  static DEVICE Point<Index, rank + 2> pixel(Index sample, const Position& position, Index channel) {
    return {sample, position[Axes::index]..., channel};
  }

  // Only the first `Checked` axes may clear `inside`.
  template <int Checked = rank>
  static DEVICE Position input_of(const Position& output, const Position& tap, bool& inside) {
    return {input_position<Axes::stride, Axes::dilation, Axes::padding, (Axes::is_padded && Axes::index < Checked)>(
        output[Axes::index], tap[Axes::index], Axes::input, inside)...};
  }

  static DEVICE Position output_of(const Position& input, const Position& tap, bool& inside) {
    return {output_position<Axes::stride, Axes::dilation, Axes::padding>(input[Axes::index], tap[Axes::index],
                                                                         Axes::output, inside)...};
  }
};

}  // namespace weft::device
