// The parts of a matmul's epilogue that also put a run of the result's columns into a cache. They start from the result
// as it is stored, so the cache gets the bits that a step of its own would write.
//
// Write:
//   T                  the type of the result
//   first, columns     the run. Both are even
//   row(at, point)     the number of the row, for a point of the matmul's epilogue
//   shift(at, row, lanes)    as in elementwise/cache_write.cuh
//   Functor            of {row, column of the run, shift}. It is given the result and stores into the cache. Its
//                      `Inputs` are the same at all points
#pragma once

#include "weft/device/elementwise/cache_write.cuh"

namespace weft::device {

// A functor of {m, n} and width 1 around another, which returns the result.
template <class Write, class Next>
struct CachingFunctor {
  using Index = typename Write::Index;

  struct Inputs {
    typename Next::Inputs rest;
    typename Write::Functor::Inputs own;
    Index shift;
    int lanes;
  };

  template <class Arguments>
  static DEVICE Inputs load(const Arguments& at, const Point<Index, 2>& point, int lanes) {
    int present = Index(point[1] - Write::first) < Write::columns ? lanes : 0;
    const auto own = Write::Functor::load(at, {}, present);
    const Index shift = Write::shift(at, Write::row(at, point), present);
    return {Next::load(at, point, lanes), own, shift, present};
  }

  template <class Arguments, class Given>
  static DEVICE auto apply(const Arguments& at, const Point<Index, 2>& point, int lanes, const Inputs& inputs,
                           const Given& given) {
    const auto result = Next::apply(at, point, lanes, inputs.rest, given);
    if (inputs.lanes > 0) {
      Write::Functor::apply(at, {Write::row(at, point), point[1] - Write::first, inputs.shift}, 1, inputs.own, result);
    }
    return result;
  }
};

}  // namespace weft::device
