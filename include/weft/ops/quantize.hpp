// Conversions to and from 8 bits. As in ONNX, a real value is the quantized one, less its zero point, times the scale.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "weft/ops/channelwise.hpp"
#include "weft/ops/quantize_blocks.hpp"
#include "weft/ops/reduction.hpp"

namespace weft {

struct QuantizeOptions {
  /// The axis of a 1-D scale. It must be given if the scale has several elements.
  std::optional<int> axis = {};
  /// The sizes, on the last axes, of the blocks that share a scale. The scale then has the input's rank.
  Dims block = {};
  /// For i8 and u8: a number, or a tensor of that type with one element or with the dims of the scale.
  Operand zero_point = {};
  std::optional<DataType> compute_data_type = {};
  std::string name = {};
};

namespace detail {

inline bool is_zero_point_of(DataType type, const Value& zero_point) {
  if (!is_byte_integer(type) || !zero_point.literal) return is_byte_integer(type) && zero_point.type == type;
  const std::int64_t least = type == u8 ? 0 : -128;
  const auto [is_whole, integer, real] = *zero_point.literal;
  return is_whole && integer >= least && integer <= least + 255;
}

/// Defines `result` as the nearest value of `type` to `steps`, plus the zero point if there is one.
inline void emit_nearest(Emitter& e, ValueId result, DataType type, ValueId steps, ValueId zero_point = none) {
  using enum PointwiseMode;
  const ValueId code = e[result].type == type ? result : e.declare(type, Dims(e[steps].dims));
  e[code].rounds = true;
  if (zero_point != none) {
    emit_into(e, code, add, {emit(e, round, {steps}), zero_point});
  } else {
    emit_into(e, code, is_integer(type) ? round : identity, {steps});
  }
  if (code != result) emit_into(e, result, identity, {code});
}

struct Quantization {
  static constexpr Role role = Role::shorthand;

  enum Input { input, scale, zero_point };
  enum Output { y, amax };

  std::optional<DataType> target = {};  ///< Nothing for `dequantize`.
  std::optional<int> axis = {};
  Dims block = {};

  static void fields(auto& self, auto&& each) {
    auto& [target, axis, block] = self;
    if (target) each("type", *target);
    each("axis", axis);
    each("block", block, !block.empty());
  }

  Signature signature() const {
    if (target) return {"quantize", {"input", "scale", "zero_point"}, {"Y", "amax"}};
    return {"dequantize", {"input", "scale", "zero_point"}, {"Y"}};
  }

  /// The dims of a scale or a zero point as it is broadcast over `x`, or over its blocks.
  Dims parameter_dims(const Value& x, const Value& parameter) const {
    if (parameter.elements() == 1) return {};
    return axis ? dims_on({*axis}, parameter.dims, x.rank()) : parameter.dims;
  }

  Inference infer(const Operands& in) {
    const Value& x = target ? in.floats(input) : in[input];
    const Value& scales = in[scale].literal ? in[scale] : in.floats(scale);
    in.require(!target || is_quantized(*target), "the type must be f8_e4m3, f8_e5m2, i8 or u8");
    in.require(target || is_quantized(x.type) || x.type == i32, x.name, " must be f8_e4m3, f8_e5m2, i8, u8 or i32");
    in.require(!scales.literal || scales.literal->real > 0 || !in.is_from_caller(), "the scale must be positive");
    check_block(in, x, block);
    in.require(!axis || block.empty(), "it takes an axis or a block, and not both");
    in.require(!axis || scales.rank() == 1, "an axis can be given only for a 1-D scale");
    if (axis) axis = in.axis(*axis, x.rank());
    const Dims counts = block_counts(x.dims, block);
    const bool fits = broadcast(counts, parameter_dims(x, scales)) == counts;
    if (block.empty()) {
      in.require(axis || scales.rank() != 1 || scales.elements() == 1, "a 1-D scale needs its .axis");
      in.require(fits, scales.name, " does not fit ", x.name);
    } else {
      in.require(fits && (scales.rank() == x.rank() || scales.elements() == 1), scales.name, " must be ", counts,
                 ", for blocks of ", block);
    }
    if (in.has(zero_point)) check_zero_point(in, target.value_or(x.type));
    const DataType compute = in.float_compute();
    if (target) return {{{x.dims, *target, in.id(input)}, {{}, compute}}, compute};
    return {{{x.dims, in.float_result(x.type), in.id(input)}}, compute};
  }

  bool canonicalize(Emitter& e) const {
    using enum PointwiseMode;
    const ValueId x = e.input(input);
    if (!block.empty()) return split_blocks(e);
    const auto parameter = [&](int port) {
      return e.input(port) == none ? none : emit_reshape(e, e.input(port), parameter_dims(e[x], e[e.input(port)]));
    };
    const ValueId scales = parameter(scale);
    const ValueId offsets = parameter(zero_point);
    if (!target) {
      emit_into(e, e.output(), mul, {offsets != none ? emit(e, sub, {x, offsets}) : x, scales});
      return true;
    }
    e.define({e.output(amax)}, Reduce{.mode = ReductionMode::amax, .keep_dims = false}, {x});
    const ValueId quotient = emit(e, div, {x, scales});
    e[quotient].rounds = true;  // so that all agree on what is a tie
    emit_nearest(e, e.output(), *target, quotient, offsets);
    return true;
  }

 private:
  static void check_zero_point(const Operands& in, DataType type) {
    const Value& offsets = in[zero_point];
    in.require(is_byte_integer(type), "only i8 and u8 have a zero point");
    in.require(is_zero_point_of(type, offsets), "the zero point must be a tensor of ", type,
               ", or an integer in that type's range");
    in.require(offsets.elements() == 1 || offsets.dims == in[scale].dims || !in.is_from_caller(), offsets.name,
               " must have one element, or the dims of the scale");
  }

  bool split_blocks(Emitter& e) const {
    const BlockSplit split(e[e.input(input)].dims, block);
    const ValueId x = emit_reshape(e, e.input(input), split.dims());
    const ValueId scales = split.emit_parameter(e, e.input(scale));
    const Quantization plain{target, e[scales].rank() == 1 ? std::optional(0) : std::nullopt};
    emit_reshaped(e, plain, {x, scales, split.emit_parameter(e, e.input(zero_point))}, {split.dims(), {}});
    return true;
  }
};

template <class Graph>
class QuantizeOps {
  using Where = SourceLocation;

 public:
  /// input / scale, rounded to the nearest value of `type` with ties to even, plus the zero point, and saturated. The
  /// scale is a number, or a tensor: of one element, 1-D along an axis, broadcast, or with an entry for each block. The
  /// port "amax" has the largest magnitude of `input`.
  Tensor quantize(const Tensor& input, const Operand& scale, DataType type, const QuantizeOptions& options = {},
                  Where where = Where::current()) {
    const Quantization op{type, options.axis, options.block};
    const auto results = build(*this, op, {input, scale, options.zero_point}, options, where);
    return results[Quantization::y].set_data_type(type, where);
  }

  /// (input - zero point) * scale. A matmul or convolution of two such results runs on the 8-bit data.
  Tensor dequantize(const Tensor& input, const Operand& scale, const QuantizeOptions& options = {},
                    Where where = Where::current()) {
    const Quantization op{.axis = options.axis, .block = options.block};
    return build(*this, op, {input, scale, options.zero_point}, options, where).front();
  }
};

}  // namespace detail
}  // namespace weft
