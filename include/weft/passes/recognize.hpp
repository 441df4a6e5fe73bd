// Finds the named ops in graphs that spell them out in plain ones.
#pragma once

#include "weft/passes/recognize/activations.hpp"
#include "weft/passes/recognize/attention.hpp"
#include "weft/passes/recognize/norms.hpp"
#include "weft/passes/recognize/rotary.hpp"
#include "weft/passes/recognize/softmax.hpp"

namespace weft::detail {

/// The graph is as it was described, so the new ops are yet to be canonicalized. Returns whether there are any.
inline bool recognize_ops(Ir& ir) {
  const GeluRule gelu;
  const SiluRule silu;
  const SoftmaxRule softmax;
  const LogSoftmaxRule log_softmax;
  const NormRule norm;
  const NormTailRule norm_tail;
  const RotaryRule rotary;
  const AttentionRule attention;
  return Matcher::apply(ir, {&gelu, &silu, &softmax, &log_softmax, &norm, &norm_tail, &rotary, &attention});
}

}  // namespace weft::detail
