// Into a block-scaled format. A thread takes one vector of a row, and neighbouring threads share a block's scale.
#pragma once

#include "weft/device/block_scale/formats.cuh"
#include "weft/device/kernel.cuh"

namespace weft::device {

DEVICE f32 join_amax(f32 a, f32 b) { return maximum(a, b); }

// Config:   threads, format, block_size, the type Scale, and the extents `rows` and `columns` of the input.
// Prologue: a functor of {row, column} that returns the elements in f32.
// Data:     a functor of {row, byte} that is given the vector's bytes, as f32 values of their type.
// Scales:   a functor of {row, block} that is given a scale, likewise.
template <class Config, class Prologue, class Data, class Scales, class Arguments>
DEVICE void block_quantize(const Arguments& at) {
  using Index = typename Config::Index;
  constexpr BlockFormat format = Config::format;
  constexpr int width = Prologue::width;
  await_earlier_kernels();
  const Index index = Index(block_index()) * Config::threads + thread_index(), vectors = Config::columns(at) / width;
  const Index row = index / vectors, column = index % vectors * width;

  // Threads past the end stay for the shuffles.
  const int lanes = index < Config::rows(at) * vectors ? width : 0;
  Lanes<f32, width> x = Prologue::apply(at, {row, column}, lanes, Prologue::load(at, {row, column}, lanes)).first;
  Lanes<f32, 1> amax = {};
  EACH(i, width) amax[0] = join_amax(amax[0], fabs(x[i]));
  all_reduce<Config::block_size / width, 1, join_amax>(amax, nullptr);
  if (lanes == 0) return;

  const auto scale = encode_scale<format, typename Config::Scale>(amax[0]);
  const f32 divisor = decode_scale<f32>(scale);
  EACH(i, width) x[i] = divisor == 0 ? 0 : x[i] / divisor;
  Lanes<f32, Data::width> bytes;
  EACH(i, Data::width) {
    if constexpr (format == BlockFormat::mxfp8) {
      bytes[i] = to<f32>(to<f8_e4m3>(x[i]));
    } else {
      bytes[i] = i8(encode_nibble<format>(x[2 * i]) | encode_nibble<format>(x[2 * i + 1]) << 4);
    }
  }
  Data::apply(at, {row, column / elements_per_byte<format>}, Data::width, Tuple<>(), tuple_of(bytes));
  if (column % Config::block_size == 0) {
    Scales::apply(at, {row, column / Config::block_size}, 1, Tuple<>(), tuple_of(Lanes<f32, 1>{to<f32>(scale)}));
  }
}

}  // namespace weft::device
