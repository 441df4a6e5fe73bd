// From a block-scaled format. A thread takes one vector of a row.
#pragma once

#include "weft/device/block_scale/formats.cuh"
#include "weft/device/kernel.cuh"

namespace weft::device {

// Config:   threads, format, block_size, the compute type T, and the extents `rows` and `columns` of the result.
// Data:     a functor of {row, byte} that returns the vector's bytes.
// Scales:   a functor of {row, block} that returns a scale, and then a zero point if there are any.
// Epilogue: a functor of {row, column} that is given the elements.
template <class Config, class Data, class Scales, class Epilogue, class Arguments>
DEVICE void block_dequantize(const Arguments& at) {
  using Index = typename Config::Index;
  using T = typename Config::T;
  constexpr int width = Epilogue::width;
  await_earlier_kernels();
  const Index index = Index(block_index()) * Config::threads + thread_index(), vectors = Config::columns(at) / width;
  if (index >= Config::rows(at) * vectors) return;
  const Index row = index / vectors, column = index % vectors * width;

  const Point<Index, 2> byte = {row, column / elements_per_byte<Config::format>};
  const Point<Index, 2> block = {row, column / Config::block_size}, point = {row, column};
  const auto bytes = Data::apply(at, byte, Data::width, Data::load(at, byte, Data::width)).first;
  const auto factors = evaluate<Scales>(at, block, 1);
  const T scale = decode_scale<T>(factors.first[0]);
  T zero_point = 0;
  if constexpr (decltype(factors)::size > 1) zero_point = get<1>(factors)[0];
  Lanes<T, width> elements;
  EACH(i, width) elements[i] = (decode_element<Config::format>(bytes, i) - zero_point) * scale;
  Epilogue::apply(at, point, width, Epilogue::load(at, point, width), tuple_of(elements));
}

}  // namespace weft::device
