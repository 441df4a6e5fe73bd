// Data with a scale for each block, in any type and along any axes.
#pragma once

#include <cstdint>

#include "weft/frontend/call.hpp"

namespace weft::frontend {

/// `x` times its scales. `block` has the rank of `x`, and `scales` may be padded.
inline Tensor scaled_by_blocks(Graph& g, const Tensor& x, Tensor scales, const Dims& block) {
  require(scales.rank() == x.rank(), Code::INVALID_VALUE, "the scales ", scales.dims(), " need the rank of the data ",
          x.dims());
  Dims counts = x.dims();
  for (int axis = 0; axis < x.rank(); ++axis) {
    require(block[axis] > 0, Code::INVALID_VALUE, "a block has the sizes ", block);
    counts[axis] = scales.dim(axis) == 1 ? 1 : detail::ceil_div(counts[axis], block[axis]);
  }
  scales = cropped(g, scales, counts);
  if (detail::is_quantized(x.data_type())) return g.dequantize(x, converted(g, scales, f32), {.block = block});
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (block[axis] > 1 && counts[axis] > 1)
      scales = g.gather(scales, g.div(ramp(g, scales, x.dim(axis)), block[axis]), {.axis = axis});
  }
  return g.mul(x, scales);
}

/// Weft's op for blocks that lie along the bytes of INT4, which a matmul can then read as they are. Empty for others.
inline Tensor packed_int4(Call& call, const Dims& block) {
  const TensorRecord& data = call.record("x");
  if (data.type != Type::INT4 || data.is_virtual || data.is_ragged()) return {};
  const Storage storage(data);
  if (storage.is_one_row()) return {};
  const int axis = storage.packed_axis;
  const Tensor scales = call.tensor("scale");
  Dims counts = data.dims;
  counts[axis] /= std::max<std::int64_t>(block[axis], 1);
  const bool fits = block[axis] == detail::element_count(block) && block[axis] % 32 == 0 &&
                    counts[axis] * block[axis] == data.dims[axis];
  if (!fits || scales.dims() != counts || !detail::is_wide_float(scales.data_type())) return {};
  Graph& g = call.g;
  const Axes order = swapping_last(axis, scales.rank());
  const Tensor bytes = permuted(g, call.lowering.declare(call.id("x"), storage), order);
  const Tensor y = g.block_dequantize(bytes, permuted(g, scales, order), BlockFormat::int4);
  const DataType type = weft_type(call.record("Y").type).value_or(f32);
  return permuted(g, detail::is_half(type) ? y.set_data_type(type) : y, order);
}

/// The block sizes are those of the last axes. A single one is that of the axis along which the scales are fewer.
inline void lower_block_scale_dequantize(Call& call) {
  const Dims dims = call.record("x").dims;
  const Dims& counts = call.record("scale").dims;
  call.accept("is_negative_scale");  // it allows negative scales, as Weft always does
  Dims block = call.integers("block_size");
  require(!block.empty() && block.size() <= dims.size(), Code::ATTRIBUTE_NOT_SET, "block_size needs 1 to ", dims.size(),
          " entries");
  const bool is_single = block.size() == 1 && dims.size() > 1 && counts.size() == dims.size();
  if (is_single && counts.back() >= dims.back() && counts.end()[-2] < dims.end()[-2]) block.push_back(1);
  block = detail::with_rank(block, detail::rank(dims));
  const Tensor packed = packed_int4(call, block);
  call.yield_like("Y", packed ? packed : scaled_by_blocks(call.g, call.tensor("x"), call.tensor("scale"), block), "x");
}

inline double largest_of(const TensorRecord& data) {
  constexpr std::pair<Type, double> limits[] = {
      {Type::FP8_E4M3, 448}, {Type::FP8_E5M2, 57344}, {Type::FP4_E2M1, 6}, {Type::INT4, 7}, {Type::INT8, 127}};
  for (const auto& [type, limit] : limits) {
    if (type == data.type) return limit;
  }
  refuse_with(Code::GRAPH_NOT_SUPPORTED, {data, " must be FP8, FP4, INT4 or INT8"});
}

/// A scale is a block's largest magnitude over that of the type. E8M0 rounds it up, so that nothing saturates.
inline void lower_block_scale_quantize(Call& call) {
  Graph& g = call.g;
  const Tensor x = call.tensor("x");
  const int axis = call.has("axis") ? call.axis("axis", x.rank()) : x.rank() - 1;
  const std::int64_t size = call.integer("block_size");
  require_support(size > 0 && x.dim(axis) % size == 0, "blocks of ", size, " do not divide the ", x.dim(axis),
                  " elements of axis ", axis);
  Dims counts = x.dims();
  counts[axis] /= size;
  Dims split = counts;
  split.insert(split.begin() + axis + 1, size);
  const Tensor blocks = g.reshape(x, split);
  const TensorRecord& scale_record = call.record("scale");
  Tensor scales = g.div(g.reduce(ReductionMode::amax, blocks, {.axes = {axis + 1}}), largest_of(call.record("Y")));
  if (scale_record.type == Type::FP8_E8M0) {
    const Tensor nearest = power_of_two(g, g.max(nearest_exponent(g, scales), -126));
    scales = select(g, less(g, nearest, scales), g.mul(nearest, 2), nearest);
  } else if (scale_record.type != Type::NOT_SET) {
    scales = call.lowering.rounded(scales, scale_record.type);
  }
  const Tensor y = g.reshape(select(g, g.pointwise(Mode::cmp_eq, scales, 0), 0, g.div(blocks, scales)), x.dims());
  scales = g.reshape(scales, counts);
  if (scale_record.dims.size() == counts.size() && scale_record.reordering != fe::TensorReordering_t::NONE)
    scales = extended(g, scales, scale_record.dims);

  Axes order = detail::order_of(x.dims(), call.record("x").strides);
  if (call.flag("transpose") && call.has("axis"))
    std::rotate(order.begin(), std::ranges::find(order, axis) + 1, order.end());
  call.yield("Y", y, detail::dense_strides(y.dims(), order));
  call.yield("scale", scales, detail::dense_strides(scales.dims(), order));
}

}  // namespace weft::frontend
