// Generated kernels whose sizes come with each launch.
#include "support/ranged.hpp"

#include <catch2/catch_test_macros.hpp>
#include <cstdlib>
#include <string>
#include <vector>

#include "engines/jit/host_engine.hpp"
#include "support/cases.hpp"
#include "weft/engines/jit/compiler/compiler.hpp"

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
