// Saved graphs: that they come back as they were, and that damaged or hostile ones get an error.
#include <catch2/catch_test_macros.hpp>
#include <climits>
#include <cmath>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "core/check_error.hpp"
#include "support/cases.hpp"
#include "support/random_graph.hpp"
#include "weft/core/file.hpp"
#include "weft/graph/specialize.hpp"
#include "weft/json.hpp"
#include "weft/json/graph.hpp"
#include "weft/reference.hpp"

#define CHECK_BAD_GRAPH_TEXT(words, json) \
  ::weft::test::check_error(              \
      ErrorCode::format, words, [&] { graph_from_json(json); }, __LINE__)

namespace weft {
namespace {

const std::string version_1_file = WEFT_TEST_DATA "/graph_v1.json";

/// What printing leaves out, too. Values are listed by id.
std::string everything_in(const detail::GraphState& state) {
  const detail::Ir& ir = state.ir();
  std::string out = detail::text(detail::describe(state.ranges()), to_string(ir), ir.allows_tf32, '\n');
  for (const detail::Value& value : ir.values) {
    out += detail::text(value.name, ' ', value.type, value.dims, value.strides, value.order, value.alignment, ' ',
                        value.rounds, ' ', value.is_output, ' ', value.follows, '\n');
  }
  for (const detail::Node& node : ir.nodes) out += detail::text(node.name, ' ', node.compute, node.inputs, '\n');
  return out;
}

Graph check_round_trip(const detail::GraphState& state) {
  const std::string json = detail::print_document(detail::graph_to_document(state));
  Graph loaded = graph_from_json(json);
  CHECK(everything_in(*detail::Access::state(loaded)) == everything_in(state));
  CHECK(to_json(loaded) == json);
  return loaded;
}

/// The graph of the version 1 file.
Graph version_1_graph() {
  Graph g({.io_data_type = f16, .allow_tf32 = true});
  const Dim batch = g.range("batch", 1, 8);
  const Dim side = g.range("side", 4, 16);
  const Tensor x = g.tensor("x", {batch, 4, side, side + 1}, {.layout = channels_last});
  const Tensor w = g.tensor("w", {8, 4, 3, 3}, {.data_type = f32, .alignment = 4});
  const Tensor y = g.conv_fprop(x, w, {.padding = {1}, .stride = {2}, .name = "conv"});
  g.conv_dgrad(y, w, {.padding = {1}, .stride = {2}}).set_dim(x.shape()).set_name("dx").set_output();
  const Tensor rows = g.transpose(g.flatten(g.relu(g.bias(y, g.tensor("b", {8})), {.alpha = 0.1}), 2), {0, 2, 1});
  const Tensor q = g.rmsnorm(g.concat({rows, rows}, 1), {}, {.compute_data_type = f64}).y;
  const Tensor o = g.sdpa(q, q, q, {.causal = true, .soft_cap = 30, .name = "attention"}).o;
  const Tensor last = g.max(g.slice(o, 1, -1, o.shape()[1]), -test::infinity).set_data_type(bf16);
  last.set_name("last").set_output().set_stride({1, 1, batch});
  g.accumulate(g.tensor("calls", {}, {i64}), INT64_MAX - 1);
  return g;
}

std::string replaced_in(std::string json, const std::string& from, const std::string& to) {
  const std::size_t at = json.find(from);
  REQUIRE(at != std::string::npos);
  return json.replace(at, from.size(), to);
}

/// Calls `visit` on each value under `json`, with its path.
void walk_json(detail::Json& json, const std::string& path,
               const std::function<void(detail::Json&, const std::string&)>& visit) {
  visit(json, path);
  if (json.is_primitive()) return;
  std::size_t index = 0;
  for (auto item = json.begin(); item != json.end(); ++item, ++index) {
    walk_json(*item, json.is_object() ? path + '.' + item.key() : detail::text(path, '[', index, ']'), visit);
  }
}

TEST_CASE("every case of the corpus, and random graphs, come back from JSON", "[json]") {
  std::vector<test::Case> cases = test::all_cases(test::Size::huge);
  for (std::uint64_t seed = 0; seed < 200; ++seed) cases.push_back(test::random_case(seed));
  for (const test::Case& each : cases) {
    CAPTURE(each.name);
    check_round_trip(*detail::Access::state(each.graph()));
  }
}

TEST_CASE("a ranged graph comes back, and so does each of its fixed forms", "[json]") {
  Graph g = version_1_graph();
  const Tensor shift = g.tensor("shift", {1, 4, 3, 3}, {.data_type = f32});
  g.add(shift, g.resize(g.find("x"), {3, 3})).set_output();
  const Graph loaded = check_round_trip(*detail::Access::state(g));
  for (const Sizes& sizes : {Sizes{{"batch", 1}, {"side", 4}}, Sizes{{"batch", 3}, {"side", 9}}}) {
    const detail::GraphState fixed = detail::specialized(*detail::Access::state(g), sizes);
    CHECK(everything_in(detail::specialized(*detail::Access::state(loaded), sizes)) == everything_in(fixed));
    check_round_trip(fixed);
  }

  Graph mixed;  // at batch 1 alone, the sum would be inferred as f32
  mixed.add(mixed.tensor("x", {mixed.range("batch", 1, 4), 2}, {f16}), mixed.tensor("shift", {1, 2}));
  check_round_trip(detail::specialized(*detail::Access::state(mixed), {{"batch", 1}}));
}

TEST_CASE("a file of version 1 gives the graph that it was saved from", "[json]") {
  const Graph loaded = load_graph(version_1_file);
  CHECK(everything_in(*detail::Access::state(loaded)) == everything_in(*detail::Access::state(version_1_graph())));
}

TEST_CASE("the files of version 1 with every op still open, and mean the same", "[json]") {
  for (const char* path : {WEFT_TEST_DATA "/graph_v1_ops.json", WEFT_TEST_DATA "/graph_v1_sparse.json"}) {
    CAPTURE(path);
    const std::string json = detail::read_file(path, max_file_bytes);
    const Graph loaded = graph_from_json(json);
    CHECK_NOTHROW(loaded.validate());
    CHECK(detail::parse_document(to_json(loaded))["nodes"] == detail::parse_document(json)["nodes"]);
  }
}

TEST_CASE("a saved graph runs by its tensors' names, with its numbers exact", "[json]") {
  Graph g;
  g.add(g.tensor("n", {}, {i64}), INT64_MAX - 2).set_name("größe \"1\"\n").set_output();
  const Tensor x = g.tensor("x", {}, {f64});
  for (const double number : {0.1, -0.0, 5e-324, 1e308, test::infinity, std::nan(""), -std::nan("")}) g.mul(x, number);
  CHECK_THROWS_AS(g.add(1, 2), Error);  // its numbers must not stay behind
  g.relu(x);
  check_round_trip(*detail::Access::state(g));

  const std::string path = std::filesystem::temp_directory_path() / detail::text("weft_graph_", getpid(), ".json");
  save_graph(g, path);
  const Graph loaded = load_graph(path);
  std::filesystem::remove(path);
  const std::int64_t n = 1;
  std::int64_t sum = 0;
  reference::execute(loaded, {{"n", &n}, {loaded.find("größe \"1\"\n"), &sum}});
  CHECK(sum == INT64_MAX - 1);
  CHECK_FALSE(loaded.find("nobody"));

  test::check_error(
      ErrorCode::io, path, [&] { load_graph(path); }, __LINE__);
  test::check_error(
      ErrorCode::io, "cannot write", [&] { save_graph(g, path + "/graph.json"); }, __LINE__);
  x.set_name("\xff");
  test::check_error(
      ErrorCode::format, "not UTF-8", [&] { to_json(g); }, __LINE__);
}

TEST_CASE("a byte order mark, CRLF and the order of keys change nothing", "[json]") {
  const std::string json = to_json(version_1_graph());
  std::string windows = "\xEF\xBB\xBF";
  for (const char letter : json) windows += letter == '\n' ? std::string("\r\n") : std::string(1, letter);
  const std::string sorted = detail::parse_document(json).dump();
  REQUIRE(sorted.ends_with(R"("version":1})"));
  CHECK(to_json(graph_from_json(windows)) == json);
  CHECK(to_json(graph_from_json(sorted)) == json);
}

TEST_CASE("each number made text, each unknown key and each cut is a format error with its place", "[json]") {
  const std::string json = to_json(version_1_graph());
  detail::Json document = detail::parse_document(json);
  const auto check_refused = [&](const std::string& path) {
    test::check_error(
        ErrorCode::format, path, [&] { detail::graph_from_document(detail::JsonReader(document)); }, __LINE__);
  };
  walk_json(document, "$", [&](detail::Json& value, const std::string& path) {
    const detail::Json before = value;
    if (value.is_number() || value.is_boolean()) {
      value = value.dump();
      check_refused(path + ": ");
      value = before;
    } else if (value.is_object()) {
      value["surprise"] = true;
      check_refused(path + R"(: the key "surprise" is unknown)");
      value.erase("surprise");
    }
  });
  for (std::size_t length = 0; length + 1 < json.size(); length += 37)
    CHECK_BAD_GRAPH_TEXT("$: ", json.substr(0, length));
}

TEST_CASE("a damaged graph says what is wrong, and where", "[json]") {
  const std::string json = detail::read_file(version_1_file, max_file_bytes);
  const auto with = [&](const std::string& from, const std::string& to) { return replaced_in(json, from, to); };
  CHECK_BAD_GRAPH_TEXT("$.version: version 2 needs a later release",
                       with(R"("version": 1)", R"("version": 2, "new": 0)"));
  CHECK_BAD_GRAPH_TEXT(R"($.format: it must be "weft.graph")", with("weft.graph", "weft.plan"));
  CHECK_BAD_GRAPH_TEXT(R"($: the key "version" is missing)", with(R"("version": 1,)", ""));
  CHECK_BAD_GRAPH_TEXT(R"($.nodes[2].attributes: the key "padding" is missing)", with(R"("padding": [1], )", ""));
  CHECK_BAD_GRAPH_TEXT(R"($.nodes[2]: conv_fprop "conv": weight is missing)", with(R"(, "weight": "w")", ""));
  CHECK_BAD_GRAPH_TEXT("the same key twice", with(R"("version": 1)", R"("version": 1, "version": 1)"));
  CHECK_BAD_GRAPH_TEXT(R"($.nodes[2].op: there is no op "broadcast")", with("conv_fprop", "broadcast"));
  CHECK_BAD_GRAPH_TEXT(R"("f17" is none of f16, bf16)", with(R"("f16")", R"("f17")"));
  CHECK_BAD_GRAPH_TEXT("operands.weight: it must be a string, not 1", with(R"("weight": "w")", R"("weight": 1)"));
  CHECK_BAD_GRAPH_TEXT(R"(no earlier tensor is named "last")", with(R"("weight": "w")", R"("weight": "last")"));
  CHECK_BAD_GRAPH_TEXT(R"("q_starts" is unknown)", with(R"("attn_scale")", R"("q_starts": "w", "attn_scale")"));
  CHECK_BAD_GRAPH_TEXT(R"("library_dropout" is unknown)",
                       with(R"("soft_cap")", R"("library_dropout": true, "soft_cap")"));
  CHECK_BAD_GRAPH_TEXT("it must be from", with("9223372036854775806", "9223372036854775808"));
  CHECK_BAD_GRAPH_TEXT("it must be an integer, not 8.5", with(R"("max": 8)", R"("max": 8.5)"));
  CHECK_BAD_GRAPH_TEXT("must name every axis once", with(R"("channels_last")", "[0, 0, 1, 2]"));
  CHECK_BAD_GRAPH_TEXT("only a forced rounding", with(R"("conv::Y", "type": "f16")", R"("conv::Y", "type": "i8")"));
  CHECK_BAD_GRAPH_TEXT("not JSON in UTF-8", json + std::string(1, '\0') + "more");
  CHECK_BAD_GRAPH_TEXT("$: it must be an object, not an array", "[]");
}

TEST_CASE("what passes a limit is refused", "[json][limits]") {
  CHECK_BAD_GRAPH_TEXT("nested more than 64 levels", std::string(1'000'000, '['));
  CHECK_BAD_GRAPH_TEXT("is over 134217728 bytes", std::string(max_file_bytes + 1, ' '));
  const std::string json = to_json(version_1_graph());
  CHECK_BAD_GRAPH_TEXT("9 entries, and the limit is 8",
                       replaced_in(json, "[8, 4, 3, 3]", "[8, 4, 3, 3, 1, 1, 1, 1, 1]"));
  CHECK_BAD_GRAPH_TEXT("2^48", replaced_in(json, "[8, 4, 3, 3]", "[4294967296, 4294967296, 3, 3]"));

  Graph g;
  Dim longest = g.range("n", 1, 2);
  for (int terms = 1; terms < max_dim_terms; ++terms) longest = longest + 1;
  g.reshape(g.tensor("x", {longest}), {longest, 1});
  check_round_trip(*detail::Access::state(g));

  Graph full;
  for (int index = 0; index < max_graph_nodes; ++index) full.tensor(detail::text('x', index), {});
  CHECK_INVALID_GRAPH("at most 100000 inputs and ops", full.tensor("more", {}));
  CHECK_INVALID_GRAPH("at most 100000 inputs and ops", full.relu(full.find("x0")));
}

}  // namespace
}  // namespace weft
