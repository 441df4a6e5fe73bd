// The arithmetic on attention's lengths is shared between layers, and a selection is dropped only if it must keep all.
#include <catch2/catch_test_macros.hpp>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "support/host_plan.hpp"
#include "weft/reference.hpp"

namespace weft::test {
namespace {

int ops_of_decoding(int layers, int least_length) {
  Graph g({.io_data_type = f16});
  const Tensor length = g.max(g.tensor("length", {1}, {.data_type = i32}), least_length);
  const Tensor cache = g.tensor("cache", {1, 2, 64, 16});
  Tensor x = g.tensor("x", {1, 2, 1, 16});
  for (int layer = 0; layer < layers; ++layer) x = g.sdpa(x, cache, cache, {.seq_len_kv = length}).o;
  g.relu(x).set_output();
  const ReferenceEngine engine;
  int ops = 0;
  for (const PlannedStep& each : planned_steps(g, {&engine})) ops += each.step.ir.node_count();
  return ops;
}

TEST_CASE("a further layer of decoding adds no work on lengths", "[planner]") {
  CHECK(ops_of_decoding(4, 1) == ops_of_decoding(2, 1) + 2);
  // With no key the result must be cleared.
  CHECK(ops_of_decoding(4, 0) > ops_of_decoding(2, 0) + 2);
}

TEST_CASE("one step guards all the lengths and the page table", "[planner]") {
  Graph g({.io_data_type = f16});
  const Tensor pages = g.tensor("pages", {32, 2, 16, 16});
  const SdpaOptions paged = {.seq_len_kv = g.tensor("lengths", {4}, {.data_type = i32}),
                             .page_table = g.tensor("table", {4, 8}, {.data_type = i32})};
  Tensor x = g.tensor("q", {4, 2, 1, 16});
  for (int layer = 0; layer < 2; ++layer) x = g.sdpa(x, pages, pages, paged).o;
  x.set_output();
  const ReferenceEngine engine;
  const std::vector<PlannedStep> steps = planned_steps(g, {&engine});
  REQUIRE(steps.size() == 3);  // this engine clears the rows without keys in an epilogue
  CHECK(steps[0].step.ir.nodes[0].op.name() == "compact_pages");
}

TEST_CASE("a selection whose mask may be false stays", "[planner]") {
  using enum PointwiseMode;
  using Mask = std::function<Tensor(Graph&, const Tensor&)>;
  const Mask masks[] = {
      [](Graph& g, const Tensor& n) { return g.pointwise(cmp_ge, g.max(n, 1), 1); },
      [](Graph& g, const Tensor& n) { return g.pointwise(cmp_ge, g.max(n, 0), 1); },
      [](Graph& g, const Tensor& n) { return g.pointwise(cmp_lt, g.min(n, 3), 3); },
      [](Graph& g, const Tensor& n) { return g.pointwise(cmp_lt, g.pointwise(gen_index, n), 3); },
      [](Graph& g, const Tensor& n) { return g.pointwise(cmp_ge, g.mul(g.max(n, 1), 1 << 30), 1); },  // which wraps
      [](Graph& g, const Tensor& n) { return g.pointwise(cmp_ge, g.max(n, 200).set_data_type(i8), 1); },
      [](Graph& g, const Tensor& n) { return g.pointwise(cmp_lt, g.max(n, 2), g.max(n, 2.5)); }};
  const std::vector<std::int32_t> numbers = {0, 1, 2, 3};
  const std::vector<float> data = {1, 2, 3, 4};
  for (const Mask& mask : masks) {
    CAPTURE(&mask - masks);
    Graph g;
    const Tensor x = g.tensor("x", {4});
    const Tensor y = g.relu(g.pointwise(binary_select, x, 0, mask(g, g.tensor("n", {4}, {.data_type = i32}))));
    y.set_output();
    std::vector<float> expected(4), found(4);
    reference::execute(g, {{"n", numbers.data()}, {x, data.data()}, {y, expected.data()}});
    const ReferenceEngine engine;
    run_planned(g, {{"n", numbers.data()}, {x, data.data()}, {y, found.data()}}, {&engine});
    CHECK(found == expected);
  }
}

}  // namespace
}  // namespace weft::test
