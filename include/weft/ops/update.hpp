// In-place updates of an input. Each returns a new tensor on the same memory, runs after the readers of the old one,
// and is never pruned.
#pragma once

#include <optional>
#include <string>

#include "weft/ops/pointwise.hpp"

namespace weft {

struct AccumulateOptions {
  std::optional<DataType> compute_data_type = {};
  std::string name = {};
};

struct CacheWriteOptions {
  /// The axis of positions; the default suits [batch, heads, capacity, head].
  int axis = -2;
  std::string name = {};
};

namespace detail {

/// The result that takes over the memory of the first operand.
inline Result updated(const Operands& in) {
  const Value& target = in[0];
  in.require(target.is_input() || target.overwrites != none, target.name,
             " must be an input, or the result of an earlier update");
  return {.dims = target.dims, .type = target.type, .follows = in.id(0), .overwrites = in.id(0)};
}

struct Accumulate {
  static constexpr Role role = Role::shorthand;

  static void fields(auto& /*self*/, auto&& /*each*/) {}
  static Signature signature() { return {"accumulate", {"target", "addend"}, {"Y"}}; }

  static Inference infer(const Operands& in) {
    const Result result = updated(in);
    in.require(broadcast(result.dims, in[1].dims) == result.dims, "the addend does not broadcast to the target");
    in.require(is_float(result.type) || (is_integer(result.type) && !is_float(in[1].type)),
               "the target must hold floats, or integers if the addend does");
    return {{result}, is_float(result.type) ? in.float_compute() : result.type};
  }

  static bool canonicalize(Emitter& e) {
    emit_into(e, e.output(), PointwiseMode::add, e.node().inputs);
    return true;
  }
};

/// result[b, ..., position[b] + i, ...] = values[b, ..., i, ...], converted to the cache's type.
/// It writes nothing else, and drops the rows that fall outside the cache.
struct CacheWrite {
  static constexpr Role role = Role::scatter;

  enum Input { cache, values, position };

  int axis = -2;

  static void fields(auto& self, auto&& each) {
    auto& [axis] = self;
    each("axis", axis);
  }

  static Signature signature() { return {"cache_write", {"cache", "values", "position"}, {"Y"}}; }

  Inference infer(const Operands& in) {
    const Result result = updated(in);
    axis = in.axis(axis, rank(result.dims));
    const Dims& rows = in[values].dims;
    in.require(rank(rows) == rank(result.dims) && reduced_dims(rows, {axis}) == reduced_dims(result.dims, {axis}),
               "the values may differ from the cache only on axis ", axis);
    in.require(rows[axis] <= result.dims[axis], "the values have more rows than the cache");
    const Value& at = in[position];
    in.require(is_integer(at.type), "the position must be i32 or i64");
    in.require(at.elements() == 1 || (axis > 0 && at.dims == Dims{rows[0]}),
               "the position must have one element, or one for each entry of the first axis");
    return {{result}, arithmetic_type(in[values].type)};
  }
};

template <class Graph>
class UpdateOps {
  using Where = SourceLocation;

 public:
  /// target += addend
  Tensor accumulate(const Tensor& target, const Operand& addend, const AccumulateOptions& options = {},
                    Where where = Where::current()) {
    return build(*this, Accumulate{}, {target, addend}, options, where).front();
  }

  /// Writes the rows of `values` into `cache`, from `position` on: a number, a one-element tensor, or a tensor
  /// [batch]. Rows that fall outside the cache are dropped.
  Tensor cache_write(const Tensor& cache, const Tensor& values, const Operand& position,
                     const CacheWriteOptions& options = {}, Where where = Where::current()) {
    return build(*this, CacheWrite{options.axis}, {cache, values, position}, options, where).front();
  }
};

}  // namespace detail
}  // namespace weft
