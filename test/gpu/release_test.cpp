// The plans and the cache that 0.1.0 wrote give the right answers, even those on which it gave wrong ones.
#include "support/release.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <filesystem>

#include "gpu/block.hpp"
#include "support/log_capture.hpp"

namespace weft::test {
namespace {

struct Released : NeedsGpu {
  explicit Released(const Case& subject)
      : run(subject), saved(load_plan(released_file(subject.name + ".plan"))), is_faulty(subject.name == "split_k") {
    if (!saved.differences().empty()) SKIP("skipped: the files are for another machine: " << saved.differences()[0]);
  }

  void check(const Plan& plan, const char* replacement) const {
    INFO(plan << log.text());
    for (int launches = 0; launches < 20; launches += launch_rounds) REQUIRE(outcome_of(plan, run.trial));
    if (is_faulty) CHECK_THAT(log.text(), Catch::Matchers::ContainsSubstring(replacement));
  }

  Run run;
  SavedPlan saved;
  bool is_faulty;
  LogCapture log;
};

TEST_CASE("a plan of 0.1.0 is restored, with its faulty choices replaced", "[runtime][cache]") {
  const Released released(GENERATE(from_range(released_cases())));
  const CompileOptions options = {.constants = released.run.gpu.constants(), .cache = Cache::none()};
  const Plan plan = released.saved.restore(shared_context().handle(), options);
  released.check(plan, "is replaced: a known fault of cuBLASLt");
  CHECK(outcome_of(plan_from_json(to_json(plan)).restore(shared_context().handle(), options), released.run.trial));
}

TEST_CASE("a cache of 0.1.0 is read, with its faulty choices replaced", "[runtime][cache]") {
  const Released released(GENERATE(from_range(released_cases())));
  const ScratchFolder folder;
  std::filesystem::copy(released_file("cache"), folder.path());
  const Cache cache({folder.path()});
  CHECK_FALSE(cache.entries().empty());
  const Plan plan = compile(released.saved.graph(), shared_context().handle(),
                            {.constants = released.run.gpu.constants(), .cache = cache});
  released.check(plan, "the cached choice cublaslt");
}

}  // namespace
}  // namespace weft::test
