// A ranged step whose best kernel changes with its size has several, which are chosen from samples of its sizes.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <functional>
#include <limits>
#include <memory>
#include <utility>
#include <vector>

#include "weft/engines/engine.hpp"

namespace weft::detail {

/// Values of the symbols, from all at their least, but 1, to all at their most. The product of the `factors` doubles
/// within `per_octave` rungs.
inline std::vector<Dims> ladder_of(const Symbols& symbols, const Dims& factors, int per_octave) {
  const auto rung = [&](double share) {
    Dims values;
    for (const Symbol& symbol : symbols.list()) {
      const auto least = static_cast<double>(std::max<std::int64_t>(symbol.least, 1));
      values.push_back(std::llround(least * std::pow(static_cast<double>(symbol.most) / least, share)));
    }
    return values;
  };
  const auto octaves = [&](const Dims& values) {
    double sum = 0;
    for (const std::int64_t factor : factors) sum += std::log2(static_cast<double>(symbols(factor, values)));
    return sum;
  };
  std::vector<Dims> rungs = {rung(0)};
  const int steps = static_cast<int>(std::ceil((octaves(rung(1)) - octaves(rung(0))) * per_octave));
  for (int step = 1; step <= steps; ++step) {
    Dims values = rung(1.0 * step / steps);
    if (octaves(values) > octaves(rungs.back())) rungs.push_back(std::move(values));
  }
  return rungs;
}

struct Cover {
  std::size_t choice;
  Dims sizes;  ///< At which it is the best of those that are taken.
};

/// The few of `count` choices that, between them, are nearly the best at each rung. `cost_of(choice)` is a function of
/// the sizes. It takes the choice that gains most over all rungs, for as long as one rung still loses much.
inline std::vector<Cover> cover_ladder(const std::vector<Dims>& ladder, std::size_t count, const auto& cost_of) {
  constexpr std::size_t most_taken = 8;
  constexpr double tolerated = 1.04;
  std::vector<std::vector<double>> costs(count, std::vector<double>(ladder.size()));
  std::vector<double> least(ladder.size(), std::numeric_limits<double>::infinity());
  std::vector<double> reached = least;
  for (std::size_t choice = 0; choice < count; ++choice) {
    std::ranges::transform(ladder, costs[choice].begin(), cost_of(choice));
    std::ranges::transform(least, costs[choice], least.begin(), std::ranges::min);
  }
  const auto loss_with = [&](const std::vector<double>& own) {
    double loss = 0;
    for (std::size_t rung = 0; rung < ladder.size(); ++rung) {
      const double ratio = std::min(reached[rung], own[rung]) / least[rung];
      loss += ratio * ratio;
    }
    return loss;
  };
  const auto is_near = [](double cost, double best) { return cost <= tolerated * best; };
  std::vector<std::size_t> owners(ladder.size());
  std::vector<std::size_t> taken;
  while (count > 0 && taken.size() < most_taken && !std::ranges::equal(reached, least, is_near)) {
    const auto own = std::ranges::min_element(costs, {}, loss_with);
    for (std::size_t rung = 0; rung < ladder.size(); ++rung) {
      if ((*own)[rung] < reached[rung]) owners[rung] = taken.size();
      reached[rung] = std::min(reached[rung], (*own)[rung]);
    }
    taken.push_back(own - costs.begin());
  }

  std::vector<Cover> covers;
  for (std::size_t index = 0; index < taken.size(); ++index) {
    const auto owned = std::ranges::find(owners, index);
    if (owned != owners.end()) covers.push_back({taken[index], ladder[owned - owners.begin()]});
  }
  return covers;
}

/// Launches whichever of its kernels is expected to be fastest. One that is not right at some sizes costs infinity
/// there.
class Alternatives final : public Kernel {
 public:
  struct Member {
    std::unique_ptr<Kernel> kernel;
    std::function<double(SymbolValues)> cost;
    Dims sample;  ///< Sizes at which it is chosen.
  };

  explicit Alternatives(std::vector<Member> members) : members_(std::move(members)) {}

  std::size_t workspace_size() const override { return scratch_bytes().most(); }

  SymInt scratch_bytes() const override {
    SymInt bytes;
    for (const Member& member : members_) bytes = maximum(bytes, member.kernel->scratch_bytes());
    return bytes;
  }

  bool waits_before_access() const override { return all(&Kernel::waits_before_access); }
  bool reads_live_sizes() const override { return all(&Kernel::reads_live_sizes); }

  std::vector<Dims> sample_sizes() const override {
    std::vector<Dims> samples;
    samples.reserve(members_.size());
    for (const Member& member : members_) samples.push_back(member.sample);
    return samples;
  }

  void launch(const Launch& launch) const override {
    const auto cost = [&](const Member& member) { return expected_cost(member, launch.sizes); };
    std::ranges::min_element(members_, {}, cost)->kernel->launch(launch);
  }

 private:
  bool all(bool (Kernel::*holds)() const) const {
    return std::ranges::all_of(members_, [&](const Member& member) { return (*member.kernel.*holds)(); });
  }

  /// With live sizes, over all that the launch may meet.
  static double expected_cost(const Member& member, const RunSizes& sizes) {
    if (sizes.live == nullptr) return member.cost(sizes.values);
    constexpr int points = 8;
    double sum = 0;
    Dims values(sizes.values.size());
    for (int point = 0; point <= points; ++point) {
      for (std::size_t index = 0; index < values.size(); ++index) {
        values[index] = sizes.least[index] + ceil_div((sizes.values[index] - sizes.least[index]) * point, points);
      }
      sum += member.cost(values);
    }
    return sum;
  }

  std::vector<Member> members_;
};

}  // namespace weft::detail
