// A pooling's gradient. A thread gathers one vector of the image's gradient from the windows that hold it, so no two
// threads write one place. For a maximum, a launch before that notes each window's winning tap in the workspace.
//
// Config: that of PoolThread, the types T and `Tap`, is_max and count_padding.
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
  using Taps = typename Window::Taps;
  using Thread = PoolThread<Config, typename Window::Outputs>;
  await_earlier_kernels();
  if (Thread::index() >= Thread::Threads::size) return;
  const Thread self;

  Lanes<typename Config::T, Config::width> best = {};
  WinningTaps<Config> winner;
  EACH(i, Config::width) winner[i] = Taps::size;
  bool is_first = true;
#pragma unroll(unrolling(Taps::size))
  for (Index tap = 0; tap < Taps::size; ++tap) {
    bool inside = true;
    const auto input = Window::input_of(self.position, Taps::unflatten(tap), inside);
    const auto image = Image::load(at, self.pixel(input), self.lanes());
    EACH(i, Config::width) {
      const auto value = to<typename Config::T>(image[i]);
      const bool wins =
          inside & (is_first | (!is_nan(best[i]) & !(value <= best[i])));  // branches would delay the loads
      best[i] = wins ? value : best[i];
      winner[i] = wins ? typename Config::Tap(tap) : winner[i];
    }
    if (inside) is_first = false;
  }
  reinterpret_cast<WinningTaps<Config>*>(at.workspace)[Thread::index()] = winner;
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
  using Candidates = Grid<Index, (Axes::taps + step<Axes> - 1) / step<Axes>...>;

  static DEVICE Position tap_of(const Position& input, const Position& candidate) {
    return {(input[Axes::index] + Axes::padding) % step<Axes> + candidate[Axes::index] * step<Axes>...};
  }

  static DEVICE bool has(const Position& tap) { return ((tap[Axes::index] < Axes::taps) && ...); }

  // How many taps the mean at `output` divides by.
  template <bool CountPadding>
  static DEVICE Index divisor(const Position& output) {
    return (counted_taps<Axes, CountPadding>(output[Axes::index]) * ...);
  }

  template <class Axis, bool CountPadding>
  static DEVICE Index counted_taps(Index output) {
    Index count = Axis::taps;
    if constexpr (Axis::is_padded && !CountPadding) {
      for (Index tap = 0; tap < Axis::taps; ++tap) {
        count -= output * Axis::stride + tap * Axis::dilation - Axis::padding >= Axis::input;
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
  using Candidates = typename Transposed::Candidates;
  using Thread = PoolThread<Config, typename Window::Inputs>;
  await_earlier_kernels();
  if (Thread::index() >= Thread::Threads::size) return;
  const Thread self;

  Lanes<T, Config::width> sum = {};
#pragma unroll(unrolling(Candidates::size))
  for (Index candidate = 0; candidate < Candidates::size; ++candidate) {
    const auto tap = Transposed::tap_of(self.position, Candidates::unflatten(candidate));
    bool inside = true;
    const auto output = Window::output_of(self.position, tap, inside);
    if (!inside || !Transposed::has(tap)) continue;
    if constexpr (Config::is_max) {
      const Index window = Window::Outputs::flatten(output, self.sample * Thread::bands + self.band);
      const auto winner = reinterpret_cast<WinningTaps<Config>*>(at.workspace)[window * Config::band + self.vector];
      const Index own = Window::Taps::flatten(tap);
      const auto dy = Gradient::load(at, self.pixel(output), self.lanes());
      EACH(i, Config::width) {
        if (winner[i] == own) sum[i] += to<T>(dy[i]);
      }
    } else {
      const T share = 1 / T(Transposed::template divisor<Config::count_padding>(output));
      const auto dy = Gradient::load(at, self.pixel(output), self.lanes());
      EACH(i, Config::width) sum[i] += to<T>(dy[i]) * share;
    }
  }
  evaluate<Epilogue>(at, self.pixel(self.position), self.lanes(), tuple_of(sum));
}

}  // namespace weft::device
