// A step's forward convolutions as the kernels of device/patch see them: in two dimensions, each with its epilogue.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "weft/engines/jit/codegen/functor.hpp"
#include "weft/engines/jit/codegen/program.hpp"

namespace weft::detail::jit {

/// A sliding window along one axis. Its sizes may be stand-ins.
struct Slide {
  std::int64_t input = 1, output = 1, taps = 1, stride = 1, dilation = 1, padding = 0, post_padding = 0;

  /// The inputs that so many neighbouring outputs read, from the first to the last.
  std::int64_t reach(std::int64_t outputs) const { return (outputs - 1) * stride + (taps - 1) * dilation + 1; }
  bool is_padded() const { return padding > 0 || post_padding > 0; }
};

/// One with a single axis has a height of 1.
struct Slides {
  Slide y, x;

  Slides(const Window& window, const Dims& taps, const Dims& input, const Dims& output) {
    const auto along = [&](int axis) {
      return Slide{input[spatial_start + axis], output[spatial_start + axis], taps[axis],
                   window.stride[axis],         window.dilation[axis],        window.padding[axis],
                   window.post_padding[axis]};
    };
    if (rank(taps) == 2) y = along(0);
    x = along(rank(taps) - 1);
  }

  std::int64_t taps() const { return y.taps * x.taps; }
};

/// [N, C, H, W] or [N, C, W] by {sample, y, x, channel}.
inline Space pixel_space(const Dims& dims, int width = 1) {
  const Axes rows = rank(dims) == 4 ? Axes{2} : Axes{};
  return {dims, {{"sample", {0}}, {"y", rows}, {"x", {rank(dims) - 1}}, {"channel", {1}}}, width};
}

/// The results of convolutions and poolings that `id` is computed from by pointwise work.
inline Values anchors_of(const Dataflow& flow, ValueId id) {
  Values found = flow.cone({id});
  std::erase_if(found, [&](ValueId each) { return flow[each].is_input() || flow.is_elementwise(each); });
  return found;
}

struct BareLayer {
  ValueId image, weight, sums;
  Slides window;
  std::int64_t samples, groups;
  std::int64_t channels, filters;  ///< Of a group.

  /// Whether it multiplies all channels of single pixels.
  bool is_pointwise() const {
    return groups == 1 && window.taps() == 1 && !window.y.is_padded() && !window.x.is_padded();
  }
};

/// A convolution, with the pointwise work and the one pooling that follow it.
struct Layer : BareLayer {
  std::optional<BareLayer> shortcut = {};  ///< A pointwise one whose result is only added to this one's.
  Values outputs = {};                     ///< Those that have the shape of the sums.
  ValueId staged = none;                   ///< What goes through shared memory: the pooling's input, or else an output.
  ValueId pooled = none;
  std::optional<Slides> pooling = {};
  Values pooled_outputs = {};

  Values all_sums() const { return shortcut ? Values{sums, shortcut->sums} : Values{sums}; }

  /// Whether the staged value is an output that can be stored in vectors.
  bool stores_staged(const Dataflow& flow) const { return contains(outputs, staged) && has_lines(flow, staged); }

  bool has_lines(const Dataflow& flow, ValueId id) const {
    return is_half(flow[id].type) && filters % 8 == 0 && has_vectors(flow[id], pixel_space(flow[id].dims), "channel");
  }

  /// Its instructions for each sum.
  double epilogue_instructions(const Dataflow& flow) const {
    constexpr double staging = 2, direct_store = 2;
    double instructions = staging + flow.cost(pooling ? concatenated(outputs, {staged}) : outputs);
    for (const ValueId id : outputs) {
      if (id != staged || !stores_staged(flow)) instructions += direct_store;
    }
    return instructions;
  }

  /// For each sum, what planar outputs cost, since they are written in parts of sectors.
  double scatter_cycles(const Dataflow& flow) const {
    double elements = 0;
    for (const ValueId id : concatenated(outputs, pooled_outputs)) {
      if (strides_of(flow[id])[1] != 1) elements += static_cast<double>(flow[id].elements());
    }
    return 0.6 * elements / static_cast<double>(flow[sums].elements());
  }
};

inline std::optional<BareLayer> bare_layer(const Dataflow& flow, ValueId sums) {
  const Node& node = flow.producer(sums);
  const auto* op = node.op.as<Convolution>();
  if (op == nullptr || op->pass != Convolution::Pass::fprop || node.compute != f32) return std::nullopt;
  const Value& image = flow[node.inputs[0]];
  const Value& weight = flow[node.inputs[1]];
  const Symbols& symbols = flow.symbols();
  if (!is_half(image.type) || weight.type != image.type || image.rank() > 4 || image.elements() == 0 ||
      flow[sums].elements() == 0 || symbols.is_ranged(weight) || symbols.is_ranged(image.dim(1))) {
    return std::nullopt;
  }
  const std::int64_t groups = image.dim(1) / weight.dim(1);
  return BareLayer{.image = node.inputs[0],
                   .weight = node.inputs[1],
                   .sums = sums,
                   .window = {op->window, spatial_dims(weight.dims), image.dims, flow[sums].dims},
                   .samples = image.dim(0),
                   .groups = groups,
                   .channels = weight.dim(1),
                   .filters = weight.dim(0) / groups};
}

/// Adds `bare` as a layer, or makes it one with the layer whose result it is added to.
inline void add_layer(std::vector<Layer>& layers, const Dataflow& flow, const BareLayer& bare) {
  for (Layer& layer : layers) {
    if (layer.shortcut || flow.whole_sum(layer.sums) != flow.whole_sum(bare.sums) ||
        flow[layer.sums].dims != flow[bare.sums].dims || layer.is_pointwise() == bare.is_pointwise()) {
      continue;
    }
    layer = bare.is_pointwise() ? Layer{BareLayer(layer), bare} : Layer{bare, BareLayer(layer)};
    return;
  }
  layers.push_back({bare});
}

/// Returns whether the pooling that yields `pooled` can be that of `layer`.
inline bool add_pooling(Layer& layer, const Dataflow& flow, ValueId pooled) {
  constexpr std::int64_t most_taps = 16;
  const Node& node = flow.producer(pooled);
  const Pool& pool = *node.op.as<Pool>();
  const Value& input = flow[node.inputs[0]];
  if (layer.pooling || node.compute != f32 || !is_half(input.type) || input.dims != flow[layer.sums].dims) return false;
  layer.staged = node.inputs[0];
  layer.pooled = pooled;
  layer.pooling.emplace(pool.window, pool.taps, input.dims, flow[pooled].dims);
  const auto has_pixels = [](const Slide& axis) {
    return axis.dilation == 1 && std::max(axis.padding, axis.post_padding) < axis.taps;
  };
  return layer.pooling->taps() <= most_taps && has_pixels(layer.pooling->y) && has_pixels(layer.pooling->x);
}

/// None unless the step is 16-bit convolutions whose epilogues meet only as shortcuts do.
inline std::vector<Layer> layers_of(const Dataflow& flow) {
  if (flow.quantizer() != nullptr || !flow.caches().empty() || !TensorMap::can_address(largest_index(flow), 0)) {
    return {};
  }
  std::vector<Layer> layers;
  const auto layer_of = [&](ValueId id, bool is_pooled) -> Layer* {
    const Values anchors = anchors_of(flow, id);
    for (Layer& layer : layers) {
      const Values own = is_pooled ? Values{layer.pooled} : layer.all_sums();
      if (std::ranges::is_permutation(anchors, own) && flow[id].dims == flow[own.front()].dims) return &layer;
    }
    return nullptr;
  };
  for (const ValueId id : flow.anchors()) {
    if (flow.producer(id).op.as<Pool>() != nullptr) {
      Layer* layer = layer_of(flow.producer(id).inputs[0], false);
      if (layer == nullptr || !add_pooling(*layer, flow, id)) return {};
    } else if (const std::optional<BareLayer> bare = bare_layer(flow, id)) {
      add_layer(layers, flow, *bare);
    } else {
      return {};
    }
  }
  for (const ValueId id : flow.outputs()) {
    if (flow[id].overwrites != none) return {};
    if (Layer* layer = layer_of(id, false)) {
      layer->outputs.push_back(id);
      if (layer->staged == none && layer->has_lines(flow, id)) layer->staged = id;
    } else if (Layer* pooled = layer_of(id, true)) {
      pooled->pooled_outputs.push_back(id);
    } else {
      return {};
    }
  }
  return layers;
}

/// Adds the constants `name`_y and `name`_x.
inline void add_both_axes(Struct& definition, const std::string& name, const Slides& window,
                          std::int64_t Slide::*field) {
  definition.constant(name + "_y", window.y.*field).constant(name + "_x", window.x.*field);
}

/// Adds a function `name(at)` that returns the device's `Pixel`.
inline void add_pixel(Struct& definition, std::string_view name, const SymInt& sample, const SymInt& y,
                      const SymInt& x) {
  definition.function(text("Pixel<Index> ", name, "(const Arguments& at)"),
                      text("return {", spell(sample), ", ", spell(y), ", ", spell(x), "};"));
}

/// Adds the `sizes` of the result of `window`.
inline void add_sizes(Struct& definition, const Symbols& symbols, std::int64_t samples, const Slides& window) {
  add_pixel(definition, "sizes", symbols(samples), symbols(window.y.output), symbols(window.x.output));
}

inline std::string define_pooling(Program& program, const Dataflow& flow, const Layer& layer,
                                  const std::string& suffix) {
  const Pool& pool = *flow.producer(layer.pooled).op.as<Pool>();
  const Slides& window = *layer.pooling;
  const Functor pointwise{
      .space = pixel_space(flow[layer.pooled].dims, 8), .given = {layer.pooled}, .stored = layer.pooled_outputs};
  Struct pooling("PoolingWindow" + suffix);
  add_both_axes(pooling, "taps", window, &Slide::taps);
  add_both_axes(pooling, "stride", window, &Slide::stride);
  add_both_axes(pooling, "padding", window, &Slide::padding);
  add_sizes(pooling, flow.symbols(), layer.samples, window);
  return program.define(
      pooling.constant("is_padded", window.y.is_padded() || window.x.is_padded())
          .constant("is_max", pool.mode == ReductionMode::max)
          .constant("count_padding", pool.count_padding)
          .type("Pointwise", program.define(functor_struct("AfterPooling" + suffix, flow, pointwise))));
}

/// The widest panel of device/patch/epilogue.cuh that divides a tile of filters.
inline int panel_of(int width) { return width % 64 == 0 ? 64 : width % 32 == 0 ? 32 : 16; }

/// The shared memory that a pixel's panel is staged in.
inline int staged_line_bytes(int width) { return 2 * panel_of(width) + 16; }

/// Defines the `Output` of that file, for tiles of `width` filters, and returns its name.
inline std::string define_output(Program& program, const Dataflow& flow, const Layer& layer, int width,
                                 const std::string& suffix = {}) {
  const bool is_stored = layer.stores_staged(flow);
  Functor pointwise{.space = pixel_space(flow[layer.sums].dims, 2),
                    .given = layer.all_sums(),
                    .stored = without(layer.outputs, {is_stored ? layer.staged : none})};
  if (layer.staged != none) pointwise.returned = {{layer.staged, f32}};
  Struct output("Output" + suffix);
  add_sizes(output, flow.symbols(), layer.samples, layer.window);
  output.type("T", flow[layer.staged != none ? layer.staged : layer.image].type)
      .constant("panel", panel_of(width))
      .constant("has_whole_panels", layer.filters % width == 0)
      .type("Pointwise", program.define(functor_struct("AfterSums" + suffix, flow, pointwise)))
      .constant("is_stored", is_stored)
      .constant("is_pooled", layer.pooling.has_value());
  if (is_stored) {
    const Space& space = pointwise.space;
    output.function("T* address(const Arguments& at, const Point<Index, 4>& point)",
                    text(name_coordinates(space.indices()), "return at.p", layer.staged, " + (",
                         space.offset(flow.symbols(), space.strides(flow[layer.staged])), ");"));
  }
  if (layer.pooling) output.type("Pooling", define_pooling(program, flow, layer, suffix));
  return program.define(output);
}

}  // namespace weft::detail::jit
