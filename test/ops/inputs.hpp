#pragma once

#include "support/case.hpp"

namespace weft::test {

/// A graph with short ways to declare inputs.
struct Inputs {
  Tensor in(const Shape& shape, DataType type = f32) { return g.input(shape, {.data_type = type}); }
  Tensor nhwc(const Shape& shape) { return g.input(shape, {.layout = channels_last}); }

  TestGraph g;
};

}  // namespace weft::test
