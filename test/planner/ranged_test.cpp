// One program for all sizes of a graph's ranges.
#include "support/ranged.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cstdlib>
#include <memory>

#include "support/cases.hpp"
#include "weft/planner/instance.hpp"
#include "weft/planner/stand_ins.hpp"

namespace weft::test {
namespace {

using Catch::Matchers::ContainsSubstring;

detail::SymbolicGraph symbolic(const Graph& graph) {
  return detail::SymbolicGraph(std::make_shared<const detail::GraphState>(*detail::Access::state(graph)));
}

TEST_CASE("a general plan is right at each size", "[ranged]") {
  const ReferenceEngine engine;
  for (const RangedCase& each : ranged_cases()) {
    for (const Sizes& sizes : each.sizes) CHECK(check_general(each, sizes, {&engine}));
  }
}

TEST_CASE("the corpus is right with a range in place of a size", "[ranged]") {
  const ReferenceEngine engine;
  const std::vector<Case> all = all_cases(Size::small);
  int planned = 0;
  int refused = 0;
  for (std::size_t index = 0; index < all.size(); index += std::getenv("WEFT_TEST_ALL") != nullptr ? 1 : 7) {
    const std::optional<RangedCase> ranged = with_a_range(all[index], static_cast<int>(index));
    if (!ranged) continue;
    try {
      planned_program(ranged->subject.graph(), {&engine});
    } catch (const Error&) {
      ++refused;
      continue;
    }
    ++planned;
    for (const Sizes& sizes : ranged->sizes) CHECK(check_general(*ranged, sizes, {&engine}));
  }
  CHECK(planned > 10 * refused);
}

TEST_CASE("sizes that are equal or multiples share their symbols", "[ranged]") {
  Graph g;
  const Dim side = g.range("side", 8, 100);
  const Tensor x = g.tensor("x", {g.range("batch", 1, 4), 67, side, side});
  const Tensor a = g.conv_fprop(x, g.tensor("a", {101, 67, 3, 3}), {.padding = {1}, .stride = {2}});
  const Tensor b = g.conv_fprop(x, g.tensor("b", {101, 67, 1, 1}), {.stride = {2}});
  const Tensor flat = g.flatten(g.add(a, b)).set_output();

  const detail::SymbolicGraph graph = symbolic(g);
  const detail::Ir ir = graph.with_stand_ins();
  CHECK(ir.symbols->describe(ir[detail::Access::id(flat)].dims[1]) == "101*4..50*4..50");
  CHECK(ir.symbols->list()[0].stand_in == 103);  // 101 is a fixed size
  CHECK(graph.symbols_at({{"side", 33}, {"batch", 2}}) == Dims{33, 2, 17});
  CHECK_FALSE(graph.grows_with_one_range());
  CHECK_THROWS_WITH(graph.symbols_at({{"side", 101}, {"batch", 2}}),
                    ContainsSubstring("\"side\" needs a size from 8 to 100, not 101"));
}

TEST_CASE("a fixed size that a rewrite makes up is not taken for a ranged one", "[ranged]") {
  const auto build = [](TestGraph& g) {
    const Tensor x = g.input({g.range("rows", 1, 17), 16});
    const Tensor left = g.matmul(x, g.input({16, 64}, {}, {.is_constant = true}));
    const Tensor right = g.matmul(x, g.input({16, 72}, {}, {.is_constant = true}));  // merged, they are 8 * 17 wide
    set_outputs({g.relu(left), g.relu(right)});
  };
  const ReferenceEngine engine;
  CHECK(check_general({{"merged", build, {f16}}, {}}, {{"rows", 3}}, {&engine}));
}

TEST_CASE("sizes that differ only at the end of a block stay apart", "[ranged]") {
  const ReferenceEngine engine;
  const RangedCase blocks = block_starts(128);
  CHECK(check_general(blocks, {{"n", 256}}, {&engine}));

  // A longer block than is tried ahead shows in the run.
  const detail::SymbolicGraph graph = symbolic(block_starts(4096).subject.graph());
  CHECK(graph.find_symbols({{"n", 4097}}));
  CHECK_FALSE(graph.find_symbols({{"n", 4096}}));
  CHECK_THROWS_WITH(graph.symbols_at({{"n", 4096}}),
                    ContainsSubstring("\"slice#2::Y\" follows the ranges irregularly"));
}

TEST_CASE("padding to whole blocks serves every remainder", "[ranged]") {
  const auto build = [](TestGraph& g) {
    const Dim n = g.range("n", 5, 300);
    const Tensor padded = g.pad(g.input({n}), {0}, {(n + 127) / 128 * 128 - n}, {.value = 1});
    g.reduce(ReductionMode::sum, padded).set_output();
  };
  const ReferenceEngine engine;
  CHECK(check_general({{"padded", build}, {}}, {{"n", 129}}, {&engine}));
}

TEST_CASE("a batch that broadcasts at one of its sizes has no general plan", "[ranged]") {
  Graph g;
  g.matmul(g.tensor("a", {g.range("n", 1, 2), 3, 4}), g.tensor("b", {2, 4, 5})).set_output();
  CHECK_THROWS_WITH(symbolic(g).with_stand_ins(), ContainsSubstring("broadcasts only at some sizes"));
}

TEST_CASE("a graph that holds at only some sizes has no general plan", "[ranged]") {
  Graph g;
  const Dim n = g.range("n", 4, 22);
  // These agree at 4, 13, 21 and 22, which describing it tries.
  const Tensor x = g.tensor("x", {(n + 2) / 4});
  g.add(x, g.tensor("y", {(n + 2) / 4 + (n / 7 - (n - 1) / 7) * (20 / n)})).set_output();
  CHECK_THROWS_WITH(symbolic(g), ContainsSubstring("with n = 7"));
}

TEST_CASE("a run needs only the workspace of its own sizes", "[ranged]") {
  Graph g;
  const Tensor x = g.tensor("x", {g.range("rows", 1, 1 << 20), 64});
  const Tensor w = g.tensor("w", {64, 64});
  g.matmul(g.matmul(g.matmul(g.matmul(x, w), w), w), w).set_output();
  const ReferenceEngine engine;
  const detail::Program program = planned_program(g, {&engine});
  const detail::Interface interface(*detail::Access::state(g));
  constexpr std::size_t two_rows = sizeof(float) * 64 * 2;
  CHECK(program.memory.workspace == two_rows << 20);
  CHECK(detail::instance_of(program, interface, {5}).workspace == 5 * two_rows);
}

}  // namespace
}  // namespace weft::test
