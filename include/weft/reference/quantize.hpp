#pragma once

#include <cmath>
#include <utility>

#include "weft/ops/quantize.hpp"
#include "weft/reference/reduction.hpp"

namespace weft::detail::cpu {

inline Arrays evaluate(const Quantization& op, const Call& call) {
  Reals y = call.elements(0);
  combine({op.target ? PointwiseMode::div : PointwiseMode::mul}, y, call.dims(0), call.elements(1),
          op.scale_dims(call.operand(0), call.operand(1)));
  if (!op.target) return results(std::move(y));

  y = stored_as<double>(call.compute(), y);
  if (*op.target == i8) {
    for (double& each : y) each = std::nearbyint(each);
  }
  double amax = 0;
  for (const double each : call.elements(0)) amax = calculate({PointwiseMode::max}, amax, std::abs(each));
  return results(stored_as<double>(*op.target, y), Reals{amax});
}

}  // namespace weft::detail::cpu
