// The few tile shapes that, between them, are nearly the best for a ranged matmul at each of its sizes.
#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <vector>

#include "weft/engines/jit/families/gemm_choice.hpp"
#include "weft/engines/ladder.hpp"

namespace weft::detail::jit {

/// The cycles of one shape, as each launch works them out.
class GemmCost {
 public:
  GemmCost(const GemmShape& shape, const GemmForm& form, const Gpu& gpu)
      : shape_(shape), form_(form), gpu_(gpu), tiles_(shape.cluster_tiles(form)) {}

  double operator()(SymbolValues symbols) const {
    const GemmLoad load{tiles_(symbols), form_.extents.k(symbols),
                        form_.extents.batches(symbols) * form_.extents.m(symbols)};
    constexpr double unfitted = 1.25;  // the model knows nothing of such loads
    return expected_cycles(shape_, form_, load, gpu_) *
           (form_.is_convolution || suits(shape_, load.tiles, gpu_) ? 1 : unfitted);
  }

 private:
  GemmShape shape_;
  GemmForm form_;
  Gpu gpu_;
  SymInt tiles_;
};

struct GemmRung {
  GemmShape shape;
  Dims sizes;  ///< At which it is the best of those that are taken.
};

inline std::vector<GemmRung> covering_shapes(const GemmForm& form, const Symbols& symbols, const Gpu& gpu) {
  const ImplicitGemm& product = form.product;
  const std::vector<Dims> ladder = ladder_of(symbols, {product.batches * product.m * product.n, product.k}, 8);
  std::map<std::string, GemmShape> shapes;  // by label
  for (const Dims& sizes : ladder) {
    for (const GemmChoice& choice : gemm_choices(form.at_sizes(sizes), gpu, true)) {
      if (fitted(choice.shape, form, gpu)) shapes.emplace(choice.shape.label(), choice.shape);
    }
  }

  std::vector<GemmShape> listed;
  listed.reserve(shapes.size());
  for (const auto& [label, shape] : shapes) listed.push_back(shape);
  const auto cost_of = [&](std::size_t index) { return GemmCost(listed[index], form, gpu); };
  std::vector<GemmRung> rungs;
  for (const auto& [index, sizes] : cover_ladder(ladder, listed.size(), cost_of))
    rungs.push_back({listed[index], sizes});
  return rungs;
}

}  // namespace weft::detail::jit
