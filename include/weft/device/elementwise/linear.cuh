// An elementwise section in the order of its output's memory. A thread takes `slots` vectors, a block's width apart.
#pragma once

#include "weft/device/elementwise/elementwise.cuh"

namespace weft::device {

// Config:  threads, slots, `has_rows`, and the extents blocks, vectors and columns.
// Functor: of {row, column}. It stores the outputs.
template <class Config, class Functor>
struct LinearSection : Config {
  using Index = typename Config::Index;
  static constexpr int width = Functor::width, threads = Config::threads, slots = Config::slots;

  template <class Arguments>
  static DEVICE VectorAt<Index, 2> locate(const Arguments& at, Index block, int slot) {
    const Index row_vectors = Config::columns(at).template parts<width>();
    const Index vector = (block * slots + slot) * threads + thread_index();
    const Index row = vector / row_vectors, column = (Config::has_rows ? vector % row_vectors : vector) * width;
    const bool exists = Config::vectors(at).template lanes_at<1, slots * threads>(vector);
    return {{row, column}, exists ? Config::columns(at).template lanes_at<width, width>(column) : 0};
  }

  template <class Arguments>
  static DEVICE void run(const Arguments& at, Index block) {
    typename Functor::Inputs inputs[slots];
    EACH(slot, slots) {
      const auto [point, lanes] = locate(at, block, slot);
      inputs[slot] = Functor::load(at, point, lanes);
    }
    EACH(slot, slots) {
      const auto [point, lanes] = locate(at, block, slot);
      Functor::apply(at, point, lanes, inputs[slot]);
    }
  }
};

}  // namespace weft::device
