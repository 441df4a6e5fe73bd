// What every kernel builds on. Each generated program includes it.
#pragma once

#include "weft/device/all_reduce.cuh"
#include "weft/device/ptx/griddepcontrol.cuh"
#include "weft/device/tuple.cuh"

namespace weft::device {

// Every thread calls this before it touches global memory. The next kernel's launch then overlaps this one's work.
DEVICE void await_earlier_kernels() {
  griddepcontrol_wait();
  griddepcontrol_launch_dependents();
}

// The values of a ranged step's symbols: those `given`, or else those at `live`, which do not change while a graph
// runs.
template <int Count>
struct RunTimeSizes {
  const i64* live;
  i64 given[Count];

  DEVICE Lanes<i64, Count> read() const {
    Lanes<i64, Count> values;
    EACH(index, Count) values[index] = read_unchanging_or(live, index, given[index]);
    return values;
  }
};

// A size of at most `Largest`. It converts to an `Index`, which is known at compile time if `IsConstant`.
template <class Index, Index Largest, bool IsConstant = true>
struct Extent {
  static constexpr Index largest = Largest;
  static constexpr bool is_constant = IsConstant;

  Index value = Largest;

  DEVICE constexpr operator Index() const { return IsConstant ? Largest : value; }

  // How many parts of `Step` it takes to cover it.
  template <Index Step>
  DEVICE constexpr Index parts() const {
    return (Index(*this) + Step - 1) / Step;
  }

  // How many lanes of the vector at `index` exist. Vectors start at multiples of `Width`, and the kernel's reach is the
  // extent rounded up to a multiple of `Step`.
  template <int Width, u64 Step>
  DEVICE int lanes_at(Index index) const {
    if constexpr (IsConstant) {
      return device::lanes_at<Largest, Width, (Largest + Step - 1) / Step * Step>(index);
    } else {
      return index < value ? int(minimum(Index(value - index), Index(Width))) : 0;
    }
  }
};

// A place in a functor's space, as in {batch, m, n}.
template <class Index, int Rank>
struct Point {
  Index index[Rank];

  DEVICE Index& operator[](int axis) { return index[axis]; }
  DEVICE Index operator[](int axis) const { return index[axis]; }
};

// A vector's first point, and how many of its lanes exist.
template <class Index, int Rank>
struct VectorAt {
  Point<Index, Rank> point;
  int lanes;
};

// Both calls of a functor, for a vector whose loads need not start early.
template <class Functor, class Arguments, class Index, int Rank, class Given = Tuple<>>
DEVICE auto evaluate(const Arguments& at, const Point<Index, Rank>& point, int lanes, const Given& given = {}) {
  return Functor::apply(at, point, lanes, Functor::load(at, point, lanes), given);
}

// A CUtensorMap, which describes a tensor to the tensor memory accelerator.
struct alignas(64) TensorMap {
  u64 opaque[16];
};

}  // namespace weft::device
