// A forward convolution with one filter for each channel.
//
// A block takes a band of channel vectors, whose filters it holds in shared memory. A thread makes a tile of `rows` by
// `run` pixels on the last two axes, so that each vector which it loads and widens serves several of them. It takes
// the image line by line, and loads the next while it multiplies.
#pragma once

#include "weft/device/window/window.cuh"

namespace weft::device {

// The filters of a block's channels, in f32.
template <class Config, int Width>
struct DepthwiseFilters {
  using Index = typename Config::Index;
  using Window = typename Config::Window;
  static constexpr u32 part = Width < 4 ? Width : 4, band = Config::band, taps = Window::tap_count;

  // Neighbouring threads read neighbouring parts, and write neighbouring taps, which the gap spreads over the banks.
  Lanes<f32, part> parts[taps][Width / part * band + 1];

  template <class Filter, class Arguments>
  DEVICE void fill(const Arguments& at, Index first_channel) {
    constexpr u32 count = taps * band * Width, slots = (count + Config::threads - 1) / Config::threads;
#pragma unroll(slots < 32 ? slots : 16)
    for (u32 slot = 0; slot < slots; ++slot) {
      const u32 item = slot * Config::threads + thread_index(), tap = item % taps, own = item / taps;
      const Index channel = first_channel + own;
      const auto point = Window::pixel(channel, Window::taps().unflatten(tap), Index(0));
      const f32 weight = item < count && channel < Config::channels ? to<f32>(*Filter::address(at, point)) : 0;
      if (item < count) parts[tap][own % Width / part * band + own / Width][own % part] = weight;
    }
  }

  DEVICE Lanes<f32, Width> read(u32 tap, u32 vector) const {
    Lanes<f32, Width> weights;
    EACH(k, Width / part) {
      const Lanes<f32, part> some = parts[tap][k * band + vector];
      EACH(i, part) weights[k * part + i] = some[i];
    }
    return weights;
  }
};

// Config:   threads, channels, `band` in vectors, bands, run, rows, `unroll` for the lines, the SlidingWindow `Window`,
//           its last axis `Row` and the one before it `Column` (at rank 1, `Row` again), and `tiles(at)`, the Grid of
//           {sample, position...} with those axes in tiles.
// Filter:   an operand by {channel, tap..., 0}.
// Image:    an operand by {sample, position..., channel}.
// Epilogue: a functor of the same that is given the result.
template <class Config, class Filter, class Image, class Epilogue, class Arguments>
DEVICE void depthwise_convolution(const Arguments& at) {
  using Index = typename Config::Index;
  using Window = typename Config::Window;
  using Row = typename Config::Row;
  using Column = typename Config::Column;
  constexpr int width = Image::width, run = Config::run, rows = Config::rows, across = Row::index, down = Column::index;
  constexpr int stride = run > 1 ? Row::stride : 0, columns = (run - 1) * stride + Row::taps;  // of a line
  constexpr u32 band = Config::band, tiles = Config::threads / band;
  SHARED DepthwiseFilters<Config, width> filters;
  await_earlier_kernels();

  const u32 thread = thread_index(), vector = thread % band;
  const Index block = block_index(), first_channel = block % Config::bands * band * width;
  const Index tile = block / Config::bands * tiles + thread / band, channel = first_channel + vector * width;
  const bool exists = thread < tiles * band && tile < Config::tiles(at).size() && channel < Config::channels;
  const int lanes = lanes_at<Config::channels, width, (u64(Config::channels) + width - 1) / width * width>(channel);
  const auto place = Config::tiles(at).unflatten(exists ? tile : 0);
  const Index sample = place[0];
  auto corner = Window::template position_in<1>(place);
  corner[across] *= run;
  corner[down] *= rows;

  auto lines = Window::taps();  // of the tile's first row, and then those that only later rows read
  lines.sizes[down] += (rows - 1) * Column::stride;
  lines.sizes[across] = 1;
  typename Image::Vector loaded[columns];
  const auto load = [&](Index line) {
    bool inside = exists;
    auto input = Window::template input_of<across>(at, corner, lines.unflatten(line), inside);
    if (rows > 1 && input[down] >= Column::input(at)) inside = false;
    EACH(column, columns) {
      input[across] = corner[across] * Row::stride + Index(column) * Row::dilation - Row::padding;
      const int present = inside && input[across] < Row::input(at) ? lanes : 0;
      loaded[column] = Image::load(at, Window::pixel(sample, input, channel), present);
    }
  };
  load(0);
  filters.template fill<Filter>(at, first_channel);
  barrier();
  if (!exists) return;

  Lanes<f32, width> sums[rows][run] = {};
#pragma unroll(Config::unroll)
  for (Index line = 0; line < lines.size(); ++line) {
    Lanes<f32, width> image[columns];
    EACH(column, columns)
      EACH(i, width) image[column][i] = to<f32>(loaded[column][i]);
    if (line + 1 < lines.size()) load(line + 1);
    EACH(row, rows) {
      auto start = lines.unflatten(line);
      start[down] -= row * Column::stride;
      if (rows > 1 && start[down] >= Column::taps) continue;
      EACH(tap, Row::taps) {
        const Lanes<f32, width> weights = filters.read(u32(Window::taps().flatten(start)) + tap, vector);
        EACH(j, run)
          EACH(i, width) sums[row][j][i] += image[j * stride + tap][i] * weights[i];
      }
    }
  }

  EACH(row, rows)
    EACH(j, run) {
      auto output = corner;
      output[down] += row;
      output[across] += j;
      const int present = output[down] < Column::output(at) && output[across] < Row::output(at) ? lanes : 0;
      evaluate<Epilogue>(at, Window::pixel(sample, output, channel), present, tuple_of(sums[row][j]));
    }
}

}  // namespace weft::device
