// The programs for device/patch/convolution.cuh.
#pragma once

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
inline void add_axis(TensorMap& map, const Value& value, const Axes& axes, std::int64_t box) {
  const LoopNest loops = coalesce(value.dims, {strides_of(value)}, axes);
  const std::int64_t stride = loops.sizes.empty() ? widest_access : loops.strides[0].back() * map.element_bytes;
  map.axes.push_back({element_count(loops.sizes), stride, static_cast<int>(box)});
}

/// Of {channel, x, y, sample}.
inline TensorMap patch_map(const Dataflow& flow, ValueId id, std::int64_t rows, std::int64_t columns) {
  const Space space = pixel_space(flow[id].dims);
  TensorMap map = channel_map(flow, id);
  add_axis(map, flow[id], space.groups[2].axes, columns);
  add_axis(map, flow[id], space.groups[1].axes, rows);
  add_axis(map, flow[id], space.groups[0].axes, 1);
  return map;
}

/// Of {channel, filter, tap}.
inline TensorMap filter_map(const Dataflow& flow, ValueId id, int filters) {
  TensorMap map = channel_map(flow, id);
  add_axis(map, flow[id], {0}, filters);
  add_axis(map, flow[id], axis_range(spatial_start, flow[id].rank()), 1);
  return map;
}

inline void add_map_function(Struct& definition, Program& program, const std::string& name, const TensorMap& map) {
  definition.function(text("const TensorMap& ", name, "(const Arguments& at)"),
                      text("return ", program.add_tensor_map(map), ';'));
}

inline Struct patch_config(Program& program, const Dataflow& flow, const PatchForm& form, const PatchShape& shape) {
  const Layer& first = form.first();
  Struct config("Config");
  add_map_function(config, program, "image", patch_map(flow, form.image(), form.y.patch, form.x.patch));
  return config.type("T", flow[first.image].type)
      .constant("samples", first.samples)
      .constant("slabs_y", form.y.slabs)
      .constant("slabs_x", form.x.slabs)
      .constant("slab_width", form.x.slab)
      .constant("pitch", form.x.patch)
      .constant("patch_lines", form.patch_lines())
      .constant("padding_y", static_cast<int>(form.y.padding))
      .constant("padding_x", static_cast<int>(form.x.padding))
      .constant("groups", first.groups)
      .constant("channels", first.channels)
      .constant("chunks", form.chunks)
      .constant("depth", form.depth)
      .constant("tiles", shape.tiles)
      .constant("consumers", shape.consumers)
      .constant("slabs", shape.slabs)
      .constant("rounds", shape.rounds)
      .constant("patch_stages", shape.patch_stages)
      .constant("filter_stages", shape.filter_stages)
      .constant("filter_bytes", shape.filter_bytes)
      .constant("is_resident", shape.is_resident)
      .constant("takes_turns", shape.takes_turns)
      .constant("cluster", shape.cluster)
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
      .constant("parts", form.chunks * form.depth / 16)
      .constant("dilation_x", layer.window.x.dilation)
      .constant("pitch", form.x.patch)
      .constant("samples", layer.samples)
      .constant("height", layer.window.y.output)
      .constant("width", layer.window.x.output);
  program.define(config);
  program.define(operand_struct("Weight", flow, layer.weight, weight, weight.indices()));
  program.define(functor_struct("Activation", flow, pointwise));
  return "DepthwiseFactor<Depthwise, Weight, Activation>";
}

inline Program patch_program(const Dataflow& flow, const PatchForm& form, const PatchShape& shape) {
  Program program = start_program(flow, {"patch/convolution.cuh"});
  std::string parts = program.define(patch_config(program, flow, form, shape));
  parts += ", " + define_depthwise(program, flow, form);
  int first_sum = 0;
  for (std::size_t index = 0; index < form.branches.size(); ++index) {
    const Layer& layer = form.branches[index];
    const auto& [y, x] = layer.window;
    const auto [width, stage_taps] = shape.branches[index];
    Struct branch(text("Branch", index));
    add_map_function(branch, program, "map", filter_map(flow, layer.weight, width / shape.cluster));
    const Value& weight = flow[layer.weight];
    branch
        .function(text("const ", weight.type, "* weight(const Arguments& at)"), text("return at.p", layer.weight, ';'))
        .constant("lines", static_cast<std::int64_t>(bytes_of(weight)) / PatchForm::line_bytes)
        .constant("filters", layer.filters)
        .constant("width", width)
        .constant("first_sum", first_sum)
        .constant("taps", static_cast<int>(layer.window.taps()))
        .constant("taps_x", x.taps)
        .constant("stage_taps", stage_taps)
        .constant("first_line", (form.y.padding - y.padding) * form.x.patch + form.x.padding - x.padding)
        .constant("step_y", y.taps > 1 ? y.dilation * form.x.patch : 0)
        .constant("step_x", x.dilation)
        .type("Output", define_output(program, flow, layer, width, text(index)));
    parts += ", " + program.define(branch);
    first_sum += width / 2;
  }
  program.shared_bytes = shape.shared_bytes;
  program.add_kernel({.name = "weft_patch_convolution",
                      .blocks = shape.blocks(form),
                      .threads = shape.threads(),
                      .resident_threads = shape.threads(),
                      .cluster = shape.cluster},
                     text("PatchConvolution<", parts, ">::run"));
  return program;
}

}  // namespace weft::detail::jit
