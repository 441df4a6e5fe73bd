// Which steps must wait for the end of all earlier work.
#include <catch2/catch_test_macros.hpp>
#include <functional>
#include <memory>
#include <string>

#include "support/case.hpp"
#include "support/host_plan.hpp"
#include "support/memory.hpp"

namespace weft::test {
namespace {

/// Contractions go to kernels like a library's, and all else to kernels like Weft's own.
class MixedEngine final : public detail::Engine {
 public:
  std::string_view name() const override { return "mixed"; }

  detail::Offer offer(const detail::Step& step) const override {
    const bool is_own = step.ir.nodes.front().op.role() != detail::Role::contraction;
    return {{{"kernel", detail::roofline_microseconds(step), [is_own] { return std::make_unique<Idle>(is_own); }}}, {}};
  }

 private:
  struct Idle final : detail::Kernel {
    explicit Idle(bool is_own) : waits(is_own) {}
    bool waits_before_access() const override { return waits; }
    void launch(const detail::Launch&) const override {}
    bool waits;
  };
};

/// A letter for each step: `B` behind a barrier, and else `-`.
std::string barriers_of(const std::function<Tensor(TestGraph&, const Tensor&)>& describe) {
  TestGraph g({f16});
  describe(g, g.input({64, 64})).set_output();
  const MixedEngine engine;
  const Memory memory(g, 0);
  std::string letters;
  for (const detail::Call& call : planned_program(g, {&engine}, memory.constants()).calls) {
    letters += call.has_barrier() ? 'B' : '-';
  }
  return letters;
}

Tensor layer_on(TestGraph& g, const Tensor& x) { return g.matmul(x, g.input({64, 64})); }

TEST_CASE("factors and constants need no barrier", "[planner]") {
  CHECK(barriers_of([](TestGraph& g, const Tensor& x) {
          return g.add(layer_on(g, layer_on(g, x)), g.input({64}, {}, {.is_constant = true}));
        }) == "--");
}

TEST_CASE("an epilogue's operand from a kernel that may still run needs a barrier", "[planner]") {
  CHECK(barriers_of([](TestGraph& g, const Tensor& x) {
          const Tensor gate = g.sigmoid(layer_on(g, x));
          return g.mul(gate, layer_on(g, x));
        }) == "-B");
  CHECK(barriers_of([](TestGraph& g, const Tensor& x) {
          const Tensor y = g.softmax(x);
          return g.add(layer_on(g, y), y);  // it is a factor too
        }) == "-B");
  CHECK(barriers_of([](TestGraph& g, const Tensor& x) {
          const Tensor y = layer_on(g, x);
          return g.add(layer_on(g, layer_on(g, y)), y);  // a library's kernel between them proves nothing
        }) == "--B");
}

TEST_CASE("the caller's kernel may still be writing any tensor of the pack", "[planner]") {
  const auto biased = [](TestGraph& g, const Tensor& x) { return g.add(layer_on(g, x), g.input({64})); };
  CHECK(barriers_of(biased) == "B");
  CHECK(barriers_of([&](TestGraph& g, const Tensor& x) { return biased(g, biased(g, x)); }) == "B-");
  CHECK(barriers_of([&](TestGraph& g, const Tensor& x) { return biased(g, g.softmax(x)); }) == "--");
}

TEST_CASE("one of Weft's own kernels shows that all before it have ended", "[planner]") {
  CHECK(barriers_of([](TestGraph& g, const Tensor& x) {
          const Tensor y = layer_on(g, x);
          return g.add(layer_on(g, g.softmax(y)), y);
        }) == "---");
}

}  // namespace
}  // namespace weft::test
