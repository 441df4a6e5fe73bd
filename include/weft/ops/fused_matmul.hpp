// Matmuls that take in work which is not pointwise on one result. Only the planner makes them. In each, A is
// [batch..., M, K] and a weight is [K, N].
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "weft/ops/matmul.hpp"
#include "weft/ops/norm.hpp"
#include "weft/ops/reduction.hpp"
#include "weft/ops/rotary.hpp"

namespace weft::detail {

/// C = A times B, and C2 = A times B2, whose results meet in one epilogue, as in SwiGLU.
struct PairedMatmul {
  static constexpr Role role = Role::contraction;

  static void fields(auto& /*self*/, auto&& /*each*/) {}
  static Signature signature() { return {"paired_matmul", {"A", "B", "B2"}, {"C", "C2"}}; }

  static Inference infer(const Operands& in) {
    Inference inference = Matmul::infer(in);
    inference.results.push_back(inference.results.front());
    return inference;
  }

  static void expand(Emitter& e) {
    for (const int set : {0, 1}) e.define({e.output(set)}, Matmul{}, {e.input(0), e.input(1 + set)});
  }
};

/// C = A times B, plus the bias if there is one. Its first `columns` are then turned as heads of `head`, by the rotary
/// embedding that pairs a head's halves. The tables have C's rank, and the bias does too.
struct RotaryMatmul {
  static constexpr Role role = Role::contraction;

  enum Input { cosines = 2, sines, bias };

  std::int64_t head = 0;
  std::int64_t columns = 0;

  static void fields(auto& self, auto&& each) {
    auto& [head, columns] = self;
    each("head", head);
    each("columns", columns);
  }

  static Signature signature() { return {"rotary_matmul", {"A", "B", "cos", "sin", "bias"}, {"C"}}; }
  static Inference infer(const Operands& in) { return Matmul::infer(in); }

  void expand(Emitter& e) const {
    const DataType type = e[e.output()].type;
    const Dims dims = e[e.output()].dims;
    ValueId product = e.declare(type, dims);
    e.define({product}, Matmul{}, {e.input(0), e.input(1)});
    if (e.input(bias) != none) {
      const ValueId unbiased = std::exchange(product, e.declare(type, dims));
      emit_into(e, product, PointwiseMode::add, {unbiased, e.input(bias)});
    }
    const auto as_heads = [&](ValueId id, std::int64_t heads) {
      Dims split = e[id].dims;
      split.back() /= heads;
      split.insert(split.end() - 1, heads);
      return emit_reshape(e, id, split);
    };
    const ValueId front = e.add(Slice{-1, 0, columns}, {product});
    const ValueId heads = as_heads(front, columns / head);
    const ValueId turned = e.declare(type, e[heads].dims);
    e.define({turned}, Rotary{}, {heads, as_heads(e.input(cosines), 1), as_heads(e.input(sines), 1)});
    const ValueId merged = emit_reshape(e, turned, Dims(e[front].dims));
    e.define({e.output()}, Concat{-1}, {merged, e.add(Slice{-1, columns, dims.back()}, {product})});
  }
};

/// C = A times B, plus the residual. `squares` is [N / run, batch..., M, 1], with the sum of the squares in each `run`
/// columns of C as it is stored.
struct ResidualMatmul {
  static constexpr Role role = Role::contraction;
  static constexpr std::int64_t run = 32;

  enum Input { residual = 2 };
  enum Output { sum, squares };

  static void fields(auto& /*self*/, auto&& /*each*/) {}
  static Signature signature() { return {"residual_matmul", {"A", "B", "residual"}, {"C", "squares"}}; }

  static Dims square_dims(Dims dims) {
    dims.insert(dims.begin(), dims.back() / run);
    dims.back() = 1;
    return dims;
  }

  static Inference infer(const Operands& in) {
    Inference inference = Matmul::infer(in);
    inference.results.push_back({square_dims(inference.results.front().dims), f32});
    return inference;
  }

  static void expand(Emitter& e) {
    const ValueId product = e.declare(e[e.output()].type, Dims(e[e.output()].dims));
    e.define({product}, Matmul{}, {e.input(0), e.input(1)});
    emit_into(e, e.output(sum), PointwiseMode::add, {product, e.input(residual)});
    const Dims dims = e[e.output(squares)].dims;
    const std::int64_t runs = dims.front();
    const ValueId split = e.add(Reshape{{element_count(dims) / runs, runs, run}}, {e.output(sum)});
    const ValueId sums = e.add(Reduce{ReductionMode::sum, {2}}, {emit(e, PointwiseMode::mul, {split, split})});
    e.define({e.output(squares)}, Reshape{dims}, {e.add(Transpose{{1, 0, 2}}, {sums})});
  }
};

/// `product` on the RMS norm of A's rows. Its operands are those of `product`, and then the norm's scale, which has A's
/// rank or is left out.
struct NormedMatmul {
  static constexpr Role role = Role::contraction;

  Op product;  ///< A `Matmul`, a `PairedMatmul` or a `RotaryMatmul`.
  double epsilon = 0;

  static void fields(auto& self, auto&& each) {
    auto& [product, epsilon] = self;
    each("product", text(product.name(), product.attributes()));
    each("epsilon", epsilon);
  }

  Signature signature() const {
    Signature ports = product.signature();
    ports.name = "normed_matmul";
    return ports;
  }

  Inference infer(const Operands& in) const {
    return product.as<PairedMatmul>() != nullptr ? PairedMatmul::infer(in) : Matmul::infer(in);
  }

  void expand(Emitter& e) const {
    std::vector<ValueId> inputs = e.node().inputs;
    const ValueId x = inputs.front();
    const ValueId factor = emit_inverse_root(e, emit_mean_square(e, x, {e[x].rank() - 1}), e.literal(epsilon));
    inputs.front() = e.declare(e[x].type, Dims(e[x].dims));
    emit_affine(e, inputs.front(), x, factor, inputs.back(), none);
    inputs.pop_back();
    e.define(e.node().outputs, product, inputs);
  }
};

inline const Op& without_norm(const Op& op) {
  const auto* normed = op.as<NormedMatmul>();
  return normed != nullptr ? normed->product : op;
}

/// Whether the op multiplies its first operand by one weight, or by two for a `PairedMatmul`.
inline bool is_dense_matmul(const Op& op) {
  return op.as<Matmul>() != nullptr || op.as<PairedMatmul>() != nullptr || op.as<RotaryMatmul>() != nullptr ||
         op.as<ResidualMatmul>() != nullptr || op.as<NormedMatmul>() != nullptr;
}

/// With fewer than 64 rows, kernels that fuse less read the weight faster.
inline bool has_many_rows(const Value& matrix) {
  return matrix.elements() > 0 && matrix.elements() >= 64 * matrix.dim(-1);
}

/// The matvec kernel, which takes each of these ops but `ResidualMatmul`, is the fastest for one row and for two.
inline bool has_matvec_rows(const Value& matrix) {
  return matrix.elements() > 0 && matrix.elements() <= 2 * matrix.dim(-1);
}

inline int weight_count(const Op& op) { return without_norm(op).as<PairedMatmul>() != nullptr ? 2 : 1; }

}  // namespace weft::detail
