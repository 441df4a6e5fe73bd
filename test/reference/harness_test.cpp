// A comparer that lets bad data pass would make every other test worthless.
#include "support/harness.hpp"

#include <algorithm>
#include <bit>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <cstdint>
#include <limits>
#include <set>
#include <stdexcept>
#include <string>
#include <vector>

#include "support/cases.hpp"
#include "support/exact.hpp"
#include "support/random_graph.hpp"
#include "weft/core/element.hpp"
#include "weft/reference.hpp"

namespace weft::test {
namespace {

using Catch::Matchers::ContainsSubstring;
using detail::load;
using detail::store;

/// y = x + x on [5, 7], with a gap after each row of y.
Case doubling(DataType type) {
  return {"doubling", [type](TestGraph& g) {
            const Tensor x = g.tensor("x", {5, 7}, {.data_type = type});
            g.add(x, x).set_output().set_name("y").set_stride({8, 1});
          }};
}

Case product(DataType type) {
  return {"product",
          [](TestGraph& g) {
            g.matmul(g.tensor("a", {24, 512}), g.tensor("b", {512, 24})).set_output().set_name("y");
          },
          {type}};
}

/// The verdict on the reference's answer, after `spoil` has worked on it.
std::string spoiled(const Case& subject, const std::function<void(const Memory&)>& spoil) {
  const Runner runner = [&](const Graph& graph, const Memory& memory) {
    run_reference(graph, memory);
    spoil(memory);
  };
  return check(subject, runner).failure;
}

void shift(const Buffer& buffer, std::int64_t offset, double by) {
  const DataType type = buffer.tensor().data_type();
  store(type, buffer.data(), offset, load<double>(type, buffer.data(), offset) + by);
}

TEST_CASE("the harness accepts the reference's own answer", "[harness]") {
  for (const DataType type : {f16, bf16, f32, f64, i32, i64, boolean}) {
    CHECK(check(doubling(type), run_reference));
  }
}

TEST_CASE("one wrong element fails, and is named", "[harness]") {
  const std::pair<DataType, double> errors[] = {{f16, 0.01},  {bf16, 0.05}, {f32, 1e-5},
                                                {f64, 1e-10}, {i32, 1},     {i64, 1}};
  for (const auto& error : errors) {
    CHECK_THAT(spoiled(doubling(error.first), [&](const Memory& memory) { shift(memory["y"], 19, error.second); }),
               ContainsSubstring("tensor \"y\": 1 of 35 elements are wrong; [2,3] is ") &&
                   ContainsSubstring("seed 0") && ContainsSubstring("= add(x, x)"));
  }
}

TEST_CASE("NaN, infinity and unwritten elements fail", "[harness]") {
  for (const double bad : {std::nan(""), std::numeric_limits<double>::infinity()}) {
    CHECK_THAT(spoiled(doubling(f16), [&](const Memory& memory) { shift(memory["y"], 0, bad); }),
               ContainsSubstring("1 of 35"));
  }
  const Runner idle = [](const Graph&, const Memory&) {};
  for (const DataType type : {f16, bf16, f32, f64, i32, i64}) {
    CHECK_THAT(check(doubling(type), idle).failure,
               ContainsSubstring("35 of 35") && ContainsSubstring("never written"));
  }
  const Case of_nothing = {"NaN", [](TestGraph& g) { g.reduce(ReductionMode::mean, g.input({0})).set_output(); }};
  CHECK(check(of_nothing, run_reference).passed());
  CHECK_THAT(check(of_nothing, idle).failure, ContainsSubstring("never written"));
}

TEST_CASE("a bool must be the byte 0 or 1", "[harness]") {
  const Case truth = {"truth", [](TestGraph& g) { g.cast(g.input({4}), boolean).set_output().set_name("y"); }};
  CHECK_THAT(spoiled(truth, [](const Memory& memory) { memory["y"].image()[guard_bytes] = std::byte{2}; }),
             ContainsSubstring("is 2, and should be 1"));
}

TEST_CASE("a write outside the results fails", "[harness]") {
  const auto written_at = [](const char* name, std::int64_t offset) {
    return spoiled(doubling(f32), [=](const Memory& memory) { store(f32, memory[name].data(), offset, 3.0); });
  };
  CHECK_THAT(written_at("y", -1), ContainsSubstring("a guard was written, at byte -4"));
  CHECK_THAT(written_at("y", 39), ContainsSubstring("a guard was written, at byte 156"));
  CHECK_THAT(written_at("y", 7), ContainsSubstring("a stride gap was written"));
  CHECK_THAT(written_at("x", 3), ContainsSubstring("the input was written"));
}

TEST_CASE("an in-place target is compared, and not held to its old value", "[harness]") {
  const Case update = {"update", [](TestGraph& g) { g.accumulate(g.accumulate(g.input({9}), g.input({9})), 1); }};
  CHECK(check(update, run_reference).passed());
  CHECK_THAT(check(update, [](const Graph&, const Memory&) {}).failure, ContainsSubstring("9 of 9"));
}

TEST_CASE("an exception is a failure", "[harness]") {
  CHECK_THAT(spoiled(doubling(f32), [](const Memory&) { throw std::runtime_error("no kernel"); }),
             ContainsSubstring("it threw: no kernel"));
  CHECK_THAT(check({"idle", [](TestGraph&) {}}, run_reference).failure, ContainsSubstring("no output"));
}

TEST_CASE("f32 accumulation passes, and TF32 operands fail", "[harness]") {
  const auto with_operand_bits = [](int kept) {
    const auto narrowed = [kept](const Buffer& buffer, int offset) {
      const std::uint32_t unit = 1U << (23 - kept);
      return std::bit_cast<float>((detail::read_as<std::uint32_t>(buffer.data(), offset) + unit / 2) & -unit);
    };
    return spoiled(product(f32), [&](const Memory& memory) {
      for (int at = 0; at < 24 * 24; ++at) {
        float sum = 0;
        for (int k = 0; k < 512; ++k) {
          sum += narrowed(memory["a"], at / 24 * 512 + k) * narrowed(memory["b"], k * 24 + at % 24);
        }
        store(f32, memory["y"].data(), at, sum);
      }
    });
  };
  CHECK(with_operand_bits(23).empty());
  CHECK_FALSE(with_operand_bits(10).empty());
}

TEST_CASE("a virtual float may be rounded or not, but a cast has to round", "[harness]") {
  // y = (x + 16) - 16 loses digits of x if the sum is rounded to f16.
  const auto cancelling = [](bool is_rounded) {
    return Case{"cancelling", [=](TestGraph& g) {
                  const Tensor sum = g.add(g.input({64}, {f16}), 16);
                  g.sub(is_rounded ? sum.set_data_type(f16) : sum, 16).set_output().set_name("y");
                }};
  };
  const auto narrowing = [](DataType through) {
    return Case{"narrowing",
                [=](TestGraph& g) { g.cast(g.cast(g.input({64}), through), f32).set_output().set_name("y"); }};
  };
  const auto instead = [](const Case& other) -> Runner {
    return [other](const Graph&, const Memory& memory) {
      reference::execute(other.graph(), {{"x0", memory["x0"].data()}, {"y", memory["y"].data()}});
    };
  };
  CHECK(check(cancelling(false), instead(cancelling(true))).passed());
  CHECK_FALSE(check(narrowing(f16), instead(narrowing(f32))).passed());
}

TEST_CASE("buffers have the declared alignment and no more, and follow their hints", "[harness]") {
  TestGraph g;
  for (const int alignment : {2, 4, 16, 256, 1024}) g.input({33}, {.data_type = f16, .alignment = alignment}, positive);
  const Tensor given = g.input({3}, {i32}, {.values = {7, -2}});
  const Memory memory(g, 1);
  for (const Buffer& buffer : memory.buffers()) {
    CHECK(1 << std::countr_zero(reinterpret_cast<std::uintptr_t>(buffer.data())) == buffer.tensor().alignment());
  }
  for (int at = 0; at < 33; ++at) CHECK(std::abs(load<double>(f16, memory["x0"].data(), at) - 1.25) <= 0.75);
  CHECK(load<int>(i32, memory[given.name()].data(), 1) == -2);
  CHECK(load<int>(i32, memory[given.name()].data(), 2) == 7);
}

TEST_CASE("each round has other inputs, the same constants, and its own answer", "[harness]") {
  const auto build = [](TestGraph& g) {
    const Tensor x = g.input({64});
    g.add(x, g.input({64}, {}, {.is_constant = true})).set_output().set_name("y");
  };
  const Trial trial({"sum", build, {f16}});
  const auto stays = [&](const char* name) {
    return std::ranges::equal(trial.fresh_memory(1)[name].image(), trial.fresh_memory(2)[name].image());
  };
  CHECK_FALSE(stays("x0"));
  CHECK(stays("x1"));
  CHECK(trial.check(run_reference, 1));
  const Runner stale = [&](const Graph&, const Memory& memory) {
    std::ranges::copy(trial.expected()["y"].image(), memory["y"].image().begin());
  };
  CHECK(trial.check(stale, 0));
  CHECK_FALSE(trial.check(stale, 1));
}

TEST_CASE("an exact case fails by one in any element", "[harness]") {
  for (const DataType type : {f16, bf16, f32}) {
    const Case deep = {.name = "deep", .build = ExactMatmul{8, 8, 65521, true}, .options = {type}, .is_exact = true};
    CHECK(check(deep, run_reference));
    CHECK_THAT(spoiled(deep, [](const Memory& memory) { shift(memory.buffers().back(), 5, 1); }),
               ContainsSubstring("1 of 64"));
  }
}

TEST_CASE("a case that needs more than the ceiling is held to it, or drawn again", "[harness]") {
  constexpr auto cancelling = [](std::uint64_t seed) {
    const double offset = seed == 0 ? 100 : 1;
    const auto build = [=](TestGraph& g) { g.sub(g.add(g.input({64}), offset), offset).set_output().set_name("y"); };
    return Case{"cancelling", build, {bf16}};
  };
  Case subject = cancelling(0);
  const auto share = [](const Trial& trial) {
    return share_of_ceiling(tolerances(trial.graph().ir(), trial.fresh_memory()));
  };
  CHECK(share(Trial(subject)) > 1);
  CHECK_THAT(spoiled(subject, [](const Memory& memory) { shift(memory["y"], 0, 0.25); }), ContainsSubstring("1 of 64"));
  subject.redraw = cancelling;
  CHECK(share(Trial(subject)) <= 1);
}

void check_ceilings(Size smallest, Size largest) {
  for (const Case& each : all_cases(largest)) {
    if (each.size < smallest || each.is_exact) continue;
    INFO(each.name);
    const TestGraph graph = each.graph();
    CHECK(share_of_ceiling(tolerances(graph.ir(), Memory(graph, each.seed))) <= 1);
  }
}

TEST_CASE("the small and large cases keep within the ceiling on tolerances", "[harness]") {
  check_ceilings(Size::small, Size::large);
}

TEST_CASE("the huge cases keep within the ceiling on tolerances", "[.huge]") { check_ceilings(Size::huge, Size::huge); }

TEST_CASE("the cases of the corpus are valid, and have distinct names", "[harness]") {
  std::set<std::string> names;
  for (const Case& each : all_cases(Size::huge)) {
    INFO(each.name);
    CHECK(names.insert(each.name).second);
    CHECK_NOTHROW(each.graph().validate());
  }
}

TEST_CASE("random graphs are valid, have 2 to 30 nodes, and reach every op of the corpus", "[harness]") {
  std::set<std::string_view> unreached;
  for (const Case& subject : all_cases(Size::small)) {
    const TestGraph graph = subject.graph();
    for (const detail::Node& node : graph.ir().nodes) unreached.insert(node.op.name());
  }
  for (std::uint64_t seed = 0; seed < 1000; ++seed) {
    INFO("seed " << seed);
    const TestGraph graph = random_case(seed).graph();
    CHECK_NOTHROW(graph.validate());
    CHECK((graph.ir().node_count() >= 2 && graph.ir().node_count() <= 30));
    for (const detail::Node& node : graph.ir().nodes) unreached.erase(node.op.name());
  }
  CAPTURE(unreached);
  CHECK(unreached.empty());
}

std::vector<double> elements_of(const Buffer& buffer) {
  std::vector<double> elements;
  for (const std::int64_t offset : element_offsets(buffer.tensor().dims(), buffer.tensor().strides())) {
    elements.push_back(load<double>(buffer.tensor().data_type(), buffer.data(), offset));
  }
  return elements;
}

/// The relative error of one rounding to the narrowest type in the graph. For FP8 it is that of the tensor cores' sums.
double coarsest_rounding(const detail::Ir& ir) {
  double epsilon = 0x1p-24;
  for (const detail::Value& value : ir.values) {
    if (value.type == f16 || detail::is_fp8(value.type)) epsilon = std::max(epsilon, 0x1p-11);
    if (value.type == bf16) epsilon = 0x1p-8;
  }
  return epsilon;
}

TEST_CASE("random graphs are well conditioned", "[harness]") {
  constexpr int graphs = 200;
  int with_wide_tolerance = 0;
  int flat_results = 0;
  int results = 0;
  for (std::uint64_t seed = 0; seed < graphs; ++seed) {
    INFO("seed " << seed);
    const Trial trial(random_case(seed));
    const double limit = 100 * coarsest_rounding(trial.graph().ir()) + 3e-4;
    with_wide_tolerance += trial.judge(trial.expected()).tolerance > limit ? 1 : 0;
    for (const Buffer& buffer : trial.expected().buffers()) {
      const std::vector<double> elements = elements_of(buffer);
      CHECK(std::all_of(elements.begin(), elements.end(), [](double each) { return std::abs(each) < 1e4; }));
      if (buffer.use() == Buffer::Use::input || elements.size() < 8) continue;
      ++results;
      flat_results += std::count(elements.begin(), elements.end(), elements.front()) == std::ssize(elements) ? 1 : 0;
    }
  }
  CHECK(with_wide_tolerance <= graphs / 50);
  CHECK(flat_results <= results / 50);
}

}  // namespace
}  // namespace weft::test
