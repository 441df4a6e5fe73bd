// Sampling is defined to the bit, so that every kernel draws the reference's token.
//
// A token's depth is how far its probability lies below the largest, in 2^-15 of an octave, and its weight is an
// integer that follows from the depth. Sums of weights are exact in any order. The draw is an exponential race: each
// token has a random number of its own, so a small change of the logits changes the token only in a close race.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <numeric>
#include <utility>
#include <vector>

#include "weft/core/philox.hpp"
#include "weft/ops/sampling.hpp"
#include "weft/reference/call.hpp"

namespace weft::detail::cpu {

inline constexpr int depths_per_octave = 1 << 15;

/// 2^(30 - depth / 2^15), to within 3e-7 before it is rounded. It never rises with the depth. The polynomial is a
/// minimax fit of 2^(1 - x).
inline Index sampling_weight(double depth) {
  if (!(depth < 31 * depths_per_octave)) return 0;
  const int whole = static_cast<int>(depth);
  const float fraction = static_cast<float>(whole % depths_per_octave) / depths_per_octave;
  float power = 0;
  for (const float term : {-0.0018897941F, 0.018411566F, -0.11059469F, 0.48036027F, -1.3862875F, 2.0F}) {
    power = std::fma(power, fraction, term);
  }
  return std::llround(std::ldexp(power, 29 - whole / depths_per_octave));
}

/// One row's, with any values.
struct SamplingFilters {
  float temperature;
  Index top_k;
  float top_p;
  float min_p;
};

/// The greatest of the `depths` before which the weight is less than `top_p` of the total.
inline double nucleus_depth(Reals depths, float top_p) {
  std::erase_if(depths, [](double depth) { return sampling_weight(depth) == 0; });
  std::sort(depths.begin(), depths.end());
  Index total = 0;
  for (const double depth : depths) total += sampling_weight(depth);
  const double goal = std::ceil(static_cast<double>(top_p) * static_cast<double>(total));
  Index sum = 0;
  for (const double depth : depths) {
    sum += sampling_weight(depth);
    if (static_cast<double>(sum) >= goal) return depth;
  }
  return depths.back();
}

/// The weight of each token. At least one is positive.
inline Integers sampling_weights(std::vector<float> logits, const SamplingFilters& filters) {
  constexpr float infinite = std::numeric_limits<float>::infinity();
  for (float& logit : logits) logit = std::isnan(logit) ? -infinite : logit;
  const auto largest = std::max_element(logits.begin(), logits.end());
  Integers weights(logits.size());
  if (!(filters.temperature >= std::numeric_limits<float>::min()) || std::isinf(*largest)) {
    weights[largest - logits.begin()] = 1;
    return weights;
  }

  float least = -infinite;
  if (filters.top_k > 0 && filters.top_k < std::ssize(logits)) {
    std::vector<float> falling = logits;
    std::nth_element(falling.begin(), falling.begin() + filters.top_k - 1, falling.end(), std::greater());
    least = falling[filters.top_k - 1];
  }

  const float scale = 1.44269504F / filters.temperature;
  Reals depths(logits.size(), infinite);
  for (std::size_t token = 0; token < logits.size(); ++token) {
    // Floats from 256 to 512 lie 2^-15 apart, so the product is rounded once, to a depth.
    const double octaves = std::fma(*largest - logits[token], scale, 256.0F) - 256.0;
    if (logits[token] >= least) depths[token] = octaves * depths_per_octave;
  }

  double deepest = filters.top_p < 1 ? nucleus_depth(depths, filters.top_p) : infinite;
  if (filters.min_p > 0) {
    deepest = std::min(deepest, std::rint(-std::log2(std::min<double>(filters.min_p, 1)) * depths_per_octave));
  }
  std::transform(depths.begin(), depths.end(), weights.begin(),
                 [&](double depth) { return depth <= deepest ? sampling_weight(depth) : 0; });
  return weights;
}

/// The token with the least ratio of an exponential variate to its weight. Rows that share a seed and an offset each
/// have their own `stream`.
inline Index drawn_token(const Integers& weights, std::uint64_t seed, std::uint64_t offset, std::uint64_t stream) {
  std::pair<float, Index> first = {std::numeric_limits<float>::infinity(), 0};
  for (Index token = 0; token < std::ssize(weights); ++token) {
    if (weights[token] == 0) continue;
    const double uniform = (philox(seed, stream << 32 | token / 4, offset)[token % 4] + 0.5) * 0x1p-32;
    const double time = -std::log1p(-uniform) / static_cast<double>(weights[token]);
    first = std::min(first, {static_cast<float>(time), token});
  }
  return first.second;
}

inline Arrays evaluate(const TokenSampling& op, const Call& call) {
  const Reals& logits = call.elements(TokenSampling::logits);
  const Reals& temperature = call.elements(TokenSampling::temperature);
  const Reals& top_p = call.elements(TokenSampling::top_p);
  const Reals& min_p = call.elements(TokenSampling::min_p);
  const auto integers = [&](int port) -> const Integers& { return call.unconverted(port).integers; };
  const Index size = call.dims(TokenSampling::logits).back();
  const Index rows = std::ssize(logits) / size;

  Integers tokens(op.draws ? rows : 0);
  Reals probabilities(op.draws ? 0 : logits.size());
  for_each_task(rows, 32 * size, [&](Index row) {
    const auto own = [&](const auto& values) { return values[values.size() == 1 ? 0 : row]; };
    const Integers weights =
        sampling_weights({logits.begin() + row * size, logits.begin() + (row + 1) * size},
                         {static_cast<float>(own(temperature)), own(integers(TokenSampling::top_k)),
                          static_cast<float>(own(top_p)), static_cast<float>(own(min_p))});
    if (op.draws) {
      const Integers& seed = integers(TokenSampling::seed);
      const Integers& offset = integers(TokenSampling::offset);
      tokens[row] = drawn_token(weights, own(seed), own(offset), seed.size() == 1 && offset.size() == 1 ? row : 0);
    } else {
      const auto total = static_cast<double>(std::accumulate(weights.begin(), weights.end(), Index{0}));
      std::transform(weights.begin(), weights.end(), probabilities.begin() + row * size,
                     [&](Index weight) { return static_cast<double>(weight) / total; });
    }
  });
  return op.draws ? results(std::move(tokens)) : results(std::move(probabilities));
}

}  // namespace weft::detail::cpu
