// What the caller's options and the cache do to planning.
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <chrono>
#include <limits>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "support/counting_engine.hpp"
#include "support/log_capture.hpp"
#include "support/scratch_folder.hpp"
#include "weft/cache.hpp"
#include "weft/cache/journal.hpp"
#include "weft/graph.hpp"
#include "weft/planner/planner.hpp"
#include "weft/planner/stored.hpp"

namespace weft::test {
namespace {

using Catch::Matchers::ContainsSubstring;

/// Two layers side by side, and their sum.
Graph two_layers(const std::string& name = "x", double gain = 2) {
  Graph g({f16});
  const Tensor x = g.tensor(name, {64, 64});
  const Tensor left = g.mul(g.matmul(x, g.tensor("u", {64, 64}), {.name = "left"}), gain);
  const Tensor right = g.relu(g.matmul(x, g.tensor("v", {64, 64})));
  g.softmax(g.add(g.slice(left, 0, 0, 32), g.slice(right, 0, 32, 64)), {.name = "weights"}).set_output();
  return g;
}

/// Plans with one cache. On its timer, the kernel "fast" wins and the kernel "wrong" is dropped.
struct CachedPlanning : detail::Timer {
  detail::Program plan(const Graph& graph = two_layers(), const std::string& scope = "here") {
    races = engine.offers = engine.builds = 0;
    const detail::GraphState& state = *detail::Access::state(graph);
    const detail::Interface interface(state);
    detail::ScopedCache scoped(detail::Store::of(cache), scope);
    detail::Tuner tuner(*this, std::chrono::duration<double>(budget), {}, &scoped);
    return detail::Planner(state.ir(), interface, {}, {{&engine}, &scoped, forced, preferred, nullptr, &recipes})
        .plan(tunes ? &tuner : nullptr, limit);
  }

  std::vector<detail::Timing> race(const detail::Step&, const std::vector<const detail::Kernel*>& kernels) override {
    ++races;
    std::vector<detail::Timing> timings;
    timings.reserve(kernels.size());
    for (const detail::Kernel* kernel : kernels) {
      timings.push_back({kernel->recipe() == "fast" ? 5.0 : 9.0, kernel->recipe() == "wrong" ? "it disagrees" : ""});
    }
    return timings;
  }

  bool gains_side_by_side(const std::vector<detail::StepKernel>&) override {
    ++races;
    return false;
  }

  bool only_looked_up() const { return races == 0 && engine.offers == 0 && engine.builds == 0; }

  CountingEngine engine{{{"broken", 0, ErrorCode::unsupported}, {"slow"}, {"wrong"}, {"fast"}}};
  Cache cache{{.disk_limit = 0}};
  std::vector<CandidateInfo> forced;
  std::vector<CandidateInfo> preferred;
  std::map<std::string, std::string> recipes;
  std::size_t limit = std::numeric_limits<std::size_t>::max();
  bool tunes = false;
  double budget = 60;
  int races = 0;
};

std::string described(const detail::Program& program) { return detail::describe_plan(program.steps, program.memory); }

TEST_CASE_METHOD(CachedPlanning, "a second compilation only looks up offers, refusals, times and kernels", "[cache]") {
  for (const bool with_tuning : {false, true}) {
    tunes = with_tuning;
    cache.clear();
    const detail::Program first = plan();
    CHECK(first.steps[0].variant == (tunes ? "fast" : "slow"));
    CHECK(first.steps[1].wave == (tunes ? 1 : 0));
    CHECK_FALSE(only_looked_up());
    CHECK(described(plan(two_layers("renamed"))) == described(first));
    CHECK(only_looked_up());
  }
}

TEST_CASE_METHOD(CachedPlanning, "another scale or another machine is planned anew", "[cache]") {
  plan();
  plan(two_layers("x", 3));
  CHECK(engine.builds == 2);  // one step is new, and its first candidate fails
  plan(two_layers(), "elsewhere");
  CHECK(engine.builds == 6);
}

TEST_CASE_METHOD(CachedPlanning, "a passing failure is not remembered", "[cache]") {
  engine.variants[0].failure = ErrorCode::backend;
  CHECK(plan().steps[0].variant == "slow");
  engine.variants[0].failure = {};
  CHECK(plan().steps[0].variant == "broken");

  cache.clear();
  engine.is_lasting = false;
  plan();
  engine.variants = {{"other"}};
  CHECK(plan().steps[0].variant == "other");
}

TEST_CASE_METHOD(CachedPlanning, "tuning that ran out of time is taken up again", "[cache]") {
  tunes = true;
  budget = 0;
  CHECK(plan().steps[0].variant == "slow");
  budget = 60;
  CHECK(plan().steps[0].variant == "fast");
}

TEST_CASE_METHOD(CachedPlanning, "a cached kernel that cannot be revived is built again", "[cache]") {
  tunes = true;
  plan();
  engine.revives = false;
  CHECK(plan().steps[0].variant == "fast");
  CHECK((engine.builds == 3 && races == 0));
}

TEST_CASE_METHOD(CachedPlanning, "Weft's own kernels are built from their present source", "[cache]") {
  engine.is_a_library = false;
  plan();
  CHECK(plan().steps[0].variant == "slow");
  CHECK(engine.builds == 3);
  engine.variants = {{"renamed"}};
  CHECK(plan().steps[0].variant == "renamed");
}

TEST_CASE_METHOD(CachedPlanning, "a candidate with a known fault is listed, and never taken", "[planner]") {
  engine.variants = {{.label = "fast", .fault = "it drops terms"}, {"slow"}};
  const StepInfo step = plan().steps[0];
  CHECK((step.variant == "slow" && step.candidates[0].failure == "it drops terms"));
  forced = {step.candidates[0]};
  CHECK_THROWS_WITH(plan(), ContainsSubstring("it cannot run"));
}

TEST_CASE_METHOD(CachedPlanning, "a saved choice is kept unless it is faulty, and the log says so", "[planner]") {
  tunes = true;
  const detail::Program saved = plan();
  tunes = false;
  preferred = detail::choices_of(saved);
  CHECK(plan(two_layers(), "restoring").steps[0].variant == "fast");

  engine.variants.back().fault = "it drops terms";
  const detail::Program replaced = plan(two_layers(), "with a longer table");
  CHECK(replaced.steps[0].variant == "slow");
  const LogCapture log;
  detail::log_replaced_choices(saved, replaced.steps);
  CHECK_THAT(log.text(), ContainsSubstring("the saved choice counting fast is replaced: it drops terms"));
}

TEST_CASE_METHOD(CachedPlanning, "planning again around saved choices builds none of their kernels", "[planner]") {
  tunes = true;
  const detail::Program saved = plan();
  tunes = false;
  preferred = detail::choices_of(saved);
  recipes = detail::StoredProgram::of(saved).recipes;
  CHECK(detail::StoredProgram::of(plan(two_layers(), "restoring")).recipes == recipes);
  CHECK(engine.builds == 0);
}

TEST_CASE_METHOD(CachedPlanning, "a journal has all that a compilation took from a cache or gave it", "[cache]") {
  const Cache behind = cache;
  for (const bool is_warm : {false, true}) {
    const auto journal = std::make_shared<detail::Journal>(behind, detail::Journal::Entries{});
    cache = detail::Store::as_cache(journal);
    const detail::Program first = plan();
    CHECK(only_looked_up() == is_warm);

    const auto again = std::make_shared<detail::Journal>(Cache::none(), journal->entries());
    cache = detail::Store::as_cache(again);
    CHECK(described(plan()) == described(first));
    CHECK((only_looked_up() && again->entries() == journal->entries()));
  }
}

TEST_CASE_METHOD(CachedPlanning, "an earlier release's cache gives its times, but no kernel", "[cache]") {
  const ScratchFolder folder;
  cache = Cache({.directory = folder / "now", .memory_limit = 0});
  tunes = true;
  engine.variants = {{"slow"}, {"fast"}};
  plan();
  const Cache earlier({.directory = folder / "earlier", .memory_limit = 0});
  for (const CacheEntry& entry : cache.entries()) {
    detail::Record record =
        detail::Record::decode(detail::read_file(entry.path, max_file_bytes)).value_or(detail::Record{});
    record.key.replace(0, std::string("Weft " WEFT_VERSION_STRING).size(), "Weft 0.1.0");
    detail::Store::of(earlier).keep(record);
  }
  cache = earlier;

  SECTION("a sound choice stands") {
    CHECK(plan().steps[0].variant == "fast");
    CHECK((races == 0 && engine.builds == 3));
  }
  SECTION("a faulty one is replaced") {
    engine.variants.back().fault = "it drops terms";
    const LogCapture log;
    CHECK(plan().steps[0].variant == "slow");
    CHECK_THAT(log.text(), ContainsSubstring("the cached choice counting fast is replaced: it drops terms"));
  }
}

TEST_CASE_METHOD(CachedPlanning, "a step lists its candidates, and one can be forced", "[planner]") {
  tunes = true;
  const std::vector<CandidateInfo> listed = plan().steps[0].candidates;
  REQUIRE(listed.size() == 4);
  CHECK((listed[1].variant == "slow" && listed[1].microseconds == 9 && listed[2].failure == "it disagrees"));

  forced = {listed[1], listed[1]};
  const detail::Program program = plan();
  CHECK((program.steps[0].variant == "slow" && program.steps[1].variant == "fast"));
  CHECK_THROWS_WITH(plan(two_layers("x", 3)), ContainsSubstring("\"slow\": the plan has no such step"));
  forced = {listed[0]};
  CHECK_THROWS_WITH(plan(), ContainsSubstring("\"broken\": it cannot run matmul + mul"));
  forced = {};
  CHECK(plan().steps[0].variant == "fast");
}

TEST_CASE_METHOD(CachedPlanning, "a workspace limit gives up waves, then greedy kernels, then fails", "[planner]") {
  constexpr std::size_t tensors = 2 * 64 * 64 * 2;
  engine.variants = {{"greedy", 1 << 20}, {"modest", 1024}};
  CHECK(plan().memory.workspace == tensors + (2 << 20));
  limit = tensors + (1 << 20);
  CHECK((plan().steps[0].variant == "greedy" && plan().memory.workspace == limit));
  limit = tensors + 1024;
  CHECK((plan().steps[1].variant == "modest" && plan().memory.workspace == limit));
  limit = tensors;
  CHECK_THROWS_WITH(plan(), ContainsSubstring("the workspace limit"));
  limit = 100;
  CHECK_THROWS_WITH(plan(), ContainsSubstring("the tensors between steps alone take 16384 bytes"));
  limit = 1 << 30;
  CHECK(plan().steps[1].variant == "greedy");
}

TEST_CASE_METHOD(CachedPlanning, "asking for support builds nothing", "[planner]") {
  const Graph graph = two_layers();
  const detail::GraphState& state = *detail::Access::state(graph);
  const detail::Interface interface(state);
  const auto support = [&](std::string_view op) {
    return detail::Planner(state.ir(), interface, {}, {{&engine}}).support(op);
  };
  CHECK((support("left") && support("left").engine == "counting" && support("")));
  engine.most_nodes = 0;
  CHECK_FALSE(support(""));
  CHECK(support("weights").reason == "softmax \"weights\": counting: it is too long");
  CHECK(engine.builds == 0);
}

}  // namespace
}  // namespace weft::test
