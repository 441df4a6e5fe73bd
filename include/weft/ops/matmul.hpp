#pragma once

#include <algorithm>
#include <optional>
#include <string>

#include "weft/ops/contraction.hpp"
#include "weft/ops/view.hpp"

namespace weft {

struct MatmulOptions {
  std::optional<DataType> compute_data_type = {};
  std::string name = {};
};

namespace detail {

/// The dims before the last two.
inline Dims batch_dims(const Dims& dims) { return rank(dims) > 2 ? Dims(dims.begin(), dims.end() - 2) : Dims{}; }

inline Dims with_matrix(Dims batch, std::int64_t rows, std::int64_t columns) {
  batch.push_back(rows);
  batch.push_back(columns);
  return batch;
}

/// [batch..., M, K] times [batch..., K, N]. In canonical form both have rank 2 or more, though not always the same.
struct Matmul {
  static constexpr Role role = Role::contraction;

  static void fields(auto& /*self*/, auto&& /*each*/) {}
  static Signature signature() { return {"matmul", {"A", "B"}, {"C"}}; }

  static Inference infer(const Operands& in) {
    const Value& a = in[0];
    const Value& b = in[1];
    in.require(a.rank() > 0 && b.rank() > 0, "both operands need rank 1 or more");
    in.require(a.type != boolean && b.type != boolean, "it takes no bool tensor");
    in.require(a.dim(-1) == b.dim(b.rank() > 1 ? -2 : -1), "inner sizes differ");
    const std::optional<Dims> batch = broadcast(batch_dims(a.dims), batch_dims(b.dims));
    in.require(batch.has_value(), "the batch dims do not broadcast");
    Dims dims = batch.value_or(Dims{});
    if (a.rank() > 1) dims.push_back(a.dim(-2));
    if (b.rank() > 1) dims.push_back(b.dim(-1));
    const DataType data = promote(a.type, b.type);
    return is_float(data) ? Inference{{{dims, in.float_result(data)}}, in.float_compute()}
                          : Inference{{{dims, arithmetic_type(data)}}, arithmetic_type(data)};
  }

  static bool canonicalize(Emitter& e) {
    const Dims& a = e[e.input(0)].dims;
    const Dims& b = e[e.input(1)].dims;
    if (rank(a) > 1 && rank(b) > 1) return unify_types(e, 2) || spread_batches(e);
    const Dims left = rank(a) > 1 ? a : Dims{1, a[0]};
    const Dims right = rank(b) > 1 ? b : Dims{b[0], 1};
    const Dims product = with_matrix(batch_dims(rank(a) > 1 ? a : b), left[rank(left) - 2], right.back());
    emit_reshaped(e, Matmul{}, {emit_reshape(e, e.input(0), left), emit_reshape(e, e.input(1), right)}, {product});
    return true;
  }

 private:
  /// The libraries step through a batch with one stride for each operand, and can take the innermost batch dims that
  /// only A has as more rows. An operand that is broadcast in another way gets the whole batch, as a view that the
  /// planner copies where that pays.
  static bool spread_batches(Emitter& e) {
    const Dims batch = batch_dims(e[e.output()].dims);
    std::vector<ValueId> inputs = e.node().inputs;
    for (const int port : {0, 1}) {
      const Value& operand = e[inputs[port]];
      const Dims own = with_rank(batch_dims(operand.dims), rank(batch));
      const auto rest = std::mismatch(own.begin(), own.end(), batch.begin()).first;
      const bool steps_evenly =
          port == 1 ? element_count({rest, own.end()}) == 1 : own == batch || element_count(own) == 1;
      if (steps_evenly) continue;
      const ValueId aligned = emit_reshape(e, inputs[port], with_rank(operand.dims, rank(batch) + 2));
      inputs[port] = e.add(Broadcast{with_matrix(batch, operand.dim(-2), operand.dim(-1))}, {aligned});
    }
    if (inputs == e.node().inputs) return false;
    e.define({e.output()}, Matmul{}, inputs);
    return true;
  }
};

/// Whether a canonical matmul multiplies up to 8 rows of floats by one matrix. Reading that matrix then bounds it.
inline bool has_few_rows(const Value& a, const Value& b) {
  return (is_half(b.type) || b.type == f32) && b.elements() > 0 && element_count(batch_dims(b.dims)) == 1 &&
         a.elements() <= 8 * a.dim(-1);
}

struct Linear {
  static constexpr Role role = Role::shorthand;

  static void fields(auto& /*self*/, auto&& /*each*/) {}
  static Signature signature() { return {"linear", {"input", "weight", "bias"}, {"Y"}}; }

  static Inference infer(const Operands& in) {
    const Value& x = in.floats(0);
    const Value& weight = in.floats(1);
    in.require(x.rank() > 0 && weight.rank() == 2, "it takes an input [..., in] and a weight [out, in]");
    in.require(x.dim(-1) == weight.dim(1), "inner sizes differ");
    in.require(!in.has(2) || in.floats(2).dims == Dims{weight.dim(0)}, "the bias must be [", weight.dim(0), ']');
    Dims dims = x.dims;
    dims.back() = weight.dim(0);
    return {{{dims, in.float_result(promote(x.type, weight.type))}}, in.float_compute()};
  }

  static bool canonicalize(Emitter& e) {
    const bool has_bias = e.input(2) != none;
    const Value& y = e[e.output()];
    // As between a matmul and a bias that the caller wrote out, the product has the result's type.
    const DataType type = is_wide_float(y.type) ? y.type : e.node().compute;
    const ValueId product = has_bias ? e.declare(type, y.dims) : e.output();
    e.define({product}, Matmul{}, {e.input(0), e.add(Transpose::of_matrices(2), {e.input(1)})});
    if (has_bias) emit_into(e, e.output(), PointwiseMode::add, {product, e.input(2)});
    return true;
  }
};

template <class Graph>
class MatmulOps {
  using Where = SourceLocation;

 public:
  /// NumPy's matmul: batch dims broadcast, and a vector is a row on the left and a column on the right.
  /// Python: (A, B)
  Tensor matmul(const Tensor& a, const Tensor& b, const MatmulOptions& options = {}, Where where = Where::current()) {
    return build(*this, Matmul{}, {a, b}, options, where).front();
  }

  /// input [..., in] times the transpose of weight [out, in], plus bias [out] if there is one.
  Tensor linear(const Tensor& input, const Tensor& weight, const Tensor& bias = {}, const MatmulOptions& options = {},
                Where where = Where::current()) {
    return build(*this, Linear{}, {input, weight, bias}, options, where).front();
  }
};

}  // namespace detail
}  // namespace weft
