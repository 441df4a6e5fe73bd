// Greedy non-maximum suppression, which picks a detector's best boxes and drops those that overlap them.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>

#include "weft/ops/view.hpp"

namespace weft {

struct NonMaxSuppressionOptions {
  /// A box is dropped if its intersection over union with a picked one is greater than this.
  double iou_threshold = 0.5;
  /// Only boxes whose score is greater than this are picked.
  std::optional<double> score_threshold = {};
  /// The most that are picked in each class.
  std::optional<std::int64_t> max_boxes = {};
  std::string name = {};
};

namespace detail {

struct NonMaxSuppression {
  static constexpr Role role = Role::selection;

  enum Input { boxes, scores };

  double iou_threshold = 0.5;
  std::optional<double> score_threshold = {};
  std::optional<std::int64_t> max_boxes = {};

  static void fields(auto& self, auto&& each) {
    auto& [iou_threshold, score_threshold, max_boxes] = self;
    each("iou_threshold", iou_threshold);
    each("score_threshold", score_threshold);
    each("max_boxes", max_boxes);
  }

  static Signature signature() { return {"non_max_suppression", {"boxes", "scores"}, {"Y"}}; }

  Inference infer(const Operands& in) const {
    const Value& corners = in.floats(boxes);
    const Value& rated = in.floats(scores);
    in.require(rated.rank() == 3 && corners.dims == Dims{rated.dim(0), rated.dim(2), 4},
               "the boxes must be [batch, boxes, 4], and the scores [batch, classes, boxes]");
    in.require(rated.dim(2) <= std::numeric_limits<std::int32_t>::max(), "there must be fewer than 2^31 boxes");
    in.require(iou_threshold >= 0 && iou_threshold <= 1, "iou_threshold must be from 0 to 1, not ", iou_threshold);
    in.require(!std::isnan(score_threshold.value_or(0)), "score_threshold must not be NaN");
    in.require(max_boxes.value_or(0) >= 0, "max_boxes must not be negative");
    return {{{rated.dims, i32}}, f32};
  }
};

template <class Graph>
class SuppressionOps {
 public:
  /// For boxes [batch, boxes, 4], given as two opposite corners, and scores [batch, classes, boxes]: the positions of
  /// the boxes that each class picks, best first, and then -1. The result is i32, with the dims of the scores.
  Tensor non_max_suppression(const Tensor& boxes, const Tensor& scores, const NonMaxSuppressionOptions& options = {},
                             SourceLocation where = SourceLocation::current()) {
    const NonMaxSuppression op{options.iou_threshold, options.score_threshold, options.max_boxes};
    return build(*this, op, {boxes, scores}, options, where).front();
  }
};

}  // namespace detail
}  // namespace weft
