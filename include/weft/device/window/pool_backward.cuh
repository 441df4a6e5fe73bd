// A pooling's gradient. A thread gathers one vector of the image's gradient from the windows that hold it, so no two
// threads write one place. For a maximum, a launch before that notes each window's winning tap in the workspace.
//
// Config: that of PoolThread, such a Grid over the `image`, the types T and `Tap`, is_max and count_padding.
// Operands and functors are by {sample, position..., channel}.
#pragma once

#include "weft/device/window/pool.cuh"

namespace weft::device {

template <class Config>
using WinningTaps = Lanes<typename Config::Tap, Config::width>;

template <class Index>
DEVICE constexpr int unrolling(Index taps) {
  return taps <= 16 ? int(taps) : 4;
}

// The first NaN wins, or else the first maximum. A window that holds only padding gets a tap that it does not have.
template <class Config, class Image, class Arguments>
DEVICE void max_pool_argmax(const Arguments& at) {
  using Index = typename Config::Index;
  using Window = typename Config::Window;
  await_earlier_kernels();
  PoolThread<Config> self;
  if (!self.locate(at, Config::pooled(at))) return;

  Lanes<typename Config::T, Config::width> best = {};
  WinningTaps<Config> winner;
  EACH(i, Config::width) winner[i] = Window::tap_count;
  bool is_first = true;
#pragma unroll(unrolling(Window::tap_count))
  for (Index tap = 0; tap < Window::tap_count; ++tap) {
    bool inside = true;
    const auto input = Window::input_of(at, self.position, Window::taps().unflatten(tap), inside);
    const auto image = Image::load(at, self.pixel(input), self.lanes);
    EACH(i, Config::width) {
      const auto value = to<typename Config::T>(image[i]);
      const bool wins =
          inside & (is_first | (!is_nan(best[i]) & !(value <= best[i])));  // branches would delay the loads
      best[i] = wins ? value : best[i];
      winner[i] = wins ? typename Config::Tap(tap) : winner[i];
    }
    if (inside) is_first = false;
  }
  reinterpret_cast<WinningTaps<Config>*>(at.workspace)[self.index()] = winner;
}

template <class Window>
struct TransposedWindow;

// A window as an input position sees it.
template <class Index, class... Axes>
struct TransposedWindow<SlidingWindow<Index, Axes...>> {
  using Position = Point<Index, sizeof...(Axes)>;

  // Without dilation, the taps that can reach one position lie a stride apart.
  template <class Axis>
  static constexpr Index step = Axis::dilation == 1 ? Axis::stride : 1;
  template <class Axis>
  static constexpr Index candidates_on = (Axis::taps + step<Axis> - 1) / step<Axis>;
  static constexpr Index candidate_count = (candidates_on<Axes> * ...);

  static DEVICE Grid<Index, sizeof...(Axes)> candidates() { return {{candidates_on<Axes>...}}; }

  static DEVICE Position tap_of(const Position& input, const Position& candidate) {
    return {(input[Axes::index] + Axes::padding) % step<Axes> + candidate[Axes::index] * step<Axes>...};
  }

  static DEVICE bool has(const Position& tap) { return ((tap[Axes::index] < Axes::taps) && ...); }

  // How many taps the mean at `output` divides by.
  template <bool CountPadding, class Arguments>
  static DEVICE Index divisor(const Arguments& at, const Position& output) {
    return (counted_taps<Axes, CountPadding>(output[Axes::index], Axes::input(at)) * ...);
  }

  template <class Axis, bool CountPadding>
  static DEVICE Index counted_taps(Index output, Index input_size) {
    Index count = Axis::taps;
    if constexpr (Axis::is_padded && !CountPadding) {
      for (Index tap = 0; tap < Axis::taps; ++tap) {
        count -= output * Axis::stride + tap * Axis::dilation - Axis::padding >= input_size;
      }
    }
    return count;
  }
};

// `Gradient` is the operand that holds the gradient of the pooling's result. `Epilogue` is given that of the image.
template <class Config, class Gradient, class Epilogue, class Arguments>
DEVICE void pool_backward(const Arguments& at) {
  using Index = typename Config::Index;
  using T = typename Config::T;
  using Window = typename Config::Window;
  using Transposed = TransposedWindow<Window>;
  await_earlier_kernels();
  PoolThread<Config> self;
  if (!self.locate(at, Config::image(at))) return;

  Lanes<T, Config::width> sum = {};
#pragma unroll(unrolling(Transposed::candidate_count))
  for (Index candidate = 0; candidate < Transposed::candidate_count; ++candidate) {
    const auto tap = Transposed::tap_of(self.position, Transposed::candidates().unflatten(candidate));
    bool inside = true;
    const auto output = Window::output_of(at, self.position, tap, inside);
    if (!inside || !Transposed::has(tap)) continue;
    if constexpr (Config::is_max) {
      const Index window = Window::outputs(at).flatten(output, self.sample * Config::bands(at) + self.band);
      const auto winner = reinterpret_cast<WinningTaps<Config>*>(at.workspace)[window * Config::band(at) + self.vector];
      const Index own = Window::taps().flatten(tap);
      const auto dy = Gradient::load(at, self.pixel(output), self.lanes);
      EACH(i, Config::width) {
        if (winner[i] == own) sum[i] += to<T>(dy[i]);
      }
    } else {
      const T share = 1 / T(Transposed::template divisor<Config::count_padding>(at, output));
      const auto dy = Gradient::load(at, self.pixel(output), self.lanes);
      EACH(i, Config::width) sum[i] += to<T>(dy[i]) * share;
    }
  }
  evaluate<Epilogue>(at, self.pixel(self.position), self.lanes, tuple_of(sum));
}

}  // namespace weft::device
