// Tensors that span more than 2^31 elements. The reference checks their ends, where a 32-bit offset has overflowed.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cstddef>
#include <functional>

#include "gpu/replay.hpp"
#include "support/corpus.hpp"

namespace weft::test {
namespace {

using Build = std::function<void(TestGraph&, const Dims&)>;

void require_large_gpu() {
  require_gpu();
  constexpr std::int64_t needed = std::int64_t{20} << 30;
  if (free_device_bytes() < needed) SKIP("skipped: it needs 20 GiB of GPU memory");
}

/// The end of `build`'s graph on the dims `whole` must be what its graph on `tail` gives: each tensor of the small
/// graph is the last bytes of its counterpart.
void check_tail(const Build& build, const Dims& whole, const Dims& tail) {
  require_large_gpu();
  TestGraph large({bf16});
  build(large, whole);
  std::vector<Tensor> tensors = large.inputs();
  tensors.push_back(large.outputs().front());
  const Context& context = shared_context();
  const Plan plan = compile(large, context.handle());
  INFO(to_string(plan));

  std::vector<GuardedBlock> blocks;
  VariantPack pack;
  for (const Tensor& tensor : tensors)
    pack.set(tensor, blocks.emplace_back(tensor.size_in_bytes(), tensor.alignment()).data());
  const GuardedBlock workspace = make_workspace(plan.workspace_size());
  const BoundPlan bound = plan.bind(context.handle(), pack, workspace.data());

  const Trial trial({"tail", [&](TestGraph& g) { build(g, tail); }, {bf16}});
  const Memory memory = trial.fresh_memory();
  const Mirror tails(memory);
  const auto launch = [&] {
    const auto copy_tail = [&](std::size_t index, bool is_result) {
      const Tensor& small = memory.buffers()[index].tensor();
      void* end = blocks[index].data() + tensors[index].size_in_bytes() - small.size_in_bytes();
      void* apart = tails[small.name()];
      copy_async(is_result ? apart : end, is_result ? end : apart, small.size_in_bytes(), context.stream());
    };
    for (std::size_t index = 0; index < blocks.size(); ++index) copy_tail(index, false);
    bound.launch();
    copy_tail(blocks.size() - 1, true);
  };
  CHECK(Launcher{tails, workspace, context.stream(), launch}.check(trial));
  CHECK_NOTHROW(blocks.back().check_guards());
}

TEST_CASE("a linear layer on rows that lie more than 2^31 bytes apart", "[large]") {
  require_large_gpu();
  const std::int64_t rows = GENERATE(3, 9);
  constexpr std::int64_t features = 256;
  constexpr std::int64_t pitch = (1 << 30) + features;
  const auto layer = [=](std::int64_t stride) {
    const auto build = [=](TestGraph& g) {
      const Tensor x = g.tensor("x", {rows, features}, {.stride = {stride, 1}});
      g.linear(x, g.tensor("w", {2048, features})).set_output().set_name("y");
    };
    return Case{"far_rows", build, {f16}};
  };
  const Context& context = shared_context();
  const Plan plan = compile(layer(pitch).graph(), context.handle());
  INFO(plan);
  const GuardedBlock spread(2 * ((rows - 1) * pitch + features), detail::default_alignment);
  const GuardedBlock workspace = make_workspace(plan.workspace_size());
  const auto enqueue = [&](const Mirror& dense) {
    for (std::int64_t row = 0; row < rows; ++row) {
      const std::byte* source = static_cast<const std::byte*>(dense["x"]) + 2 * row * features;
      copy_async(spread.data() + 2 * row * pitch, source, 2 * features, context.stream());
    }
    plan.execute(context.handle(), dense.pack().set("x", spread.data()), workspace.data());
  };
  CHECK(outcome_of(enqueue, workspace, Trial(layer(features))));
}

TEST_CASE("a convolution of more than 2^31 elements", "[large]") {
  const Build convolution = [](TestGraph& g, const Dims& dims) {
    const Tensor x = g.input(dims, nhwc);
    g.conv_fprop(x, weights(g, {32, 128, 3, 3}, nhwc), {.stride = {2}}).set_output();
  };
  check_tail(convolution, {64, 128, 513, 513}, {1, 128, 9, 513});
}

TEST_CASE("a pointwise op and a norm of more than 2^31 elements", "[large]") {
  const Dims whole = {(1 << 21) + 8, 1024};
  const Dims tail = {16, 1024};
  check_tail([](TestGraph& g, const Dims& dims) { g.silu(g.input(dims)).set_output(); }, whole, tail);
  check_tail([](TestGraph& g, const Dims& dims) { g.rmsnorm(g.input(dims), {}).y.set_output(); }, whole, tail);
}

}  // namespace
}  // namespace weft::test
