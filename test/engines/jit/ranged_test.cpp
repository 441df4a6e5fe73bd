// Generated kernels whose sizes come with each launch.
#include "support/ranged.hpp"

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <cstdlib>
#include <memory>
#include <string>
#include <vector>

#include "engines/jit/host_engine.hpp"
#include "support/cases.hpp"
#include "support/host_plan.hpp"
#include "weft/engines/jit/compiler/compiler.hpp"
#include "weft/engines/jit/offer.hpp"
#include "weft/json/report.hpp"

namespace weft::test {
namespace {

/// Plans them all first, so that their kernels compile together. It drops those that have no general plan.
void build_general(std::vector<RangedCase>& cases, const HostEngine& engine) {
  std::erase_if(cases, [&](const RangedCase& each) {
    const TestGraph graph = each.subject.graph();
    const Memory memory(each.at(each.sizes.front()).graph(), 0);
    try {
      planned_program(graph, {&engine}, constants_by_name(memory));
      return false;
    } catch (const Error&) {
      return true;
    }
  });
}

TEST_CASE("one set of generated kernels serves each size", "[ranged]") {
  const HostEngine engine(h100());
  std::vector<RangedCase> cases = ranged_cases();
  build_general(cases, engine);
  CHECK(cases.size() == ranged_cases().size());
  for (const RangedCase& each : cases) {
    for (const Sizes& sizes : each.sizes) {
      CHECK(check_general(each, sizes, {&engine}));
      if (each.is_live) CHECK(check_general(each, sizes, {&engine}, true));
    }
  }
}

/// Its kernels only say their names.
class NamingEngine final : public detail::Engine {
 public:
  std::string_view name() const override { return "generated"; }
  detail::Offer offer(const detail::Step& step) const override {
    const auto load = [this](const detail::jit::Program& program) {
      return std::make_unique<Naming>(program.stages.front().name, launched);
    };
    return detail::jit::offer_for(step, {h100(), false, load});
  }

  mutable std::string launched;

 private:
  struct Naming final : detail::Kernel {
    Naming(std::string own, std::string& last) : name(std::move(own)), launched(last) {}
    void launch(const detail::Launch& /*launch*/) const override { launched = name; }

    std::string name;
    std::string& launched;
  };
};

TEST_CASE("one row and two take the matvec, whatever the graph's other sizes are", "[ranged]") {
  Graph g({bf16});
  const Dim count = g.range("rows", 1, 512);
  const Tensor x = g.tensor("x", {count, 1024});
  Tensor y = g.linear(x, g.tensor("w", {1024, 1024}));
  SECTION("alone") {}
  SECTION("paired") { y = g.mul(y, g.linear(x, g.tensor("up", {1024, 1024}))); }
  SECTION("with a rotary embedding") {
    const Tensor table = g.tensor("table", {1, 32});
    y = g.rotary_embedding(g.reshape(y, {count, 16, 1, 64}), table, table);
  }
  y.set_output();
  g.relu(g.tensor("other", {g.range("others", 1, 64)})).set_output();
  const NamingEngine engine;
  const detail::Program program = planned_program(g, {&engine});
  const detail::Call& product = *std::ranges::find_if(
      program.calls, [](const detail::Call& call) { return call.variant.starts_with("tensor cores"); });
  for (const std::int64_t rows : {1, 2, 3, 512}) {
    Dims values;
    for (const detail::Symbol& symbol : product.ranged_step->symbols().list())
      values.push_back(symbol.name == "rows" ? rows : 37);
    product.kernel->launch({nullptr, nullptr, {}, nullptr, {values}});
    CHECK(engine.launched == (rows <= 2 ? "weft_matvec" : "weft_gemm"));
  }
}

TEST_CASE("a step says whether it is a last resort", "[ranged]") {
  for (const DataType type : {f32, f16}) {
    Graph g({type});
    const Tensor x = g.tensor("x", {g.range("batch", 1, 64), 64, 28, 28}, {.layout = channels_last});
    g.conv_fprop(x, g.tensor("w", {64, 64, 3, 3}, {.layout = channels_last})).set_output();
    const NamingEngine engine;
    const detail::Program program = planned_program(g, {&engine});
    CHECK(std::ranges::any_of(program.steps, &StepInfo::is_last_resort) == (type == f32));
    const detail::Json saved = detail::step_to_json(program.steps.back());
    CHECK(detail::step_from_json(detail::JsonReader(saved), 0, "").is_last_resort == (type == f32));
  }
}

TEST_CASE("generated kernels match the reference on the corpus with ranges", "[ranged_corpus]") {
  const HostEngine engine(h100());
  const std::vector<Case> all = all_cases(Size::small);
  std::vector<RangedCase> cases;
  for (std::size_t index = 0; index < all.size(); index += std::getenv("WEFT_TEST_ALL") != nullptr ? 3 : 23) {
    if (const auto ranged = with_a_range(all[index], static_cast<int>(index))) cases.push_back(*ranged);
  }
  const std::size_t drawn = cases.size();
  build_general(cases, engine);
  CHECK(cases.size() > drawn * 2 / 3);
  for (const RangedCase& each : cases) {
    for (const Sizes& sizes : each.sizes) CHECK(check_general(each, sizes, {&engine}));
  }
}

TEST_CASE("NVRTC compiles the kernels of a ranged decoder", "[ranged][nvrtc]") {
  const HostEngine engine(h100());
  std::vector<RangedCase> cases = {ranged_cases().front()};
  build_general(cases, engine);
  std::string last_kind;
  for (const std::string& source : engine.sources()) {
    const std::size_t start = source.find("KERNEL(");
    const std::string kind = source.substr(start, source.find(',', start) - start);
    if (kind != std::exchange(last_kind, kind)) CHECK(detail::jit::compile_code(source, 90).starts_with("\177ELF"));
  }
}

}  // namespace
}  // namespace weft::test
