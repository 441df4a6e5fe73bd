// Where gather, pad and resize read on one axis of their data.
//
// Each has `position(at, point, tap)`, where `point` is in the kernel's outputs. `From` is the axis of that point on
// which the position depends, or -1 if the lookup is broadcast along it.
#pragma once

#include "weft/device/kernel.cuh"

namespace weft::device {

// One of the elements of the data that make an element of the result.
template <class T>
struct LookupTap {
  int number;
  bool inside;  // if not, the element is not read
  T weight;
};

template <int From, class Index, int Rank>
DEVICE Index coordinate_of(const Point<Index, Rank>& point) {
  return From < 0 ? 0 : point[From];
}

template <int From>
struct CopiedAxis {
  template <class Arguments, class Index, int Rank, class T>
  static DEVICE Index position(const Arguments&, const Point<Index, Rank>& point, LookupTap<T>&) {
    return coordinate_of<From>(point);
  }
};

// `Indices` is a functor of the point that returns an i64, and has the axis's `size`. A negative one counts from the
// end.
template <class Indices>
struct GatheredAxis {
  template <class Arguments, class Index, int Rank, class T>
  static DEVICE Index position(const Arguments& at, const Point<Index, Rank>& point, LookupTap<T>& tap) {
    const auto indices = evaluate<Indices>(at, point, tap.inside);
    i64 index = get<0>(indices)[0];
    if (index < 0) index += Indices::size(at);
    if (u64(index) >= Indices::size(at)) tap.inside = false;
    return Index(index);
  }
};

enum class PadMode { constant, reflect, edge, wrap };

// Axis: the extents `before` and `size`.
template <int From, PadMode Mode, class Axis>
struct PaddedAxis {
  template <class Arguments, class Index, int Rank, class T>
  static DEVICE Index position(const Arguments& at, const Point<Index, Rank>& point, LookupTap<T>& tap) {
    const Index before = Axis::before(at), size = Axis::size(at);
    const Index padded = coordinate_of<From>(point);
    if constexpr (Mode == PadMode::constant) {
      if (padded - before >= size) tap.inside = false;  // before the start, it wraps around
      return padded - before;
    } else if constexpr (Mode == PadMode::reflect) {
      const Index period = size > 1 ? 2 * size - 2 : 1;
      const Index phase = (padded < before ? before - padded : padded - before) % period;
      return phase < size ? phase : period - phase;
    } else if constexpr (Mode == PadMode::edge) {
      return padded < before ? 0 : minimum<Index>(padded - before, size - 1);
    } else {
      return (padded + (size - before % size)) % size;
    }
  }
};

enum class ResizeCoordinates { half_pixel, align_corners, asymmetric };
enum class ResizeRounding { floor, ceil, half_down, half_up };

// Where a position of the result lies in the data, in parts of `unit`, which is even.
//
// Axis: the signed type `Fixed`, coordinates, rounding, and the extents `size`, `in` and `out`. Those two are the sizes
// before and after or, unless the corners are aligned, any numbers in that ratio.
template <class Axis>
struct ResizedPlace {
  using Fixed = typename Axis::Fixed;

  Fixed place, unit, last;

  template <class Arguments>
  DEVICE ResizedPlace(const Arguments& at, Fixed position) : last(Fixed(Axis::size(at)) - 1) {
    const Fixed in = Fixed(Axis::in(at)), out = Fixed(Axis::out(at));
    if constexpr (Axis::coordinates == ResizeCoordinates::align_corners) {
      place = position * (2 * in - 2);
      unit = 2 * maximum<Fixed>(out - 1, 1);
    } else {
      place = position * (2 * in) + (Axis::coordinates == ResizeCoordinates::half_pixel ? in - out : 0);
      unit = 2 * out;
    }
  }
};

template <int From, class Axis>
struct NearestAxis {
  template <class Arguments, class Index, int Rank, class T>
  static DEVICE Index position(const Arguments& at, const Point<Index, Rank>& point, LookupTap<T>&) {
    using Fixed = typename Axis::Fixed;
    const auto [place, unit, last] = ResizedPlace<Axis>(at, Fixed(coordinate_of<From>(point)));
    const Fixed biases[] = {0, unit - 1, unit / 2 - 1, unit / 2};  // by ResizeRounding
    return minimum<Fixed>(maximum<Fixed>(place + biases[int(Axis::rounding)], 0) / unit, last);
  }
};

// Between two neighbours, of which `Bit` of the tap's number chooses one.
template <int From, class Axis, int Bit>
struct LinearAxis {
  template <class Arguments, class Index, int Rank, class T>
  static DEVICE Index position(const Arguments& at, const Point<Index, Rank>& point, LookupTap<T>& tap) {
    using Fixed = typename Axis::Fixed;
    const auto [unclamped, unit, last] = ResizedPlace<Axis>(at, Fixed(coordinate_of<From>(point)));
    const Fixed place = minimum<Fixed>(maximum<Fixed>(unclamped, 0), last * unit);
    const Index next = tap.number >> Bit & 1;
    const T fraction = T(place % unit) * (1 / T(unit));
    tap.weight *= next ? fraction : 1 - fraction;
    if (next && fraction == 0) tap.inside = false;  // it may be past the end
    return place / unit + next;
  }
};

}  // namespace weft::device
