// Convolutions, matmuls and grouped matmuls.
#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "weft/frontend/call.hpp"

namespace weft::frontend {

/// cuDNN multiplies a virtual f32 factor in the 16 bits of its partner, where Weft would widen the partner.
inline std::pair<Tensor, Tensor> factors(Call& call, const char* first, const char* second) {
  const auto stored = [&](const char* port) {
    const Tensor x = call.tensor(port);
    const DataType type = weft_type(call.record(port).type).value_or(f32);
    return x.data_type() == f32 && detail::is_half(type) ? call.g.cast(x, type) : x;
  };
  const auto factor = [&](const char* port, const Tensor& x, const Tensor& partner) {
    const bool narrows = call.record(port).is_virtual && x.data_type() == f32 && detail::is_half(partner.data_type());
    if (call.lowering.assumptions.uses_tensor_cores) return narrows ? call.g.cast(x, partner.data_type()) : x;
    require_support(detail::is_float(x.data_type()), "integers are multiplied on tensor cores, which are deselected");
    return x.data_type() == f64 ? x : converted(call.g, x, f32);
  };
  const Tensor a = stored(first);
  const Tensor b = stored(second);
  return {factor(first, a, b), factor(second, b, a)};
}

/// Weft convolves floats, or INT8 with INT8.
inline std::pair<Tensor, Tensor> convolved(Call& call, const char* first, const char* second) {
  const auto [a, b] = factors(call, first, second);
  if (a.data_type() == i8 && b.data_type() == i8) return {a, b};
  require_support(detail::is_float(a.data_type()) || detail::is_float(b.data_type()),
                  "if both factors hold integers, they must be INT8");
  const auto real = [&](const Tensor& x, const Tensor& partner) {
    if (detail::is_float(x.data_type())) return x;
    const bool fits = detail::is_byte_integer(x.data_type()) && detail::is_half(partner.data_type());
    return call.g.cast(x, fits ? partner.data_type() : f32);
  };
  return {real(a, b), real(b, a)};
}

inline ConvolutionOptions convolution_options(Call& call) {
  for (const char* name : {"pre_padding", "post_padding", "stride", "dilation"}) {
    require(!call.integers(name).empty(), Code::ATTRIBUTE_NOT_SET, name, " is not set");
  }
  return {call.integers("pre_padding"), call.integers("post_padding"), call.integers("stride"),
          call.integers("dilation")};
}

/// A true convolution is the cross-correlation with the taps in reverse.
inline Tensor correlating(Call& call, Tensor weight) {
  using enum fe::ConvolutionMode_t;
  if (call.integer("mode", CROSS_CORRELATION) != CONVOLUTION) return weight;
  for (int axis = 2; axis < weight.rank(); ++axis) {
    const std::int64_t taps = weight.dim(axis);
    if (taps > 1) weight = call.g.gather(weight, call.g.sub(taps - 1, ramp(call.g, weight, taps)), {.axis = axis});
  }
  return weight;
}

inline Tensor with_own_dims(Call& call, const char* port, const Tensor& gradient) {
  require(!call.record(port).dims.empty(), Code::ATTRIBUTE_NOT_SET, call.record(port), " needs dims");
  return gradient.set_dim(call.record(port).dims);
}

inline void lower_conv_fprop(Call& call) {
  const auto [x, w] = convolved(call, "x", "w");
  call.yield("Y", call.g.conv_fprop(x, correlating(call, w), convolution_options(call)), channels_last);
}

inline void lower_conv_dgrad(Call& call) {
  const auto [dy, w] = convolved(call, "dy", "w");
  const Tensor dx = call.g.conv_dgrad(dy, correlating(call, w), convolution_options(call));
  call.yield("DX", with_own_dims(call, "DX", dx), channels_last);
}

inline void lower_conv_wgrad(Call& call) {
  const auto [x, dy] = convolved(call, "x", "dy");
  const Tensor dw = call.g.conv_wgrad(x, dy, convolution_options(call));
  call.yield("DW", correlating(call, with_own_dims(call, "DW", dw)), channels_last);
}

/// The last axis of each tensor holds the real and the imaginary part.
inline Tensor complex_product(Graph& g, const Tensor& a, const Tensor& b) {
  const auto part = [&](const Tensor& x, int index) {
    return g.flatten(g.slice(x, -1, index, index + 1), x.rank() - 2);
  };
  const auto product = [&](int of_a, int of_b) { return g.matmul(part(a, of_a), part(b, of_b)); };
  const Tensor real = g.sub(product(0, 0), product(1, 1));
  Dims dims = real.dims();
  dims.push_back(1);
  return g.concat({g.reshape(real, dims), g.reshape(g.add(product(0, 1), product(1, 0)), dims)}, -1);
}

/// Along a batch axis, neighbouring matrices of one factor may share a matrix of the other.
inline Tensor batched_product(Graph& g, const Tensor& a, const Tensor& b) {
  for (int axis = 0; a.rank() == b.rank() && axis < a.rank() - 2; ++axis) {
    const auto [groups, size] = std::minmax({a.dim(axis), b.dim(axis)});
    if (!forms_groups(size, groups)) continue;
    const Tensor c = batched_product(g, in_groups(g, a, axis, groups), in_groups(g, b, axis, groups));
    Dims dims = c.dims();
    dims.erase(dims.begin() + axis);
    dims[axis] = size;
    return g.reshape(c, dims);
  }
  return g.matmul(a, b);
}

inline void lower_matmul(Call& call) {
  Graph& g = call.g;
  auto [a, b] = factors(call, "a", "b");
  const auto is_complex = [&](const char* port) { return call.record(port).type == Type::COMPLEX_FP32; };
  const double padding = call.real("padding").value_or(0);
  if (is_complex("a") || is_complex("b") || is_complex("C")) {
    require_support(is_complex("a") && is_complex("b") && is_complex("C") && !call.record("C").is_virtual,
                    "a complex matmul needs complex factors, and a complex output");
    return call.yield("C", complex_product(g, a, b), row_major);
  }
  const auto cut = [&](const Tensor& x, const char* sizes, int axis, const Operand& filler) {
    if (!call.has(sizes)) return x;
    return select(g, less(g, index_along(g, x, axis), call.tensor(sizes)), x, filler).set_data_type(x.data_type());
  };
  const Tensor c = batched_product(g, cut(a, "k_override", -1, 0), cut(b, "k_override", -2, 0));
  call.yield("C", cut(cut(c, "m_override", -2, padding), "n_override", -1, padding), row_major);
}

/// [1, tokens, width] as a matrix.
inline Tensor token_rows(Graph& g, const Tensor& x) {
  require(x.rank() == 3 && x.dim(0) == 1, Code::INVALID_VALUE, "tokens must be [1, tokens, width], not ", x.dims());
  return g.reshape(x, {x.dim(1), x.dim(2)});
}

inline Tensor group_sizes(Call& call, std::int64_t rows) {
  const Tensor starts = flattened(call.g, call.tensor("first_token_offset"));
  return differences(call.g, call.g.pad(starts, {0}, {1}, {.value = static_cast<double>(rows)}));
}

inline void lower_moe_grouped_matmul(Call& call) {
  using enum fe::MoeGroupedMatmulMode_t;
  Graph& g = call.g;
  const auto mode = call.integer("mode", NONE);
  const auto choices = call.integer<std::int64_t>("top_k", 0);
  auto [tokens, weight] = factors(call, "token", "weight");
  Tensor rows = token_rows(g, tokens);
  if (mode == GATHER) rows = g.gather(rows, flattened(g, call.tensor("token_index")));
  const Tensor counts = group_sizes(call, rows.dim(0));
  // With a batch, each entry has a group for each expert.
  const std::int64_t batch = counts.dim(0) / std::max<std::int64_t>(weight.dim(0), 1);
  Tensor y = g.grouped_matmul(rows, batch > 1 ? g.concat(std::vector<Tensor>(batch, weight), 0) : weight, counts);
  if (mode == SCATTER) {
    const Tensor places = g.add(g.mul(call.tensor("token_index"), choices), call.tensor("token_ks"));
    y = g.gather(y, g.sort_by_expert(g.reshape(places, {y.dim(0), 1}), y.dim(0)).permutation);
  }
  call.yield("Output", g.reshape(y, {1, y.dim(0), y.dim(1)}), row_major);
}

inline void lower_moe_grouped_matmul_bwd(Call& call) {
  Graph& g = call.g;
  const auto [tokens, dy] = factors(call, "token", "dy");
  const Tensor rows = token_rows(g, tokens);
  const Tensor dw = g.grouped_matmul_wgrad(rows, token_rows(g, dy), group_sizes(call, rows.dim(0)));
  call.yield("DWeight", dw, detail::dense_strides(dw.dims(), Axes{0, 2, 1}));
}

}  // namespace weft::frontend
