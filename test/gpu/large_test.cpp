// Tensors of more than 2^31 elements. The reference checks the end of each, where a 32-bit offset has overflowed.
#include <catch2/catch_test_macros.hpp>
#include <cstddef>
#include <functional>

#include "gpu/device.hpp"
#include "support/corpus.hpp"
#include "support/harness.hpp"
#include "weft/plan.hpp"

namespace weft::test {
namespace {

using Build = std::function<void(TestGraph&, const Dims&)>;

/// The end of `build`'s graph on the dims `whole` must be what its graph on `tail` gives: each tensor of the small
/// graph is the last bytes of its counterpart.
void check_tail(const Build& build, const Dims& whole, const Dims& tail) {
  require_gpu();
  constexpr std::size_t needed = std::size_t{20} << 30;
  std::size_t available = 0;
  std::size_t total = 0;
  REQUIRE(cudaMemGetInfo(&available, &total) == cudaSuccess);
  if (available < needed) SKIP("skipped: it needs 20 GiB of GPU memory");

  TestGraph large({bf16});
  build(large, whole);
  std::vector<Tensor> tensors = large.inputs();
  tensors.push_back(large.outputs().front());
  const Context context;
  const Plan plan = compile(large, context.handle());
  INFO(to_string(plan));

  const Case small = {"tail", [&](TestGraph& g) { build(g, tail); }, {bf16}};
  const Outcome outcome = check(small, [&](const Graph&, const Memory& memory) {
    std::vector<GuardedBlock> blocks;
    VariantPack pack;
    std::byte* end = nullptr;
    std::size_t bytes = 0;
    for (const Tensor& tensor : tensors) {
      const Buffer& buffer = memory.buffers()[blocks.size()];
      pack.set(tensor, blocks.emplace_back(tensor.size_in_bytes(), tensor.alignment()).data());
      bytes = buffer.tensor().size_in_bytes();
      end = blocks.back().data() + tensor.size_in_bytes();
      detail::check(cudaMemcpy(end - bytes, buffer.data(), bytes, cudaMemcpyDefault), "upload a tail");
    }
    const GuardedBlock workspace = make_workspace(plan.workspace_size());
    plan.execute(context.handle(), pack, workspace.data());
    workspace.check_guards();
    blocks.back().check_guards();
    detail::check(cudaMemcpy(memory.buffers().back().data(), end - bytes, bytes, cudaMemcpyDefault), "download a tail");
  });
  CHECK(outcome);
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
