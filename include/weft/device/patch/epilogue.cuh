// What becomes of a convolution's sums, a panel of filters at a time. A warp does the pointwise work on its fragments,
// and stages one 16-bit result in shared memory, with a line for each pixel. From there a team of threads stores it, or
// pools it, in vectors of 8 channels.
#pragma once

#include "weft/device/kernel.cuh"
#include "weft/device/ptx/ldmatrix.cuh"

namespace weft::device {

// A position in the padding wraps around, and so is past the end.
template <class Index>
struct Pixel {
  Index sample, y, x;

  DEVICE Pixel moved(Index down, Index right) const { return {sample, y + down, x + right}; }
  // `end` has the sizes.
  DEVICE bool is_before(const Pixel& end) const { return (sample < end.sample) & (y < end.y) & (x < end.x); }
  DEVICE Pixel clamped(const Pixel& end) const {
    return {minimum(sample, Index(end.sample - 1)), minimum(y, Index(end.y - 1)), minimum(x, Index(end.x - 1))};
  }
  DEVICE Point<Index, 4> point(Index channel) const { return {sample, y, x, channel}; }
};

template <class Half>
DEVICE f32 half_in(u32 pair, int index) {
  return to<f32>(Half{static_cast<unsigned short>(pair >> 16 * index)});
}

// The filters from `first` on. Those from `end` on do not exist.
template <class Index>
struct FilterRange {
  Index first, end;

  DEVICE FilterRange from(Index offset) const { return {first + offset, end}; }
};

// Output:
//   T, sizes(at)                 the staged type, and the Pixel of the sizes of the convolution's result
//   panel, has_whole_panels      16, 32 or 64 filters, and whether all of them always exist
//   Pointwise                    a functor of {sample, y, x, filter} and width 2, which is given the sums, and then
//                                nothing to add for a shortcut, since they include it
//   is_stored, address(at, point)   whether the value that it returns is an output, and where
//   is_pooled, Pooling           whether that value is pooled
// Pooling: taps_y, taps_x, stride_y, stride_x, padding_y, padding_x, is_padded, is_max, count_padding, the result's
//   `sizes(at)`, and `Pointwise`, a functor of width 8 that is given the result.
template <class Output>
class PanelEpilogue {
  using Index = typename Output::Index;
  using T = typename Output::T;
  using Pointwise = typename Output::Pointwise;
  static constexpr int pairs = Output::panel / 4, vectors = Output::panel / 8;

 public:
  // With the gap, a vector of 8 neighbouring lines lies in 8 different banks.
  static constexpr int line_bytes = 2 * Output::panel + 16;
  static constexpr bool is_staged = Output::is_stored || Output::is_pooled;

  // Those of a thread's upper and lower row.
  using Pixels = Pixel<Index>[2];

  struct Inputs {
    typename Pointwise::Inputs of[pairs];
  };

  // Pixels past the end read the last. With no branch, the compiler merges the loads of what all pixels share.
  template <class Arguments>
  static DEVICE Inputs load(const Arguments& at, const Pixels& pixels, const FilterRange<Index>& filters) {
    Inputs inputs;
    EACH(pair, pairs) {
      const Pixel<Index> nearest = pixels[pair % 2].clamped(Output::sizes(at));
      const Index filter = filter_of(filters, pair);
      inputs.of[pair] = Pointwise::load(at, nearest.point(filter), lanes_at<2>(filter, filters));
    }
    return inputs;
  }

  // The warp's 16 lines start at `lines`.
  template <class Arguments>
  static DEVICE void stage(const Arguments& at, const Pixels& pixels, const FilterRange<Index>& filters,
                           const Inputs& inputs, const f32* sums, char* lines) {
    const Pixel<Index> end = Output::sizes(at);
    [[maybe_unused]] u32 words[pairs];
    EACH(pair, pairs) {
      const Index filter = filter_of(filters, pair);
      const int present = lanes_at<2>(filter, filters), lanes = pixels[pair % 2].is_before(end) ? present : 0;
      const Lanes<f32, 2> given = {sums[2 * pair], sums[2 * pair + 1]};
      [[maybe_unused]] const auto results = Pointwise::apply(at, pixels[pair % 2].point(filter), lanes, inputs.of[pair],
                                                             tuple_of(given, Lanes<f32, 1>{-0.f}));
      if constexpr (is_staged) words[pair] = encode_pair<T>(results.first[0], results.first[1]);
      if constexpr (Output::is_pooled) {
        if (Output::Pooling::is_padded && !pixels[pair % 2].is_before(end))
          words[pair] = neutral<typename Output::Pooling>;
      }
    }
    if constexpr (is_staged) {
      const u32 lane = thread_index() % 32;
      EACH(part, vectors / 2) stmatrix_x4(lines + offset_of(lane % 16, 2 * part + lane / 16), words + 4 * part);
    }
  }

  // `Threads` neighbours call it, once `lines` hold the `Rows` x `Columns` pixels from `corner` on.
  template <int Threads, int Rows, int Columns, class Arguments>
  static DEVICE void drain(const Arguments& at, const Pixel<Index>& corner, const FilterRange<Index>& filters,
                           const char* lines) {
    const u32 vector = thread_index() % vectors, first = thread_index() % Threads / vectors;
    const Index filter = filters.first + 8 * vector;
    const int lanes = lanes_at<8>(filter, filters);
    const Pixel<Index> end = Output::sizes(at);
    constexpr int at_once = Threads / vectors;
    if constexpr (Output::is_stored) {
      EACH(pass, (Rows * Columns + at_once - 1) / at_once) {
        const u32 line = pass * at_once + first;
        const Pixel<Index> pixel = corner.moved(line / Columns, line % Columns);
        const Vector words = read(lines, minimum(line, u32(Rows * Columns - 1)), vector);
        if (line < Rows * Columns && lanes > 0 && pixel.is_before(end))
          write_words<normal, 4>(Output::address(at, pixel.point(filter)), words.lane);
      }
    }
    if constexpr (Output::is_pooled) {
      using Pooling = typename Output::Pooling;
      constexpr u32 rows = (Rows - Pooling::taps_y) / Pooling::stride_y + 1;
      constexpr u32 columns = (Columns - Pooling::taps_x) / Pooling::stride_x + 1;
      const Pixel<Index> origin = {corner.sample, (corner.y + Pooling::padding_y) / Pooling::stride_y,
                                   (corner.x + Pooling::padding_x) / Pooling::stride_x};
#pragma unroll 2
      for (u32 item = first; item < rows * columns; item += at_once) {
        const Pixel<Index> pixel = origin.moved(item / columns, item % columns);
        if (!pixel.is_before(Pooling::sizes(at))) continue;
        const u32 y = item / columns * Pooling::stride_y, x = item % columns * Pooling::stride_x;
        const Lanes<f32, 8> pooled = pool<Pooling, Columns>(corner.moved(y, x), end, lines, y * Columns + x, vector);
        evaluate<typename Pooling::Pointwise>(at, pixel.point(filter), lanes, tuple_of(pooled));
      }
    }
  }

 private:
  using Vector = Lanes<u32, 4>;

  static DEVICE Index filter_of(const FilterRange<Index>& filters, int pair) {
    return filters.first + pair / 2 * 8 + thread_index() % 4 * 2;
  }

  template <int Width>
  static DEVICE int lanes_at(Index filter, const FilterRange<Index>& filters) {
    if constexpr (Output::has_whole_panels) return Width;
    return filter < filters.end ? int(minimum(Index(filters.end - filter), Index(Width))) : 0;
  }

  static DEVICE u32 offset_of(u32 line, u32 vector) { return line * line_bytes + vector * 16; }

  // What a pixel that does not exist adds to a pooling.
  template <class Pooling>
  static constexpr u32 neutral = !Pooling::is_max ? 0
                                 : same<T, f16>   ? 0xfc00fc00
                                                  : 0xff80ff80;

  static DEVICE Vector read(const char* lines, u32 line, u32 vector) {
    return *reinterpret_cast<const Vector*>(lines + offset_of(line, vector));
  }

  // The window that starts at `corner`, in line `first`. It holds at least one pixel.
  template <class Pooling, int Columns>
  static DEVICE Lanes<f32, 8> pool(const Pixel<Index>& corner, const Pixel<Index>& end, const char* lines, u32 first,
                                   u32 vector) {
    Vector largest = read(lines, first, vector);
    Lanes<f32, 8> result = {};
    int seen = 0;
    EACH(y, Pooling::taps_y)
      EACH(x, Pooling::taps_x) {
        const Vector words = read(lines, first + y * Columns + x, vector);
        seen += !Pooling::is_padded || corner.moved(y, x).is_before(end);
        if constexpr (!Pooling::is_max) {
          EACH(i, 8) result[i] += half_in<T>(words[i / 2], i % 2);
        } else if (y + x > 0) {
          EACH(i, 4) largest[i] = maximum_pair<same<T, bf16>>(largest[i], words[i]);
        }
      }
    const f32 share = 1.f / f32(Pooling::count_padding ? Pooling::taps_y * Pooling::taps_x : seen);
    EACH(i, 8) result[i] = Pooling::is_max ? half_in<T>(largest[i / 2], i % 2) : result[i] * share;
    return result;
  }
};

}  // namespace weft::device
