// A GEMM whose sizes come with each launch. Asking the heuristics then could name a kernel that is neither loaded nor
// checked. So they are asked ahead, at a ladder of sizes, and a launch takes the algorithm of the next rung.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <utility>
#include <vector>

#include "weft/engines/cublaslt/kernel.hpp"
#include "weft/engines/ladder.hpp"

namespace weft::detail::cublaslt {

/// `gemm` has stand-ins. Its alignments hold at all sizes.
inline Gemm at_sizes(Gemm gemm, const Symbols& symbols, SymbolValues values) {
  for (std::int64_t* size : {&gemm.m, &gemm.n, &gemm.k, &gemm.batch}) *size = symbols(*size, values);
  for (Matrix* matrix : {&gemm.a, &gemm.b, gemm.c ? &*gemm.c : nullptr, &gemm.d}) {
    if (matrix == nullptr) continue;
    matrix->leading_dim = symbols(matrix->leading_dim, values);
    matrix->batch_stride = symbols(matrix->batch_stride, values);
  }
  return gemm;
}

class RangedGemmKernel final : public Kernel {
 public:
  /// Whether an algorithm that was found at some sizes may serve all.
  using Trust = std::function<bool(const Algorithm&, SymbolValues)>;

  RangedGemmKernel(cublasLtHandle_t handle, const Gemm& gemm, Symbols symbols, const Trust& is_trusted)
      : handle_(handle), gemm_(gemm), symbols_(std::move(symbols)) {
    // Beyond this the choice no longer changes, and checking one would take long.
    constexpr double most_flops = 1e12;
    for (Dims& sizes : ladder_of(symbols_, {gemm.batch * gemm.m * gemm.n, gemm.k}, 3)) {
      const Gemm sized = at_sizes(gemm_, symbols_, sizes);
      const std::vector<Algorithm> found = find_algorithms(handle_, sized, 4).algorithms;
      const auto best = std::ranges::find_if(found, [&](const Algorithm& each) { return is_trusted(each, sizes); });
      if (best != found.end()) rungs_.push_back({flops_of(sized), *best, std::move(sizes)});
      if (!rungs_.empty() && rungs_.back().flops > most_flops) break;
    }
    // An odd size is served by the fewest algorithms.
    Dims odd = symbols_.most();
    for (std::int64_t& size : odd) size -= size % 2 == 0 ? 1 : 0;
    for (const Dims& sizes : {symbols_.most(), odd}) {
      const Gemm sized = at_sizes(gemm_, symbols_, sizes);
      if (std::ranges::any_of(rungs_, [&](const Rung& rung) { return serves(handle_, sized, rung.algorithm); }))
        continue;
      fail(ErrorCode::unsupported, "none of its algorithms serves all sizes");
    }
  }

  std::size_t workspace_size() const override {
    std::size_t most = 0;
    for (const Rung& rung : rungs_) most = std::max(most, GemmCall{gemm_, rung.algorithm}.workspace_size());
    return most;
  }

  /// The first rung of each algorithm.
  std::vector<Dims> sample_sizes() const override {
    std::vector<Dims> samples;
    for (auto rung = rungs_.begin(); rung != rungs_.end(); ++rung) {
      const auto is_same = [&](const Rung& other) {
        return std::ranges::equal(other.algorithm.config.data, rung->algorithm.config.data);
      };
      if (std::none_of(rungs_.begin(), rung, is_same)) samples.push_back(rung->sizes);
    }
    return samples;
  }

  /// An algorithm that refuses the sizes has enqueued nothing, and the next one is asked.
  void launch(const Launch& launch) const override {
    const Gemm sized = at_sizes(gemm_, symbols_, launch.sizes.values);
    const auto count = std::ssize(rungs_);
    const auto first = std::ranges::lower_bound(rungs_, flops_of(sized), {}, &Rung::flops) - rungs_.begin();
    cublasStatus_t status = CUBLAS_STATUS_NOT_SUPPORTED;
    for (std::ptrdiff_t turn = 0; turn < count && status == CUBLAS_STATUS_NOT_SUPPORTED; ++turn) {
      const Rung& rung = rungs_[first + turn < count ? first + turn : count - 1 - turn];  // up, then down
      status = GemmCall{sized, rung.algorithm}.enqueue(handle_, launch);
    }
    check(status, "launch a matmul");
  }

 private:
  struct Rung {
    double flops;
    Algorithm algorithm;
    Dims sizes;
  };

  static double flops_of(const Gemm& gemm) {
    return 2 * static_cast<double>(gemm.batch * gemm.m * gemm.n) * static_cast<double>(gemm.k);
  }

  cublasLtHandle_t handle_;
  Gemm gemm_;
  Symbols symbols_;
  std::vector<Rung> rungs_;
};

}  // namespace weft::detail::cublaslt
