// Forward convolutions on tensor cores whose groups are narrow, down to the single channel of a depthwise one. A group
// has as many filters as channels. They need sm_80.
//
// A block copies the patch of one tile, for a band of vectors of 8 channels, and each warp makes one of those vectors.
// ldmatrix reads 16 pixels at any shift. Two such columns of taps are a left factor, which serves every row of taps.
// The right factor has the filters of groups under 8 channels on its diagonal, and zeros elsewhere.
#pragma once

#include "weft/device/patch/totals.cuh"
#include "weft/device/ptx/cp_async.cuh"
#include "weft/device/ptx/ldmatrix.cuh"
#include "weft/device/ptx/mma.cuh"

namespace weft::device {

// Config:
//   T, channels, group          the channels of all groups, and of one: 1, 2, 4 or a multiple of 8
//   vectors, bands              a band has whole groups
//   tile_height, tile_width     the width is 8 or 16, or any multiple of 16 for one row of pixels and of taps
//   tiles(at)                   the Grid of {sample, y, x} in tiles
//   Y, X                        each an Axis of a SlidingWindow, with the image's `pitch(at)`
// Filter:   an operand by {filter, tap, channel}, as wide as a group or a vector.
// Image:    an operand by {sample, y, x, channel}, of aligned vectors.
// Epilogue: a functor of the same and width 8 that is given the sums. It holds only what all pixels share.
// Totals:   NoTotals, or those of the value that the epilogue returns. See totals.cuh.
template <class Config, class Filter, class Image, class Epilogue, class Totals>
class GroupedConvolution {
 public:
  template <class Arguments>
  static DEVICE void run(const Arguments& at) {
    DYNAMIC_SHARED(memory, sizeof(Shared));
    Shared& shared = *reinterpret_cast<Shared*>(memory);
    const Point<Index, 3> tile = Config::tiles(at).unflatten(block_index() / Config::bands);
    const Index first_channel = block_index() % Config::bands * band;
    const Corner corner = {tile[0], tile[1] * Config::tile_height, tile[2] * Config::tile_width,
                           first_channel + thread_index() % vectors * 8};
    const Index filter = minimum(Index(first_channel + thread_index() / 4), Index(Config::channels - 1));
    prefetch(Filter::address(at, {filter, thread_index() % 4 * taps / 4, 0}));
    await_earlier_kernels();
    load_patch(at, shared.factors, corner);
    load_filters(at, shared.factors, filter);
    cp_async_wait_all();
    barrier();

    f32 sums[fragments][4] = {};
#pragma unroll 1
    for (u32 column = 0; column + 1 < columns; column += 2) multiply<2>(sums, shared.factors, column);
    if constexpr (columns % 2 != 0) multiply<1>(sums, shared.factors, columns - 1);
    const auto inputs = Epilogue::load(at, {corner.sample, 0, 0, corner.channel}, exists(corner.channel) ? 8 : 0);
    barrier();
    stage(shared.sums, sums);
    barrier();
    [[maybe_unused]] const Lanes<f32, 8> total = finish(at, shared.sums, corner, inputs);
    if constexpr (Totals::exist) {
      barrier();
      shared.totals[thread_index() / vectors][thread_index() % vectors] = total;
      barrier();
      const u32 own = thread_index();
      if (own >= band || !exists(first_channel + own)) return;
      f32 part = 0;
      EACH(team, 32) part += shared.totals[team][own / 8].lane[own % 8];
      Totals::put(at, block_index() / Config::bands, first_channel + own, part);
    }
  }

 private:
  using Index = typename Config::Index;
  using T = typename Config::T;
  using Y = typename Config::Y;
  using X = typename Config::X;

  static constexpr u32 vectors = Config::vectors, band = 8 * vectors, threads = 32 * vectors;
  static constexpr u32 pitch = vectors | 1;  // of pixels, so that a vector of 8 neighbours lies in different banks
  static constexpr u32 pixels = Config::tile_height * Config::tile_width;
  static constexpr u32 taps = Y::taps * X::taps;
  // A column of taps is one for each vector of a group.
  static constexpr u32 group_vectors = (Config::group + 7) / 8, columns = X::taps * group_vectors;
  static constexpr u32 words = (Filter::width + 1) / 2;  // of a filter, in a column of one row

  static constexpr u32 patch_height = (Config::tile_height - 1) * Y::stride + (Y::taps - 1) * Y::dilation + 1;
  static constexpr u32 patch_width = (Config::tile_width - 1) * X::stride + (X::taps - 1) * X::dilation + 1;
  // A row is sorted by x % stride, so that neighbouring outputs read neighbours.
  static constexpr u32 phase_width = (patch_width + X::stride - 1) / X::stride, row_width = phase_width * X::stride;

  // A fragment has two halves of 8 pixels: side by side, or else in the upper and the lower half of the tile. The
  // fragments of a flat tile follow each other as if they were rows.
  static constexpr int fragments = pixels / 16;
  static constexpr bool is_flat = Config::tile_width > 16, is_folded = Config::tile_width == 8;
  static constexpr int fragment_lines = is_flat ? 1 : Y::stride;
  static constexpr int lines = (fragments - 1) * fragment_lines + (Y::taps - 1) * Y::dilation + 1;
  static constexpr u32 line_step = is_flat ? 16 : row_width;
  static constexpr u32 half_step = is_folded ? fragments * Y::stride * row_width : 8;

  // A tile's first pixel, and the vector that a thread loads and finishes.
  struct Corner {
    Index sample, y, x, channel;
  };

  // The gaps spread each over the banks.
  struct Factors {
    Lanes<T, 8> patch[patch_height * row_width][pitch];
    Lanes<u32, words> filters[band][((taps * group_vectors * words + 3) / 8 * 8 + 4) / words];
  };
  struct Sums {
    Lanes<f32, 4> halves[2][pixels * pitch + 4];
  };
  union Shared {
    Factors factors;
    Sums sums;
    Lanes<f32, 8> totals[32][vectors];
  };

  static DEVICE bool exists(Index channel) { return Config::channels % band == 0 || channel < Config::channels; }
  static DEVICE constexpr u32 parts_of(u32 size, u32 part) { return (size + part - 1) / part; }
  static DEVICE u32 place_of(u32 x) { return x % X::stride * phase_width + x / X::stride; }

  template <class Arguments>
  static DEVICE bool is_inside(const Arguments& at, const Point<Index, 4>& input) {
    return (input[1] < Y::input(at)) & (input[2] < X::input(at)) & exists(input[3]);
  }

  // What lies `down` and `right` of the first tap of `pixel`.
  static DEVICE Point<Index, 4> input_of(const Corner& pixel, u32 down, u32 right) {
    return {pixel.sample, pixel.y * Y::stride - Y::padding + down, pixel.x * X::stride - X::padding + right,
            pixel.channel};
  }

  // The threads take 32 pixels at a time, in rows of this many.
  static DEVICE constexpr u32 copy_width() {
    const auto passes = [](u32 width) { return parts_of(patch_width, width) * parts_of(patch_height, 32 / width); };
    u32 best = 32;
    for (u32 width = 16; width > 1; width /= 2) best = passes(width) < passes(best) ? width : best;
    return best;
  }

  // How far `count` steps lead from `start`. Past the end they lead to the last pixel, which saves a branch.
  template <u32 Size, u32 Step>
  static DEVICE int step_within(u32 start, int count) {
    return (count + 1) * Step <= Size ? count * Step : minimum(int(count * Step), int(Size - 1 - start));
  }

  // A thread's addresses differ by constants.
  template <class Arguments>
  static DEVICE void load_patch(const Arguments& at, Factors& factors, const Corner& corner) {
    constexpr u32 width = copy_width(), height = 32 / width;
    const u32 top = thread_index() / vectors / width, left = thread_index() / vectors % width;
    const i64 y_pitch = Y::pitch(at), x_pitch = X::pitch(at);
    const T* const first = Image::address(at, {corner.sample, 0, 0, corner.channel}) +
                           (i64(corner.y * Y::stride + top) - i64(Y::padding)) * y_pitch +
                           (i64(corner.x * X::stride + left) - i64(X::padding)) * x_pitch;
    EACH(i, int(parts_of(patch_height, height)))
      EACH(j, int(parts_of(patch_width, width))) {
        const int down = step_within<patch_height, height>(top, i), right = step_within<patch_width, width>(left, j);
        const u32 y = top + down, x = left + right;
        cp_async_16(&factors.patch[y * row_width + place_of(x)][thread_index() % vectors],
                    first + down * y_pitch + right * x_pitch, is_inside(at, input_of(corner, y, x)) ? 16 : 0);
      }
  }

  // Four threads share the parts of one filter, which is `source` among all.
  template <class Arguments>
  static DEVICE void load_filters(const Arguments& at, Factors& factors, Index source) {
    constexpr u32 parts = taps * group_vectors, most = Filter::width > 2 ? 9 : 16;
    constexpr int at_once = parts_of(parts, 4 * parts_of(parts, 4 * most));
#pragma unroll 1
    for (u32 first = 0; first < parts; first += 4 * at_once) {
      const auto part_of = [&](int pass) {
        const u32 part = first + 4 * pass + thread_index() % 4;
        return first + 4 * pass + 4 <= parts ? part : minimum(part, parts - 1);
      };
      typename Filter::Vector loaded[at_once];
      EACH(pass, at_once) {
        const Point<Index, 3> point = {source, part_of(pass) / group_vectors, part_of(pass) % group_vectors * 8};
        loaded[pass] = Filter::load(at, point, Filter::width);
      }
      EACH(pass, at_once) {
        const typename Filter::Vector& own = loaded[pass];
        Lanes<u32, words> pairs;
        EACH(i, int(words)) {
          pairs[i] = Config::group == 1 ? u32(own[0].bits) << thread_index() / 4 % 2 * 16
                                        : own[2 * i].bits | u32(own[2 * i + 1].bits) << 16;
        }
        factors.filters[thread_index() / 4][part_of(pass)] = pairs;
      }
    }
  }

  // Adds the products of `Count` columns of taps, from `first` on.
  template <int Count>
  static DEVICE void multiply(f32 (&sums)[fragments][4], const Factors& factors, u32 first) {
    const u32 warp = thread_index() / 32, lane = thread_index() % 32;
    const bool is_on_diagonal = lane % 4 / words == lane / 8 / words;
    u32 right[Y::taps][Count];
    EACH(y, int(Y::taps))
      EACH(i, Count) {
        const u32 pair = factors.filters[8 * warp + lane / 4][y * columns + first + i].lane[lane % words];
        right[y][i] = is_on_diagonal ? pair : 0;
      }

    const u32 column = first + lane / 16 % Count;
    const u32 place = lane / 8 % 2 * half_step + place_of(column / group_vectors * X::dilation) + lane % 8;
    const u32 vector = warp / group_vectors * group_vectors + column % group_vectors;
    EACH(line, lines) {
      u32 left[2 * Count];
      if constexpr (Count == 2) {
        ldmatrix_x4<false>(left, &factors.patch[place + line * line_step][vector]);
      } else {
        ldmatrix_x2(left, &factors.patch[place + line * line_step][vector]);
      }
      EACH(y, int(Y::taps)) {
        const int start = line - y * int(Y::dilation), fragment = start / fragment_lines;
        if (start < 0 || start % fragment_lines != 0 || fragment >= fragments) continue;
        if constexpr (Count == 2) {
          mma_m16n8k16<same<T, bf16>>(sums[fragment], left, right[y]);
        } else {
          mma_m16n8k8<same<T, bf16>>(sums[fragment], left, right[y][0]);
        }
      }
    }
  }

  static DEVICE void stage(Sums& staged, const f32 (&sums)[fragments][4]) {
    const u32 warp = thread_index() / 32, lane = thread_index() % 32;
    EACH(fragment, fragments)
      EACH(half, 2) {
        const u32 pixel = 8 * (is_folded ? half * fragments + fragment : 2 * fragment + half) + lane / 4;
        auto* pairs = reinterpret_cast<Lanes<f32, 2>*>(&staged.halves[lane % 4 / 2][pixel * pitch + warp]);
        pairs[lane % 2] = {sums[fragment][2 * half], sums[fragment][2 * half + 1]};
      }
  }

  // Returns the thread's part of any totals.
  template <class Arguments>
  static DEVICE Lanes<f32, 8> finish(const Arguments& at, const Sums& staged, const Corner& corner,
                                     const typename Epilogue::Inputs& inputs) {
    constexpr u32 width = is_flat ? 32 : Config::tile_width;
    const u32 first = thread_index() / vectors;
    Corner pixel = {corner.sample, corner.y + first / width, corner.x + first % width, corner.channel};
    Lanes<f32, 8> total = {};
    if (!exists(pixel.channel)) return total;
#pragma unroll 1
    for (u32 index = first; index < pixels; index += 32, is_flat ? pixel.x += 32 : pixel.y += 32 / width) {
      if (pixel.y >= Y::output(at) || pixel.x >= X::output(at)) break;
      Lanes<f32, 8> sums;
      EACH(half, 2) {
        const Lanes<f32, 4> some = staged.halves[half][index * pitch + thread_index() % vectors];
        EACH(i, 4) sums[4 * half + i] = some[i];
      }
      if constexpr (Config::group < 8) {
        // An infinity or a NaN in one group has met the zeros of all others, so any lane tells.
        if (is_nan(sums[0] - sums[0])) sums = sums_by_group(at, pixel);  // NOLINT(misc-redundant-expression)
      }
      [[maybe_unused]] const auto results =
          Epilogue::apply(at, {pixel.sample, pixel.y, pixel.x, pixel.channel}, 8, inputs, tuple_of(sums));
      if constexpr (Totals::exist)
        EACH(i, 8) total[i] += results.first[i];
    }
    return total;
  }

  // Without tensor cores.
  template <class Arguments>
  static DEVICE Lanes<f32, 8> sums_by_group(const Arguments& at, const Corner& pixel) {
    constexpr int group = Config::group;
    Lanes<f32, 8> sums = {};
#pragma unroll 1
    for (u32 tap = 0; tap < taps; ++tap) {
      const Point<Index, 4> input = input_of(pixel, tap / X::taps * Y::dilation, tap % X::taps * X::dilation);
      if (!is_inside(at, input)) continue;
      const typename Image::Vector image = Image::load(at, input, 8);
      EACH(filter, 8) {
        const typename Filter::Vector weights = Filter::load(at, {pixel.channel + filter, tap, 0}, group);
        EACH(i, group) sums[filter] += to<f32>(image[filter / group * group + i]) * to<f32>(weights[i]);
      }
    }
    return sums;
  }
};

}  // namespace weft::device
