#include "weft/engines/known_faults.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <functional>

#include "support/case.hpp"
#include "support/host_plan.hpp"

namespace weft::test {
namespace {

using Catch::Matchers::ContainsSubstring;
using detail::FaultTable;

/// The graph's last contraction, as a step.
detail::Step contraction_of(const std::function<Tensor(TestGraph&)>& describe, DataType type = f16) {
  TestGraph g({type});
  describe(g).set_output();
  const ReferenceEngine engine;
  detail::Step found;
  for (const PlannedStep& each : planned_steps(g, {&engine})) {
    if (each.step.ir.nodes.front().op.role() == detail::Role::contraction) found = each.step;
  }
  return found;
}

detail::Step matmul_of_depth(std::int64_t k) {
  return contraction_of([=](TestGraph& g) { return g.matmul(g.input({128, k}), g.input({k, 128})); });
}

TEST_CASE("a split of k that drops terms is known, by algorithm, version and GPU") {
  const auto fault = [](const FaultTable& table, std::int64_t k, int algorithm = 66) {
    return table.find({.step = matmul_of_depth(k), .uses_cublaslt = true, .algorithm = algorithm, .k_splits = 15});
  };
  CHECK_THAT(fault({90, 130100}, 7681), ContainsSubstring("6580689"));
  CHECK(fault({90, 130100}, 7680).empty());
  CHECK(fault({90, 130100}, 7681, 21).empty());
  CHECK(fault({90, 130800}, 7681).empty());
  CHECK(fault({80, 130100}, 7681).empty());
  CHECK(fault({90, 130100, 0, {}}, 7681).empty());
}

TEST_CASE("a patch release mends a fault only within its own minor version") {
  const detail::Step step = contraction_of([](TestGraph& g) {
    return g.matmul(g.input({9, 256}, {.stride = {(1 << 30) + 256, 1}}), g.input({256, 2048}));
  });
  const auto is_faulty = [&](std::size_t version) {
    return !FaultTable{90, version}.find({.step = step, .uses_cublaslt = true}).empty();
  };
  CHECK((is_faulty(120804) && is_faulty(130002) && is_faulty(130100) && is_faulty(130200)));
  CHECK_FALSE((is_faulty(120805) || is_faulty(130101) || is_faulty(130300)));
}

TEST_CASE("cuBLASLt's faults on Blackwell reach cuDNN's engines that call it") {
  const detail::Step step = matmul_of_depth(64);
  for (const int architecture : {100, 120}) {
    const FaultTable table{architecture, 130100, 91900};
    CHECK_FALSE(table.find({.step = step, .uses_cudnn = true, .uses_cublaslt = true}).empty());
    CHECK(table.find({.step = step, .uses_cudnn = true}).empty());
  }
}

TEST_CASE("cuDNN's faults in attention are known") {
  const auto fault = [](const FaultTable& table, const detail::Step& step) {
    return table.find({.step = step, .uses_cudnn = true});
  };
  const auto window_over = [](std::int64_t keys) {
    return contraction_of([=](TestGraph& g) {
      const Tensor x = g.input({1, 2, keys, 64});
      return g.sdpa(x, x, x, {.window_left = 100}).o;
    });
  };
  CHECK_THAT(fault({90, 130100, 91400}, window_over(2048)), ContainsSubstring("not causal"));
  CHECK(fault({90, 130100, 91400}, window_over(1024)).empty());
  CHECK(fault({90, 130100, 91900}, window_over(2048)).empty());

  const auto backward_over = [](std::int64_t keys) {
    return contraction_of([=](TestGraph& g) {
      const Tensor x = g.input({1, 2, keys, 64});
      return g.sdpa_backward(x, x, x, x, x, g.input({1, 2, keys, 1}, {f32})).dq;
    });
  };
  CHECK_THAT(fault({90, 130100, 91500}, backward_over(200)), ContainsSubstring("multiple of 128"));
  CHECK(fault({90, 130100, 91500}, backward_over(256)).empty());
  CHECK(fault({90, 130100, 91501}, backward_over(200)).empty());
}

}  // namespace
}  // namespace weft::test
