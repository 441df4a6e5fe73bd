// A depthwise convolution whose result never leaves the registers: it is the left factor of the convolution of one tap
// that follows it. See convolution.cuh.
//
// ldmatrix reads a patch at any shift and stride, in the order of wgmma's fragments. A thread so has four channels of
// two pixels, one above the other, and converts each element that they share once.
#pragma once

#include "weft/device/patch/epilogue.cuh"
#include "weft/device/swizzle.cuh"

namespace weft::device {

// For a convolution that reads its image itself.
struct NoDepthwise {
  static constexpr bool exists = false;
  static constexpr int stride_y = 1, stride_x = 1;
  struct Weights {};
};

// Config: T, channels, `parts` of 16 that cover those, taps_y, taps_x, stride_y, stride_x, dilation_x, the patch's
//         pitch, and the Pixel of the result's `sizes(at)`.
// Weight: an operand by {channel, y, x, 0}.
// Pointwise: a functor of {sample, y, x, channel} and width 2 that is given the sums, and returns the factor.
template <class Config, class Weight, class Pointwise>
class DepthwiseFactor {
  using Index = typename Config::Index;
  using T = typename Config::T;
  static constexpr int taps = Config::taps_y * Config::taps_x;

 public:
  static constexpr bool exists = true;
  static constexpr int stride_y = Config::stride_y, stride_x = Config::stride_x;

  struct Weights {
    Lanes<f32, 4> of[Config::parts][taps][4];  // by a thread's place among the four of its row
  };

  // The first `Threads` of the block call it.
  template <int Threads, class Arguments>
  static DEVICE void load(const Arguments& at, Weights& weights) {
    constexpr u32 count = Config::parts * 16 * taps;
#pragma unroll 12
    for (u32 pass = 0; pass < (count + Threads - 1) / Threads; ++pass) {
      const u32 index = minimum(pass * Threads + thread_index(), count - 1), channel = index / taps, tap = index % taps;
      const Point<Index, 4> point = {nearest<1>(channel), tap / Config::taps_x, tap % Config::taps_x, 0};
      weights.of[channel / 16][tap][channel % 8 / 2][channel % 16 / 8 * 2 + channel % 2] =
          to<f32>(*Weight::address(at, point));
    }
  }

  // The fragment of the 16 channels that are part number `part` of all, and `own` of the patch. The warp has two rows
  // of 8 pixels from `corner` on.
  template <class Arguments>
  static DEVICE void make(const Arguments& at, u32 (&fragment)[4], const Weights& weights, const char* patch,
                          const Pixel<Index>& corner, u32 part, u32 own) {
    const u32 lane = thread_index() % 32, first_channel = part * 16 + lane % 4 * 2;
    const auto point_of = [&](int word) {
      const Pixel<Index> pixel = corner.moved(word % 2, lane / 4).clamped(Config::sizes(at));
      return pixel.point(nearest<2>(first_channel + word / 2 * 8));
    };
    typename Pointwise::Inputs inputs[4];
    EACH(word, 4) inputs[word] = Pointwise::load(at, point_of(word), 2);

    Lanes<f32, 2> sums[4] = {};
    const u32 first_line = thread_index() / 32 % 4 * 2 * stride_y * Config::pitch + lane % 8 * stride_x;
    EACH(x, Config::taps_x) {
      Lanes<f32, 4> column[Config::taps_y];
      EACH(y, Config::taps_y) column[y] = weights.of[part][y * Config::taps_x + x][lane % 4];
      EACH(pair, (rows + 1) / 2) {
        const u32 row = 2 * pair + (2 * pair + 1 < rows ? lane / 8 % 2 : 0);
        u32 words[4];
        ldmatrix_x4<false>(words, patch + chunk_offset(first_line + row * Config::pitch + x * Config::dilation_x,
                                                       2 * own + lane / 16));
        EACH(word, 4) add(sums, column, words[word], 2 * pair + word % 2, word / 2);
      }
    }

    EACH(word, 4) {
      const Lanes<f32, 2> pair = Pointwise::apply(at, point_of(word), 2, inputs[word], tuple_of(sums[word])).first;
      const bool is_present = is_whole || first_channel + word / 2 * 8 < Config::channels;
      fragment[word] = is_present ? encode_pair<T>(pair[0], pair[1]) : 0;
    }
  }

 private:
  static constexpr int rows = stride_y + Config::taps_y;  // of the patch, that a warp reads
  static constexpr bool is_whole = Config::channels == 16 * Config::parts;

  // Vectors past the end read the last.
  template <int Width>
  static DEVICE Index nearest(u32 channel) {
    return is_whole ? channel : minimum(channel, u32(Config::channels - Width));
  }

  // Adds two channels from `row` to both pixels' sums.
  static DEVICE void add(Lanes<f32, 2> (&sums)[4], const Lanes<f32, 4> (&column)[Config::taps_y], u32 word, int row,
                         int half) {
    EACH(lower, 2) {
      const int y = row - lower * stride_y;
      if (y < 0 || y >= Config::taps_y) continue;
      EACH(i, 2) sums[2 * half + lower][i] += half_in<T>(word, i) * column[y][2 * half + i];
    }
  }
};

}  // namespace weft::device
