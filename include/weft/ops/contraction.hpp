// The types that convolution, matmul and attention have in canonical form.
#pragma once

#include <vector>

#include "weft/ops/pointwise.hpp"

namespace weft::detail {

/// Whether tensor cores multiply factors of these types in 8 bits.
constexpr bool multiplies_bytes(DataType a, DataType b) {
  return (is_fp8(a) && is_fp8(b)) || (is_byte_integer(a) && is_byte_integer(b));
}

/// Gives the first `factors` operands one type, and the first result that type or the compute type, by casting
/// around the node. The libraries have kernels for no other mix. Returns false if the node is in that form.
/// The 8-bit factors of a matmul or convolution stay as they are, and its result is f32 or has the compute type.
inline bool unify_types(Emitter& e, int factors) {
  const Value& result = e[e.output()];
  DataType type = boolean;
  for (int port = 0; port < factors; ++port) {
    const DataType own = e[e.input(port)].type;
    type = promote(type, is_float(own) ? own : e.node().compute);  // 16 bits would not hold an integer
  }
  std::vector<ValueId> inputs = e.node().inputs;
  if (factors == 2 && multiplies_bytes(e[inputs[0]].type, e[inputs[1]].type)) {
    type = f32;
  } else {
    if (is_fp8(type)) type = is_half(result.type) ? result.type : f16;  // either holds every 8-bit float
    for (int port = 0; port < factors; ++port) inputs[port] = emit_cast(e, inputs[port], type);
  }

  std::vector<ValueId> outputs = e.node().outputs;
  if (result.type != type && result.type != e.node().compute) outputs[0] = e.declare(e.node().compute, result.dims);
  if (inputs == e.node().inputs && outputs == e.node().outputs) return false;

  e.define(outputs, e.node().op, inputs);
  if (outputs[0] != e.output()) emit_into(e, e.output(), PointwiseMode::identity, {outputs[0]});
  return true;
}

}  // namespace weft::detail
