// The programs for device/patch/convolution.cuh.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>

#include "weft/engines/jit/codegen/operand.hpp"
#include "weft/engines/jit/families/patch/shape.hpp"

namespace weft::detail::jit {

/// A tensor map of the input `id` with a swizzled line of its channels in each box, and no other axis yet.
inline TensorMap channel_map(const Dataflow& flow, ValueId id) {
  const int bytes = element_bytes(flow[id].type);
  return {.operand = flow.step().operand_index(id),
          .element_bytes = bytes,
          .axes = {{.size = flow[id].dim(1), .box = PatchForm::line_bytes / bytes}},
          .swizzle_bytes = PatchForm::line_bytes};
}

/// Adds `axes` of `value`, which coalesce, as one.
inline void add_axis(TensorMap& map, const Symbols& symbols, const Value& value, const Axes& axes, std::int64_t box) {
  const LoopNest loops = coalesce(value.dims, {strides_of(value)}, axes);
  const std::int64_t stride = loops.sizes.empty() ? widest_access : loops.strides[0].back() * map.element_bytes;
  map.axes.push_back({symbols(element_count(loops.sizes)), symbols(stride), static_cast<int>(box)});
}

/// Of {channel, x, y, sample}. `image` is the input `id`, or some of its pixels.
inline TensorMap patch_map(const Dataflow& flow, ValueId id, const Value& image, std::int64_t rows,
                           std::int64_t columns) {
  const Space space = pixel_space(image.dims);
  TensorMap map = channel_map(flow, id);
  add_axis(map, flow.symbols(), image, space.groups[2].axes, columns);
  add_axis(map, flow.symbols(), image, space.groups[1].axes, rows);
  add_axis(map, flow.symbols(), image, space.groups[0].axes, 1);
  return map;
}

/// Of {channel, filter, tap}.
inline TensorMap filter_map(const Dataflow& flow, ValueId id, int filters) {
  TensorMap map = channel_map(flow, id);
  add_axis(map, flow.symbols(), flow[id], {0}, filters);
  add_axis(map, flow.symbols(), flow[id], axis_range(spatial_start, flow[id].rank()), 1);
  return map;
}

inline void add_map_function(Struct& definition, Program& program, const std::string& name, const TensorMap& map) {
  definition.function(text("const TensorMap& ", name, "(const Arguments& at)"),
                      text("return ", program.add_tensor_map(map), ';'));
}

/// Adds the members of a `Source`.
inline void add_source(Struct& source, Program& program, const TensorMap& map, const Chunks& chunks,
                       std::int64_t padding_y, std::int64_t padding_x) {
  add_map_function(source, program, "image", map);
  source.constant("pitch", map.axes[1].box)
      .constant("patch_lines", map.axes[1].box * map.axes[2].box)
      .constant("padding_y", static_cast<int>(padding_y))
      .constant("padding_x", static_cast<int>(padding_x))
      .constant("chunks", chunks.count)
      .constant("depth", chunks.depth);
}

/// Adds the members of a `Branch` that say how its filters are loaded.
inline void add_filters(Struct& branch, Program& program, const Dataflow& flow, const BareLayer& layer,
                        const PatchShape::Branch& tile) {
  const Value& weight = flow[layer.weight];
  add_map_function(branch, program, "map", filter_map(flow, layer.weight, tile.width));
  branch.function(text("const ", weight.type, "* weight(const Arguments& at)"), text("return at.p", layer.weight, ';'))
      .constant("lines", static_cast<std::int64_t>(bytes_of(weight)) / PatchForm::line_bytes)
      .constant("filters", layer.filters)
      .constant("width", tile.width)
      .constant("taps", static_cast<int>(layer.window.taps()))
      .constant("taps_x", layer.window.x.taps)
      .constant("stage_taps", tile.stage_taps);
}

/// The samples, and the slabs down and across each.
inline std::array<SymInt, 3> slab_counts(const PatchForm& form, const Symbols& symbols) {
  const auto& [y, x] = form.first().window;
  return {symbols(form.first().samples), ceil_div(symbols(y.output), form.y.slab),
          ceil_div(symbols(x.output), form.x.slab)};
}

inline Struct patch_config(Program& program, const Dataflow& flow, const PatchForm& form, const PatchShape& shape) {
  const Layer& first = form.first();
  Values weights;
  for (const Layer& layer : form.branches) weights.push_back(layer.weight);
  if (first.shortcut) weights.push_back(first.shortcut->weight);
  Struct config("Config");
  add_source(config, program, patch_map(flow, form.image(), flow[form.image()], form.y.patch, form.x.patch),
             form.chunks, form.y.padding, form.x.padding);
  const auto [samples, down, across] = slab_counts(form, flow.symbols());
  add_pixel(config, "slab_counts", samples, down, across);
  return config.type("T", flow[first.image].type)
      .function("bool has_constant_weights(const Arguments& at)",
                text("return ", are_constants(program, flow, weights), ';'))
      .constant("slab_width", form.x.slab)
      .constant("groups", first.groups)
      .constant("channels", first.channels)
      .constant("tiles", shape.tiles)
      .constant("consumers", shape.consumers)
      .constant("slabs", shape.slabs)
      .constant("rounds", shape.rounds)
      .constant("patch_stages", shape.patch_stages)
      .constant("filter_stages", shape.filter_stages)
      .constant("filter_bytes", shape.filter_bytes)
      .constant("is_resident", shape.is_resident)
      .constant("takes_turns", shape.takes_turns)
      .constant("width", shape.width)
      .constant("staging_bytes", shape.staging_bytes)
      .constant("producer_registers", shape.producer_registers())
      .constant("consumer_registers", shape.consumer_registers());
}

/// Defines the parts of device/patch/depthwise.cuh, and returns its factor.
inline std::string define_depthwise(Program& program, const Dataflow& flow, const PatchForm& form) {
  if (!form.depthwise) return "NoDepthwise";
  const Layer& layer = *form.depthwise;
  const Space weight = pixel_space(flow[layer.weight].dims);
  const Functor pointwise{
      .space = pixel_space(flow[layer.sums].dims, 2), .given = {layer.sums}, .returned = {{form.first().image, f32}}};
  Struct config("Depthwise");
  add_both_axes(config, "taps", layer.window, &Slide::taps);
  add_both_axes(config, "stride", layer.window, &Slide::stride);
  config.type("T", flow[layer.image].type)
      .constant("channels", layer.groups)
      .constant("parts", form.chunks.parts())
      .constant("dilation_x", layer.window.x.dilation)
      .constant("pitch", form.x.patch);
  add_sizes(config, flow.symbols(), layer.samples, layer.window);
  program.define(config);
  program.define(operand_struct("Weight", flow, layer.weight, weight, weight.indices()));
  program.define(functor_struct("Activation", flow, pointwise));
  return "DepthwiseFactor<Depthwise, Weight, Activation>";
}

inline std::string define_shortcut(Program& program, const Dataflow& flow, const PatchForm& form,
                                   const PatchShape& shape) {
  if (!form.first().shortcut) return "NoShortcut";
  const BareLayer& layer = *form.first().shortcut;
  Value pixels = flow[layer.image];  // those that it reads
  pixels.strides = strides_of(pixels);
  for (int axis = spatial_start; axis < pixels.rank(); ++axis) {
    const Slide& slide = axis + 1 == pixels.rank() ? layer.window.x : layer.window.y;
    pixels.dims[axis] = slide.output;
    pixels.strides[axis] *= slide.stride;
  }
  Struct shortcut("Shortcut");
  add_source(shortcut, program, patch_map(flow, layer.image, pixels, form.y.slab, form.x.slab), form.shortcut, 0, 0);
  add_filters(shortcut, program, flow, layer, {shape.width, 1});
  for (const char* name : {"first_sum", "first_line", "step_y", "step_x"}) shortcut.constant(name, 0);
  return program.define(shortcut);
}

inline Program patch_program(const Dataflow& flow, const PatchForm& form, const PatchShape& shape) {
  Program program = start_program(flow, {"patch/convolution.cuh"});
  std::string parts = program.define(patch_config(program, flow, form, shape));
  parts += ", " + define_depthwise(program, flow, form);
  parts += ", " + define_shortcut(program, flow, form, shape);
  int first_sum = 0;
  for (std::size_t index = 0; index < form.branches.size(); ++index) {
    const Layer& layer = form.branches[index];
    const auto& [y, x] = layer.window;
    const int width = shape.branches[index].width;
    Struct branch(text("Branch", index));
    add_filters(branch, program, flow, layer, shape.branches[index]);
    branch.constant("first_sum", first_sum)
        .constant("first_line", (form.y.padding - y.padding) * form.x.patch + form.x.padding - x.padding)
        .constant("step_y", y.taps > 1 ? y.dilation * form.x.patch : 0)
        .constant("step_x", x.dilation)
        .type("Output", define_output(program, flow, layer, width, text(index)));
    parts += ", " + program.define(branch);
    first_sum += width / 2;
  }
  program.shared_bytes = shape.shared_bytes;
  program.parameters.needs_exact_maps = flow.symbols().is_ranged(spatial_dims(flow[form.image()].dims));
  const auto [samples, down, across] = slab_counts(form, flow.symbols());
  const SymInt peers = minimum(ceil_div(samples * down * across, shape.slabs), shape.peers);
  program.add_kernel({.name = "weft_patch_convolution",
                      .blocks = peers * shape.tiles * form.first().groups,
                      .threads = shape.threads(),
                      .resident_threads = shape.threads()},
                     text("PatchConvolution<", parts, ">::run"));
  return program;
}

}  // namespace weft::detail::jit
