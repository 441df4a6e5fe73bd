// A forward convolution with one filter for each channel.
//
// A block takes a band of channel vectors, whose filters it holds in shared memory. A thread makes a run of neighbours
// on the last axis, so that each vector which it loads serves several of them.
#pragma once

#include "weft/device/window/window.cuh"

namespace weft::device {

// Config:   threads, channels, `band` in vectors, bands, run, the SlidingWindow `Window`, its last axis `Row`, and
//           `runs(at)`, the Grid of {sample, position...} with the last axis in runs.
// Filter:   an operand by {channel, tap..., 0}.
// Image:    an operand by {sample, position..., channel}.
// Epilogue: a functor of the same that is given the result.
template <class Config, class Filter, class Image, class Epilogue, class Arguments>
DEVICE void depthwise_convolution(const Arguments& at) {
  using Index = typename Config::Index;
  using Window = typename Config::Window;
  using Row = typename Config::Row;
  constexpr int width = Image::width, run = Config::run, row_taps = Row::taps, last = Row::index;
  constexpr int stride = run > 1 ? Row::stride : 0;  // in the columns that a run reads
  constexpr u32 band = Config::band, taps = Window::tap_count, runs = Config::threads / band;
  SHARED f32 filters[taps][width][band];
  await_earlier_kernels();
  const u32 thread = thread_index();
  const Index block = block_index();

  const Index first_channel = block % Config::bands * band * width;
  for (u32 item = thread; item < taps * band * width; item += Config::threads) {
    const u32 tap = item % taps, own = item / taps;
    const Index channel = first_channel + own;
    const auto point = Window::pixel(channel, Window::taps().unflatten(tap), Index(0));
    filters[tap][own % width][own / width] = channel < Config::channels ? to<f32>(*Filter::address(at, point)) : 0;
  }
  barrier();

  const u32 vector = thread % band;
  const Index index = block / Config::bands * runs + thread / band, channel = first_channel + vector * width;
  if (thread >= runs * band || index >= Config::runs(at).size() || channel >= Config::channels) return;
  const int lanes = lanes_at<Config::channels, width, (u64(Config::channels) + width - 1) / width * width>(channel);
  const auto place = Config::runs(at).unflatten(index);
  const Index sample = place[0], first = place[1 + last] * run;
  auto output = Window::template position_in<1>(place);

  auto lines = Window::taps();  // those that start a row
  lines.sizes[last] = 1;
  Lanes<f32, width> sums[run] = {};
  for (Index line = 0; line < lines.size(); ++line) {
    bool inside = true;
    auto input = Window::template input_of<last>(at, output, lines.unflatten(line), inside);
    if (!inside) continue;
    EACH(column, (run - 1) * stride + row_taps) {
      input[last] = first * Row::stride + Index(column) * Row::dilation - Row::padding;
      typename Image::Vector image = {};
      if (input[last] < Row::input(at)) image = Image::load(at, Window::pixel(sample, input, channel), lanes);
      EACH(j, run) {
        const int tap = column - j * stride;
        if (tap < 0 || tap >= row_taps) continue;
        EACH(i, width) sums[j][i] += to<f32>(image[i]) * filters[line * row_taps + tap][i][vector];
      }
    }
  }
  EACH(j, run) {
    output[last] = first + j;
    if (output[last] >= Row::output(at)) break;
    evaluate<Epilogue>(at, Window::pixel(sample, output, channel), lanes, tuple_of(sums[j]));
  }
}

}  // namespace weft::device
