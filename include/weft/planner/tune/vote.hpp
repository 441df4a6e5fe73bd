// Telling a kernel that computes something else from those that only round differently.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

namespace weft::detail {

/// The same elements of each of a step's outputs, after one kernel ran.
using Sample = std::vector<std::vector<double>>;

/// Tuning data is random, so a step such as a division or a floor has a few elements at which any rounding shows.
inline bool agree(const std::vector<double>& a, const std::vector<double>& b) {
  constexpr double tolerance = 0.03;
  constexpr double outlier_share = 0.002;
  double total = 0;
  double finite = 0;
  for (const double element : a) {
    if (!std::isfinite(element)) continue;
    total += std::abs(element);
    ++finite;
  }
  const double typical = total / std::max(finite, 1.0);
  double outliers = 0;
  for (std::size_t i = 0; i < a.size(); ++i) {
    const bool close =
        std::isfinite(a[i]) ? std::abs(a[i] - b[i]) <= tolerance * (std::abs(a[i]) + typical) : !std::isfinite(b[i]);
    outliers += close ? 0 : 1;
  }
  return outliers <= outlier_share * finite;
}

/// For each sample, whether it agrees with the one that most agree with. Of equals, that is the earliest.
inline std::vector<bool> vote(const std::vector<Sample>& samples) {
  std::vector<bool> best(samples.size());
  for (const Sample& leader : samples) {
    if (2 * std::count(best.begin(), best.end(), true) > std::ssize(samples)) break;
    std::vector<bool> followers;
    followers.reserve(samples.size());
    for (const Sample& other : samples)
      followers.push_back(std::equal(leader.begin(), leader.end(), other.begin(), agree));
    if (std::count(followers.begin(), followers.end(), true) > std::count(best.begin(), best.end(), true))
      best = followers;
  }
  return best;
}

}  // namespace weft::detail
