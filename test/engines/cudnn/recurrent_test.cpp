// What cuDNN's RNN API is told. Without a GPU it accepts descriptors, and answers nothing else.
#include "support/recurrent.hpp"

#include <catch2/catch_test_macros.hpp>

#include "engines/cudnn/offers.hpp"
#include "support/host_plan.hpp"

namespace weft::test {
namespace {

detail::Step packed_step(const Graph& graph) {
  const ReferenceEngine engine("host", declines_layers);
  for (const PlannedStep& planned : planned_steps(graph, {&engine})) {
    if (planned.step.ir.nodes.front().op.as<detail::PackedRecurrent>() != nullptr) return planned.step;
  }
  FAIL("the network is not packed");
  return {};
}

TEST_CASE("A packed network's recipe is one that cuDNN accepts, and revives", "[cudnn][recurrent]") {
  using namespace detail::cudnn;
  for (const DataType type : {f16, bf16, f32, f64}) {
    TestGraph g({type});
    Network{.layers = 2, .direction = RecurrentDirection::bidirectional, .batch_first = true}
        .add_to(g)
        .cell.set_output();
    const detail::Step step = packed_step(g);
    const RnnRecipe recipe = rnn_recipe(step);
    const std::size_t element = detail::element_bytes(type);
    CHECK(recipe.math == (detail::is_half(type) ? CUDNN_TENSOR_OP_MATH : CUDNN_FMA_MATH));
    CHECK(recipe.weight_bytes == element * 2 * 28 * ((5 + 7 + 2) + (14 + 7 + 2)));
    CHECK(recipe.inputs == std::array{0, 1, detail::none, detail::none});
    CHECK(recipe.outputs == std::array{detail::none, detail::none, 2});
    CHECK(recipe.scratch_bytes >= element * 3 * 3 * 14);  // for y

    const std::string stored = RnnKernel(recipe).recipe();
    CHECK(cudnn_on_h100().revive(stored, 3)->recipe() == stored);
    CHECK_THROWS_WITH(cudnn_on_h100().revive(stored, 2), Catch::Matchers::ContainsSubstring("damaged"));
    CHECK_THAT(verdict(cudnn_on_h100().offer(step)), declined("only a GPU can say"));
  }
}

}  // namespace
}  // namespace weft::test
