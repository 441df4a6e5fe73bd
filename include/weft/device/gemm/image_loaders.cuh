// The loaders that make gemm.cuh a convolution. The left factor has a row for each pixel of the result, and k counts
// through the taps and, fastest, the channels of one group. Each batch is a group.
//
// Image: the SlidingWindow `Window`, the `channels` of a group, the `size` of a tile in rows, and `pixels(at)`, the
// Grid of the result's {sample, position...}.
#pragma once

#include "weft/device/gemm/loaders.cuh"
#include "weft/device/ptx/tma_im2col.cuh"
#include "weft/device/window/window.cuh"

namespace weft::device {

// The taps that a batch sums over, by their numbers. See also `PhaseTaps`.
template <class Index, class Window>
struct AllTaps {
  Index group;

  DEVICE explicit AllTaps(Index batch) : group(batch) {}

  static DEVICE Index count() { return Window::tap_count; }
  static DEVICE typename Window::Position shift(Index tap) { return Window::shift_of(Window::taps().unflatten(tap)); }
};

// Where the window of one row of a tile starts. Rows past the end are never stored, so they repeat the last.
template <class Image>
struct RowWindow {
  using Index = typename Image::Index;
  using Window = typename Image::Window;

  Index sample;
  typename Window::Position origin;

  DEVICE RowWindow(const Grid<Index, Window::rank + 1>& pixels, const Strip<Index>& strip, u32 row) {
    const auto pixel = pixels.unflatten(minimum<Index>(strip.first + row, strip.end - 1));
    sample = pixel[0];
    origin = Window::origin_of(Window::template position_in<1>(pixel));
  }
};

// TMA gathers a stage in one copy, so that has only one tap: the channels are a multiple of a stage's depth. If
// that is less than a line, the rest of the line is not used.
//
// Image: also `map(at)`, in im2col mode.
template <class Image, class Taps = AllTaps<typename Image::Index, typename Image::Window>>
class Im2colLoader {
 public:
  using Index = typename Image::Index;

  static constexpr bool uses_tma = true, in_k = true;

  template <class Arguments>
  DEVICE Im2colLoader(const Arguments& at, const Strip<Index>& strip)
      : first_(Image::pixels(at), strip, 0), taps_(strip.batch) {}

  template <class Arguments>
  static DEVICE void prepare(const Arguments& at) {
    if (elect_one()) prefetch_tensor_map(&Image::map(at));
  }

  // One thread calls it.
  template <class Arguments>
  DEVICE void load(const Arguments& at, char* tile, Index k, u64* full) const {
    const auto tap = taps_.shift(k / Image::channels);
    const Index channel = taps_.group * Image::channels + k % Image::channels;
    int origin[Window::rank];
    unsigned short shift[Window::rank];
    EACH(axis, Window::rank) origin[axis] = int(first_.origin[axis]), shift[axis] = tap[axis];
    tma_load_im2col(tile, &Image::map(at), int(first_.sample), origin, shift, int(channel), full);
  }

 private:
  using Window = typename Image::Window;

  RowWindow<Image> first_;
  Taps taps_;
};

// A warpgroup copies 16 bytes of channels for each thread at a time. A thread keeps its place in a line, so in a stage
// it has one tap for all its rows.
//
// Image: also T, `tensor(at)`, and `offset(at, {sample, position..., channel})`, which is linear in the point.
template <class Image, class Taps = AllTaps<typename Image::Index, typename Image::Window>>
class WindowLoader {
 public:
  using Index = typename Image::Index;

  static constexpr bool uses_tma = false, in_k = true;

  template <class Arguments>
  DEVICE WindowLoader(const Arguments& at, const Strip<Index>& strip) : image_(Window::inputs(at)), taps_(strip.batch) {
    const auto pixels = Image::pixels(at);
    EACH(pass, passes) {
      const RowWindow<Image> row(pixels, strip, line(pass));
      origins_[pass] = row.origin;
      offsets_[pass] = Image::offset(at, Window::pixel(row.sample, row.origin, taps_.group * Image::channels));
    }
  }

  template <class Arguments>
  static DEVICE void prepare(const Arguments&) {}

  template <class Arguments>
  DEVICE void load(const Arguments& at, char* tile, Index first_k, u64*) const {
    const Index k = first_k + chunk() * chunk_size;
    const auto shift = taps_.shift(k / Image::channels);
    const Index offset = Image::offset(at, Window::pixel(0, shift, k % Image::channels));
    EACH(pass, passes) {
      const bool exists = (k < taps_.count() * Image::channels) & Window::is_inside(image_, origins_[pass], shift);
      char* const to = tile + chunk_offset(line(pass), chunk());
      const auto* const from = Image::tensor(at) + Index(offsets_[pass] + offset);
      if constexpr (rows_overlap) {
        cp_async_16_cached(to, from, exists ? 16 : 0);
      } else {
        cp_async_16(to, from, exists ? 16 : 0);
      }
    }
  }

 private:
  using Window = typename Image::Window;

  static constexpr int pass_lines = 16, passes = Image::size / pass_lines;
  static constexpr int chunk_size = 16 / sizeof(typename Image::T);
  // A stage has several taps, and so reads pixels more than once.
  static constexpr bool rows_overlap = Image::channels < 8 * chunk_size && Window::tap_count > 1;

  static DEVICE u32 chunk() { return thread_index() % 8; }
  static DEVICE u32 line(int pass) { return pass * pass_lines + thread_index() / 8 % pass_lines; }

  Grid<Index, Window::rank> image_;
  Taps taps_;
  typename Window::Position origins_[passes];
  Index offsets_[passes];
};

}  // namespace weft::device
