// The cache and saved plans, with real kernels.
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <string>

#include "gpu/block.hpp"
#include "support/scratch_folder.hpp"

namespace weft::test {
namespace {

using Catch::Matchers::ContainsSubstring;

/// It has a step for each engine, and constants that are computed ahead.
const Case every_engine = {"every_engine",
                           [](TestGraph& g) {
                             const Hint constant = {.is_constant = true};
                             const Tensor x = g.input({4, 32, 16, 16}, {.layout = channels_last});
                             const Tensor w = g.input({32, 32, 3, 3}, {}, constant);
                             const Tensor y = g.gelu(g.conv_fprop(x, g.mul(w, 0.1), {.padding = {1, 1}}));
                             const Tensor rows = g.reshape(g.transpose(y, {0, 2, 3, 1}), {-1, 32});
                             g.softmax(g.matmul(rows, g.input({32, 64}, {}, constant))).set_output().set_name("y");
                           },
                           {f16}};

struct Served : NeedsGpu {
  CompileOptions tuned(const Cache& cache) const {
    return {.effort = Effort::tuned, .constants = run.gpu.constants(), .cache = cache};
  }

  Context context;
  Run run{every_engine};
  ScratchFolder folder;
};

TEST_CASE_METHOD(Served, "a tuned plan comes back from the disk cache with no miss", "[runtime][cache]") {
  const Plan first = compile(every_engine.graph(), context.handle(), tuned(Cache({folder.path()})));
  const Cache reopened({folder.path()});
  CompileOptions options = tuned(reopened);
  options.progress = [](const Progress& progress) { CHECK(progress.total == 0); };
  const Plan second = compile(every_engine.graph(), context.handle(), options);
  CHECK(to_string(second) == to_string(first));
  CHECK((reopened.statistics().hits > 0 && reopened.statistics().misses == 0));
  CHECK(outcome_of(second, run.trial));
}

TEST_CASE("the same shapes with another scale, stride or type get another plan", "[runtime][cache]") {
  require_gpu();
  const Context context;
  const Cache cache({.disk_limit = 0});
  const auto variant = [](double scale, const TensorOptions& options) {
    const auto build = [=](TestGraph& g) {
      const Tensor q = g.input({1, 2, 32, 16}, options);
      g.sdpa(q, q, q, {.attn_scale = scale}).o.set_output();
    };
    return Case{"variant", build};
  };
  for (const Case& subject : {variant(1, {f16}), variant(-2, {f16}), variant(1, {bf16}),
                              variant(1, {.data_type = f16, .stride = {2048, 1024, 32, 1}})}) {
    const std::size_t misses = cache.statistics().misses;
    CHECK(outcome_of(compile(subject.graph(), context.handle(), {.cache = cache}), Trial(subject)));
    CHECK(cache.statistics().misses > misses);
  }
}

TEST_CASE_METHOD(Served, "a saved plan is restored whole, or says what differs", "[runtime][cache]") {
  const Plan plan = compile(every_engine.graph(), context.handle(), tuned(Cache::none()));
  save_plan(plan, folder / "plan.json");
  const SavedPlan saved = load_plan(folder / "plan.json");
  CHECK(saved.differences().empty());
  const Plan restored = saved.restore(context.handle(), {.constants = run.gpu.constants()});
  CHECK(to_string(restored) == to_string(plan));
  CHECK(restored.to_dot() == plan.to_dot());
  CHECK(outcome_of(restored, run.trial));
  CHECK_THAT(refusal([&] { saved.restore(context.handle()); }), ContainsSubstring("\"x1\": the saved plan needs it"));
  CHECK_THAT(refusal([&] { saved.restore(context.handle(), {.deterministic = true}); }, ErrorCode::mismatch),
             ContainsSubstring("deterministic"));

  std::string json = to_json(plan);
  const std::string key = R"("cuDNN": ")";
  json.replace(json.find(key) + key.size(), 1, "8");
  const SavedPlan foreign = plan_from_json(json);
  REQUIRE(foreign.differences().size() == 1);
  CHECK_THAT(refusal([&] { foreign.restore(context.handle(), tuned(Cache::none())); }, ErrorCode::mismatch),
             ContainsSubstring("cuDNN: 9.") && ContainsSubstring(" here, 8."));
  CHECK(outcome_of(compile(foreign.graph(), context.handle(), {.constants = run.gpu.constants()}), run.trial));
}

}  // namespace
}  // namespace weft::test
