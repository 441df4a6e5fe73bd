// The files of earlier releases open without a GPU. test/gpu/release_test.cpp runs their plans.
#include "support/release.hpp"

#include <catch2/catch_test_macros.hpp>

#include "weft/json.hpp"
#include "weft/json/plan.hpp"

namespace weft::test {
namespace {

TEST_CASE("the graphs and plans of 0.1.0 open, and mean what they did", "[json]") {
  for (const Case& subject : released_cases()) {
    INFO(subject.name);
    const Graph loaded = load_graph(released_file(subject.name + ".graph"));
    CHECK(to_json(loaded) == to_json(subject.graph()));
    const detail::StoredPlan plan =
        detail::read_plan(detail::read_file(released_file(subject.name + ".plan"), max_file_bytes));
    CHECK(plan.origin.graph->ir().nodes.size() == subject.graph().ir().nodes.size());
    CHECK_FALSE(detail::choices_of(plan.programs.at({}).program).empty());
  }
}

}  // namespace
}  // namespace weft::test
