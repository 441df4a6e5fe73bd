// Conversions to and from 8 bits. As in ONNX, a real value is the quantized one times the scale.
#pragma once

#include <optional>
#include <string>

#include "weft/ops/channelwise.hpp"
#include "weft/ops/reduction.hpp"

namespace weft {

struct QuantizeOptions {
  /// The axis of a 1-D scale. It must be given if the scale has several elements.
  std::optional<int> axis = {};
  std::optional<DataType> compute_data_type = {};
  std::string name = {};
};

namespace detail {

struct Quantization {
  static constexpr Role role = Role::shorthand;

  enum Output { y, amax };

  std::optional<DataType> target = {};  ///< Nothing for `dequantize`.
  std::optional<int> axis = {};

  static void fields(auto& self, auto&& each) {
    auto& [target, axis] = self;
    if (target) each("type", *target);
    each("axis", axis);
  }

  Signature signature() const {
    if (target) return {"quantize", {"input", "scale"}, {"Y", "amax"}};
    return {"dequantize", {"input", "scale"}, {"Y"}};
  }

  /// The scale's dims as it is broadcast over `x`.
  Dims scale_dims(const Value& x, const Value& scale) const {
    if (scale.elements() == 1) return {};
    return axis ? dims_on({*axis}, scale.dims, x.rank()) : scale.dims;
  }

  Inference infer(const Operands& in) {
    const Value& x = target ? in.floats(0) : in[0];
    const Value& scale = in[1].literal ? in[1] : in.floats(1);
    in.require(!target || is_quantized(*target), "the type must be f8_e4m3, f8_e5m2 or i8");
    in.require(target || is_quantized(x.type) || x.type == i32, x.name, " must be f8_e4m3, f8_e5m2, i8 or i32");
    in.require(!scale.literal || scale.literal->real > 0, "the scale must be positive");
    in.require(!axis || scale.rank() == 1, "an axis can be given only for a 1-D scale");
    in.require(axis || scale.rank() != 1 || scale.elements() == 1, "a 1-D scale needs its .axis");
    if (axis) axis = in.axis(*axis, x.rank());
    in.require(broadcast(x.dims, scale_dims(x, scale)) == x.dims, scale.name, " does not fit ", x.name);
    const DataType compute = in.float_compute();
    if (target) return {{{x.dims, *target, in.id(0)}, {{}, compute}}, compute};
    return {{{x.dims, in.float_result(x.type), in.id(0)}}, compute};
  }

  bool canonicalize(Emitter& e) const {
    using enum PointwiseMode;
    const ValueId x = e.input(0);
    const ValueId scale = emit_reshape(e, e.input(1), scale_dims(e[x], e[e.input(1)]));
    if (!target) {
      emit_into(e, e.output(), mul, {x, scale});
      return true;
    }
    e.define({e.output(amax)}, Reduce{.mode = ReductionMode::amax, .keep_dims = false}, {x});
    const ValueId quotient = emit(e, div, {x, scale});
    const ValueId result = e[e.output()].type == *target ? e.output() : e.declare(*target, e[x].dims);
    e[quotient].rounds = true;  // so that all agree on what is a tie
    e[result].rounds = true;
    emit_into(e, result, *target == i8 ? round : identity, {quotient});
    if (result != e.output()) emit_into(e, e.output(), identity, {result});
    return true;
  }
};

template <class Graph>
class QuantizeOps {
  using Where = SourceLocation;

 public:
  /// input / scale, rounded to the nearest value of `type` with ties to even, and saturated. The scale is a number,
  /// or a tensor: of one element, 1-D along an axis, or broadcast. The port "amax" has the largest magnitude of
  /// `input`.
  Tensor quantize(const Tensor& input, const Operand& scale, DataType type, const QuantizeOptions& options = {},
                  Where where = Where::current()) {
    const auto results = build(*this, Quantization{type, options.axis}, {input, scale}, options, where);
    return results[Quantization::y].set_data_type(type, where);
  }

  /// input * scale. A matmul or convolution of two such results runs on the 8-bit data.
  Tensor dequantize(const Tensor& input, const Operand& scale, const QuantizeOptions& options = {},
                    Where where = Where::current()) {
    return build(*this, Quantization{.axis = options.axis}, {input, scale}, options, where).front();
  }
};

}  // namespace detail
}  // namespace weft
