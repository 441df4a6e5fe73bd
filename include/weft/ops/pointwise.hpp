// Ops that work on each element by itself, with NumPy's broadcasting.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "weft/ir/builder.hpp"
#include "weft/ir/rewrite.hpp"
#include "weft/ops/pointwise_mode.hpp"

namespace weft {

struct PointwiseOptions {
  /// The parameter of relu (default 0), and of elu, softplus and silu (default 1).
  std::optional<double> alpha = {};
  /// For gen_index.
  int axis = -1;
  std::optional<DataType> compute_data_type = {};
  std::string name = {};
};

namespace detail {

struct Pointwise {
  static constexpr Role role = Role::pointwise;

  PointwiseMode mode = PointwiseMode::identity;
  double alpha = info(mode).alpha.value_or(0);
  int axis = 0;

  static void fields(auto& self, auto&& each) {
    auto& [mode, alpha, axis] = self;  // the signature carries the mode
    if (info(mode).alpha) each("alpha", alpha);
    if (mode == PointwiseMode::gen_index) each("axis", axis);
  }

  Signature signature() const {
    if (info(mode).arity == 1) return {to_string(mode), {"input"}, {"Y"}};
    if (info(mode).arity == 2) return {to_string(mode), {"a", "b"}, {"Y"}};
    return {to_string(mode), {"a", "b", "mask"}, {"Y"}};
  }

  Inference infer(const Operands& in) {
    const auto [name, arity, domain, default_alpha, formula] = info(mode);
    in.require(in.size() == arity, "it takes ", arity, " operands, not ", in.size());
    in.require(default_alpha || alpha == 0, "it has no parameter alpha");
    in.require(mode != PointwiseMode::softplus || alpha != 0, "alpha must not be 0");

    Result result = broadcast_operands(in);
    for (int i = 0; i < arity; ++i) {
      const bool takes_bool = domain == Domain::logic || i == mask_port;
      in.require(!takes_bool || in[i].type == boolean, in[i].name, " must be a bool tensor");
    }
    if (domain == Domain::index) {
      axis = in.axis(axis, in[0].rank());
      result.type = in[0].dims[axis] > std::numeric_limits<std::int32_t>::max() ? i64 : i32;
      return {{result}, result.type};
    }

    const DataType data = data_type(in, result.dims);
    const bool is_real = is_float(data) || domain == Domain::real || (mode == PointwiseMode::relu && alpha != 0);
    const DataType compute = is_real ? in.float_compute() : arithmetic_type(data);
    if (domain == Domain::comparison || domain == Domain::logic) {
      result.type = boolean;
    } else if (is_real) {
      result.type = in.float_result(data);
    } else {
      result.type = domain == Domain::any ? data : compute;
    }
    return {{result}, compute};
  }

 private:
  static constexpr int mask_port = 2;

  static Result broadcast_operands(const Operands& in) {
    Result result;
    bool has_tensor = false;
    for (int i = 0; i < in.size(); ++i) {
      const std::optional<Dims> dims = broadcast(result.dims, in[i].dims);
      in.require(dims.has_value(), "the shapes do not broadcast");
      result.dims = dims.value_or(Dims{});
      has_tensor = has_tensor || !in[i].literal;
    }
    in.require(has_tensor, "at least one operand must be a tensor");
    for (int i = in.size() - 1; i >= 0; --i) {
      if (in[i].dims == result.dims) result.follows = in.id(i);
    }
    return result;
  }

  /// Floats that are broadcast do not widen those that are not, and a number widens nothing that can hold it.
  static DataType data_type(const Operands& in, const Dims& dims) {
    DataType all = boolean;
    DataType full = boolean;
    DataType numbers = boolean;
    for (int i = 0; i < in.size() && i != mask_port; ++i) {
      if (const std::optional<Number>& number = in[i].literal) {
        const bool is_narrow = number->integer == static_cast<std::int32_t>(number->integer);
        numbers = promote(numbers, !number->is_integer ? f32 : is_narrow ? i32 : i64);
        continue;
      }
      all = promote(all, in[i].type);
      if (in[i].dims == dims) full = promote(full, in[i].type);
    }
    if (is_float(full)) return full;
    return is_float(all) ? all : promote(all, numbers);
  }
};

/// The node's mode, if it is pointwise.
inline std::optional<PointwiseMode> mode_of(const Node& node) {
  const auto* pointwise = node.op.as<Pointwise>();
  return pointwise != nullptr ? std::optional(pointwise->mode) : std::nullopt;
}

inline ValueId emit(Emitter& e, PointwiseMode mode, std::vector<ValueId> inputs) {
  return e.add(Pointwise{mode}, std::move(inputs));
}

inline void emit_into(Emitter& e, ValueId result, PointwiseMode mode, std::vector<ValueId> inputs) {
  e.define({result}, Pointwise{mode}, std::move(inputs));
}

/// `id` as a value of `type`: itself if it has that type.
inline ValueId emit_cast(Emitter& e, ValueId id, DataType type) {
  if (e[id].type == type) return id;
  const ValueId result = e.declare(type, e[id].dims);
  e[result].rounds = !is_float(type);
  emit_into(e, result, PointwiseMode::identity, {id});
  return result;
}

template <class Graph>
class PointwiseOps {
  using Mode = PointwiseMode;
  using Options = PointwiseOptions;
  using Where = SourceLocation;

 public:
  Tensor pointwise(Mode mode, const Tensor& input, const Options& options = {}, Where where = Where::current()) {
    return apply(mode, {input}, options, where);
  }
  Tensor pointwise(Mode mode, const Operand& a, const Operand& b, const Options& options = {},
                   Where where = Where::current()) {
    return apply(mode, {a, b}, options, where);
  }
  Tensor pointwise(Mode mode, const Operand& a, const Operand& b, const Tensor& mask, const Options& options = {},
                   Where where = Where::current()) {
    return apply(mode, {a, b, mask}, options, where);
  }

  Tensor identity(const Tensor& input, const Options& options = {}, Where where = Where::current()) {
    return apply(Mode::identity, {input}, options, where);
  }
  Tensor relu(const Tensor& input, const Options& options = {}, Where where = Where::current()) {
    return apply(Mode::relu, {input}, options, where);
  }
  Tensor gelu(const Tensor& input, const Options& options = {}, Where where = Where::current()) {
    return apply(Mode::gelu, {input}, options, where);
  }
  Tensor silu(const Tensor& input, const Options& options = {}, Where where = Where::current()) {
    return apply(Mode::silu, {input}, options, where);
  }
  Tensor tanh(const Tensor& input, const Options& options = {}, Where where = Where::current()) {
    return apply(Mode::tanh, {input}, options, where);
  }
  Tensor sigmoid(const Tensor& input, const Options& options = {}, Where where = Where::current()) {
    return apply(Mode::sigmoid, {input}, options, where);
  }
  Tensor exp(const Tensor& input, const Options& options = {}, Where where = Where::current()) {
    return apply(Mode::exp, {input}, options, where);
  }
  Tensor rsqrt(const Tensor& input, const Options& options = {}, Where where = Where::current()) {
    return apply(Mode::rsqrt, {input}, options, where);
  }

  Tensor add(const Operand& a, const Operand& b, const Options& options = {}, Where where = Where::current()) {
    return apply(Mode::add, {a, b}, options, where);
  }
  Tensor sub(const Operand& a, const Operand& b, const Options& options = {}, Where where = Where::current()) {
    return apply(Mode::sub, {a, b}, options, where);
  }
  Tensor mul(const Operand& a, const Operand& b, const Options& options = {}, Where where = Where::current()) {
    return apply(Mode::mul, {a, b}, options, where);
  }
  Tensor div(const Operand& a, const Operand& b, const Options& options = {}, Where where = Where::current()) {
    return apply(Mode::div, {a, b}, options, where);
  }
  Tensor max(const Operand& a, const Operand& b, const Options& options = {}, Where where = Where::current()) {
    return apply(Mode::max, {a, b}, options, where);
  }
  Tensor min(const Operand& a, const Operand& b, const Options& options = {}, Where where = Where::current()) {
    return apply(Mode::min, {a, b}, options, where);
  }

  /// Floats round to the nearest. To an integer they truncate and saturate, and NaN gives 0. To bool it is `!= 0`.
  /// Python: (...) without alpha, axis
  Tensor cast(const Tensor& input, DataType type, const Options& options = {}, Where where = Where::current()) {
    check_type(type, where);
    return identity(input, options, where).set_data_type(type, where);
  }

 private:
  Tensor apply(Mode mode, const std::vector<Operand>& operands, const Options& options, Where where) {
    if (static_cast<int>(mode) >= mode_count) {
      fail(ErrorCode::invalid_graph, where, ": pointwise: there is no mode ", static_cast<int>(mode));
    }
    Pointwise op{mode};
    if (options.alpha) op.alpha = *options.alpha;
    if (mode == Mode::gen_index) op.axis = options.axis;
    return build(*this, op, operands, options, where).front();
  }
};

}  // namespace detail
}  // namespace weft
