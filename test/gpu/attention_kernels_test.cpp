// Persistent and light attention, where blocks really race for items and copies really are asynchronous.
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <optional>
#include <string>
#include <vector>

#include "engines/jit/cache_cases.hpp"
#include "gpu/replay.hpp"
#include "support/attention.hpp"
#include "weft/core/parallel.hpp"

namespace weft::test {
namespace {

/// The small cases, and ones with more items than blocks, at the head sizes of real models.
std::vector<Case> gpu_cache_cases() {
  std::vector<Case> cases;
  for (const CacheCase& each : cache_cases()) cases.push_back(each.subject);
  const auto add = [&](const std::string& name, const CacheBatch& batch) {
    cases.push_back({name, [batch](TestGraph& g) { batch.build(g); }, {bf16}, Size::huge});
  };
  CacheBatch many = {{{150, 300}, {4, 700}, {0, 9}}, 16, 4, 128, 128};
  for (std::int64_t index = 0; index < 45; ++index) many.requests.push_back({1 + index % 2, index * index / 4});
  add("many requests", many);
  many.cache_type = f8_e4m3;
  add("many requests on E4M3", many);
  cases.push_back({"many even decodes", [](TestGraph& g) { add_even_decodes(g, 65, 4, 128); }, {bf16}, Size::huge});
  cases.push_back({"own offsets", [](TestGraph& g) { add_own_offsets(g, 128); }, {bf16}, Size::huge});
  add("heads of 256", {{{80, 200}, {1, 1500}}, 4, 2, 256, 256});
  CacheBatch latent = {{{1, 190}}, 128, 1, 576, 512, 64, {}, true};
  for (std::int64_t index = 0; index < 80; ++index) latent.requests.push_back({1, index % 8 == 0 ? 130 : index % 5});
  add("many latent requests", latent);
  return cases;
}

template <class Wanted>
void check_cache_cases(const Wanted& is_wanted) {
  require_gpu();
  if (detail::current_gpu().architecture != 90) SKIP("not all of these fit the shared memory of other GPUs");
  std::vector<Case> cases = gpu_cache_cases();
  std::erase_if(cases, [&](const Case& each) { return !is_wanted(each.name); });
  REQUIRE_FALSE(cases.empty());
  std::vector<std::optional<Plan>> plans(cases.size());
  std::vector<std::optional<Trial>> trials(cases.size());
  detail::parallel_for(std::ssize(cases), [&](std::int64_t index) {
    const Context context;
    plans[index] = compile(trials[index].emplace(cases[index]).graph(), context.handle());
  });
  for (std::size_t index = 0; index < cases.size(); ++index) {
    CHECK_THAT(to_string(*plans[index]), Catch::Matchers::ContainsSubstring("persistent attention"));
    CHECK(outcome_of(*plans[index], *trials[index]));
  }
}

bool is_on_8_bits(const std::string& name) { return name.find("E4M3") != name.npos || name.find("E5M2") != name.npos; }
bool has_wide_values(const std::string& name) { return name.find("latent") != name.npos || name.starts_with("wide"); }

TEST_CASE("persistent attention matches the reference on the GPU", "[persistent][halves]") {
  check_cache_cases([](const std::string& name) { return !is_on_8_bits(name) && !has_wide_values(name); });
}

TEST_CASE("persistent attention reads 8-bit caches on the GPU", "[persistent][fp8]") {
  check_cache_cases([](const std::string& name) { return is_on_8_bits(name) && !has_wide_values(name); });
}

TEST_CASE("latent attention matches the reference on the GPU", "[persistent][latent]") {
  check_cache_cases(has_wide_values);
}

TEST_CASE("light attention matches the reference on the GPU", "[light]") {
  require_gpu();
  if (detail::current_gpu().architecture < 80) SKIP("the kernel needs sm_80");
  const auto problem = [](DataType type, const AttentionProblem& given) {
    return Case{"light attention",
                [=](TestGraph& g) { add_attention_passes(g, attention_inputs(g, given), false); },
                {type},
                Size::huge};
  };
  for (const Case& each : {problem(f16, {With::bias, 128, 8, 8, 20, 49, 32, 32}),
                           problem(f32, {With::causal | With::bottom_right | With::lengths, 2, 4, 2, 150, 500, 64, 64}),
                           problem(f32, {With::alibi | With::pages, 1, 2, 2, 70, 200, 128, 128})}) {
    const Trial trial(each);
    const Plan plan = compile(trial.graph(), shared_context().handle());
    CHECK_THAT(to_string(plan), Catch::Matchers::ContainsSubstring("light attention"));
    CHECK(outcome_of(plan, trial));
  }
}

TEST_CASE("vector attention matches the reference on the GPU", "[vector]") {
  require_gpu();
  for (const AttentionProblem& given :
       {AttentionProblem{With::key_lengths, 1, 32, 8, 1, 512, 64, 64},
        {With::lengths | With::mask | With::sinks, 5, 4, 2, 1, 1000, 128, 96},
        {With::bias | With::alibi | With::bottom_right | With::left_bound, 3, 2, 1, 1, 77, 256, 256},
        {With::key_lengths | With::soft_cap, 4, 3, 3, 1, 4000, 8, 24}}) {
    const Trial trial(Case{"vector attention",
                           [=](TestGraph& g) { add_attention_passes(g, attention_inputs(g, given), false); },
                           {bf16},
                           Size::huge});
    const Plan plan = compile(trial.graph(), shared_context().handle(), {.allowed_engines = {"generated"}});
    CHECK_THAT(to_string(plan), Catch::Matchers::ContainsSubstring("vector attention"));
    CHECK(outcome_of(plan, trial));
  }
}

TEST_CASE("a general plan serves batches over a cache, and with one range is one CUDA graph", "[persistent][general]") {
  require_gpu();
  const RangedCase ranged = ranged_cache_case();
  const Plan general = general_plan(ranged);
  for (const Sizes& sizes : ranged.sizes) CHECK(outcome_of(general.at(sizes), Trial(ranged.at(sizes))));

  const CacheBatch batch = mixed_batch();
  const auto build = [&](TestGraph& g) {
    batch.build(g, g.range("tokens", 1, batch.tokens()), std::ssize(batch.requests), batch.pages());
  };
  const RangedCase by_tokens = {{"ranged tokens over a cache", build, {bf16}}, {{{"tokens", batch.tokens()}}}};
  const Plan plan = general_plan(by_tokens);
  const Trial trial(by_tokens.at(by_tokens.sizes[0]));
  const Memory memory = trial.fresh_memory();
  const Mirror mirror(memory);
  const GuardedBlock workspace = make_workspace(plan.workspace_size());
  BoundPlan bound = plan.bind(shared_context().handle(), mirror.pack(), workspace.data());
  bound.set_sizes(shared_context().stream(), by_tokens.sizes[0]);  // it throws unless one graph serves all sizes
  CHECK(Launcher{mirror, workspace, shared_context().stream(), [&] { bound.launch(); }}.check(trial));
}

}  // namespace
}  // namespace weft::test
