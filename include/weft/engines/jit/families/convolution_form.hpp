// Which convolutions the tensor-core matmul takes, and how it can reach their tensors.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "weft/engines/jit/families/gemm_shape.hpp"

namespace weft::detail::jit {

/// The windows that the left factor of a convolution gathers.
struct ImageWindows {
  ValueId image;
  Window window;  ///< Its padding may be negative.
  Dims taps;
  std::vector<SymInt> pixels;  ///< The sizes of {sample, position...} for which there is a window.
  std::int64_t channels;       ///< Of a group.
};

/// Those of a transposed convolution slide over the loss, and are as wide as all phases need. See
/// device/gemm/phases.cuh.
inline ImageWindows windows_of(const Dataflow& flow, const Node& node) {
  const Symbols& symbols = flow.symbols();
  const Convolution& op = *node.op.as<Convolution>();
  const Dims& source = flow[node.inputs[0]].dims;
  const Dims& weight = flow[node.inputs[1]].dims;
  const Dims& result = flow[node.outputs[0]].dims;
  ImageWindows windows{node.inputs[0], op.window, spatial_dims(weight), pixel_sizes(symbols, result), weight[1]};
  if (op.pass == Convolution::Pass::fprop) return windows;

  windows.channels = weight[0] / (result[1] / weight[1]);
  for (int axis = 0; axis < rank(windows.taps); ++axis) {
    const std::int64_t stride = op.window.stride[axis];
    const auto above = [&](std::int64_t number) { return number > 0 ? ceil_div(number, stride) : number / stride; };
    const std::int64_t last_tap = op.window.extent(axis, windows.taps[axis]) - 1;
    const std::int64_t first = above(op.window.padding[axis] - last_tap);
    const std::int64_t span = std::max<std::int64_t>(above(op.window.padding[axis]) - first, 0);
    // A phase has so many more positions than the loss. Where the sizes are ranged, that is a bound.
    const SymInt losses = symbols(source[spatial_start + axis]);
    SymInt& positions = windows.pixels[1 + axis];
    std::int64_t more = above(last_tap - op.window.total_padding(axis));
    if (losses.is_constant()) {
      positions = ceil_div(positions.most(), stride);
      more = positions.most() - losses.most();
    } else if (stride > 1) {
      more = std::max<std::int64_t>(more, 0);
      positions = losses + more;
    }
    windows.taps[axis] = span + 1;
    windows.window.stride[axis] = windows.window.dilation[axis] = 1;
    windows.window.padding[axis] = -first;
    windows.window.post_padding[axis] = more + first + span;
  }
  return windows;
}

/// The image of a convolution as a tensor map in im2col mode, without its box. Nothing past TMA's limits.
inline std::optional<TensorMap> im2col_map(const Dataflow& flow, const Node& node) {
  constexpr std::int64_t longest_step = 8;
  const Symbols& symbols = flow.symbols();
  const ImageWindows windows = windows_of(flow, node);
  const Window& window = windows.window;
  const Value& image = flow[windows.image];
  const Dims& taps = windows.taps;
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

/// The weight of a transposed convolution as a tensor map with the axes {channel, filter, tap}, without its box.
inline std::optional<TensorMap> filter_map(const Dataflow& flow, ValueId id) {
  const Dims& dims = flow[id].dims;
  return matrix_map(flow, id, {dims, {{"batch", axis_range(spatial_start, rank(dims))}, {"k", {0}}, {"n", {1}}}}, "n");
}

/// TMA takes longer to fill in the rest of a line than to load it, so lines are half as long if that is enough.
inline void set_depth(GemmForm& form, int depth) {
  form.short_depth = depth;
  if (form.right.in_k && 2 * depth <= form.line()) form.line_bytes /= 2;
}

/// Makes each phase of each group of a transposed convolution a batch. Returns false if the kernel cannot take it.
inline bool add_phases(GemmForm& form, const Dataflow& flow, const Node& node) {
  constexpr std::int64_t most_phases = 1024;
  const Dims& strides = node.op.as<Convolution>()->window.stride;
  if (std::ranges::any_of(strides, [](std::int64_t stride) { return stride > most_phases; })) return false;
  const std::int64_t phases = element_count(strides);
  if (phases == 1) return true;
  form.product.grouping = form.extents.grouping = ImplicitGemm::depths;
  form.product.count = text("Taps(batch).count() * ", windows_of(flow, node).channels);
  form.extents.batches = form.product.batches *= phases;
  form.extents.k = form.product.k = ceil_div(form.product.k, phases);  // the mean
  form.extents.m = 1;
  for (const SymInt& size : windows_of(flow, node).pixels) form.extents.m *= size;
  if (form.extents.m.is_constant()) form.product.m = form.extents.m.most();
  return phases <= most_phases && TensorMap::can_address(form.extents.m.most() * form.product.batches, 0);
}

/// Nothing unless `node` is a forward or transposed convolution on tensor cores whose channels can be copied 16 bytes
/// at a time. One of a single tap is a plain matmul if it visits each pixel once. Of the others, threads gather the
/// windows.
inline std::optional<GemmForm> convolution_form(const Dataflow& flow, const Node& node, const Gpu& gpu,
                                                int joined_groups = 1) {
  const auto* op = node.op.as<Convolution>();
  if (op == nullptr || op->pass == Convolution::Pass::wgrad) return std::nullopt;
  const bool is_forward = op->pass == Convolution::Pass::fprop;
  const Value& image = flow[node.inputs[0]];
  const Value& weight = flow[node.inputs[1]];
  const Dims& result = flow[node.outputs[0]].dims;
  if (!has_tensor_cores_for(image.type, weight.type, node.compute, gpu) || (!is_forward && !is_half(image.type)) ||
      image.elements() == 0 || weight.elements() == 0 || element_count(result) == 0 ||
      flow.symbols().is_ranged(weight) || flow.symbols().is_ranged(image.dim(1))) {
    return std::nullopt;
  }
  const std::int64_t chunk = widest_access / element_bytes(image.type);
  if (weight.dim(1) % chunk != 0 || windows_of(flow, node).channels % chunk != 0) return std::nullopt;

  // The tensor maps are made for all groups as one, and then split.
  ImplicitGemm product = product_of(flow, node);
  product.batches /= joined_groups;
  product.n *= joined_groups;
  product.k *= joined_groups;
  product.result.groups.back().index = text("(batch * ", product.n, " + n)");
  const Axes spatial = axis_range(spatial_start, image.rank());
  const Group pixels{"m", concatenated({0}, spatial)};
  const Space filters = is_forward ? Space{weight.dims, {{"n", {0}}, {"k", concatenated(spatial, {1})}}}
                                   : Space{weight.dims, {{"k", concatenated(spatial, {0})}, {"n", {1}}}};
  GemmForm form{.product = product,
                .extents = {product, flow.symbols()},
                .left = {"m", {image.dims, {pixels, {"k", {1}}}}, true, {node.inputs[0]}},
                .right = {"n", filters, is_forward, {node.inputs[1]}},
                .is_hopper = gpu.architecture == 90,
                .epilogue = epilogue_cost(flow, node, 1 - image.rank()),
                .type = image.type,
                .joined_groups = joined_groups,
                .is_convolution = true};
  if (!has_vectors(image, form.left.space, "k") || !has_vectors(weight, filters, is_forward ? "k" : "n"))
    return std::nullopt;
  form.product.result = {result, {pixels, {"n", {1}}}};
  add_tensor_maps(form, flow);
  if (flow.quantizer() != nullptr || !add_byte_output(form, flow)) return std::nullopt;

  const auto all = [&](std::int64_t entry) { return Dims(spatial.size(), entry); };
  const Window& window = op->window;
  form.left.has_windows = product.batches * joined_groups > 1 || spatial_dims(weight.dims) != all(1) ||
                          window.stride != all(1) || window.padding != all(0) || window.post_padding != all(0);
  form.right.is_reversed = !is_forward && form.left.has_windows;
  if (form.left.has_windows) form.left.map.reset();
  if (form.right.is_reversed) form.right.map.reset();
  if (product.batches > 1) {
    if (product.n % 2 != 0) return std::nullopt;  // the epilogue works on aligned pairs
    form.product.result = product.result;
    form.right.space.groups.front().index = product.result.groups.back().index;
    if (form.right.map) split_into_batches(*form.right.map, 1, product.batches);
    if (form.staged != none) split_into_batches(form.staged_map, 0, product.batches);
  }
  if (form.has_maps() && product.k < form.line()) set_depth(form, static_cast<int>(round_up(product.k, 2 * chunk)));
  if (joined_groups == 1) add_vector_lanes(form, flow);
  if (is_forward && product.batches == 1) add_realigned_output(form, flow);
  // A strided window may skip most of the image.
  const auto rows = static_cast<double>(product.batches * product.m);
  const double unread =
      std::max(bytes_of(image) - rows * static_cast<double>(product.k * element_bytes(image.type)), 0.0);
  form.row_bytes = (work_of(flow.step()).bytes - bytes_of(weight) - unread) / rows;
  return is_forward || add_phases(form, flow, node) ? std::optional(form) : std::nullopt;
}

/// `form` with its windows gathered by TMA, if that can be. A stage then has channels of only one tap.
inline std::optional<GemmForm> with_im2col(GemmForm form, const Dataflow& flow, const Node& node) {
  if (!form.left.has_windows || !has_room_for_maps(form, flow) || !TensorMap::can_address(form.product.m, 0))
    return std::nullopt;
  const std::int64_t channels = windows_of(flow, node).channels * form.joined_groups;
  const int part = form.line() / 4;  // the depth of one product
  if (channels % part != 0) return std::nullopt;
  for (const int parts : {4, 2, 3, 1}) {  // the first two fill their lines
    if (channels % (parts * part) != 0) continue;
    set_depth(form, parts * part);
    break;
  }
  if (form.right.is_reversed) form.right.map = filter_map(flow, node.inputs[1]);
  form.left.map = im2col_map(flow, node);
  return form.has_maps() ? std::optional(form) : std::nullopt;
}

/// The form in which TMA gathers the windows, if it can. Narrow groups are joined, so that it copies whole lines.
inline std::optional<GemmForm> im2col_form(const Dataflow& flow, const Node& node, const Gpu& gpu) {
  std::optional<GemmForm> form = convolution_form(flow, node, gpu);
  if (!form) return std::nullopt;
  const std::int64_t channels = windows_of(flow, node).channels;
  if (is_half(form->type) && form->right.in_k && (channels == 16 || channels == 32)) {
    const int groups = static_cast<int>(gemm_depth / channels);
    const std::int64_t filters = form->product.n;
    if (form->product.batches % groups == 0 && (filters == 16 || filters == 32 || filters == 64))
      form = convolution_form(flow, node, gpu, groups);
  }
  return form ? with_im2col(*form, flow, node) : std::nullopt;
}

}  // namespace weft::detail::jit
