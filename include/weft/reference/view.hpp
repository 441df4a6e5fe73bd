#pragma once

#include <cstdint>
#include <vector>

#include "weft/ops/view.hpp"
#include "weft/reference/call.hpp"

namespace weft::detail::cpu {

/// The result as a view of the only operand.
inline Arrays viewed(const Call& call, const Dims& strides, Index start = 0) {
  const Array& x = call.unconverted(0);
  if (is_float(call.operand(0).type)) return results(gather(x.reals, call.result().dims, strides, start));
  return results(gather(x.integers, call.result().dims, strides, start));
}

inline Arrays evaluate(const Reshape& op, const Call& call) { return viewed(call, dense_strides(op.dims)); }

inline Arrays evaluate(const Transpose& op, const Call& call) {
  return viewed(call, select(dense_strides(call.dims(0)), op.permutation));
}

inline Arrays evaluate(const Slice& op, const Call& call) {
  Dims strides = dense_strides(call.dims(0));
  const Index start = op.start * strides[op.axis];
  strides[op.axis] *= op.step;
  return viewed(call, strides, start);
}

inline Arrays evaluate(const Broadcast& op, const Call& call) {
  return viewed(call, broadcast_strides(call.dims(0), dense_strides(call.dims(0)), rank(op.dims)));
}

template <class T>
std::vector<T> concatenate(int axis, const Call& call) {
  std::vector<T> whole(call.result().elements());
  const Dims strides = dense_strides(call.result().dims);
  Index start = 0;
  for (int port = 0; port < call.operand_count(); ++port) {
    const std::vector<T>& part = call.elements<T>(port);
    for_each_offset(call.dims(port), strides, [&](Index index, Index offset) { whole[start + offset] = part[index]; });
    start += call.dims(port)[axis] * strides[axis];
  }
  return whole;
}

inline Arrays evaluate(const Concat& op, const Call& call) {
  if (is_float(call.compute())) return results(concatenate<double>(op.axis, call));
  return results(concatenate<std::int64_t>(op.axis, call));
}

}  // namespace weft::detail::cpu
