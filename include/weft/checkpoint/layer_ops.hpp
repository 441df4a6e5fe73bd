// The ops of a checkpoint's layer, in the forms that reach the kernels for 4 and 8 bits.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "weft/checkpoint/checkpoint.hpp"

namespace weft::detail {

/// What a layer's tensors do not show.
struct LayerForm {
  std::optional<BlockFormat> format = {};  ///< If the input stays in floats.
  Dims block = {};                         ///< The rows and columns that share a scale. Empty for whole rows.
  Dims input_block = {};                   ///< For the dynamic scales of 8-bit activations.
  Dims widths = {};                        ///< Of the results, whose weights lie one below the other.

  bool operator==(const LayerForm&) const = default;
};

/// A layer's weights, of which it may lack all but `data`. Experts add a first axis to those with an axis `out`.
template <class T>
struct LayerInputs {
  T data = {};           ///< [out, in], or [out, in / 2] in 4 bits.
  T scales = {};         ///< [blocks of out, blocks of in]. In 4 bits the rows may be padded.
  T zero_points = {};    ///< Likewise.
  T output_scales = {};  ///< [out]
  T bias = {};           ///< [out]
  T order = {};          ///< [in]: the column of the input that each column of the weight multiplies.
  T input_scale = {};    ///< The static scale of 8-bit activations.

  /// Calls `each` with a name, and with that field of each of `all`.
  static void fields(auto&& each, auto&... all) {
    each("data", all.data...);
    each("scales", all.scales...);
    each("zero_points", all.zero_points...);
    each("output_scales", all.output_scales...);
    each("bias", all.bias...);
    each("order", all.order...);
    each("input_scale", all.input_scale...);
  }
};

class LayerOps {
 public:
  /// `routing` is empty unless the layer is of experts.
  LayerOps(Graph& graph, const LayerForm& form, const LayerInputs<Tensor>& layer, const ExpertRouting& routing,
           SourceLocation where)
      : g_(graph), form_(form), layer_(layer), routing_(routing), where_(where) {}

  std::vector<Tensor> add(const std::string& name, const Tensor& input) const {
    const Composition call(g_, {routing_.counts ? "experts" : "linear", {"input"}, {}}, {input}, "", where_);
    check(name, input);
    const Tensor x = prepared(input);
    const Tensor w = weight(input.data_type());
    // Both halves of a gated activation pair only if nothing but a plain bias comes before their slices.
    const bool slices_first = routing_.counts && !layer_.output_scales;
    Tensor y = routing_.counts
                   ? g_.grouped_matmul(x, g_.transpose(w, {0, 2, 1}, {}, where_), routing_.counts, {}, where_)
                   : g_.linear(x, w, layer_.output_scales ? Tensor() : layer_.bias, {}, where_);
    if (layer_.output_scales) {
      if (is_half(y.data_type())) y.set_data_type(f32, where_);  // before that scale, the sums overflow f16
      y = g_.mul(y, by_row(layer_.output_scales), {}, where_);
      if (layer_.bias) y = g_.add(y, by_row(layer_.bias), {}, where_);
    }
    if (y.data_type() != input.data_type()) y.set_data_type(input.data_type(), where_);

    std::vector<Tensor> results;
    std::int64_t start = 0;
    for (const std::int64_t width : form_.widths) {
      Tensor part = columns(y, start, width);
      if (slices_first && layer_.bias) part = g_.add(part, by_row(columns(layer_.bias, start, width)), {}, where_);
      if (part.data_type() != input.data_type()) part.set_data_type(input.data_type(), where_);
      results.push_back(part);
      start += width;
    }
    return results;
  }

 private:
  std::int64_t inputs() const { return layer_.data.dim(-1) * (form_.format ? info(*form_.format).per_byte : 1); }

  void check(const std::string& name, const Tensor& input) const {
    const auto reject = [&](const auto&... cause) {
      fail(ErrorCode::invalid_graph, where_, ": layer \"", name, "\": ", cause...);
    };
    if (input.rank() == 0 || input.dim(-1) != inputs()) {
      reject("it has ", inputs(), " inputs, but ", input.name(), " is ", input.dims());
    }
    if (routing_.counts && !routing_.experts && (layer_.bias || layer_.output_scales)) {
      reject("its ", layer_.bias ? "bias" : "scale", " needs each row's expert, as `experts` of the routing");
    }
  }

  Tensor columns(const Tensor& x, std::int64_t start, std::int64_t count) const {
    return !x || count == x.dim(-1) ? x : g_.slice(x, -1, start, start + count, {}, where_);
  }

  Tensor by_row(const Tensor& terms) const {
    return routing_.counts ? g_.gather(terms, routing_.experts, {}, where_) : terms;
  }

  /// A token is quantized once, before it is copied for each of its experts.
  Tensor prepared(Tensor x) const {
    if (layer_.order) x = g_.gather(x, layer_.order, {.axis = -1}, where_);
    const DataType type = layer_.data.data_type();
    if (layer_.input_scale) {
      x = g_.dequantize(g_.quantize(x, layer_.input_scale, type, {}, where_), layer_.input_scale, {}, where_);
    } else if (layer_.scales && !form_.format) {
      const auto [codes, scales] = g_.dynamic_quantize(x, type, {.block = form_.input_block}, where_);
      x = g_.dequantize(codes, scales, {.block = form_.input_block}, where_);
    }
    return routing_.tokens ? g_.gather(x, routing_.tokens, {}, where_) : x;
  }

  Tensor weight(DataType type) const {
    if (!layer_.scales) return layer_.data;
    if (!form_.format) return g_.dequantize(layer_.data, layer_.scales, {.block = form_.block}, where_);
    const std::int64_t blocks = inputs() / form_.block[1];
    const Tensor scales = columns(layer_.scales, 0, blocks);
    const Tensor w = g_.block_dequantize(layer_.data, scales, *form_.format,
                                         {.zero_points = columns(layer_.zero_points, 0, blocks)}, where_);
    return w.data_type() == type ? w : w.set_data_type(type, where_);
  }

  Graph& g_;
  const LayerForm& form_;
  const LayerInputs<Tensor>& layer_;
  const ExpertRouting& routing_;
  SourceLocation where_;
};

}  // namespace weft::detail
