// Runs a matmul or a 1x1 convolution, with its scale, bias, residual and activation, as one call of cuBLASLt.
#pragma once

#include <algorithm>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "weft/engines/cublaslt/kernel.hpp"
#include "weft/engines/cublaslt/library.hpp"
#include "weft/engines/cublaslt/ranged.hpp"
#include "weft/engines/cublaslt/translate.hpp"
#include "weft/engines/cuda.hpp"
#include "weft/engines/engine.hpp"
#include "weft/engines/known_faults.hpp"

namespace weft::detail::cublaslt {

class CublasLtEngine final : public Engine {
 public:
  CublasLtEngine(Gpu gpu, bool thorough, const FaultTable& faults)
      : gpu_(std::move(gpu)), faults_(faults), candidate_limit_(thorough ? max_algorithms : 3) {}

  std::string_view name() const override { return "cublaslt"; }

  Offer offer(const Step& step) const override {
    const Translation translation = translate(step);
    if (!translation.gemm) return decline(translation.reason);
    const Gemm& gemm = *translation.gemm;
    // Kernels made for convolutions are presumed to be better at them, until a measurement says otherwise.
    const double handicap = step.ir.nodes.front().op.as<Convolution>() != nullptr ? 1.1 : 1;
    const double expected = handicap * roofline_factor(gemm) * roofline_microseconds(step);
    if (step.is_ranged()) return offer_ranged(step, gemm, expected);

    const auto fault_of = [&](const Algorithm& algorithm) {
      return faults_.find(describe_call(step, gemm, algorithm));
    };
    const auto is_faulty = [&](const Algorithm& algorithm) { return !fault_of(algorithm).empty(); };
    Search search = find_algorithms(handle(), gemm, candidate_limit_);
    if (std::any_of(search.algorithms.begin(), search.algorithms.end(), is_faulty)) {
      search = find_algorithms(handle(), gemm, max_algorithms);
    }
    if (search.algorithms.empty()) {
      return {{},
              text("its heuristics (", cublasLtGetStatusName(search.status), ") list no algorithm for ", gpu_.name),
              search.status == CUBLAS_STATUS_SUCCESS || search.status == CUBLAS_STATUS_NOT_SUPPORTED};
    }

    Offer offer;
    for (const Algorithm& algorithm : search.algorithms) {
      // Algorithms may differ only in options that have no public meaning, so the label starts with the rank.
      offer.candidates.push_back(
          {text('#', offer.candidates.size(), ' ', label_of(algorithm.config)), expected,
           [shared = handle(), gemm, algorithm] { return std::make_unique<GemmKernel>(shared, gemm, algorithm); },
           fault_of(algorithm)});
    }
    return offer;
  }

  std::unique_ptr<Kernel> revive(std::string_view recipe, std::size_t operand_count) const override {
    const auto stored = unarchived<Recipe>(recipe);
    require_intact(stored.fits(operand_count));
    return std::make_unique<GemmKernel>(handle(), stored.gemm, stored.algorithm);
  }

 private:
  Offer offer_ranged(const Step& step, const Gemm& gemm, double expected) const {
    // Its algorithm is one for a nearby size, and only Weft's own kernels let one CUDA graph serve all sizes.
    constexpr double handicap = 1.15;
    const Symbols& symbols = step.symbols();
    if (symbols(gemm.k).least() == 0) return decline("the inner size may be 0");
    const auto is_trusted = [step, gemm, faults = faults_](const Algorithm& algorithm, SymbolValues found_at) {
      const auto is_sound = [&](SymbolValues sizes) {
        const Step sized = step.at_sizes(sizes);
        const LibraryCall call = describe_call(sized, at_sizes(gemm, step.symbols(), sizes), algorithm);
        return faults.find(call).empty() && (call.k_splits == 1 || !step.symbols().is_ranged(gemm.k));
      };
      return is_sound(found_at) && is_sound(step.symbols().most());
    };
    const auto build = [shared = handle(), gemm, symbols, is_trusted] {
      return std::make_unique<RangedGemmKernel>(shared, gemm, symbols, is_trusted);
    };
    return {{{"algorithms by size", handicap * expected, build}}, {}};
  }

  static LibraryCall describe_call(const Step& step, const Gemm& gemm, const Algorithm& algorithm) {
    return {.step = step,
            .uses_cublaslt = true,
            .algorithm = get<std::int32_t>(algorithm.config, CUBLASLT_ALGO_CONFIG_ID),
            .k_splits = std::max(get<std::int32_t>(algorithm.config, CUBLASLT_ALGO_CONFIG_SPLITK_NUM), 1),
            .shares_factor = gemm.batch > 1 && (gemm.a.batch_stride == 0 || gemm.b.batch_stride == 0)};
  }

  /// Made for the first GEMM, so that a graph without one never starts cuBLASLt.
  cublasLtHandle_t handle() const { return shared_handle(gpu_.ordinal); }

  Gpu gpu_;
  FaultTable faults_;
  int candidate_limit_;
};

}  // namespace weft::detail::cublaslt
