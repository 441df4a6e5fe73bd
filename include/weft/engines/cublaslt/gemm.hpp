// One call of cuBLASLt, as plain data.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>

#include "weft/ir/value.hpp"

namespace weft::detail::cublaslt {

/// The alignment, in bytes, of the widest loads. The fast kernels need it of every matrix.
inline constexpr int vector_bytes = 16;

/// A batch of column-major matrices. Element (i, j) of entry e is at e * batch_stride + i + j * leading_dim, or with
/// i and j swapped if `transposed`.
struct Matrix {
  int operand = none;  ///< Its position in `Step::operands`.
  bool transposed = false;
  std::int64_t leading_dim = 1;
  std::int64_t batch_stride = 0;  ///< 0 where the entries share one matrix.
  int alignment = 1;              ///< Of the start of every column in memory, in bytes.

  static void fields(auto& self, auto&& each) {
    auto& [operand, transposed, leading_dim, batch_stride, alignment] = self;
    each("operand", operand);
    each("transposed", transposed);
    each("leading_dim", leading_dim);
    each("batch_stride", batch_stride);
    each("alignment", alignment);
  }
};

enum class Activation { identity, relu, gelu_approx_tanh };

/// d = activation(alpha * scales * a * b + c + bias), for each entry of a batch.
struct Gemm {
  std::int64_t m = 1;
  std::int64_t n = 1;
  std::int64_t k = 1;
  std::int64_t batch = 1;
  DataType a_type = f32;
  DataType b_type = f32;       ///< It differs from `a_type` only if both are 8-bit floats.
  DataType result_type = f32;  ///< Of c, d and the bias.
  double alpha = 1;
  Matrix a = {};                 ///< [m, k]
  Matrix b = {};                 ///< [k, n]
  std::optional<Matrix> c = {};  ///< [m, n], never transposed. It may have the address and layout of d.
  Matrix d = {};                 ///< [m, n], never transposed.
  int bias = none;               ///< The operand that holds it: [m], dense, and aligned to `vector_bytes`.
  Activation activation = Activation::identity;
  std::array<int, 2> scales = {none, none};  ///< Operands that hold one f32 each. Only for 8-bit floats.
  bool allows_tf32 = false;

  DataType compute_type() const { return arithmetic_type(a_type); }
  int alignment() const { return std::min({a.alignment, b.alignment, c.value_or(d).alignment, d.alignment}); }

  static void fields(auto& self, auto&& each) {
    auto& [m, n, k, batch, a_type, b_type, result_type, alpha, a, b, c, d, bias, activation, scales, allows_tf32] =
        self;
    each("m", m);
    each("n", n);
    each("k", k);
    each("batch", batch);
    each("a_type", a_type);
    each("b_type", b_type);
    each("result_type", result_type);
    each("alpha", alpha);
    each("a", a);
    each("b", b);
    each("c", c);
    each("d", d);
    each("bias", bias);
    each("activation", activation);
    each("scales", scales);
    each("allows_tf32", allows_tf32);
  }
};

/// The expected time over the roofline.
inline double roofline_factor(const Gemm& gemm) {
  const double epilogue = gemm.activation == Activation::gelu_approx_tanh ? 1.25 : 1;
  if (gemm.alignment() >= vector_bytes) return epilogue;
  // Narrow loads starve the tensor cores, and hide the epilogue. An odd leading dim in f16 takes 7 times as long on
  // an H100; the other two figures are estimates.
  if (!is_half(gemm.a_type)) return 1.25;
  return gemm.alignment() < 4 ? 7 : 3;
}

}  // namespace weft::detail::cublaslt
