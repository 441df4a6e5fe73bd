// A pooling. A thread makes one vector of the result.
#pragma once

#include "weft/device/reduce/accumulator.cuh"
#include "weft/device/window/window.cuh"

namespace weft::device {

// A thread's vector of channels at one position of a grid. Neighbouring threads take a band of vectors, then the next
// position.
//
// Config: threads, width, the SlidingWindow `Window`, the extents `channels`, `bands` and `band`, and `pooled(at)`: the
//         Grid of {sample, band, position..., vector} over the result.
template <class Config>
struct PoolThread {
  using Index = typename Config::Index;
  static constexpr int rank = Config::Window::rank, width = Config::width;
  using Position = Point<Index, rank>;

  Index sample, band, vector;
  Position position;
  int lanes;

  static DEVICE Index index() { return Index(block_index()) * Config::threads + thread_index(); }

  // Returns false for a thread past the end.
  template <class Arguments>
  DEVICE bool locate(const Arguments& at, const Grid<Index, rank + 3>& threads) {
    if (index() >= threads.size()) return false;
    const auto point = threads.unflatten(index());
    sample = point[0];
    band = point[1];
    position = Config::Window::template position_in<2>(point);
    vector = point[2 + rank];
    channel_ = (band * Config::band(at) + vector) * width;
    lanes = Config::channels(at).template lanes_at<width, width>(channel_);
    return true;
  }

  DEVICE auto pixel(const Position& where) const { return Config::Window::pixel(sample, where, channel_); }

 private:
  Index channel_;
};

// Config:   also the Accumulator `Total`, the extent `taps` (0 for an empty image), unroll and count_padding.
// Image:    a functor of {sample, position..., channel} that returns the image.
// Epilogue: the same of the result, which it is given.
template <class Config, class Image, class Epilogue, class Arguments>
DEVICE void pool(const Arguments& at) {
  using Index = typename Config::Index;
  using Window = typename Config::Window;
  await_earlier_kernels();
  PoolThread<Config> self;
  if (!self.locate(at, Config::pooled(at))) return;

  typename Config::Total total;
  Index seen = 0;
#pragma unroll(Config::unroll)
  for (Index tap = 0; tap < Config::taps(at); ++tap) {
    bool inside = true;
    const auto input = Window::input_of(at, self.position, Window::taps().unflatten(tap), inside);
    seen += inside;
    const auto image = evaluate<Image>(at, self.pixel(input), self.lanes);
    EACH(i, Config::width) {
      if (inside) total.add(i, get<0>(image)[i]);
    }
  }
  total.finish(Config::count_padding ? Window::tap_count : seen);
  evaluate<Epilogue>(at, self.pixel(self.position), self.lanes, tuple_of(total.values));
}

}  // namespace weft::device
