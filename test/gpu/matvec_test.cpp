// The matvec with a norm, two weights and a rotary embedding, at sizes that fill the GPU.
#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "gpu/replay.hpp"
#include "support/decoder_layer.hpp"

namespace weft::test {
namespace {

TEST_CASE("a decoder's fused matvecs match the reference", "[matvec]") {
  require_gpu();
  const DecoderLayer layer = GENERATE(DecoderLayer{1, 2048, 32, 8, 64, 2048}, DecoderLayer{2, 1536, 12, 2, 128, 1024});
  const Trial trial(Case{"decoder_layer", layer, {bf16}});
  const Plan plan = compile(trial.graph(), shared_context().handle());
  INFO(plan);
  const auto is_normed = [](const StepInfo& step) { return step.summary.starts_with("normed_matmul"); };
  CHECK(std::ranges::count_if(plan.steps(), is_normed) == 2);
  CHECK(outcome_of(plan, trial));
}

}  // namespace
}  // namespace weft::test
