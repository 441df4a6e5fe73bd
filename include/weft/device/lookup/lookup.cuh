// Gathers, pads and resizes. A thread makes one vector of the outputs.
#pragma once

#include "weft/device/lookup/axis_maps.cuh"

namespace weft::device {

// An element of the result is one element of the data, or a weighted sum of several taps.
//
// Data:  a functor that returns the data as its type T. It also has `taps`, and `outside()`: the value of an element
// that
//        the data does not have. Its width is 1 unless the lanes are neighbours in the data too.
// Maps:  one of axis_maps.cuh for each axis of the data.
template <class Data, class... Maps>
struct Lookup {
  using Index = typename Data::Index;
  using T = typename Data::T;

  template <int Width, int VectorAxis, class Arguments, int Rank>
  static DEVICE Lanes<T, Width> read(const Arguments& at, const Point<Index, Rank>& first, int lanes) {
    Lanes<T, Width> result = {};
    EACH(part, Width / Data::width)
      EACH(number, Data::taps) {
        Point<Index, Rank> point = first;
        point[VectorAxis] += part;
        LookupTap<T> tap = {number, part < lanes, 1};
        const Point<Index, sizeof...(Maps)> source = {Maps::position(at, point, tap)...};
        const auto data = evaluate<Data>(at, source, !tap.inside ? 0 : Data::width > 1 ? lanes : 1);
        EACH(i, Data::width) {
          if constexpr (Data::taps == 1) {
            result[part + i] = tap.inside ? get<0>(data)[i] : Data::outside();
          } else {
            const T sum = result[part + i] + tap.weight * get<0>(data)[i];
            result[part + i] = tap.inside ? sum : result[part + i];
          }
        }
      }
    return result;
  }
};

// Config:   threads, vector_axis, the extents `vectors` and `length`, and `locate(at, vector)`, a point in the outputs.
// Epilogue: a functor of that point that is given the results of the Lookups.
template <class Config, class Epilogue, class... Lookups, class Arguments>
DEVICE void lookup(const Arguments& at) {
  using Index = typename Config::Index;
  constexpr int width = Epilogue::width, axis = Config::vector_axis;
  await_earlier_kernels();
  const Index vector = Index(block_index()) * Config::threads + thread_index();
  if (vector >= Config::vectors(at)) return;
  const auto point = Config::locate(at, vector);
  const int lanes = Config::length(at).template lanes_at<width, width>(point[axis]);
  evaluate<Epilogue>(at, point, lanes, tuple_of(Lookups::template read<width, axis>(at, point, lanes)...));
}

}  // namespace weft::device
