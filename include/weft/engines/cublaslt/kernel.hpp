#pragma once

#include <cublasLt.h>

#include <cstddef>
#include <utility>

#include "weft/engines/cublaslt/gemm.hpp"
#include "weft/engines/cublaslt/library.hpp"
#include "weft/engines/engine.hpp"

namespace weft::detail::cublaslt {

class GemmKernel final : public Kernel {
 public:
  GemmKernel(SharedHandle handle, const Gemm& gemm, const Algorithm& algorithm)
      : handle_(std::move(handle)), gemm_(gemm), algorithm_(algorithm) {}

  std::size_t workspace_size() const override { return algorithm_.workspace_bytes; }

  void launch(const Launch& launch) const override {
    if (gemm_.compute_type() == f64) {
      enqueue<double>(launch);
    } else {
      enqueue<float>(launch);
    }
  }

 private:
  /// Alpha and beta have the compute type, and are read before the call returns.
  template <class Scalar>
  void enqueue(const Launch& launch) const {
    const auto address = [&](const Matrix& matrix) { return launch.operands[matrix.operand]; };
    Descriptors call(gemm_, gemm_.bias != none ? launch.operands[gemm_.bias] : nullptr);
    const auto alpha = static_cast<Scalar>(gemm_.alpha);
    const Scalar beta = gemm_.c ? 1 : 0;  // with 0, d stands in for c and is not read
    void* workspace = workspace_size() > 0 ? launch.workspace : nullptr;
    check(cublasLtMatmul(handle_.get(), &call.operation, &alpha, address(gemm_.a), &call.a, address(gemm_.b), &call.b,
                         &beta, address(gemm_.c.value_or(gemm_.d)), &call.c, address(gemm_.d), &call.d,
                         &algorithm_.config, workspace, workspace_size(), launch.stream),
          "launch a matmul");
  }

  SharedHandle handle_;
  Gemm gemm_;
  Algorithm algorithm_;
};

}  // namespace weft::detail::cublaslt
