// The arithmetic is in f32, as in the kernel, so that both decide alike at a threshold.
#pragma once

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "weft/ops/suppression.hpp"
#include "weft/reference/call.hpp"

namespace weft::detail::cpu {

/// NaN if a corner is, or if neither box has an area.
inline float intersection_over_union(const double* a, const double* b) {
  float areas[2] = {1, 1};
  float shared = 1;
  for (int axis = 0; axis < 2; ++axis) {
    const auto [a_low, a_high] = std::minmax({static_cast<float>(a[axis]), static_cast<float>(a[axis + 2])});
    const auto [b_low, b_high] = std::minmax({static_cast<float>(b[axis]), static_cast<float>(b[axis + 2])});
    areas[0] *= std::abs(static_cast<float>(a[axis + 2]) - static_cast<float>(a[axis]));
    areas[1] *= std::abs(static_cast<float>(b[axis + 2]) - static_cast<float>(b[axis]));
    shared *= std::max(std::min(a_high, b_high) - std::max(a_low, b_low), 0.0F);
  }
  return shared / (areas[0] + areas[1] - shared);
}

inline Arrays evaluate(const NonMaxSuppression& op, const Call& call) {
  const Reals& boxes = call.elements(NonMaxSuppression::boxes);
  const Reals& scores = call.elements(NonMaxSuppression::scores);
  const Dims& dims = call.dims(NonMaxSuppression::scores);
  const Index count = dims[2];
  Integers picked(scores.size(), -1);
  for (Index row = 0; row < dims[0] * dims[1]; ++row) {
    const auto score = [&](Index box) { return static_cast<float>(scores[row * count + box]); };
    const auto corners = [&](Index box) { return &boxes[(row / dims[1] * count + box) * 4]; };
    Integers left;  // the best last
    for (Index box = count - 1; box >= 0; --box) {
      const bool passes = !op.score_threshold || score(box) > static_cast<float>(*op.score_threshold);
      if (passes && !std::isnan(score(box))) left.push_back(box);
    }
    std::ranges::stable_sort(left, {}, score);
    for (Index place = 0; !left.empty() && place < op.max_boxes.value_or(count); ++place) {
      interruption_point();
      const Index best = picked[row * count + place] = left.back();
      left.pop_back();
      std::erase_if(left, [&](Index box) {
        return intersection_over_union(corners(best), corners(box)) > static_cast<float>(op.iou_threshold);
      });
    }
  }
  return results(std::move(picked));
}

}  // namespace weft::detail::cpu
