#pragma once

#include <cstddef>
#include <cstdint>

#include "weft/core/philox.hpp"
#include "weft/ops/dropout.hpp"
#include "weft/reference/call.hpp"

namespace weft::detail::cpu {

inline Reals dropped(Reals x, std::uint64_t seed, std::uint64_t offset, double probability) {
  for (std::size_t i = 0; i < x.size(); ++i) {
    x[i] = keeps(seed, offset, i, probability) ? x[i] * dropout_scale(probability) : 0;
  }
  return x;
}

inline Arrays evaluate(const Dropout& op, const Call& call) {
  const auto integer = [&](int port) { return call.unconverted(port).integers.front(); };
  return results(
      dropped(call.elements(Dropout::input), integer(Dropout::seed), integer(Dropout::offset), op.probability));
}

}  // namespace weft::detail::cpu
