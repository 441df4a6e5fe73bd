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

  // A thread stays with one tap, so that its addresses differ by constants.
  template <class Filter, class Arguments>
  DEVICE void fill(const Arguments& at, Index first_channel) {
    constexpr u32 team = taps < Config::threads ? taps : Config::threads, teams = Config::threads / team;
    constexpr u32 channels = band * Width;
    const u32 first = thread_index() / team;
    const i64 pitch = Config::filter_pitch(at);
    EACH(round, int((taps + team - 1) / team)) {
      const u32 tap = round * team + thread_index() % team;
      if (first >= teams || tap >= taps) return;
      const auto* start = Filter::address(at, Window::pixel(first_channel + first, Window::taps().unflatten(tap), 0));
      EACH(slot, int((channels + teams - 1) / teams)) {
        const u32 own = first + slot * teams;
        const bool is_in_band = (slot + 1) * teams <= channels || own < channels;
        const bool exists = is_in_band && (Config::channels % channels == 0 || first_channel + own < Config::channels);
        const f32 weight = exists ? to<f32>(start[slot * teams * pitch]) : 0;
        if (is_in_band) parts[tap][own % Width / part * band + own / Width][own % part] = weight;
      }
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
//           {sample, position...} with those axes in tiles. The extents `filter_pitch` and `pixel_pitch` are the
//           strides of the filter's first axis and the image's last.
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
    input[across] = 0;
    const Index left = corner[across] * Row::stride;
    const i64 pitch = Config::pixel_pitch(at);
    const auto* start = Image::address(at, Window::pixel(sample, input, channel)) + (i64(left) - Row::padding) * pitch;
    EACH(column, columns) {
      const Index shift = Index(column) * Row::dilation;
      const int present = inside && Index(left + shift - Row::padding) < Row::input(at) ? lanes : 0;
      loaded[column] = {};
      if constexpr (width > 1) {
        device::load<Caching::normal, Config::channels % width != 0>(loaded[column], start + shift * pitch, present);
      } else if (present > 0) {
        loaded[column][0] = start[shift * pitch];
      }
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
