// Random stacks of layers, which the planner joins as it can, in random shapes of the kernel.
#include <catch2/catch_test_macros.hpp>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "engines/jit/chain_cases.hpp"
#include "engines/jit/host_engine.hpp"
#include "support/harness.hpp"
#include "support/host_plan.hpp"

namespace weft::test {
namespace {

/// Takes only chains, in the shape that `seed` picks among all that suit.
class AnyChainShape final : public detail::Engine {
 public:
  AnyChainShape(const HostEngine& host, std::uint64_t seed)
      : target_(host.target(
            {.architecture = 90, .multiprocessors = seed % 2 == 0 ? 2 : 8, .shared_memory_per_block = 227 << 10})),
        seed_(seed) {}

  std::string_view name() const override { return "any shape"; }
  bool takes_chains() const override { return true; }

  detail::Offer offer(const detail::Step& step) const override {
    namespace jit = detail::jit;
    if (!detail::is_chain(step)) return detail::decline("it is no chain");
    const jit::Dataflow flow(detail::expanded(step));
    const auto form = jit::ChainReader(flow).read();
    const auto choices = form ? jit::chain_choices(*form, 0, target_.gpu) : std::vector<jit::ChainChoice>{};
    if (choices.empty()) return detail::decline("no shape suits it");
    return OneChainShape(target_, choices[Random(seed_).below(std::ssize(choices))].shape.unfitted()).offer(step);
  }

 private:
  detail::jit::Target target_;
  std::uint64_t seed_;
};

void add_random_layers(TestGraph& g, std::uint64_t seed) {
  Random random(seed);
  const bool convolves = random.chance(0.5);
  const int axis = convolves ? 1 : 2;
  const auto rows_of = [&](std::int64_t columns) {
    return convolves ? g.input({2, columns, 5, 9}, nhwc) : g.input({3, 27, columns});
  };
  const auto columns_of = [&](const Tensor& x) { return g.input(detail::dims_on({axis}, {x.dim(axis)}, x.rank())); };
  const auto layer = [&](const Tensor& x, std::int64_t columns) {
    if (convolves) return chains::conv(g, x, columns, x.dim(1) % 64 == 0 ? random.pick({1, 1, 3}) : 1);
    return random.chance(0.5) ? chains::dense(g, x, columns) : g.matmul(x, weights(g, {x.dim(axis), columns}));
  };
  const auto width = [&] { return random.pick({8, 24, 64, 64, 72, 128, 264}); };

  std::vector<Tensor> values = {rows_of(width())};
  for (int count = 0; count < 7; ++count) {
    const Tensor x = values.back();
    const Tensor earlier = values[random.below(std::ssize(values))];
    const int kind = count % 3 == 1 ? 0 : random.below(8);
    if (kind == 0) values.push_back(layer(x, width()));
    if (kind == 1) values.push_back(g.tanh(x));
    if (kind == 2) values.push_back(g.mul(x, columns_of(x)));
    if (kind == 3) values.push_back(g.add(x, earlier.dims() == x.dims() ? earlier : rows_of(x.dim(axis))));
    if (kind == 4) values.push_back(g.add(x, layer(random.chance(0.5) ? earlier : rows_of(width()), x.dim(axis))));
    if (kind == 5) values.push_back(g.sub(layer(rows_of(width()), x.dim(axis)), x));
    if (kind == 6) values.push_back(g.layernorm(x, columns_of(x), {}, {.axes = {axis}}).y);
    if (kind == 7) values.push_back(g.rmsnorm(x, {}, {.axes = {axis}}).y);
    if (count == 6 || random.chance(0.15)) values.back().set_output();
  }
}

TEST_CASE("random chains match the reference", "[chain][random]") {
  constexpr std::uint64_t count = 3;
  const HostEngine host(h100());
  const ReferenceEngine library("library", [](const detail::Step&) { return 7; });
  const auto subject = [](std::uint64_t seed) {
    return Case{detail::text("random layers ", seed), [=](TestGraph& g) { add_random_layers(g, seed); }, {f16}};
  };
  for (std::uint64_t seed = 0; seed < count; ++seed) {  // so that they compile together
    const AnyChainShape engine(host, seed);
    planned_program(subject(seed).graph(), {&engine, &library});
  }
  CHECK(host.sources().size() >= count);
  for (std::uint64_t seed = 0; seed < count; ++seed) {
    const AnyChainShape engine(host, seed);
    CHECK(check(subject(seed), [&](const Graph& graph, const Memory& memory) {
      const Fence fence(memory);
      run_planned(graph, memory.pack(), {&engine, &library});
    }));
  }
}

}  // namespace
}  // namespace weft::test
