// A convolution beside an upsampling or an average pooling runs on the smaller of the two images.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "weft/ops/convolution.hpp"
#include "weft/ops/gather.hpp"
#include "weft/ops/pooling.hpp"
#include "weft/ops/resize.hpp"
#include "weft/passes/constants.hpp"
#include "weft/passes/matcher.hpp"

namespace weft::detail {

/// A forward convolution of 16 bits, at stride 1 and without dilation or groups.
inline bool is_plain_convolution(const Ir& ir, const Node& node) {
  const auto* op = node.op.as<Convolution>();
  if (op == nullptr || op->pass != Convolution::Pass::fprop) return false;
  const Value& image = ir[node.inputs[0]];
  const Dims ones(op->window.stride.size(), 1);
  return is_half(image.type) && image.elements() > 0 && image.dim(1) == ir[node.inputs[1]].dim(1) &&
         !symbols_of(ir).is_ranged(spatial_dims(image.dims)) && op->window.stride == ones &&
         op->window.dilation == ones;
}

/// Neighbouring taps of a repeated image read the same pixel. With their weights added beforehand, the layer is a
/// transposed convolution of the original, which takes 4 products in the place of 9 for 3 x 3 taps and a factor of 2.
class UpsampledConvolutionRule final : public Rule {
 public:
  /// Means of tiny f16 weights lose bits. So it adds such layers to `scaled`, and leaves the `unscaled` ones alone.
  UpsampledConvolutionRule(const Names& unscaled, Names& scaled) : unscaled_(unscaled), scaled_(scaled) {}

  Pattern pattern() const override { return pattern::op(pattern::is<Convolution>, {image_}); }

  bool replace(Matcher& m, Emitter& e) const override {
    if (m[image_] != e.input(0) || unscaled_.contains(e.node().name)) return false;
    const ValueId original = m.node(image_).inputs[0];
    const std::optional<Dims> factors = repeats_of(e.ir(), m.node(image_));
    if (!factors || !pays(e, *factors)) return false;
    const Window& window = e.node().op.as<Convolution>()->window;
    const Dims taps = spatial_dims(e[e.input(1)].dims);
    Window transposed{taps, taps, *factors, window.dilation};
    for (int axis = 0; axis < rank(taps); ++axis) {
      transposed.padding[axis] -= 1 + window.padding[axis];
      transposed.post_padding[axis] -= 1 + window.post_padding[axis];
      if (transposed.padding[axis] < 0 || transposed.post_padding[axis] < 0) return false;
    }
    const ValueId means = e.declare(e[e.output()].type, Dims(e[e.output()].dims));
    e.define({means}, Convolution{Convolution::Pass::dgrad, transposed}, {original, emit_weight(e, *factors)});
    emit_into(e, e.output(), PointwiseMode::mul, {means, e.literal(static_cast<double>(element_count(*factors)))});
    if (e[e.input(1)].type == f16) scaled_.insert(e.node().name);
    return true;
  }

 private:
  /// How often it repeats each pixel along each axis, if that is all it does.
  static std::optional<Dims> repeats_of(const Ir& ir, const Node& node) {
    const Resize& op = *node.op.as<Resize>();
    const bool takes_nearest = op.rounding == ResizeRounding::half_down || op.rounding == ResizeRounding::half_up;
    const bool repeats = op.coordinates == ResizeCoordinates::half_pixel
                             ? takes_nearest
                             : op.coordinates == ResizeCoordinates::asymmetric && op.rounding == ResizeRounding::floor;
    const Value& source = ir[node.inputs[0]];
    if (op.mode != ResizeMode::nearest || !repeats || source.type != ir[node.outputs[0]].type) return std::nullopt;
    Dims factors = spatial_dims(source.dims);
    if (symbols_of(ir).is_ranged(factors)) return std::nullopt;
    for (int axis = 0; axis < rank(factors); ++axis) {
      if (op.sizes[axis] % factors[axis] != 0) return std::nullopt;
      factors[axis] = op.sizes[axis] / factors[axis];
    }
    return factors;
  }

  /// Whether tensor cores bound the layer, and it loses a third of its products or more.
  static bool pays(Emitter& e, const Dims& factors) {
    constexpr std::int64_t channels = 32;
    constexpr std::int64_t largest_factor = 4;  // beyond which the weight grows too much
    const Value& weight = e[e.input(1)];
    if (!is_plain_convolution(e.ir(), e.node()) || !weight.is_constant) return false;
    if (weight.dim(0) % channels != 0 || weight.dim(1) % channels != 0 || e[e.output()].type != weight.type)
      return false;
    double share = 1;
    for (int axis = 0; axis < rank(factors); ++axis) {
      const std::int64_t taps = weight.dims[spatial_start + axis];
      share *= static_cast<double>(taps + factors[axis] - 1) / static_cast<double>(taps * factors[axis]);
    }
    return share < 0.7 && std::ranges::max(factors) <= largest_factor;
  }

  /// [C, K, taps + factor - 1...]: the means of neighbouring taps, which unlike their sums cannot overflow, in reverse.
  static ValueId emit_weight(Emitter& e, const Dims& factors) {
    const Dims ones(factors.size(), 1);
    Dims margin = factors;
    for (std::int64_t& side : margin) --side;
    const ValueId means = e.add(Pool{ReductionMode::mean, factors, {margin, margin, ones, ones}, true}, {e.input(1)});
    const Dims dims = e[means].dims;
    const std::int64_t taps = element_count(spatial_dims(dims));
    const ValueId flat = emit_reshape(e, means, {dims[0], dims[1], taps});
    const ValueId row = emit_reshape(e, e.add(Slice{1, 0, 1}, {e.add(Slice{0, 0, 1}, {flat})}), {taps});
    const ValueId tap = e.add(Pointwise{.mode = PointwiseMode::gen_index, .axis = 0}, {row});
    const ValueId reversed = e.add(Gather{2}, {flat, emit(e, PointwiseMode::sub, {e.integer(taps - 1), tap})});
    Axes swap = axis_range(0, rank(dims));
    std::swap(swap[0], swap[1]);
    return e.add(Transpose{swap}, {emit_reshape(e, emit_cast(e, reversed, e[e.input(1)].type), dims)});
  }

  Pattern image_ = pattern::op(pattern::is<Resize>);
  const Names& unscaled_;
  Names& scaled_;
};

/// An average commutes with a convolution of one tap.
struct PooledConvolutionRule final : Rule {
  Pattern pattern() const override { return pattern::op(pattern::is<Pool>, {pattern::op(pattern::is<Convolution>)}); }

  bool replace(Matcher& m, Emitter& e) const override {
    const Node layer = *m.producer(e.input(0));
    const Pool& pool = *e.node().op.as<Pool>();
    const Dims zeros(pool.taps.size(), 0);
    const auto is_unpadded = [&](const Window& each) { return each.padding == zeros && each.post_padding == zeros; };
    if (pool.mode != ReductionMode::mean || !is_unpadded(pool.window) || !is_plain_convolution(e.ir(), layer))
      return false;
    const bool has_one_tap = element_count(spatial_dims(e[layer.inputs[1]].dims)) == 1;
    const bool shrinks = element_count(pool.window.stride) >= 4 && e[e.output()].type == e[layer.inputs[0]].type;
    if (!has_one_tap || !shrinks || !is_unpadded(layer.op.as<Convolution>()->window)) return false;
    Dims dims = e[e.output()].dims;
    dims[1] = e[layer.inputs[0]].dim(1);
    const ValueId pooled = e.declare(e[e.output()].type, dims);
    e.define({pooled}, pool, {layer.inputs[0]});
    e.define({e.output()}, layer.op, {pooled, layer.inputs[1]});
    return true;
  }
};

/// The graph is canonical, and its constants are marked. The names are as for `fold_channel_terms`.
inline void convolve_smaller_images(Ir& ir, const Names& unscaled, Names& scaled) {
  const auto resamples = [](const Node& node) { return pattern::is<Resize>(node) || pattern::is<Pool>(node); };
  const UpsampledConvolutionRule upsampled(unscaled, scaled);
  const PooledConvolutionRule pooled;
  if (std::ranges::any_of(ir.nodes, resamples) && Matcher::apply(ir, {&upsampled, &pooled})) propagate_constants(ir);
}

}  // namespace weft::detail
