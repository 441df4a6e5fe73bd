// What makes gemm.cuh a transposed convolution, which is the gradient of an image.
//
// The positions q * stride + r of an axis of the result form its phase r. They are all read by the same taps, from
// neighbouring positions of the loss. So a phase is a convolution of the loss at stride 1, by some of the taps in
// reverse. A batch is one phase of one group, and has a row for each q. It sums over the taps and, fastest, the
// filters.
#pragma once

#include "weft/device/gemm/epilogue.cuh"
#include "weft/device/gemm/image_loaders.cuh"

namespace weft::device {

DEVICE constexpr int common_divisor(int a, int b) { return b == 0 ? a : common_divisor(b, a % b); }

// Axis: as for `SlidingWindow`, of the forward convolution.
template <class Axis>
struct AxisPhase {
  static constexpr int stride = Axis::stride, dilation = Axis::dilation, taps = Axis::taps;
  // The distance between the taps of a phase.
  static constexpr int period = stride / common_divisor(stride, dilation);
  // Shifts count from the first position of the loss that any phase reads for q. Its window ends at the result's
  // position q * stride + stride - reach.
  static constexpr int reach = ((int(Axis::padding) - (taps - 1) * dilation) % stride + stride - 1) % stride + 1;

  u32 count = 0, last = 0, first_shift = 0;

  DEVICE explicit AxisPhase(u32 phase) {
    EACH(back, period < taps ? period : taps) {
      const u32 distance = phase + back * dilation + reach;
      if (distance % stride != 0) continue;
      last = taps - 1 - back;
      count = last / period + 1;
      first_shift = distance / stride - 1;
    }
  }

  DEVICE u32 shift(u32 tap) const { return first_shift + tap * (period * dilation / stride); }
  DEVICE u32 weight_tap(u32 tap) const { return last - tap * period; }
};

// The taps that a batch sums over, by their numbers.
template <class Window>
class PhaseTaps;

template <class Index, class... Axes>
class PhaseTaps<SlidingWindow<Index, Axes...>> {
  using Window = SlidingWindow<Index, Axes...>;
  using Position = typename Window::Position;
  static constexpr int rank = Window::rank;
  static constexpr Index phases = (Axes::stride * ...);

 public:
  Index group;

  DEVICE explicit PhaseTaps(Index batch)
      : group(batch / phases), phase_(Grid<Index, rank>{{Axes::stride...}}.unflatten(batch % phases)) {}

  DEVICE Index count() const { return counts().size(); }

  DEVICE Position shift(Index tap) const {
    const Position place = counts().unflatten(tap);
    return {along<Axes>().shift(place[Axes::index])...};
  }

  // Its number among all of the weight's.
  DEVICE Index weight_tap(Index tap) const {
    const Position place = counts().unflatten(tap);
    return Window::taps().flatten({along<Axes>().weight_tap(place[Axes::index])...});
  }

  // The pixel of the result for the row at {sample, q...}. Past the end it clears `inside`, and gives the nearest.
  template <class Arguments>
  DEVICE Index pixel(const Arguments& at, const Point<Index, rank + 1>& row, bool& inside) const {
    const Grid<Index, rank> image = Window::inputs(at);
    Position position = {row[1 + Axes::index] * Axes::stride + phase_[Axes::index]...};
    EACH(axis, rank) {
      inside &= position[axis] < image.sizes[axis];
      position[axis] = minimum(position[axis], Index(image.sizes[axis] - 1));
    }
    return image.flatten(position, row[0]);
  }

 private:
  template <class Axis>
  DEVICE AxisPhase<Axis> along() const {
    return AxisPhase<Axis>(phase_[Axis::index]);
  }

  DEVICE Grid<Index, rank> counts() const { return {{along<Axes>().count...}}; }

  Position phase_;
};

// The weight by TMA. Factor: as for `TmaLoader`, with the axes {channel, filter, tap}. The `channels` of the Image are
// the filters of a group.
template <class Factor, class Image, class Taps>
class FilterLoader {
 public:
  using Index = typename Factor::Index;

  static constexpr bool uses_tma = true, in_k = false;

  template <class Arguments>
  DEVICE FilterLoader(const Arguments&, const Strip<Index>& strip) : taps_(strip.batch), first_(strip.first) {}

  template <class Arguments>
  static DEVICE void prepare(const Arguments& at) {
    TmaLoader<Factor>::prepare(at);
  }

  // One thread calls these.
  template <class Arguments>
  DEVICE void load(const Arguments& at, char* tile, Index k, u64* full) const {
    of_tap(at, k).load(at, tile, filter(k), full);
  }

  template <class Arguments>
  DEVICE void prefetch(const Arguments& at, Index k) const {
    of_tap(at, k).prefetch(at, filter(k));
  }

 private:
  template <class Arguments>
  DEVICE TmaLoader<Factor> of_tap(const Arguments& at, Index k) const {
    return {at, {taps_.weight_tap(k / Image::channels), first_, 0, 0}};
  }

  DEVICE Index filter(Index k) const { return taps_.group * Image::channels + k % Image::channels; }

  Taps taps_;
  Index first_;
};

// The point {group, pixel, n} of the result for the point {batch, m, n} of the product.
template <class Image, class Taps, class Arguments, class Index>
DEVICE Point<Index, 3> result_point(const Arguments& at, const Point<Index, 3>& point, bool& inside) {
  const Taps taps(point[0]);
  return {taps.group, taps.pixel(at, Image::pixels(at).unflatten(point[1]), inside), point[2]};
}

// A functor of the result's points as one of the product's.
template <class Image, class Taps, class Functor>
struct PhaseFunctor {
  using Index = typename Image::Index;
  using Inputs = typename Functor::Inputs;

  template <class Arguments>
  static DEVICE Inputs load(const Arguments& at, const Point<Index, 3>& point, int lanes) {
    bool inside = true;
    return Functor::load(at, result_point<Image, Taps>(at, point, inside), lanes);
  }

  template <class Arguments, class Given>
  static DEVICE auto apply(const Arguments& at, const Point<Index, 3>& point, int lanes, const Inputs& inputs,
                           const Given& given) {
    bool inside = true;
    const Point<Index, 3> own = result_point<Image, Taps>(at, point, inside);
    return Functor::apply(at, own, inside ? lanes : 0, inputs, given);
  }
};

// The functor returns one 16-bit output. The four threads of a row trade their pairs, to write 16 bytes each.
//
// Output: T, and `data(at, point)`, the address of an element of the result.
template <class Problem, class Config, class Image, class Taps, class Output>
struct PhaseStore {
  using Index = typename Problem::Index;

  static constexpr int bytes_per_warp = 0;

  DEVICE explicit PhaseStore(char*) {}

  template <class Wide>
  static DEVICE u32 encode(const Tuple<Lanes<Wide, 2>>& results) {
    return encode_halves<typename Output::T>(results.first);
  }

  template <class Arguments>
  DEVICE void put(const Arguments& at, const Point<Index, 3>& corner, Index end_m, const u32* pairs) {
    EACH(run, Config::panel / 32)
      EACH(lower, 2) {
        u32 words[4];
        EACH(group, 4) words[group] = pairs[8 * run + 2 * group + lower];
        transpose_among_four(words);
        const Index m = pair_in_panel(corner, lower)[1], n = corner[2] + 32 * run + thread_index() % 4 * 8;
        bool inside = m < end_m && n < Problem::n(at);
        const Point<Index, 3> point = result_point<Image, Taps>(at, Point<Index, 3>{corner[0], m, n}, inside);
        if (inside) write_words<normal, 4>(Output::data(at, point), &words[0]);
      }
  }

  DEVICE void drain() {}
};

}  // namespace weft::device
