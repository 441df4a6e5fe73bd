// The exact check, with the reference in a library's place.
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cstring>
#include <functional>
#include <memory>
#include <vector>

#include "support/cases.hpp"
#include "support/host_plan.hpp"
#include "weft/cache.hpp"
#include "weft/cache/store.hpp"
#include "weft/planner/planner.hpp"

namespace weft::test {
namespace {

using detail::ExactCheck;

/// Runs checks in host memory.
struct HostVerifier final : detail::Verifier {
  std::vector<char> sample(const ExactCheck& exact, const detail::Kernel& kernel) override {
    ++checks;
    const detail::Step& step = exact.step();
    std::vector<std::vector<char>> buffers;
    std::vector<void*> addresses;
    for (const detail::ValueId id : step.operands) {
      std::vector<char>& bytes = buffers.emplace_back(span_bytes(step.ir[id]), '\xff');
      const std::vector<char> pattern = step.ir[id].is_input() ? exact.pattern(id) : bytes;
      for (std::size_t i = 0; i < bytes.size(); ++i) bytes[i] = pattern[i % pattern.size()];
      const detail::ValueId target = step.ir[id].overwrites;
      addresses.push_back(target != detail::none ? addresses[step.operand_index(target)] : bytes.data());
    }
    kernel.launch({nullptr, nullptr, addresses, nullptr});
    const std::int64_t size = detail::element_bytes(step.ir[step.operands.back()].type);
    std::vector<char> found;
    for (const ExactCheck::Run& run : exact.runs()) {
      const char* first = static_cast<const char*>(addresses.back()) + run.offset * size;
      found.insert(found.end(), first, first + run.length * size);
    }
    return found;
  }

  int checks = 0;
};

/// Offers first a matmul that leaves out the last term of each sum, as a faulty split of k does.
class LossyEngine final : public detail::Engine {
 public:
  std::string_view name() const override { return "lossy"; }

  detail::Offer offer(const detail::Step& step) const override {
    if (!ExactCheck::covers(step)) return detail::decline("it is no matmul");
    detail::Step shorter = step;
    for (const int port : {0, 1}) {
      detail::Value& factor = shorter.ir[step.ir.nodes.front().inputs[port]];
      factor.strides = strides_of(factor);
      --factor.dims[factor.rank() - 1 - port];
    }
    const double expected = detail::roofline_microseconds(step);
    return {{{"short", expected, reference_.offer(shorter).candidates.at(0).build},
             {"whole", expected, reference_.offer(step).candidates.at(0).build}},
            {}};
  }

 private:
  ReferenceEngine reference_;
};

StepInfo checked_step(const Graph& graph, HostVerifier& verifier, detail::StepCache* cache = nullptr,
                      detail::Search* search = nullptr) {
  const LossyEngine engine;
  const detail::GraphState& state = *detail::Access::state(graph);
  const detail::Interface interface(state);
  return detail::Planner(state.ir(), interface, {}, {.engines = {&engine}, .cache = cache, .verifier = &verifier})
      .plan(search)
      .steps.at(0);
}

TEST_CASE("the exact check rejects a kernel that loses one term", "[planner]") {
  for (const DataType type : {f16, bf16, f32}) {
    for (const auto& [k, mode] : {std::pair(7681, PointwiseMode::identity),
                                  {65521, PointwiseMode::relu},
                                  {769, PointwiseMode::sigmoid},
                                  {3073, PointwiseMode::gelu}}) {
      TestGraph g({type});
      const Tensor product = g.matmul(g.transpose(g.input({k, 16}), {1, 0}), g.input({k, 16}));
      g.pointwise(mode, g.add(product, g.input({16}))).set_output();
      HostVerifier verifier;
      const StepInfo step = checked_step(g, verifier);
      CAPTURE(to_string(type), k);
      CHECK(step.variant == "whole");
      CHECK_THAT(step.candidates.at(0).failure, Catch::Matchers::ContainsSubstring("it fails the exact check"));
    }
  }
}

TEST_CASE("a kernel that failed the exact check is not tried again", "[planner][cache]") {
  TestGraph g({f16});
  g.matmul(g.input({16, 64}), g.input({64, 16})).set_output();
  const Cache cache({.disk_limit = 0});
  detail::ScopedCache scoped(detail::Store::of(cache), "here");
  HostVerifier verifier;
  checked_step(g, verifier, &scoped);
  CHECK(verifier.checks == 2);
  CHECK(checked_step(g, verifier, &scoped).variant == "whole");
  CHECK(verifier.checks == 3);  // the reference's kernels have no recipe, so the sound one is built and checked anew
}

TEST_CASE("a kernel that a wrong one has outvoted is taken after all", "[planner]") {
  struct Tie final : detail::Timer {
    std::vector<detail::Timing> race(const detail::Step&, const std::vector<const detail::Kernel*>&) override {
      return {{1}, {0, std::string(detail::Tactic::outvoted)}};
    }
    bool gains_side_by_side(const std::vector<detail::StepKernel>&) override { return false; }
  };
  TestGraph g({f16});
  g.matmul(g.input({16, 64}), g.input({64, 16})).set_output();
  HostVerifier verifier;
  Tie timer;
  detail::Tuner tuner(timer, std::chrono::minutes(1), {});
  CHECK(checked_step(g, verifier, nullptr, &tuner).variant == "whole");
}

TEST_CASE("the exact check passes the reference on every matmul and convolution of the corpus", "[planner]") {
  // No library takes these: the check computes an epilogue in floats, for one result.
  const ReferenceEngine engine("library", [](const detail::Step& step) {
    const auto is_unusual = [](const detail::Node& node) {
      return mode_of(node) == PointwiseMode::gen_index || !detail::is_float(node.compute) ||
             node.op.as<detail::Pointwise>() == nullptr;
    };
    return ExactCheck::covers(step) && std::any_of(step.ir.nodes.begin() + 1, step.ir.nodes.end(), is_unusual) ? 0 : 1;
  });
  HostVerifier verifier;
  for (const Case& subject : all_cases(Size::small)) {
    for (const PlannedStep& planned : planned_steps(subject.graph(), {&engine})) {
      const detail::Step& step = planned.step;
      const auto is_empty = [&](detail::ValueId id) { return step.ir[id].elements() == 0; };
      if (!ExactCheck::covers(step) || std::any_of(step.operands.begin(), step.operands.end(), is_empty)) continue;
      const ExactCheck exact(step);
      CAPTURE(subject.name);
      CHECK(exact.judge(verifier.sample(exact, *engine.offer(step).candidates.at(0).build()).data()).empty());
    }
  }
  CHECK(verifier.checks > 100);
}

}  // namespace
}  // namespace weft::test
