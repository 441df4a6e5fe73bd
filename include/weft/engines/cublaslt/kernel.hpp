#pragma once

#include <cublasLt.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>

#include "weft/core/archive.hpp"
#include "weft/engines/cublaslt/gemm.hpp"
#include "weft/engines/cublaslt/library.hpp"
#include "weft/engines/engine.hpp"

namespace weft::detail::cublaslt {

struct Recipe {
  Gemm gemm;
  Algorithm algorithm;

  static void fields(auto& self, auto&& each) {
    auto& [gemm, algorithm] = self;
    each("gemm", gemm);
    each("algorithm", algorithm);
  }

  /// Whether every index in it is one that a launch may follow.
  bool fits(std::size_t operand_count) const {
    const auto is_operand = [&](int index) { return index >= 0 && static_cast<std::size_t>(index) < operand_count; };
    bool holds = std::max({gemm.a_type, gemm.b_type, gemm.result_type}) < static_cast<DataType>(std::size(type_table));
    for (const Matrix& matrix : {gemm.a, gemm.b, gemm.c.value_or(gemm.d), gemm.d}) holds &= is_operand(matrix.operand);
    for (const int index : {gemm.bias, gemm.scales[0], gemm.scales[1]}) holds &= index == none || is_operand(index);
    return holds;
  }
};

/// A GEMM by one algorithm.
struct GemmCall {
  const Gemm& gemm;
  const Algorithm& algorithm;

  std::size_t workspace_size() const { return scale_room() + algorithm.workspace_bytes; }

  cublasStatus_t enqueue(cublasLtHandle_t handle, const Launch& launch) const {
    if (gemm.compute_type() == f64) return enqueue_in<double>(handle, launch);
    return gemm.compute_type() == i32 ? enqueue_in<std::int32_t>(handle, launch) : enqueue_in<float>(handle, launch);
  }

 private:
  /// The start of the workspace, which takes copies of the scales.
  std::size_t scale_room() const { return gemm.scales[0] != none ? workspace_alignment : 0; }

  /// The algorithm was chosen for scales that are aligned like vectors, which a single f32 need not be.
  const void* aligned_scale(const Launch& launch, int index) const {
    const void* given = launch.operands[gemm.scales[index]];
    if (reinterpret_cast<std::uintptr_t>(given) % vector_bytes == 0) return given;
    void* copy = static_cast<char*>(launch.workspace) + std::ptrdiff_t{index} * vector_bytes;
    detail::check(cudaMemcpyAsync(copy, given, sizeof(float), cudaMemcpyDefault, launch.stream), "copy a scale");
    return copy;
  }

  /// Alpha and beta have the compute type, and are read before the call returns.
  template <class Scalar>
  cublasStatus_t enqueue_in(cublasLtHandle_t handle, const Launch& launch) const {
    const auto address = [&](const Matrix& matrix) { return launch.operands[matrix.operand]; };
    Descriptors call(gemm, gemm.bias != none ? launch.operands[gemm.bias] : nullptr);
    for (const int index : {0, 1}) {
      if (gemm.scales[index] != none) call.set_scale(index, aligned_scale(launch, index));
    }
    const auto alpha = static_cast<Scalar>(gemm.alpha);
    const Scalar beta = gemm.c ? 1 : 0;  // with 0, d stands in for c and is not read
    void* workspace = algorithm.workspace_bytes > 0 ? static_cast<char*>(launch.workspace) + scale_room() : nullptr;
    return cublasLtMatmul(handle, &call.operation, &alpha, address(gemm.a), &call.a, address(gemm.b), &call.b, &beta,
                          address(gemm.c.value_or(gemm.d)), &call.c, address(gemm.d), &call.d, &algorithm.config,
                          workspace, algorithm.workspace_bytes, launch.stream);
  }
};

class GemmKernel final : public Kernel {
 public:
  GemmKernel(cublasLtHandle_t handle, const Gemm& gemm, const Algorithm& algorithm)
      : handle_(handle), gemm_(gemm), algorithm_(algorithm) {}

  std::size_t workspace_size() const override { return GemmCall{gemm_, algorithm_}.workspace_size(); }
  std::string recipe() const override { return archived(Recipe{gemm_, algorithm_}); }

  void launch(const Launch& launch) const override {
    check(GemmCall{gemm_, algorithm_}.enqueue(handle_, launch), "launch a matmul");
  }

 private:
  cublasLtHandle_t handle_;
  Gemm gemm_;
  Algorithm algorithm_;
};

}  // namespace weft::detail::cublaslt
