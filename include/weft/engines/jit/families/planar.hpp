// A convolution of one tap, or its image's gradient, is a matmul for each sample. That can read and write planar (NCHW)
// tensors as they lie.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "weft/engines/jit/families/gemm.hpp"

namespace weft::detail::jit {

/// Whether the pixels of [N, C, spatial...] are contiguous, and not its channels.
inline bool is_planar(const Value& value) {
  const LoopNest pixels = coalesce(value.dims, {strides_of(value)}, axis_range(spatial_start, value.rank()));
  return pixels.sizes.size() == 1 && pixels.strides[0].back() == 1;
}

/// Makes `value`, which is broadcast to `whole`, [N, C, pixels] or else [N, pixels, C]. Returns whether it can be.
inline bool flatten_pixels(Value& value, const Dims& whole, bool by_channels) {
  const Dims dims = with_rank(value.dims, rank(whole));
  const Dims strides = broadcast_strides(value, rank(whole));
  const LoopNest pixels = coalesce(dims, {strides}, axis_range(spatial_start, rank(whole)));
  const bool is_in_memory = value.is_input() || value.is_output;
  const std::int64_t count = element_count(spatial_dims(dims));
  if ((count > 1 && spatial_dims(dims) != spatial_dims(whole)) || (is_in_memory && pixels.sizes.size() > 1))
    return false;
  const Axes order = by_channels ? Axes{0, 1, 2} : Axes{0, 2, 1};
  value.dims = select({dims[0], dims[1], count}, order);
  value.strides = select({strides[0], strides[1], count > 1 ? pixels.strides[0].back() : 0}, order);
  value.order = order_of(value.dims, value.strides);
  return true;
}

/// Lets the readers of the copies with which a step starts read their sources.
inline void skip_leading_copies(Ir& ir) {
  std::vector<Node> nodes = std::exchange(ir.nodes, {});
  for (Node& node : nodes) {
    const ValueId from = node.inputs.front();
    const ValueId to = node.outputs.front();
    if (ir.nodes.empty() && mode_of(node) == PointwiseMode::identity && ir[from].is_input() &&
        ir[from].type == ir[to].type && !ir[to].is_output) {
      for (Node& reader : nodes) std::ranges::replace(reader.inputs, to, from);
    } else {
      ir.append(std::move(node));
    }
  }
}

/// The step as a matmul with the same operands, if it is such a convolution and its image or result is planar.
inline std::optional<Step> planar_matmul(const Step& given) {
  const auto is_convolution = [](const Node& node) { return node.op.as<Convolution>() != nullptr; };
  if (given.is_ranged() || std::ranges::count_if(given.ir.nodes, is_convolution) != 1) return std::nullopt;
  Step step = given;
  Ir& ir = step.ir;
  skip_leading_copies(ir);
  Node& product = ir.nodes.front();
  const auto* op = product.op.as<Convolution>();
  if (op == nullptr || op->pass == Convolution::Pass::wgrad) return std::nullopt;
  const bool is_forward = op->pass == Convolution::Pass::fprop;
  const ValueId image = product.inputs[0];
  const ValueId weight = product.inputs[1];
  const Dims whole = ir[product.outputs.front()].dims;
  const Dims ones(op->window.stride.size(), 1);
  const auto keeps_meaning = [&](const Node& node) {
    return mode_of(node).value_or(PointwiseMode::gen_index) != PointwiseMode::gen_index &&
           !contains(node.inputs, weight) && ir[node.outputs.front()].overwrites == none;
  };
  if (!is_half(ir[image].type) || !ir[image].is_input() || !ir[weight].is_input() || image == weight ||
      (is_forward ? ir[image].dim(1) : whole[1]) != ir[weight].dim(1) || spatial_dims(ir[weight].dims) != ones ||
      op->window.stride != ones || spatial_dims(ir[image].dims) != spatial_dims(whole) ||
      !std::all_of(ir.nodes.begin() + 1, ir.nodes.end(), keeps_meaning)) {
    return std::nullopt;
  }

  const bool by_channels = is_planar(ir[step.operands.back()]);
  if (!by_channels && !is_planar(ir[image])) return std::nullopt;
  for (ValueId id = 0; id < ir.value_count(); ++id) {
    if (!ir[id].literal && !flatten_pixels(ir[id], whole, by_channels || id == weight)) return std::nullopt;
  }
  const Axes matrix = by_channels == is_forward ? Axes{2, 0, 1} : Axes{2, 1, 0};
  ir[weight].dims = select(ir[weight].dims, matrix);
  ir[weight].strides = select(ir[weight].strides, matrix);
  product.op = Matmul{};
  if (by_channels) std::swap(product.inputs[0], product.inputs[1]);
  return step;
}

/// Nothing unless tensor cores take `step` in that form, and as more than a last resort.
inline std::optional<Offer> offer_planar(const Step& step, const Target& target) {
  const std::optional<Step> matmul = planar_matmul(step);
  if (!matmul) return std::nullopt;
  Variants variants(*matmul, target);
  if (!add_gemm_variants(variants, variants.flow().step().ir.nodes.front())) return std::nullopt;
  Offer offer = variants.offer();
  if (offer.candidates.front().expected_microseconds >= last_resort * roofline_microseconds(*matmul))
    return std::nullopt;
  for (Candidate& candidate : offer.candidates) candidate.label.insert(0, "planes, ");
  return offer;
}

}  // namespace weft::detail::jit
