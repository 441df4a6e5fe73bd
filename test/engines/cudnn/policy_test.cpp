// What the caller's options do to cuDNN's offers, and how its kernels are stored.
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <set>
#include <string>

#include "engines/cudnn/offers.hpp"
#include "support/attention.hpp"
#include "support/host_plan.hpp"

namespace weft::test {
namespace {

using detail::cudnn::CudnnEngine;
using detail::cudnn::Policy;

/// The last step of the graph that `build` describes, with no fusion.
detail::Step last_step(const std::function<void(TestGraph&)>& build) {
  const ReferenceEngine unfused("unfused", [](const detail::Step& step) { return step.ir.node_count() == 1 ? 1 : 0; });
  return planned_steps(Case{"", build, {f16}}.graph(), {&unfused}).back().step;
}

detail::Step plain_convolution() {
  return last_step([](TestGraph& g) {
    const Tensor x = g.input({8, 64, 28, 28}, {.layout = channels_last});
    g.conv_fprop(x, g.input({64, 64, 3, 3}, {.layout = channels_last}), {.padding = {1, 1}, .post_padding = {0, 1}})
        .set_output();
  });
}

std::set<std::string> labels_under(const Policy& policy, const detail::Step& step = plain_convolution()) {
  const detail::Offer offer = CudnnEngine(h100_description(), policy, h100_faults()).offer(step);
  CHECK(offer.is_lasting);
  std::set<std::string> labels;
  for (const detail::Candidate& candidate : offer.candidates) CHECK(labels.insert(candidate.label).second);
  return labels;
}

TEST_CASE("cudnn: modes, notes and indices choose among its engines") {
  const std::set<std::string> usual = labels_under({});
  REQUIRE_FALSE(usual.empty());
  CHECK(labels_under({.options = {.heuristic_modes = {CUDNN_HEUR_MODE_A}}}) == usual);
  CHECK(labels_under({.options = {.heuristic_modes = {CUDNN_HEUR_MODE_FALLBACK}}}) != usual);
  CHECK(labels_under({.options = {.excluded_notes = {CUDNN_NUMERICAL_NOTE_TENSOR_CORE}}}) != usual);

  const std::string& first = *usual.begin();
  const std::int64_t index = std::stoll(first.substr(first.find("engine ") + 7));
  CHECK_FALSE(labels_under({.options = {.excluded_engines = {index}}}).contains(first));

  const detail::Step wide = last_step([](TestGraph& g) {
    const Tensor x = g.input({8, 64, 28, 28}, {f32});
    g.conv_wgrad(x, g.input({8, 64, 26, 26}, {f32})).set_data_type(f32).set_output();
  });
  Policy loose = {.options = {.allowed_notes = {CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC}}};
  CHECK(labels_under(loose, wide) != labels_under({}, wide));
  CHECK(loose.summary() != Policy{.options = {.excluded_notes = loose.options.allowed_notes}}.summary());
  loose.deterministic = true;
  CHECK(labels_under(loose, wide) == labels_under({}, wide));
}

TEST_CASE("cudnn: attention for a single query is not deterministic") {
  for (const std::int64_t queries : {1, 128}) {
    const detail::Step step = last_step([=](TestGraph& g) {
      const Tensor q = g.input({1, 32, queries, 64});
      const Tensor k = g.input({1, 8, 512, 64});
      g.sdpa(q, k, g.input({1, 8, 512, 64})).o.set_output();
    });
    CHECK_FALSE(labels_under({}, step).empty());
    CHECK(labels_under({.deterministic = true}, step).empty() == (queries == 1));
  }
}

TEST_CASE("cudnn: attention's backward pass has a deterministic engine") {
  const detail::Step step = last_step([](TestGraph& g) {
    const Tensor q = g.input({1, 2, 512, 64});
    const Tensor k = g.input({1, 2, 512, 64});
    add_attention_passes(g, {q, k, g.input({1, 2, 512, 64}), {}});
  });
  CHECK_FALSE(labels_under({.deterministic = true}, step).empty());
}

TEST_CASE("cudnn: a kernel is revived from its recipe, unless that is damaged") {
  const detail::Engine& engine = cudnn_on_h100();
  const std::string recipe = engine.offer(plain_convolution()).candidates.at(0).build()->recipe();
  CHECK(engine.revive(recipe, 3)->recipe() == recipe);
  CHECK_THROWS_AS(engine.revive(recipe, 2), Error);
  CHECK_THROWS_AS(engine.revive(recipe.substr(0, recipe.size() - 1), 3), Error);
  CHECK_THROWS_AS(engine.revive("", 3), Error);
}

}  // namespace
}  // namespace weft::test
