// The list of ops that the reference computes. Each does so from its definition, and never through `canonicalize`
// or `expand`, so that those can be checked against it.
#pragma once

#include "weft/reference/attention.hpp"
#include "weft/reference/backward.hpp"
#include "weft/reference/block_scale.hpp"
#include "weft/reference/convolution.hpp"
#include "weft/reference/custom.hpp"
#include "weft/reference/dropout.hpp"
#include "weft/reference/experts.hpp"
#include "weft/reference/lookup.hpp"
#include "weft/reference/matmul.hpp"
#include "weft/reference/norm.hpp"
#include "weft/reference/pointwise.hpp"
#include "weft/reference/pooling.hpp"
#include "weft/reference/quantize.hpp"
#include "weft/reference/recurrent.hpp"
#include "weft/reference/reduction.hpp"
#include "weft/reference/rotary.hpp"
#include "weft/reference/sampling.hpp"
#include "weft/reference/suppression.hpp"
#include "weft/reference/top_k.hpp"
#include "weft/reference/update.hpp"
#include "weft/reference/view.hpp"

namespace weft::detail::cpu {

template <class... Ops>
Arrays dispatch_among(const Op& op, const Call& call) {
  Arrays arrays;
  const bool is_known = ((op.as<Ops>() != nullptr && (arrays = evaluate(*op.as<Ops>(), call), true)) || ...);
  if (!is_known) fail(ErrorCode::unsupported, "the reference has no op ", op.name());
  return arrays;
}

/// Whether the op reads a float operand at `port` only through `Call::stored`.
inline bool reads_stored(const Op& op, int port) {
  if (op.as<Gather>() != nullptr) return port == Gather::data;
  if (op.as<GroupedMatmul>() != nullptr) return port >= GroupedMatmul::weight;
  return op.as<Matmul>() != nullptr || (op.as<Linear>() != nullptr && port < 2);
}

inline Arrays dispatch(const Op& op, const Call& call) {
  return dispatch_among<Accumulate, ActivationBackward, Argmax, BatchNorm, BatchNormInference, BlockDequantize,
                        BlockQuantize, Broadcast, CacheWrite, Channelwise, CompactPages, Concat, Convolution, Custom,
                        Dropout, DynamicQuantize, Gather, GlobalPool, GroupedMatmul, GroupedWgrad, GroupNorm, Linear,
                        Matmul, NonMaxSuppression, Norm, NormBackward, PackedMatmul, PackedRecurrent, Pad, Pointwise,
                        Pool, PoolBackward, Quantization, Recurrence, Recurrent, Reduce, Reshape, Resize, Rotary, Sdpa,
                        SdpaBackward, Slice, Softmax, SoftmaxBackward, SortByExpert, TokenSampling, TopK, Transpose>(
      op, call);
}

}  // namespace weft::detail::cpu
