#pragma once

#include <utility>

#include "weft/ops/rotary.hpp"
#include "weft/reference/call.hpp"

namespace weft::detail::cpu {

/// The table at `port` with an entry for each element of the input.
inline Reals angle_table(const Rotary& op, const Call& call, int port) {
  const Dims& full = call.dims(Rotary::input);
  Dims dims = call.dims(port);
  if (dims.back() == full.back()) return broadcast_to(call.elements(port), dims, full);
  // Both members of a pair read one entry: split the last axis in two, and broadcast along the members.
  Dims split = full;
  split.back() /= 2;
  const int members = op.interleaved ? 0 : -1;
  split.insert(split.end() + members, 2);
  dims.insert(dims.end() + members, 1);
  return broadcast_to(call.elements(port), dims, split);
}

inline Arrays evaluate(const Rotary& op, const Call& call) {
  const Reals& x = call.elements(Rotary::input);
  const Reals cosines = angle_table(op, call, Rotary::cosines);
  const Reals sines = angle_table(op, call, Rotary::sines);
  const Index distance = op.interleaved ? 1 : call.result().dim(-1) / 2;  // between the members of a pair
  Reals y(x.size());
  for (Index i = 0; i < std::ssize(y); ++i) {
    const bool is_first = i / distance % 2 == 0;
    y[i] = x[i] * cosines[i] + (is_first ? -x[i + distance] : x[i - distance]) * sines[i];
  }
  return results(std::move(y));
}

}  // namespace weft::detail::cpu
