// Layers whose rotary embeddings or norms move into a matmul, and look-alikes where they must not.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "support/case.hpp"

namespace weft::test {

struct Fusion {
  std::string name;
  std::function<void(TestGraph&)> build;
  std::vector<std::string> ops;  ///< The fused matmuls of its plan, in their order.
  DataType type = bf16;
};

std::vector<Fusion> fusions();

}  // namespace weft::test
