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

// Position y samples the data at (y * Step + Start) / Unit, in the signed type `Fixed`. `Start` includes the rounding.
template <int From, class Fixed, Fixed Step, Fixed Start, Fixed Unit, Fixed Size>
struct NearestAxis {
  template <class Arguments, class Index, int Rank, class T>
  static DEVICE Index position(const Arguments&, const Point<Index, Rank>& point, LookupTap<T>&) {
    return minimum<Fixed>(maximum<Fixed>(Fixed(coordinate_of<From>(point)) * Step + Start, 0) / Unit, Size - 1);
  }
};

// The same between two neighbours, of which `Bit` of the tap's number chooses one.
template <int From, class Fixed, Fixed Step, Fixed Start, Fixed Unit, Fixed Size, int Bit>
struct LinearAxis {
  template <class Arguments, class Index, int Rank, class T>
  static DEVICE Index position(const Arguments&, const Point<Index, Rank>& point, LookupTap<T>& tap) {
    const Fixed place =
        minimum<Fixed>(maximum<Fixed>(Fixed(coordinate_of<From>(point)) * Step + Start, 0), (Size - 1) * Unit);
    const Index next = tap.number >> Bit & 1;
    const T fraction = T(place % Unit) * T(1.0 / Unit);
    tap.weight *= next ? fraction : 1 - fraction;
    if (next && fraction == 0) tap.inside = false;  // it may be past the end
    return place / Unit + next;
  }
};

}  // namespace weft::device
