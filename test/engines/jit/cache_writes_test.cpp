// Cache writes in the epilogue of a matmul.
#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <cstddef>
#include <string>
#include <vector>

#include "engines/jit/host_engine.hpp"
#include "support/cached_projection.hpp"
#include "support/harness.hpp"
#include "support/host_plan.hpp"
#include "support/ranged.hpp"
#include "weft/engines/jit/compiler/compiler.hpp"
#include "weft/planner/tune/key.hpp"

namespace weft::test {
namespace {

/// How many steps have a cache write and no matmul.
std::ptrdiff_t separate_writes(const Graph& graph, const HostEngine& engine) {
  return std::ranges::count_if(planned_steps(graph, {&engine}), [](const PlannedStep& each) {
    const std::string summary = detail::summary_of(each.step);
    return summary.find("cache_write") != std::string::npos && summary.find("matmul") == std::string::npos;
  });
}

TEST_CASE("a projection writes its keys and values to their caches", "[cache_writes][nvrtc]") {
  const auto unrotated = [](TestGraph& g) {
    const Tensor x = g.input({3, 1, 64});
    const Tensor y = g.linear(x, weights(g, {24, 64}));
    const Tensor biased = g.add(y, g.input({24}));
    g.cache_write(g.input({3, 5, 24}), biased, g.input({3}, {i64}, {.values = {4, 5, -1}}));
  };
  const std::vector<Case> cases = {
      {"matvec, dense", CachedProjection{CachedProjection::dense, 1, 2}, {f16}},
      {"matvec, FP8", CachedProjection{CachedProjection::paged_fp8, 2, 1}, {bf16}},
      {"matvec, with no view", unrotated, {f32}},
      {"tensor cores, FP8", CachedProjection{CachedProjection::paged_fp8, 3, 23, 64, 3}, {bf16}},
  };
  const HostEngine engine(h100());
  for (const Case& each : cases) planned_program(each.graph(), {&engine});  // so that all are compiled at once
  for (const Case& each : cases) {
    INFO(each.name);
    CHECK(separate_writes(each.graph(), engine) == 0);
    CHECK(check(each, [&](const Graph& graph, const Memory& memory) {
      const Fence fence(memory);
      run_planned(graph, memory.pack(), {&engine}, memory.constants());
    }));
  }
  for (const std::string& source : engine.sources()) {
    if (source.find("paged_cache_shift") != std::string::npos)
      CHECK(detail::jit::compile_code(source, 90).starts_with("\177ELF"));
  }
}

TEST_CASE("a ranged projection writes to a page for each token", "[cache_writes]") {
  const CachedProjection projection{.cache = CachedProjection::paged, .length = 70, .is_ranged = true};
  const RangedCase ranged{{"pages", projection, {bf16}}, {{{"tokens", 1}}, {{"tokens", 19}}}};
  const HostEngine engine(h100());
  const TestGraph smallest = ranged.at(ranged.sizes.front()).graph();
  const Memory memory(smallest, 0);
  const detail::Program program = planned_program(ranged.subject.graph(), {&engine}, constants_by_name(memory));
  CHECK(program.steps.front().summary.starts_with("rotary_matmul + paged_cache_write"));
  for (const Sizes& sizes : ranged.sizes) CHECK(check_general(ranged, sizes, {&engine}));
  CHECK(check_general(ranged, ranged.sizes.back(), {&engine}, true));
}

TEST_CASE("a cache write that does not fit a matmul's epilogue keeps its own step", "[cache_writes]") {
  const HostEngine engine(h100());
  Graph g({bf16});
  const Tensor cache = g.tensor("cache", {8, 32});
  const Tensor w = g.tensor("w", {64, 32});
  const auto columns = [&](const Tensor& x, int first) { return g.slice(g.linear(x, w), 1, first, first + 32); };
  const Tensor x = g.tensor("x", {2, 32});
  std::ptrdiff_t expected = 1;
  SECTION("unlike one that fits") {
    g.cache_write(cache, columns(x, 2), 1);
    expected = 0;
  }
  SECTION("it starts at an odd column") { g.cache_write(cache, columns(x, 1), 1); }
  SECTION("it leaves out a row") { g.cache_write(cache, g.slice(columns(x, 2), 0, 0, 1), 1); }
  SECTION("its position moves the columns") { g.cache_write(g.tensor("wide", {2, 40}), columns(x, 2), 1, {.axis = 1}); }
  SECTION("the matmul reads the cache") { g.cache_write(cache, columns(cache, 2), 1); }
  SECTION("it has a scale for each column") { g.cache_write(cache, g.mul(columns(x, 2), g.tensor("scales", {32})), 1); }
  SECTION("a reader of the result needs the old cache") {
    const Tensor values = columns(x, 2);
    g.linear(values, cache).set_output();
    g.cache_write(cache, values, 1);
  }
  CHECK(separate_writes(g, engine) == expected);
}

}  // namespace
}  // namespace weft::test
