// A pooling. A thread makes one vector of the result.
#pragma once

#include "weft/device/reduce/accumulator.cuh"
#include "weft/device/window/window.cuh"

namespace weft::device {

template <class Config, class Positions>
struct PoolThread;

// A thread's vector of channels at one position of a grid. Neighbouring threads take a band of vectors, then the next
// position.
//
// Config: threads, samples, channels, width, `band` in vectors, and the SlidingWindow `Window`.
template <class Config, class Index, Index... Sizes>
struct PoolThread<Config, Grid<Index, Sizes...>> {
  static constexpr int rank = sizeof...(Sizes), width = Config::width;
  static constexpr Index vectors = (Config::channels + width - 1) / width, bands = vectors / Config::band;
  using Position = Point<Index, rank>;
  using Threads = Grid<Index, Config::samples, bands, Sizes..., Config::band>;

  Index sample, band, vector;
  Position position;

  static DEVICE Index index() { return Index(block_index()) * Config::threads + thread_index(); }

  DEVICE PoolThread() {
    const auto point = Threads::unflatten(index());
    sample = point[0];
    band = point[1];
    position = Config::Window::template position_in<2>(point);
    vector = point[2 + rank];
  }

  DEVICE Index channel() const { return (band * Config::band + vector) * width; }
  DEVICE int lanes() const { return lanes_at<Config::channels, width, u64(vectors) * width>(channel()); }
  DEVICE auto pixel(const Position& where) const { return Config::Window::pixel(sample, where, channel()); }
};

// Config:   also the Accumulator `Total`, taps (0 for an empty image), unroll and count_padding.
// Image:    a functor of {sample, position..., channel} that returns the image.
// Epilogue: the same of the result, which it is given.
template <class Config, class Image, class Epilogue, class Arguments>
DEVICE void pool(const Arguments& at) {
  using Index = typename Config::Index;
  using Window = typename Config::Window;
  using Thread = PoolThread<Config, typename Window::Outputs>;
  await_earlier_kernels();
  if (Thread::index() >= Thread::Threads::size) return;
  const Thread self;

  typename Config::Total total;
  Index seen = 0;
#pragma unroll(Config::unroll)
  for (Index tap = 0; tap < Config::taps; ++tap) {
    bool inside = true;
    const auto input = Window::input_of(self.position, Window::Taps::unflatten(tap), inside);
    seen += inside;
    const auto image = evaluate<Image>(at, self.pixel(input), self.lanes());
    EACH(i, Config::width) {
      if (inside) total.add(i, get<0>(image)[i]);
    }
  }
  total.finish(Config::count_padding ? Window::Taps::size : seen);
  evaluate<Epilogue>(at, self.pixel(self.position), self.lanes(), tuple_of(total.values));
}

}  // namespace weft::device
