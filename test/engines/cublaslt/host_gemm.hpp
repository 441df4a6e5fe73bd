// cublasLtMatmul as its documentation defines it, in plain loops. It reads the real descriptors, which need no GPU.
#pragma once

#include <cublasLt.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <span>

#include <catch2/catch_test_macros.hpp>

#include "weft/core/element.hpp"
#include "weft/engines/cublaslt/library.hpp"

namespace weft::test {

/// Reads an attribute through one of cuBLASLt's getters, which refuse a type of the wrong size.
template <class T, class Descriptor, class Attribute>
T attribute(cublasStatus_t (*getter)(Descriptor*, Attribute, void*, std::size_t, std::size_t*), Descriptor& descriptor,
            Attribute name) {
  T value{};
  std::size_t written = 0;
  REQUIRE(getter(&descriptor, name, &value, sizeof(T), &written) == CUBLAS_STATUS_SUCCESS);
  return value;
}

class HostMatrix {
 public:
  HostMatrix(cublasLtMatrixLayoutOpaque_t& layout, void* data, bool transposed = false)
      : data_(data), transposed_(transposed) {
    const auto getter = cublasLtMatrixLayoutGetAttribute;
    const auto code = attribute<std::uint32_t>(getter, layout, CUBLASLT_MATRIX_LAYOUT_TYPE);
    const auto& codes = detail::cublaslt::cuda_types;
    type =
        static_cast<DataType>(std::find(std::begin(codes), std::end(codes), static_cast<cudaDataType>(code)) - codes);
    rows = attribute<std::int64_t>(getter, layout, CUBLASLT_MATRIX_LAYOUT_ROWS);
    columns = attribute<std::int64_t>(getter, layout, CUBLASLT_MATRIX_LAYOUT_COLS);
    batch = attribute<std::int32_t>(getter, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT);
    leading_dim_ = attribute<std::int64_t>(getter, layout, CUBLASLT_MATRIX_LAYOUT_LD);
    batch_stride_ = attribute<std::int64_t>(getter, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET);
    REQUIRE(leading_dim_ >= rows);
    if (transposed) std::swap(rows, columns);
  }

  std::int64_t offset(std::int64_t entry, std::int64_t i, std::int64_t j) const {
    return entry * batch_stride_ + (transposed_ ? j + i * leading_dim_ : i + j * leading_dim_);
  }

  double at(std::int64_t entry, std::int64_t i, std::int64_t j) const {
    return detail::load<double>(type, data_, offset(entry, i, j));
  }

  Dims sizes() const { return {batch, rows, columns}; }

  DataType type;
  std::int64_t batch, rows, columns;

 private:
  void* data_;
  bool transposed_;
  std::int64_t leading_dim_, batch_stride_;
};

inline double activate(std::uint32_t epilogue, double x) {
  if ((epilogue & CUBLASLT_EPILOGUE_RELU) != 0) return std::max(x, 0.0);
  if ((epilogue & CUBLASLT_EPILOGUE_GELU) == 0) return x;
  return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

inline void run_on_host(const detail::cublaslt::Gemm& gemm, std::span<void* const> operands) {
  detail::cublaslt::Descriptors call(gemm, gemm.bias != detail::none ? operands[gemm.bias] : nullptr);
  const auto getter = cublasLtMatmulDescGetAttribute;
  for (const int index : {0, 1}) {
    if (gemm.scales[index] != detail::none) call.set_scale(index, operands[gemm.scales[index]]);
  }
  double alpha = gemm.alpha;
  for (const auto name : {CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER}) {
    if (const auto* scale = attribute<const float*>(getter, call.operation, name)) alpha *= *scale;
  }
  const auto transposes = [&](auto name) {
    return attribute<std::int32_t>(getter, call.operation, name) != CUBLAS_OP_N;
  };
  const auto epilogue = attribute<std::uint32_t>(getter, call.operation, CUBLASLT_MATMUL_DESC_EPILOGUE);
  const auto* bias = attribute<const void*>(getter, call.operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER);
  const HostMatrix a(call.a, operands[gemm.a.operand], transposes(CUBLASLT_MATMUL_DESC_TRANSA));
  const HostMatrix b(call.b, operands[gemm.b.operand], transposes(CUBLASLT_MATMUL_DESC_TRANSB));
  const HostMatrix c(call.c, operands[gemm.c.value_or(gemm.d).operand]);
  const HostMatrix d(call.d, operands[gemm.d.operand]);
  REQUIRE(a.sizes() == Dims{d.batch, d.rows, b.rows});
  REQUIRE(b.sizes() == Dims{d.batch, a.columns, d.columns});
  REQUIRE(c.sizes() == d.sizes());

  for (std::int64_t entry = 0; entry < d.batch; ++entry) {
    for (std::int64_t j = 0; j < d.columns; ++j) {
      for (std::int64_t i = 0; i < d.rows; ++i) {
        double x = 0;
        for (std::int64_t p = 0; p < a.columns; ++p) x += alpha * a.at(entry, i, p) * b.at(entry, p, j);
        if (gemm.c) x += c.at(entry, i, j);
        if ((epilogue & CUBLASLT_EPILOGUE_BIAS) != 0) x += detail::load<double>(d.type, bias, i);
        detail::store(d.type, operands[gemm.d.operand], d.offset(entry, i, j), activate(epilogue, x));
      }
    }
  }
}

}  // namespace weft::test
