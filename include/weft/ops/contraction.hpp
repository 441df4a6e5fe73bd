// The types that convolution, matmul and attention have in canonical form.
#pragma once

#include <vector>

#include "weft/ops/pointwise.hpp"

namespace weft::detail {

/// Gives the first `factors` operands one type, and the first result that type or the compute type, by casting
/// around the node. The libraries have kernels for no other mix. Returns false if the node is in that form.
inline bool unify_types(Emitter& e, int factors) {
  DataType type = boolean;
  for (int port = 0; port < factors; ++port) {
    const DataType own = e[e.input(port)].type;
    type = promote(type, is_float(own) ? own : e.node().compute);  // 16 bits would not hold an integer
  }
  std::vector<ValueId> inputs = e.node().inputs;
  for (int port = 0; port < factors; ++port) inputs[port] = emit_cast(e, inputs[port], type);

  std::vector<ValueId> outputs = e.node().outputs;
  const Value& result = e[e.output()];
  if (result.type != type && result.type != e.node().compute) outputs[0] = e.declare(e.node().compute, result.dims);
  if (inputs == e.node().inputs && outputs == e.node().outputs) return false;

  e.define(outputs, e.node().op, inputs);
  if (outputs[0] != e.output()) emit_into(e, e.output(), PointwiseMode::identity, {outputs[0]});
  return true;
}

}  // namespace weft::detail
