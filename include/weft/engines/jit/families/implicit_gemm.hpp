// A matmul or a convolution, seen as result[batch, m, n] = the sum over k of left[batch, m, k] * right[batch, k, n].
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "weft/engines/jit/codegen/dataflow.hpp"
#include "weft/engines/jit/families/window.hpp"
#include "weft/ops/convolution.hpp"
#include "weft/ops/grouped_matmul.hpp"

namespace weft::detail::jit {

struct ImplicitGemm {
  struct Factor {
    std::string element;  ///< An expression, which is evaluated only if `exists`.
    std::string exists = "true";
    bool is_contiguous_in_k = false;
  };

  /// In a grouped product each batch is a group, which has its own part of the rows or of the sum. With
  /// `depths` each batch has all rows, and a sum of its own length.
  enum Grouping { ungrouped, groups_m, groups_k, depths };

  std::int64_t batches = 1;
  std::int64_t m = 1;
  std::int64_t n = 1;
  std::int64_t k = 1;
  std::string coordinates = {};  ///< Statements that define what the factors need from `batch`, `m`, `n` and `k`.
  Factor left = {};
  Factor right = {};
  Space result = {};                     ///< In terms of `batch`, `m` and `n`.
  std::vector<Coordinate> nesting = {};  ///< Those three, from the outermost in the result's memory.
  Grouping grouping = ungrouped;
  std::string count = "0";  ///< An expression for the size that is given for the group `batch`.
  double mean_depth = 1;    ///< With `depths`, as a share of `k`.
};

inline std::string element_of(const Dataflow& flow, ValueId id, const Space& space) {
  return text("at.p", id, '[', space.offset(flow.symbols(), space.strides(flow[id])), ']');
}

inline void group_by(ImplicitGemm& product, ImplicitGemm::Grouping grouping, const Dataflow& flow, ValueId counts) {
  product.batches = flow[counts].dim(0);
  product.grouping = grouping;
  product.count = element_of(flow, counts, {flow[counts].dims, {{"batch", {0}}}});
}

/// The factors of a matmul, and how they and its result look through `batch`, `m`, `n` and `k`.
struct Matrices {
  ValueId left, right;
  Space left_space, right_space;
  Space result_space;  ///< Its groups are `batch`, `m` and `n`, in this order.
};

inline Matrices grouped_matrices(const Dataflow& flow, const Node& node) {
  const ValueId x = node.inputs[Grouped::input];
  const auto space = [&](ValueId id, const std::string& row, const std::string& column) {
    return matrix_space(flow[id].dims, row, column);
  };
  const bool is_wgrad = node.op.as<GroupedWgrad>() != nullptr;
  const ValueId right = is_wgrad ? node.inputs[GroupedWgrad::loss] : GroupedMatmul::weights(node.inputs).front();
  return {x, right, is_wgrad ? space(x, "k", "m") : space(x, "m", "k"), space(right, "k", "n"),
          space(node.outputs[0], "m", "n")};
}

/// With `merges_rows`, a batch that shares its right factor counts as more rows.
inline Matrices matrices_of(const Dataflow& flow, const Node& node, bool merges_rows) {
  if (is_grouped(node.op)) return grouped_matrices(flow, node);
  const Value& b = flow[node.inputs[1]];
  const Value& c = flow[node.outputs[0]];
  const int rows = c.rank() - 2;
  const int batch_end = merges_rows && element_count(batch_dims(b.dims)) == 1 ? 0 : rows;
  const auto space = [&](const Value& value, const Group& row, const std::string& column) {
    return Space{with_matrix(batch_dims(c.dims), value.dim(-2), value.dim(-1)),
                 {{"batch", axis_range(0, batch_end)}, row, {column, {rows + 1}}}};
  };
  const Group m{"m", axis_range(batch_end, rows + 1)};
  return {node.inputs[0], node.inputs[1], space(flow[node.inputs[0]], m, "k"), space(b, {"k", {rows}}, "n"),
          space(c, m, "n")};
}

inline ImplicitGemm matmul_gemm(const Dataflow& flow, const Node& node, const Matrices& matrices) {
  const auto& [left, right, left_space, right_space, result] = matrices;
  const auto is_row_major = [&](ValueId id) {
    return order_of(flow[id].dims, strides_of(flow[id])).back() == flow[id].rank() - 1;
  };
  const bool is_wgrad = node.op.as<GroupedWgrad>() != nullptr;
  ImplicitGemm product{result.size(result.groups[0].axes), result.size(result.groups[1].axes), result.length(),
                       flow[right].dim(-2)};
  product.left = {.element = element_of(flow, left, left_space), .is_contiguous_in_k = is_row_major(left) != is_wgrad};
  product.right = {.element = element_of(flow, right, right_space), .is_contiguous_in_k = !is_row_major(right)};
  product.result = result;
  product.nesting = {{"batch", product.batches}, {"m", product.m}, {"n", product.n}};
  if (is_grouped(node.op)) {
    group_by(product, is_wgrad ? ImplicitGemm::groups_k : ImplicitGemm::groups_m, flow, node.inputs[Grouped::counts]);
  }
  return product;
}

/// Each batch is a group. Coordinates: `sample`, image position `x`, response position `y`, tap `t`, and within the
/// group `channel` and `filter`.
class ConvolutionGemm {
 public:
  ConvolutionGemm(const Dataflow& flow, const Node& node)
      : flow_(flow),
        op_(*node.op.as<Convolution>()),
        ids_(op_.tensors(node.inputs[0], node.inputs[1], node.outputs[0])),
        dims_(op_.tensors(flow[node.inputs[0]].dims, flow[node.inputs[1]].dims, flow[node.outputs[0]].dims)),
        channel_{"channel", dims_.weight[1]},
        filter_{"filter", dims_.weight[0] / dims_.groups()} {}

  ImplicitGemm get() const {
    if (op_.pass == Convolution::Pass::fprop) return fprop();
    return op_.pass == Convolution::Pass::dgrad ? dgrad() : wgrad();
  }

  /// A strided image gradient with a batch for each phase of each group, which leaves out the taps that read no
  /// position of that phase. Any other convolution is as in `get`.
  ImplicitGemm by_phases() const {
    if (!has_phases()) return get();
    const Symbols& symbols = flow_.symbols();
    Coordinates phases;
    Coordinates places = {{"sample", dims_.image[0]}};
    Coordinates terms;
    for (int axis = 0; axis < rank(op_.window.stride); ++axis) {
      const std::int64_t stride = op_.window.stride[axis];
      phases.push_back({text("phase", axis), std::min(stride, dims_.image[spatial_start + axis])});
      places.push_back({text("place", axis), ceil_div(dims_.image[spatial_start + axis], stride)});
      terms.push_back({text("term", axis), ceil_div(dims_.weight[spatial_start + axis], stride)});
    }
    phases.push_back({"group", dims_.groups()});
    terms.push_back(filter_);
    ImplicitGemm product = over(places, {channel_}, terms);
    product.batches = count_of(phases);
    product.grouping = ImplicitGemm::depths;
    product.count = text(product.k / terms.front().size);
    product.result = {dims_.image, {{digit("m", places, 0), {0}}}};
    std::string has_tap = "true";
    for (int axis = 0; axis < rank(op_.window.stride); ++axis) {
      const std::int64_t stride = op_.window.stride[axis];
      const std::int64_t size = dims_.image[spatial_start + axis];
      const std::int64_t taps = dims_.weight[spatial_start + axis];
      const std::string phase = digit("batch", phases, axis);
      // A phase that is one position short makes its last twice.
      std::string x = text('(', digit("m", places, 1 + axis), " * ", stride, " + ", phase, ')');
      if (size % stride != 0) x = text('(', x, " - (", x, " < ", size, " ? 0 : ", stride, "))");
      const std::string first = text("((", phase, " + ", op_.window.padding[axis] % stride, ") % ", stride, ')');
      product.coordinates += text("const Index x", axis, " = ", x, ";\n");
      product.coordinates += text("const Index t", axis, " = ", first, " + term", axis, " * ", stride, ";\n");
      product.result.groups.push_back({x, {spatial_start + axis}});
      has_tap += text(" && t", axis, " < ", taps);
      // Only the outermost axis can cut the sum short.
      product.count += axis == 0 ? text(" * ((", taps + stride - 1, " - ", first, ") / ", stride, ')')
                                 : text(" * (", first, " < ", taps, ')');
      const std::int64_t room = axis == 0 ? terms.front().size * stride : stride;
      product.mean_depth *= std::min(static_cast<double>(taps) / static_cast<double>(room), 1.0);
    }
    const std::string group = digit("batch", phases, rank(op_.window.stride));
    const auto in_group = [&](const std::string& index, std::int64_t size) {
      return text('(', group, " * ", size, " + ", index, ')');
    };
    const std::string filter = in_group(filter_.name, filter_.size);
    product.coordinates += reader_positions(symbols, op_.window, dims_.response);
    product.left = {element_of(flow_, ids_.response, image_space(dims_.response, "sample", filter, "y")),
                    "inside && " + has_tap, is_channels_last(ids_.response)};
    product.right = {element_of(flow_, ids_.weight, image_space(dims_.weight, filter, "channel", "t")), has_tap,
                     !is_channels_last(ids_.weight)};
    product.result.groups.push_back({in_group("n", product.n), {1}});
    set_nesting(product);
    return product;
  }

 private:
  using Coordinates = std::vector<Coordinate>;

  /// A result that is updated in place must not be made twice.
  bool has_phases() const {
    const Window& window = op_.window;
    if (op_.pass != Convolution::Pass::dgrad || flow_.step().is_ranged() || element_count(window.stride) == 1 ||
        element_count(dims_.image) == 0 || element_count(dims_.weight) == 0)
      return false;
    for (int axis = 0; axis < rank(window.stride); ++axis) {
      if (window.stride[axis] > 1 && window.dilation[axis] > 1) return false;
      if (window.stride[axis] > (1 << 16) || window.padding[axis] < 0) return false;
    }
    return std::ranges::all_of(flow_.outputs(), [&](ValueId id) { return flow_[id].overwrites == none; });
  }

  /// An expression for one of `coordinates`, from their flat `index`.
  static std::string digit(std::string_view index, const Coordinates& coordinates, int which) {
    const std::int64_t inner = count_of({coordinates.begin() + which + 1, coordinates.end()});
    return text('(', index, " / ", inner, " % ", coordinates[which].size, ')');
  }

  ImplicitGemm fprop() const {
    ImplicitGemm product = over(pixels("y", dims_.response), {filter_}, taps_and(channel_));
    product.coordinates += tap_positions(flow_.symbols(), op_.window, dims_.image);
    product.left = {image(), "inside", is_channels_last(ids_.image)};
    product.right = {.element = weight(), .is_contiguous_in_k = true};
    set_image_result(product, ids_.response);
    return product;
  }

  ImplicitGemm dgrad() const {
    ImplicitGemm product = over(pixels("x", dims_.image), {channel_}, taps_and(filter_));
    product.coordinates += reader_positions(flow_.symbols(), op_.window, dims_.response);
    product.left = {response(), "inside", is_channels_last(ids_.response)};
    product.right = {.element = weight(), .is_contiguous_in_k = !is_channels_last(ids_.weight)};
    set_image_result(product, ids_.image);
    return product;
  }

  ImplicitGemm wgrad() const {
    ImplicitGemm product = over({filter_}, taps_and(channel_), pixels("y", dims_.response));
    product.coordinates += tap_positions(flow_.symbols(), op_.window, dims_.image);
    product.left = {.element = response(), .is_contiguous_in_k = !is_channels_last(ids_.response)};
    product.right = {image(), "inside", !is_channels_last(ids_.image)};
    product.result = {dims_.weight, {{across_groups("m", product.m), {0}}, {"n", concatenated(spatial_axes(), {1})}}};
    product.nesting = {{"batch", product.batches}, {"m", product.m}, {"n", product.n}};
    return product;
  }

  ImplicitGemm over(const Coordinates& m, const Coordinates& n, const Coordinates& k) const {
    return {
        dims_.groups(), count_of(m), count_of(n), count_of(k),
        unflatten(flow_.symbols(), "m", m) + unflatten(flow_.symbols(), "n", n) + unflatten(flow_.symbols(), "k", k)};
  }

  void set_image_result(ImplicitGemm& product, ValueId id) const {
    product.result = {flow_[id].dims, {{"m", concatenated({0}, spatial_axes())}, {across_groups("n", product.n), {1}}}};
    set_nesting(product);
  }

  void set_nesting(ImplicitGemm& product) const {
    product.nesting = {{"batch", product.batches}, {"n", product.n}};
    const bool is_pixel_major = is_channels_last(flow_.outputs().front());
    product.nesting.insert(is_pixel_major ? product.nesting.begin() : product.nesting.end(), {"m", product.m});
  }

  static Coordinates pixels(std::string_view prefix, const Dims& dims) {
    Coordinates coordinates = numbered(prefix, spatial_dims(dims));
    coordinates.insert(coordinates.begin(), {"sample", dims[0]});
    return coordinates;
  }

  Coordinates taps_and(const Coordinate& innermost) const {
    Coordinates coordinates = numbered("t", spatial_dims(dims_.weight));
    coordinates.push_back(innermost);
    return coordinates;
  }

  std::string across_groups(std::string_view index, std::int64_t size) const {
    return text("(batch * ", spell(flow_.symbols()(size)), " + ", index, ')');
  }
  std::string across_groups(const Coordinate& coordinate) const {
    return across_groups(coordinate.name, coordinate.size);
  }

  std::string image() const {
    return element_of(flow_, ids_.image, image_space(dims_.image, "sample", across_groups(channel_), "x"));
  }
  std::string weight() const {
    return element_of(flow_, ids_.weight, image_space(dims_.weight, across_groups(filter_), "channel", "t"));
  }
  std::string response() const {
    return element_of(flow_, ids_.response, image_space(dims_.response, "sample", across_groups(filter_), "y"));
  }

  Axes spatial_axes() const { return axis_range(spatial_start, rank(dims_.image)); }
  bool is_channels_last(ValueId id) const { return strides_of(flow_[id])[1] == 1; }

  const Dataflow& flow_;
  const Convolution& op_;
  ConvolutionTensors<ValueId> ids_;
  ConvolutionTensors<Dims> dims_;
  Coordinate channel_;
  Coordinate filter_;
};

inline ImplicitGemm product_of(const Dataflow& flow, const Node& node) {
  if (node.op.as<Convolution>() != nullptr) return ConvolutionGemm(flow, node).get();
  return matmul_gemm(flow, node, matrices_of(flow, node, false));
}

/// For the kernels without tensor cores that read their sizes from it alone.
inline ImplicitGemm plain_product_of(const Dataflow& flow, const Node& node) {
  return node.op.as<Convolution>() != nullptr ? ConvolutionGemm(flow, node).by_phases() : product_of(flow, node);
}

}  // namespace weft::detail::jit
