// The rules and the meaning of non-maximum suppression.
#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <cstdint>
#include <vector>

#include "weft/reference.hpp"

namespace weft::test {
namespace {

TEST_CASE("suppression picks the best boxes that overlap no earlier pick", "[ops]") {
  using Positions = std::vector<std::int32_t>;
  // Each of the first three overlaps the next by a third. The fourth has its corners swapped, and is the first again.
  std::vector<float> boxes = {0, 0, 2, 1, 1, 0, 3, 1, 2, 0, 4, 1, 2, 1, 0, 0, 9, 9, 10, 10};
  std::vector<float> scores = {0.9F, 0.8F, 0.7F, 0.9F, std::nanf("")};
  const auto picks = [&](const NonMaxSuppressionOptions& options) {
    Graph g;
    const Tensor y = g.non_max_suppression(g.tensor("b", {1, 5, 4}), g.tensor("s", {1, 1, 5}), options).set_output();
    Positions picked(5);
    reference::execute(g, {{"b", boxes.data()}, {"s", scores.data()}, {y, picked.data()}});
    return picked;
  };
  CHECK(picks({.iou_threshold = 0.3}) == Positions{0, 2, -1, -1, -1});
  CHECK(picks({.iou_threshold = 1.0 / 3}) == Positions{0, 1, 2, -1, -1});
  CHECK(picks({.iou_threshold = 1}) == Positions{0, 3, 1, 2, -1});
  CHECK(picks({.score_threshold = 0.8}) == Positions{0, -1, -1, -1, -1});
  CHECK(picks({.max_boxes = 2}) == Positions{0, 1, -1, -1, -1});
  CHECK_THROWS_AS(picks({.iou_threshold = 2}), Error);
  CHECK_THROWS_AS(picks({.max_boxes = -1}), Error);

  Graph g;
  CHECK_THROWS_AS(g.non_max_suppression(g.tensor("b", {1, 5, 4}), g.tensor("s", {1, 5, 1})), Error);
}

}  // namespace
}  // namespace weft::test
