// Pooling and upsampling.
#pragma once

#include <cstdint>

#include "weft/frontend/call.hpp"

namespace weft::frontend {

inline Dims whole_numbers(Call& call, const char* name) {
  const Dims terms = call.integers(name);
  require(!terms.empty(), Code::ATTRIBUTE_NOT_SET, name, " is not set");
  Dims numbers;
  for (std::size_t index = 0; index + 1 < terms.size(); index += 2) {
    require_support(terms[index + 1] > 0 && terms[index] % terms[index + 1] == 0, "pooling needs whole numbers in ",
                    name);
    numbers.push_back(terms[index] / terms[index + 1]);
  }
  return numbers;
}

/// For each window, the row-major position in it of its first maximum. `padded` needs no more padding.
inline Tensor index_of_maximum(Graph& g, const Tensor& padded, const Tensor& maximum, const PoolingOptions& pool) {
  const std::int64_t taps = detail::element_count(pool.window);
  require_support(taps <= 128, "an index needs a window of at most 128 elements");
  Operand index = 0;
  Tensor found;
  for (std::int64_t tap = taps - 1; tap >= 0; --tap) {
    Tensor members = padded;
    std::int64_t rest = tap;
    for (int axis = padded.rank() - 1; axis >= 2; --axis) {
      const std::int64_t first = rest % pool.window[axis - 2];
      const std::int64_t step = pool.stride[axis - 2];
      members = g.slice(members, axis, first, first + (maximum.dim(axis) - 1) * step + 1, {.step = step});
      rest /= pool.window[axis - 2];
    }
    index = found = select(g, g.pointwise(Mode::cmp_eq, members, maximum), tap, index);
  }
  return found;
}

/// cuDNN upsamples only by 2, and with these settings.
inline Tensor upsampled(Call& call, const Tensor& x) {
  const auto is = [&](const char* name, std::int64_t numerator, std::int64_t denominator) {
    const Dims terms = call.integers(name);
    bool holds = std::ssize(terms) == 2 * (x.rank() - 2);
    for (std::size_t index = 0; holds && index < terms.size(); index += 2)
      holds = terms[index] * denominator == terms[index + 1] * numerator;
    return holds;
  };
  require_support(is("window", 2, 1) && is("stride", 1, 2) && is("pre_padding", 1, 2) && is("post_padding", 1, 1) &&
                      call.integer<fe::PaddingMode_t>("padding_mode") == fe::PaddingMode_t::EDGE_VAL_PAD,
                  "interpolation needs a window of 2, a stride of 1/2, paddings of 1/2 and 1, and EDGE_VAL_PAD");
  const bool is_linear = call.integer<fe::ResampleMode_t>("mode") == fe::ResampleMode_t::BILINEAR;
  Dims sizes;
  for (int axis = 2; axis < x.rank(); ++axis) sizes.push_back(2 * x.dim(axis));
  return call.g.resize(x, sizes, {.mode = is_linear ? ResizeMode::linear : ResizeMode::nearest});
}

inline void lower_resample(Call& call) {
  using enum fe::ResampleMode_t;
  using Padding = fe::PaddingMode_t;
  Graph& g = call.g;
  const Tensor x = call.floats("x");
  const auto mode = call.integer<fe::ResampleMode_t>("mode");
  call.accept("generate_index");
  if (mode == NEAREST || mode == BILINEAR) return call.yield("Y", upsampled(call, x), channels_last);
  require(mode != NOT_SET, Code::ATTRIBUTE_NOT_SET, "mode is not set");

  const PoolingOptions pool = {whole_numbers(call, "window"),
                               whole_numbers(call, "stride"),
                               whole_numbers(call, "pre_padding"),
                               whole_numbers(call, "post_padding"),
                               {},
                               mode == AVGPOOL_INCLUDE_PADDING};
  for (const Dims* sizes : {&pool.window, &pool.stride, &pool.padding, &pool.post_padding}) {
    require(std::ssize(*sizes) == x.rank() - 2, Code::INVALID_VALUE, *sizes, " needs an entry for each spatial axis");
  }
  const auto usual = mode == MAXPOOL ? Padding::NEG_INF_PAD : Padding::ZERO_PAD;
  const auto padding = call.integer("padding_mode", usual);
  const auto padded = [&] {
    return g.pad(x, pool.padding, pool.post_padding,
                 {padding == Padding::EDGE_VAL_PAD ? PadMode::edge : PadMode::constant,
                  padding == Padding::NEG_INF_PAD ? -infinity : 0});
  };
  const bool pads_itself = padding == usual || mode == AVGPOOL_EXCLUDE_PADDING;
  const Tensor source = pads_itself ? x : padded();
  const PoolingOptions options = pads_itself ? pool : PoolingOptions{pool.window, pool.stride};
  const Tensor y = mode == MAXPOOL ? g.max_pool(source, options) : g.avg_pool(source, options);
  // The index comes first, since it needs the maxima before they are rounded to their type.
  if (call.has("Index")) call.yield("Index", index_of_maximum(g, padded(), y, pool), channels_last);
  call.yield("Y", y, channels_last);
}

}  // namespace weft::frontend
