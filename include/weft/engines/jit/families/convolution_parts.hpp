// The loaders and the epilogue that make the tensor-core matmul a convolution. See device/gemm/image_loaders.cuh and
// device/gemm/phases.cuh.
#pragma once

#include <cstdint>
#include <string>

#include "weft/engines/jit/codegen/functor.hpp"
#include "weft/engines/jit/families/convolution_form.hpp"
#include "weft/engines/jit/families/quantizer.hpp"

namespace weft::detail::jit {

/// Defines `Taps`, the phases of the transposed convolution `node`.
inline void define_phases(Program& program, const Dataflow& flow, const Node& node) {
  Program forward;  // its axes would clash with those of the windows
  const std::string window =
      define_window(forward, flow.symbols(), node.op.as<Convolution>()->window, spatial_dims(flow[node.inputs[1]].dims),
                    flow[node.outputs[0]].dims, flow[node.inputs[0]].dims);
  program.include("gemm/phases.cuh");
  program.source +=
      text("\nnamespace forward {", forward.source, "using Taps = PhaseTaps<", window, ">;\n}\nusing forward::Taps;\n");
}

/// Defines the image of a form that `has_windows`, for tiles of `height` rows, and returns its loader.
inline std::string image_loader(Program& program, const Dataflow& flow, const GemmForm& form, int height) {
  const Symbols& symbols = flow.symbols();
  const Node& node = flow.producer(flow.anchors().front());
  ImageWindows windows = windows_of(flow, node);
  const Value& image = flow[windows.image];
  // Only their sum counts here, which tells whether taps are checked.
  for (int axis = 0; form.right.is_reversed && axis < rank(windows.taps); ++axis)
    windows.window.post_padding[axis] = 1 - windows.window.padding[axis];

  program.include("gemm/image_loaders.cuh");
  if (form.right.is_reversed) define_phases(program, flow, node);
  const std::string arguments = form.right.is_reversed ? "Image, Taps" : "Image";
  Struct definition("Image");
  definition
      .type("Window",
            define_window(program, symbols, windows.window, windows.taps, image.dims, flow[node.outputs[0]].dims))
      .constant("channels", windows.channels * form.joined_groups)
      .constant("size", height)
      .member(grid_function("pixels", windows.pixels));
  if (form.left.map) {
    TensorMap map = *form.left.map;
    map.swizzle_bytes = form.line_bytes;
    map.axes[0].box = form.line();
    map.im2col_pixels = height;
    definition.function("const TensorMap& map(const Arguments& at)", text("return ", program.add_tensor_map(map), ';'));
    program.define(definition);
    return template_id("Im2colLoader", arguments);
  }
  Space space = image_space(image.dims);
  for (int axis = 0; axis < image.rank(); ++axis) space.groups[axis].index = text("point[", axis, ']');
  definition.type("T", image.type)
      .function("const T* tensor(const Arguments& at)", text("return at.p", windows.image, ';'))
      .function(text("Index offset(const Arguments& at, const Point<Index, ", image.rank(), ">& point)"),
                text("return ", space.offset(symbols, space.strides(image)), ';'));
  program.define(definition);
  return template_id("WindowLoader", arguments);
}

/// Defines a weight that `is_reversed`, and returns its loader. It comes after `image_loader`.
inline std::string filter_loader(Program& program, const Dataflow& flow, const GemmForm& form, const GemmShape& shape) {
  const ValueId id = form.right.tensors.front();
  Struct right("Right");
  right.constant("in_k", false).constant("sets", 1).constant("size", shape.width);
  if (form.right.map) {
    TensorMap map = *form.right.map;
    map.swizzle_bytes = 2 * gemm_depth;
    map.axes[0].box = gemm_depth;
    map.axes[1].box = gemm_depth / shape.cluster_m;
    define_maps(right, program, flow, map, {id});
    right.constant("sharers", shape.cluster_m).constant("sharer_stride", 1);
    return template_id("FilterLoader", program.define(right), "Image", "Taps");
  }
  const Value& weight = flow[id];
  const Space space = {weight.dims, {{"tap", axis_range(spatial_start, weight.rank())}, {"filter", {0}}, {"n", {1}}}};
  right.type("T", weight.type)
      .function("const T* tensor(const Arguments& at, Index batch, int set)", text("return at.p", id, ';'))
      .function("Index offset(const Arguments& at, Index batch, Index n, Index k)",
                text("const Taps taps(batch);\nconst Index tap = taps.weight_tap(k / Image::channels);\n",
                     "const Index filter = taps.group * Image::channels + k % Image::channels;\nreturn ",
                     space.offset(flow.symbols(), space.strides(weight)), ';'))
      .function("i64 source(const Arguments& at, Index n)", "return n;");
  return template_id("AsyncLoader", program.define(right));
}

/// Defines the functor of a transposed convolution with several phases, and returns the epilogue.
inline std::string phase_epilogue(Program& program, const Dataflow& flow, const GemmForm& form) {
  const Space& result = form.product.result;
  Functor functor{.space = {result.dims, result.groups, 2},
                  .given = flow.producer(flow.anchors().front()).outputs,
                  .stored = without(flow.outputs(), {form.staged}),
                  .indices = {"batch", "m", "n"}};
  std::string store = "DirectStore";
  if (form.staged != none) {
    functor.returned = {{form.staged, flow.register_type(form.staged)}};
    const std::string output = program.define(byte_output_struct(flow, form.staged, result, functor.indices));
    store = template_id("PhaseStore", "Problem", "Config", "Image", "Taps", output);
  }
  const std::string pointwise = program.define(functor_struct("Pointwise", flow, functor));
  return template_id("PointwiseEpilogue", "Problem", "Config", template_id("PhaseFunctor", "Image", "Taps", pointwise),
                     store);
}

}  // namespace weft::detail::jit
