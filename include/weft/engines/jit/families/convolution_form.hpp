// Which convolutions the tensor-core matmul takes, and how it reads their images. See device/gemm/image_loaders.cuh.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "weft/engines/jit/families/gemm_shape.hpp"

namespace weft::detail::jit {

/// The image of a forward convolution as a tensor map in im2col mode, without its box. Nothing past TMA's limits.
inline std::optional<TensorMap> im2col_map(const Dataflow& flow, const Node& node) {
  constexpr std::int64_t longest_step = 8;
  const Symbols& symbols = flow.symbols();
  const Window& window = node.op.as<Convolution>()->window;
  const Value& image = flow[node.inputs[0]];
  const Dims taps = spatial_dims(flow[node.inputs[1]].dims);
  const Dims strides = strides_of(image);
  const std::int64_t field = std::int64_t{1} << 16 / rank(taps);  // the axes share 16 bits, for corners and for taps
  const auto is_corner = [&](std::int64_t corner) { return -field / 2 <= corner && corner < field / 2; };

  TensorMap map{flow.step().operand_index(node.inputs[0]), element_bytes(image.type), {{image.dim(1)}}};
  std::int64_t dense_stride = image.dim(1);
  for (int axis = image.rank() - 1; axis >= 0; --axis) {
    if (axis == 1) continue;
    const std::int64_t size = image.dim(axis);
    const std::int64_t stride = size > 1 ? strides[axis] : dense_stride;
    if (stride == 0 || !TensorMap::can_address(size, stride * map.element_bytes)) return std::nullopt;
    dense_stride = size * stride;
    TensorMap::Axis& added = map.axes.emplace_back(TensorMap::Axis{symbols(size), symbols(stride * map.element_bytes)});
    if (axis < spatial_start) continue;

    const int own = axis - spatial_start;
    const std::int64_t last_tap = window.extent(own, taps[own]) - 1;
    const std::int64_t lower = -window.padding[own];
    const std::int64_t upper = window.post_padding[own] - last_tap;
    if (added.size.least() == 0 || !is_corner(lower) || !is_corner(upper) || last_tap >= field ||
        window.stride[own] > longest_step) {
      return std::nullopt;
    }
    added.lower = static_cast<int>(lower);
    added.upper = static_cast<int>(upper);
    added.step = static_cast<int>(window.stride[own]);
  }
  return map;
}

/// Makes each of `groups` parts of the map's `axis` a batch.
inline void split_into_batches(TensorMap& map, int axis, std::int64_t groups) {
  const std::int64_t size = map.axes[axis].size.most() / groups;
  map.axes[2] = {groups, size * (axis == 0 ? map.element_bytes : map.axes[axis].stride)};
  map.axes[axis].size = size;
}

/// Nothing unless `node` is a forward convolution of 16-bit floats whose channels can be copied 16 bytes at a time.
/// One of a single tap is a plain matmul if it visits each pixel once. Of the others, threads gather the windows.
inline std::optional<GemmForm> convolution_form(const Dataflow& flow, const Node& node, const Gpu& gpu) {
  const auto* op = node.op.as<Convolution>();
  if (op == nullptr || op->pass != Convolution::Pass::fprop || node.compute != f32) return std::nullopt;
  const Value& image = flow[node.inputs[0]];
  const Value& weight = flow[node.inputs[1]];
  const Dims& result = flow[node.outputs[0]].dims;
  if (!is_half(image.type) || weight.type != image.type || image.elements() == 0 || weight.dim(1) % 8 != 0 ||
      flow.symbols().is_ranged(weight) || flow.symbols().is_ranged(image.dim(1))) {
    return std::nullopt;
  }

  // The tensor maps are made for all groups as one, and then split.
  const ImplicitGemm product = product_of(flow, node);
  const Axes spatial = axis_range(spatial_start, image.rank());
  const Group pixels{"m", concatenated({0}, spatial)};
  GemmForm form{.product = product,
                .extents = {product, flow.symbols()},
                .left = {"m", {image.dims, {pixels, {"k", {1}}}}, true, {node.inputs[0]}},
                .right = {"n", {weight.dims, {{"n", {0}}, {"k", concatenated(spatial, {1})}}}, true, {node.inputs[1]}},
                .is_hopper = gpu.architecture == 90,
                .epilogue = epilogue_cost(flow, node, 1 - image.rank())};
  if (!has_vectors(image, form.left.space, "k") || !has_vectors(weight, form.right.space, "k")) return std::nullopt;
  form.product.result = {result, {pixels, {"n", {1}}}};
  add_tensor_maps(form, flow);
  if (product.batches > 1) {
    if (product.n % 2 != 0) return std::nullopt;  // the epilogue works on aligned pairs
    form.product.result = product.result;
    form.right.space.groups.front().index = product.result.groups.back().index;
    if (form.right.map) split_into_batches(*form.right.map, 1, product.batches);
    if (form.staged != none) split_into_batches(form.staged_map, 0, product.batches);
  }

  const auto all = [&](std::int64_t entry) { return Dims(spatial.size(), entry); };
  const Window& window = op->window;
  form.left.has_windows = product.batches > 1 || spatial_dims(weight.dims) != all(1) || window.stride != all(1) ||
                          window.padding != all(0) || window.post_padding != all(0);
  if (form.left.has_windows) form.left.map.reset();
  return form;
}

/// `form` with its windows gathered by TMA, if that can be.
inline std::optional<GemmForm> with_im2col(GemmForm form, const Dataflow& flow, const Node& node) {
  if (!form.left.has_windows || !form.right.map || flow[node.inputs[1]].dim(1) % gemm_depth != 0 ||
      !TensorMap::can_address(form.product.m, 0)) {
    return std::nullopt;
  }
  form.left.map = im2col_map(flow, node);
  return form.left.map ? std::optional(form) : std::nullopt;
}

/// Defines the image of a form that `has_windows`, for tiles of `height` rows, and returns its loader.
inline std::string image_loader(Program& program, const Dataflow& flow, const GemmFactor& factor, int height) {
  const Symbols& symbols = flow.symbols();
  const Node& node = flow.producer(flow.anchors().front());
  const Value& image = flow[node.inputs[0]];
  const Dims& weight = flow[node.inputs[1]].dims;
  const Dims& result = flow[node.outputs[0]].dims;
  const Window& window = node.op.as<Convolution>()->window;

  program.include("gemm/image_loaders.cuh");
  Struct definition("Image");
  definition.type("Window", define_window(program, symbols, window, spatial_dims(weight), image.dims, result))
      .constant("channels", weight[1])
      .constant("size", height)
      .member(grid_function("pixels", pixel_sizes(symbols, result)));
  if (factor.map) {
    TensorMap map = *factor.map;
    map.swizzle_bytes = 2 * gemm_depth;
    map.axes[0].box = gemm_depth;
    map.im2col_pixels = height;
    definition.function("const TensorMap& map(const Arguments& at)", text("return ", program.add_tensor_map(map), ';'));
    return template_id("Im2colLoader", program.define(definition));
  }
  Space space = image_space(image.dims);
  for (int axis = 0; axis < image.rank(); ++axis) space.groups[axis].index = text("point[", axis, ']');
  definition.type("T", image.type)
      .function("const T* tensor(const Arguments& at)", text("return at.p", node.inputs[0], ';'))
      .function(text("Index offset(const Arguments& at, const Point<Index, ", image.rank(), ">& point)"),
                text("return ", space.offset(symbols, space.strides(image)), ';'));
  return template_id("WindowLoader", program.define(definition));
}

}  // namespace weft::detail::jit
