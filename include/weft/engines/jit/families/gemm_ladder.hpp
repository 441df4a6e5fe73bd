// The few tile shapes that, between them, are nearly the best for a ranged matmul at each of its sizes.
#pragma once

#include <algorithm>
#include <cstddef>
#include <limits>
#include <map>
#include <string>
#include <utility>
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
    const GemmLoad load{tiles_(symbols), form_.extents.k(symbols)};
    constexpr double unfitted = 1.25;  // the model knows nothing of such loads
    return expected_cycles(shape_, form_, load, gpu_) * (suits(shape_, load.tiles, gpu_) ? 1 : unfitted);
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

/// Takes the shape that gains most over all sizes, for as long as one size still loses much.
inline std::vector<GemmRung> covering_shapes(const GemmForm& form, const Symbols& symbols, const Gpu& gpu) {
  constexpr std::size_t most_shapes = 8;
  constexpr double tolerated = 1.04;
  const ImplicitGemm& product = form.product;
  const std::vector<Dims> ladder = ladder_of(symbols, {product.batches * product.m * product.n, product.k}, 8);
  std::map<std::string, GemmShape> shapes;  // by label
  for (const Dims& sizes : ladder) {
    for (const GemmChoice& choice : gemm_choices(form.at_sizes(sizes), gpu, true)) {
      if (fitted(choice.shape, form, gpu)) shapes.emplace(choice.shape.label(), choice.shape);
    }
  }

  std::vector<std::pair<GemmShape, std::vector<double>>> costs;  // with one for each rung
  std::vector<double> least(ladder.size(), std::numeric_limits<double>::infinity());
  std::vector<double> reached = least;
  for (const auto& [label, shape] : shapes) {
    std::vector<double>& own = costs.emplace_back(shape, ladder.size()).second;
    std::ranges::transform(ladder, own.begin(), GemmCost(shape, form, gpu));
    std::ranges::transform(least, own, least.begin(), std::ranges::min);
  }
  const auto loss_with = [&](const auto& entry) {
    double loss = 0;
    for (std::size_t rung = 0; rung < ladder.size(); ++rung) {
      const double ratio = std::min(reached[rung], entry.second[rung]) / least[rung];
      loss += ratio * ratio;
    }
    return loss;
  };
  const auto is_near = [](double cycles, double best) { return cycles <= tolerated * best; };
  std::vector<std::size_t> owners(ladder.size());
  std::vector<GemmShape> taken;
  while (!costs.empty() && taken.size() < most_shapes && !std::ranges::equal(reached, least, is_near)) {
    const auto& [shape, own] = *std::ranges::min_element(costs, {}, loss_with);
    for (std::size_t rung = 0; rung < ladder.size(); ++rung) {
      if (own[rung] < reached[rung]) owners[rung] = taken.size();
      reached[rung] = std::min(reached[rung], own[rung]);
    }
    taken.push_back(shape);
  }

  std::vector<GemmRung> rungs;
  for (std::size_t index = 0; index < taken.size(); ++index) {
    const auto owned = std::ranges::find(owners, index);
    if (owned != owners.end()) rungs.push_back({taken[index], ladder[owned - owners.begin()]});
  }
  return rungs;
}

}  // namespace weft::detail::jit
