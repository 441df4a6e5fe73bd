// The saved form of a plan, with kernels that need no GPU.
#include "weft/json/plan.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cstdint>
#include <functional>
#include <string>

#include "support/counting_engine.hpp"
#include "support/host_weights.hpp"
#include "weft/core/file.hpp"
#include "weft/planner/explain.hpp"

namespace weft::test {
namespace {

using Catch::Matchers::ContainsSubstring;
using detail::Json;

/// Of a graph with a range, a folded scale, a workspace and a view, ready at two sizes.
detail::StoredPlan stored_layers() {
  Graph g({f16});
  const Tensor x = g.tensor("x", {g.range("rows", 1, 64), 16});
  const Tensor y = g.mul(g.matmul(x, g.tensor("w", {16, 16}), {.name = "layer"}), g.tensor("gain", {16}));
  g.matmul(g.transpose(g.softmax(y), {1, 0}), x).set_output().set_name("y");

  const CountingEngine engine({{"first", 512}, {"second"}});
  const std::uint16_t unread[1] = {};
  const detail::GraphState& state = *detail::Access::state(g);
  detail::StoredPlan plan{{detail::Access::state(g), {"w", "gain"}, {{"GPU", "none"}, {"cuDNN", "9.19.0"}}}, {}};
  for (const Sizes& sizes : {Sizes{{"rows", 8}}, Sizes{{"rows", 64}}}) {
    Graph fixed;
    *detail::Access::state(fixed) = specialized(state, sizes);
    plan.programs.emplace(
        sizes, detail::StoredProgram::of(planned_program(fixed, {&engine}, {{"w", unread}, {"gain", unread}})));
  }
  return plan;
}

std::string plan_fault(const std::string& json) {
  try {
    detail::read_plan(json);
  } catch (const Error& error) {
    CHECK(error.code() == ErrorCode::format);
    return error.what();
  }
  return "it was read";
}

/// Calls `visit` on every value in a document, with the path to it.
void each_value(const Json& json, const Json::json_pointer& path,
                const std::function<void(const Json::json_pointer&)>& visit) {
  if (!path.empty()) visit(path);
  if (json.is_primitive()) return;
  for (const auto& item : json.items()) {
    if (json.is_object() || item.key() == "0") each_value(item.value(), path / item.key(), visit);
  }
}

TEST_CASE("a plan is saved and read whole", "[json]") {
  const detail::StoredPlan plan = stored_layers();
  const std::string json = detail::write_plan(plan);
  const detail::StoredPlan read = detail::read_plan(json);
  CHECK(detail::write_plan(read) == json);
  CHECK(read.origin.constants == plan.origin.constants);
  for (const auto& [sizes, stored] : plan.programs) {
    const detail::Program& program = read.programs.at(sizes).program;
    REQUIRE_FALSE((program.setup.empty() || program.scaled.empty() || program.memory.workspace == 0));
    CHECK(detail::describe_plan(program.steps, program.memory) ==
          detail::describe_plan(stored.program.steps, stored.program.memory));
    CHECK(program.steps[0].candidates.at(1).step == stored.program.steps[0].candidates.at(1).step);
    CHECK((read.programs.at(sizes).is_verified && program.setup[0].has_barrier() && !program.calls[0].has_barrier()));
    CHECK(read.programs.at(sizes).recipes == stored.recipes);
  }
  CHECK(detail::write_plan(detail::read_plan("\xEF\xBB\xBF" + Json::parse(json).dump(1) + "\r\n")) == json);
}

TEST_CASE("a plan of the format's first version is read", "[json]") {
  const detail::StoredPlan plan = detail::read_plan(detail::read_file(WEFT_TEST_DATA "/plan_v1.json", max_file_bytes));
  const auto& [program, recipes, is_verified, has_addresses] = plan.programs.at({{"rows", 8}});
  CHECK_FALSE(is_verified);
  CHECK(detail::choices_of(program).at(0).variant == "first");
  REQUIRE(program.calls.size() == 3);
  CHECK(recipes.at(program.calls[0].step) == "first");
  CHECK(program.calls[0].operands[0].space == detail::Space::caller);
  CHECK(plan.origin.platform.at("cuDNN") == "9.19.0");
}

TEST_CASE("a plan of the format's second version is read", "[json]") {
  const detail::StoredPlan plan = detail::read_plan(detail::read_file(WEFT_TEST_DATA "/plan_v2.json", max_file_bytes));
  const auto& [program, recipes, is_verified, has_addresses] = plan.programs.at({{"rows", 8}});
  CHECK((!is_verified && has_addresses && !plan.general));
  CHECK(detail::choices_of(program).size() == program.calls.size());  // it does not name the variants of its setup
  CHECK(detail::choices_of(program).at(0).variant == "first");
  CHECK(recipes.at(program.calls.at(0).step) == "first");
  CHECK((program.setup.at(0).has_barrier() && program.calls[0].operands[1].space == detail::Space::constants));
}

TEST_CASE("a general program and one on weights are saved as their choices", "[json]") {
  detail::StoredPlan plan = stored_layers();
  Graph g;
  *detail::Access::state(g) = *plan.origin.graph;
  const auto store = std::make_shared<detail::WeightStore>(std::make_shared<HostWeightDevice>(true), true);
  for (const char* name : {"w", "gain"}) store->add(source_for(g.find(name), &g), nullptr);
  const CountingEngine engine({{"first", 512}, {"second"}});
  const detail::Program general = planned_program(g, {&engine}, {{"w", &g}, {"gain", &g}});
  plan.general = detail::StoredProgram::of(general);
  plan.cache = {{"key \xff", std::string("\0code", 5)}};
  Graph fixed({f32});
  fixed.matmul(fixed.tensor("x", {8, 16}), fixed.relu(fixed.tensor("w", {16, 16}, {f16}))).set_output();
  plan.programs.at({{"rows", 8}}) = detail::StoredProgram::of(SharedPlan(fixed, store, {&engine}).program());

  const std::string json = detail::write_plan(plan);
  const detail::StoredPlan read = detail::read_plan(json);
  CHECK((detail::write_plan(read) == json && read.cache == plan.cache));
  REQUIRE(read.general);
  CHECK((!read.general->has_addresses && read.general->recipes.empty()));
  CHECK(detail::describe_plan(read.general->program.steps, read.general->program.memory) ==
        detail::describe_plan(general.steps, general.memory));
  const detail::StoredProgram& shared = read.programs.at({{"rows", 8}});
  REQUIRE((!shared.has_addresses && !shared.program.setup.empty()));
  for (const CandidateInfo& choice : detail::choices_of(shared.program))
    CHECK(shared.recipes.at(choice.step) == choice.variant);

  Json edited = Json::parse(json);
  edited["general"]["cache"][0]["value"] = "AAAA";
  CHECK_THAT(plan_fault(edited.dump()), ContainsSubstring("has changed since it was saved"));
}

TEST_CASE("a plan with a key missing, a number made text or its end cut off is a format error", "[json]") {
  const std::string json = detail::write_plan(stored_layers());
  const Json intact = Json::parse(json);
  int damaged = 0;
  each_value(intact, Json::json_pointer(), [&](const Json::json_pointer& path) {
    CAPTURE(path.to_string());
    if (path.to_string().starts_with("/made_for/")) return;  // that is a difference
    if (intact[path.parent_pointer()].is_object()) {
      Json lacking = intact;
      lacking[path.parent_pointer()].erase(path.back());
      CHECK(plan_fault(lacking.dump()).starts_with("$"));
      ++damaged;
    }
    if (intact[path].is_number()) {
      Json quoted = intact;
      quoted[path] = intact[path].dump();
      CHECK_THAT(plan_fault(quoted.dump()), !ContainsSubstring("digest") && ContainsSubstring("$."));
    }
  });
  CHECK(damaged > 60);
  for (std::size_t size = 0; size < json.size() - 1; size += 397)
    CHECK(plan_fault(json.substr(0, size)).starts_with("$"));
}

TEST_CASE("a plan that would reach outside its memory is refused", "[json]") {
  const Json intact = Json::parse(detail::write_plan(stored_layers()));
  const auto fault = [&](const std::string& path, const Json& value) {
    Json edited = intact;
    edited[Json::json_pointer(path)] = value;
    return plan_fault(edited.dump());
  };
  CHECK_THAT(fault("/programs/0/calls/0/operands/0/at", 256), ContainsSubstring("past the end of 256 bytes"));
  CHECK_THAT(fault("/programs/0/calls/0/operands/0/tensor", "w"), ContainsSubstring("a pack need not give it"));
  CHECK_THAT(fault("/programs/0/calls/0/scratch/in", "setup"), ContainsSubstring("no such memory"));
  CHECK_THAT(fault("/programs/0/calls/0/kernel", "other"), ContainsSubstring("no such kernel"));
  CHECK_THAT(fault("/programs/0/scaled/0/elements", 1 << 20), ContainsSubstring("past the end"));
  CHECK_THAT(fault("/programs/0/sizes/rows", 65), ContainsSubstring("rows"));
  CHECK_THAT(fault("/constants/0", "x"), ContainsSubstring("of fixed size"));
  CHECK_THAT(fault("/programs/0/calls/0/operands/0/at", 16), ContainsSubstring("has changed since it was saved"));
  CHECK_THAT(fault("/version", 4), ContainsSubstring("later release"));
}

TEST_CASE("another machine's differences are named", "[json]") {
  const detail::Platform saved = {{"GPU", "H100"}, {"cuDNN", "9.19.0"}};
  CHECK(detail::differences_between(saved, saved).empty());
  CHECK(detail::differences_between({{"GPU", "H100"}, {"cuDNN", "9.14.0"}}, saved) ==
        std::vector<std::string>{"cuDNN: 9.14.0 here, 9.19.0 in the saved plan"});
}

TEST_CASE("base64 carries any bytes", "[json]") {
  CHECK(detail::to_base64("weft") == "d2VmdA==");
  std::string bytes;
  for (int byte = 255; byte >= 0; --byte) {
    CHECK(detail::from_base64(detail::to_base64(bytes)) == bytes);
    bytes += static_cast<char>(byte);
  }
  CHECK_FALSE(detail::from_base64("d2V mdA=="));
}

}  // namespace
}  // namespace weft::test
