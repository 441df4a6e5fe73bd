// A tile of queries or of keys, the outer rows, which meets tiles of the other kind, the inner rows.
//
// Config:
//   keys_are_outer, height, width    an outer tile has `height` rows, and an inner one `width`
//   consumers, stages, ping_pong     whether the consumer warpgroups take turns to start their products
//   grain                            so many neighbouring inner rows have one entry of the block mask
//   uses_wgmma
#pragma once

#include "weft/device/attention/flash/products.cuh"
#include "weft/device/attention/score.cuh"
#include "weft/device/pipeline.cuh"

namespace weft::device::attention::flash {

constexpr int producer_threads = 128;
constexpr f32 log2_e = 1.44269504f;

// Of a thread's dots, number i pairs one of its two outer rows with an inner row.
DEVICE int outer_row(int i) { return thread_index() / 32 * 16 + i / 2 % 2 * 8 + thread_index() % 32 / 4; }
DEVICE int inner_row(int i) { return i / 4 * 8 + thread_index() % 4 * 2 + i % 2; }

template <class ProblemType, class ConfigType, int WidestProduct = 256>
struct Strip {
  using Problem = ProblemType;
  using Config = ConfigType;
  using Index = typename Problem::Index;
  using Position = typename Problem::Position;
  using Element = typename Problem::Q::Element;
  using Products = Conditional<Config::uses_wgmma, WgmmaProducts<Element, WidestProduct>, MmaProducts<Element>>;

  static constexpr bool keys_are_outer = Config::keys_are_outer;
  static constexpr int height = Config::height, width = Config::width;
  static constexpr int key_size = Problem::K::size, value_size = Problem::V::size;
  // Unless scores are more than that, 16-bit dots stay unscaled, and an exponential takes a single multiply-add.
  static constexpr bool keeps_dots = Problem::has_softmax && !modifies_scores<Problem> && is_half<Element>;

  using Outer = TileRows<Problem, height, keys_are_outer ? 1 : Problem::packed_heads>;
  using Inner = TileRows<Problem, width, keys_are_outer ? Problem::packed_heads : 1>;
  using RingPosition = device::RingPosition<Config::stages>;

  Sequence<Problem> sequence;
  Outer outer;

  DEVICE Cell<Problem> cell(int row, const Inner& inner, int column) const {
    if (keys_are_outer) return {inner.head(column), inner.position(column), outer.position(row)};
    return {outer.head(row), outer.position(row), inner.position(column)};
  }
};

}  // namespace weft::device::attention::flash
