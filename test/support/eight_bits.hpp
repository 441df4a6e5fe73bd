// Operands for matmuls on 8 bits, and layers of them with the steps that they should take on Hopper.
#pragma once

#include <string>
#include <vector>

#include "support/case.hpp"
#include "support/ranged.hpp"

namespace weft::test {

/// Random codes of `type`, dequantized to about 1.
struct Quantized {
  DataType type = f8_e4m3;
  Dims block = {};  ///< Without one, each row has a scale.
  bool is_per_tensor = false;
  bool has_zero_points = false;
  DataType scale_type = f32;
  bool is_constant = false;
  double gain = 1;

  Tensor operator()(TestGraph& g, const Shape& shape) const;

  /// For weights [..., out, in] that keep the magnitude of what they multiply.
  Tensor weights(TestGraph& g, const Dims& dims) const;
};

/// `x` through `dynamic_quantize` and back.
Tensor requantized(TestGraph& g, const Tensor& x, const Dims& block = {}, DataType type = f8_e4m3);

struct EightBitLayer {
  Case subject;
  std::vector<std::string> steps;  ///< The first and the last op of each that runs after `compile`.
};

std::vector<EightBitLayer> eight_bit_layers();

/// Their row counts are ranges.
std::vector<RangedCase> ranged_eight_bit_cases();

}  // namespace weft::test
