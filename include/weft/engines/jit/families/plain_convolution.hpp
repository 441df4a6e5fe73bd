// The kernels without tensor cores that a convolution gets beside those of its own family.
#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

#include "weft/engines/jit/families/split_product.hpp"
#include "weft/engines/jit/families/tiled_product.hpp"

namespace weft::detail::jit {

/// A convolution of floats with a pointwise epilogue.
inline bool is_plain_convolution(const Step& step) {
  const Node& first = step.ir.nodes.front();
  if (first.op.as<Convolution>() == nullptr) return false;
  const auto is_factor = [&](ValueId id) { return is_wide_float(step.ir[id].type) && step.ir[id].elements() > 0; };
  const auto is_pointwise = [&](const Node& node) {
    return node.op.role() == Role::pointwise && step.ir[node.outputs[0]].dims == step.ir[first.outputs[0]].dims;
  };
  return (first.compute == f32 || first.compute == f64) && std::ranges::all_of(first.inputs, is_factor) &&
         std::all_of(step.ir.nodes.begin() + 1, step.ir.nodes.end(), is_pointwise);
}

inline constexpr std::size_t most_plain_shapes = 3;  // of each kernel

inline Offer offer_split_product(const Step& step, const Target& target) {
  constexpr double least_factor = 2;  // it reads single elements
  Variants variants(step, target);
  const SplitProduct product(variants.flow());
  std::vector<SplitShape> shapes = product.shapes(target.gpu);
  shapes.resize(std::min(shapes.size(), most_plain_shapes));
  const double busy = product.busy_microseconds(shapes.front(), target.gpu);
  for (const SplitShape& shape : shapes) {
    variants.add(shape.label(), std::max(least_factor, busy / roofline_microseconds(step)),
                 [shape](const Dataflow& flow) { return SplitProduct(flow).program(shape); });
  }
  return variants.offer();
}

inline Offer offer_tiled_product(const Step& step, const Target& target) {
  constexpr double least_factor = 1.5;
  Variants variants(step, target);
  const auto product_in = [](const Dataflow& flow) { return TiledProduct(flow, flow.step().ir.nodes.front()); };
  const TiledProduct product = product_in(variants.flow());
  std::vector<TiledShape> shapes = product.shapes(target.gpu);
  shapes.resize(std::min(shapes.size(), most_plain_shapes));
  const double roofline = roofline_microseconds(step.is_ranged() ? step.at_sizes(step.symbols().most()) : step);
  for (const TiledShape& shape : shapes) {
    const double factor = product.microseconds(shape, target.gpu) / roofline;
    variants.add(shape.label(), std::max(least_factor, factor),
                 [=](const Dataflow& flow) { return product_in(flow).program(shape); });
  }
  return variants.offer();
}

/// For a plain convolution. These have a model of their time, and so take the place of the last resorts
/// in `offer`. The direct product stays only where it fills the GPU, since its expected time leaves out its waits.
inline Offer with_plain_convolutions(Offer offer, const Step& step, const Target& target) {
  if (step.is_ranged())
    return offer.candidates.front().label.starts_with("tiled product") ? offer_tiled_product(step, target) : offer;
  const bool fills_gpu = step.ir[step.ir.nodes.front().outputs.front()].elements() >= target.saturating_threads();
  std::erase_if(offer.candidates, [&](const Candidate& each) {
    return each.label.starts_with("tiled product") || (each.label == "direct product" && !fills_gpu);
  });
  for (const auto family : {offer_split_product, offer_tiled_product}) {
    for (Candidate& each : family(step, target).candidates) offer.candidates.push_back(std::move(each));
  }
  return offer;
}

}  // namespace weft::detail::jit
