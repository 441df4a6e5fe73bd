// How much a step has to do, and how long that takes at best.
#pragma once

#include <algorithm>
#include <unordered_set>

#include "weft/engines/step.hpp"
#include "weft/ops/attention.hpp"
#include "weft/ops/convolution.hpp"
#include "weft/ops/fused_matmul.hpp"
#include "weft/ops/gather.hpp"
#include "weft/ops/grouped_matmul.hpp"
#include "weft/ops/packed_matmul.hpp"
#include "weft/ops/recurrent_packed.hpp"
#include "weft/ops/scaled_matmul.hpp"

namespace weft::detail {

// An H100's ceilings, per microsecond. Only their ratios steer decisions, and those change little between GPUs.
inline constexpr double tensor_core_flops = 770e6;  // on 16 bits
inline constexpr double plain_flops = 50e6;
inline constexpr double memory_bytes = 3.05e6;

/// What one more kernel costs, with its ramps up and down.
inline constexpr double kernel_microseconds = 2;

/// How many of one head's scores the bounds leave, at the longest lengths.
inline double visible_scores(const Attention& op, const AttentionSizes& size) {
  const auto triangle = [](std::int64_t side) {
    const auto cells = static_cast<double>(std::max<std::int64_t>(side, 0));
    return cells * (cells + 1) / 2;
  };
  const auto up_to = [&](std::int64_t distance) {  // the scores with key <= query + distance
    const std::int64_t side = size.queries + distance;
    return triangle(side) - triangle(distance) - triangle(side - size.keys) + triangle(distance - size.keys);
  };
  const std::int64_t shift = op.bottom_right ? size.keys - size.queries : 0;
  return up_to(op.right ? shift + *op.right : size.keys) - (op.left ? up_to(shift - *op.left - 1) : 0);
}

/// The multiplications and additions of a contraction; 0 for every other node.
inline double flops_of(const Ir& ir, const Node& node) {
  if (node.op.role() != Role::contraction) return 0;
  if (node.op.as<ScaledMatmul>() != nullptr) return flops_of(ir, bare_product(node));
  const Value& a = ir[node.inputs[0]];
  const Value& b = ir[node.inputs[1]];
  const Value& result = ir[node.outputs[0]];
  const auto count = [](const Dims& dims) { return static_cast<double>(element_count(dims)); };
  if (const auto* convolution = node.op.as<Convolution>()) {
    const auto [image, weight, response] = convolution->tensors(a.dims, b.dims, result.dims);
    return 2 * count(response) * count({weight.begin() + 1, weight.end()});
  }
  if (const Attention* attention = attention_of(node.op)) {
    const AttentionSizes size = attention->sizes(ir, node);
    const std::int64_t both_heads = a.dim(-1) + ir[node.inputs[Attention::v]].dim(-1);
    // The backward pass makes the scores again, and has two products for each forward one.
    const std::int64_t depth = node.op.as<Sdpa>() != nullptr ? both_heads : 2 * both_heads + a.dim(-1);
    return 2 * count({size.batch, size.heads, depth}) * visible_scores(*attention, size);
  }
  if (const auto* recurrence = node.op.as<Recurrence>())
    return 2 * recurrence->directions() * count(a.dims) * count({b.dim(1)});
  if (node.op.as<PackedRecurrent>() != nullptr) return 2 * count({a.dim(0), a.dim(1)}) * count(b.dims);
  if (const auto* packed = node.op.as<PackedMatmul>())
    return 2 * count(result.dims) * count({a.dim(-1), packed->sets()});
  if (node.op.as<GroupedWgrad>() != nullptr) return 2 * count(a.dims) * count({result.dim(2)});
  return 2 * count(result.dims) *
         count({a.dim(-1), node.op.as<GroupedMatmul>() != nullptr ? std::ssize(node.outputs) : weight_count(node.op)});
}

inline double arithmetic_microseconds(const Ir& ir, const Node& node) {
  const int bits = size_in_bits(ir[node.inputs[0]].type);
  const bool has_tensor_cores = bits <= 16 || (ir.allows_tf32 && ir[node.inputs[0]].type == f32);
  return flops_of(ir, node) / (has_tensor_cores ? tensor_core_flops * 16 / bits : plain_flops);
}

/// What a recurrent network spends between its steps, each of which waits for all of the one before.
inline double waiting_microseconds(const Ir& ir, const Node& node) {
  constexpr double between_steps = 1.3;
  if (!is_recurrent(node.op)) return 0;
  const auto* packed = node.op.as<PackedRecurrent>();
  return between_steps * static_cast<double>(ir[node.inputs[0]].dim(0)) * (packed != nullptr ? packed->layers : 1);
}

/// The bytes of `value`'s distinct elements.
inline double bytes_of(const Value& value) {
  return static_cast<double>(std::min(value.elements() * element_bytes(value.type), span_bytes(value)));
}

struct Work {
  double flops = 0;
  double bytes = 0;
  double microseconds = 0;  ///< For an ideal kernel, once it runs.
};

inline Work work_of(const Step& step) {
  const Ir& ir = step.ir;
  Work work;
  double arithmetic = 0;
  for (const ValueId id : step.operands) work.bytes += bytes_of(ir[id]);
  std::unordered_set<ValueId> unread;
  for (const Node& node : ir.nodes) {
    work.flops += flops_of(ir, node);
    if (node.op.role() == Role::contraction) arithmetic += arithmetic_microseconds(ir, node);
    // A scatter reads nothing of its target, and writes only as much as it is given.
    if (node.op.role() == Role::scatter) work.bytes += bytes_of(ir[node.inputs[1]]) - 2 * bytes_of(ir[node.inputs[0]]);
    // A gather reads no more of a table than it yields.
    if (const Value& table = ir[node.inputs[0]]; node.op.as<Gather>() != nullptr && table.is_input()) {
      const auto taken = static_cast<double>(ir[node.outputs[0]].elements() * element_bytes(table.type));
      if (unread.insert(node.inputs[0]).second) work.bytes -= bytes_of(table);
      work.bytes += std::min(taken, bytes_of(table));
    }
  }
  work.microseconds = std::max(arithmetic, std::max(work.bytes, 1.0) / memory_bytes);
  work.microseconds += waiting_microseconds(ir, ir.nodes.front());
  return work;
}

/// The time of an ideal kernel on an H100, which only its arithmetic or its bytes bound. It is never 0.
inline double roofline_microseconds(const Step& step) { return work_of(step).microseconds; }

}  // namespace weft::detail
