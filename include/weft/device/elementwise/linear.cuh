// An elementwise section in the order of its output's memory. A thread takes `slots` vectors, a block's width apart.
#pragma once

#include "weft/device/elementwise/elementwise.cuh"

namespace weft::device {

// Config:  blocks, threads, slots, rows and columns.
// Functor: of {row, column}. It stores the outputs.
template <class Config, class Functor>
struct LinearSection {
  using Index = typename Config::Index;
  static constexpr int width = Functor::width, threads = Config::threads, slots = Config::slots;
  static constexpr Index blocks = Config::blocks, row_vectors = (Config::columns + width - 1) / width;

  static DEVICE VectorAt<Index, 2> locate(Index block, int slot) {
    const Index vector = (block * slots + slot) * threads + thread_index();
    const Index row = vector / row_vectors, column = (Config::rows > 1 ? vector % row_vectors : vector) * width;
    const bool exists = lanes_at<Config::rows * row_vectors, 1, u64(blocks) * slots * threads>(vector);
    return {{row, column}, exists ? lanes_at<Config::columns, width, u64(row_vectors) * width>(column) : 0};
  }

  template <class Arguments>
  static DEVICE void run(const Arguments& at, Index block) {
    typename Functor::Inputs inputs[slots];
    EACH(slot, slots) {
      const auto [point, lanes] = locate(block, slot);
      inputs[slot] = Functor::load(at, point, lanes);
    }
    EACH(slot, slots) {
      const auto [point, lanes] = locate(block, slot);
      Functor::apply(at, point, lanes, inputs[slot]);
    }
  }
};

}  // namespace weft::device
