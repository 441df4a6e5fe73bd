// Each attribute of each op of version 1, changed in turn: what loads must be what a method can describe, and must run.
#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "core/check_error.hpp"
#include "weft/core/file.hpp"
#include "weft/json.hpp"
#include "weft/json/graph.hpp"
#include "weft/reference.hpp"

namespace weft {
namespace {

using detail::Json;

/// A document for each op of the files, in which its operands are inputs and its results are inferred.
std::vector<Json> single_op_documents() {
  std::vector<Json> documents;
  for (const char* path : {WEFT_TEST_DATA "/graph_v1_ops.json", WEFT_TEST_DATA "/graph_v1_sparse.json"}) {
    Json blank = detail::parse_document(detail::read_file(path, max_file_bytes));
    const Json nodes = std::exchange(blank["nodes"], Json::array());
    blank["outputs"] = Json::array();
    std::map<Json, Json> tensors;
    for (Json node : nodes) {
      if (node.contains("input")) {
        tensors[node["input"]] = node;
        continue;
      }
      for (const Json& result : std::exchange(node["results"], Json::object())) tensors[result["name"]] = result;
      Json& own = documents.emplace_back(blank)["nodes"];
      for (const char* key : {"operands", "operand_list"}) {
        if (!node.contains(key)) continue;
        for (Json& operand : node[key]) {
          if (!operand.is_string()) continue;
          const Json& tensor = tensors.at(operand);
          operand = detail::text('x', own.size());
          own.push_back({{"input", operand}, {"type", tensor.at("type")}, {"dims", tensor.at("dims")}});
        }
      }
      own.push_back(node);
    }
  }
  return documents;
}

std::vector<Json> mutations_of(const Json& value) {
  if (value.is_boolean()) return {Json(!value.get<bool>())};
  if (value.is_number_integer()) return {-5, -1, 0, 1, 2, 3, 4, INT32_MAX, INT64_MAX, INT64_MIN};
  if (value.is_number()) return {-1.0, 0.0, 1.0, 1e300};
  if (value.is_string()) return {"", "f32", "i8", "add", "silu", "max", "wrap", "linear", "int4", "bidirectional"};
  std::vector<Json> lists = {Json::array(), value};
  lists.back().push_back(1);
  if (value.empty()) return lists;
  for (const Json& entry : mutations_of(value.back())) lists.emplace_back(value).back() = entry;
  return lists;
}

/// Whether no method lets its caller choose this attribute.
bool is_fixed_by_methods(const std::string& op, const std::string& key) {
  return op == "paged_cache_write" || op == "instancenorm" || op.starts_with("global_") ||
         (op == "top_k" && (key == "nan_first" || key == "largest"));  // a method sets these two together
}

std::optional<Graph> load_or_refuse(const Json& document) {
  try {
    return detail::graph_from_document(detail::JsonReader(document));
  } catch (const Error& error) {
    CHECK(error.code() == ErrorCode::format);
    return std::nullopt;
  }
}

/// Runs the graph's one op, unless it is large. The sanitizers watch the reference's own arrays.
bool runs_between_guards(const Graph& graph) {
  const auto& state = detail::Access::state(graph);
  std::int64_t largest = 0;
  for (const detail::Value& value : state->ir().values) {
    largest = std::max(largest, value.elements());
    for (const std::int64_t size : value.dims) largest = std::max(largest, size);
  }
  if (largest > 4096) return false;
  detail::for_each_present(state->ir().nodes.front().outputs,
                           [&](detail::ValueId id) { detail::Access::tensor(state, id).set_output(); });

  const std::string guard(256, '\x5A');
  std::vector<Tensor> tensors = graph.inputs();
  for (const Tensor& output : graph.outputs()) tensors.push_back(output);
  std::vector<std::string> buffers;
  buffers.reserve(tensors.size());
  VariantPack pack;
  for (const Tensor& tensor : tensors) {
    buffers.push_back(detail::text(guard, std::string(tensor.size_in_bytes(), '\0'), guard));
    pack.set(tensor, buffers.back().data() + guard.size());
  }
  reference::execute(graph, pack);
  for (const std::string& buffer : buffers) CHECK((buffer.starts_with(guard) && buffer.ends_with(guard)));
  return true;
}

TEST_CASE("a changed attribute is refused, or gives an op that a method can describe and the reference runs",
          "[json]") {
  int refused = 0;
  int ran = 0;
  for (Json& document : single_op_documents()) {
    Json& node = document["nodes"].back();
    const std::string original = to_string(detail::graph_from_document(detail::JsonReader(document)));
    const Json attributes = node.value("attributes", Json::object());
    std::set<std::string> seen = {original};
    for (const auto& attribute : attributes.items()) {
      for (const Json& value : mutations_of(attribute.value())) {
        node["attributes"] = attributes;
        node["attributes"][attribute.key()] = value;
        INFO(node.dump());
        const std::optional<Graph> graph = load_or_refuse(document);
        refused += graph ? 0 : 1;
        if (!graph || !seen.insert(to_string(*graph)).second) continue;
        CHECK_FALSE(is_fixed_by_methods(node["op"], attribute.key()));
        ran += runs_between_guards(*graph) ? 1 : 0;
      }
    }
  }
  CHECK(refused > 500);
  CHECK(ran > 100);
}

TEST_CASE("a file cannot set what a method fixes", "[json]") {
  const std::vector<Json> documents = single_op_documents();
  const auto check_refused = [&](const char* op, const char* key, const Json& value, const char* words) {
    Json document = *std::find_if(documents.begin(), documents.end(),
                                  [&](const Json& each) { return each["nodes"].back()["op"] == op; });
    document["ranges"] = Json::parse(R"([{"name": "n", "min": 1, "max": 2}])");
    document["nodes"].back()["attributes"][key] = value;
    test::check_error(
        ErrorCode::format, words, [&] { graph_from_json(document.dump()); }, __LINE__);
  };
  for (const int axis : {0, 1, 3, -1})
    check_refused("paged_cache_write", "axis", axis, "the axis of a page's rows is 2");
  check_refused("top_k", "nan_first", false, "nan_first must equal largest");
  check_refused("instancenorm", "groups", 3, "each of the 6 channels is a group");
  check_refused("global_max_pool_backward", "window", {2, 2}, "its window is the whole image");
  check_refused("global_avg_pool_backward", "count_padding", true, "its window is the whole image");
  check_refused("slice", "step", "n", "attributes.step: it must be an integer");
}

TEST_CASE("a file cannot give attention a tensor that no function loads", "[json]") {
  Graph g;
  const Tensor x = g.tensor("x", {1, 1, 2, 2});
  const Tensor shift = g.tensor("shift", {});
  g.sdpa(x, x, x, {.score_mod = [&](ScoreGraph& s) { return s.add(s.score, s.load(shift)); }});
  Json document = detail::parse_document(to_json(g));
  CHECK_NOTHROW(graph_from_json(document.dump()));
  document["nodes"].back()["operand_list"].push_back("x");
  test::check_error(
      ErrorCode::format, "no function loads from x", [&] { graph_from_json(document.dump()); }, __LINE__);
}

}  // namespace
}  // namespace weft
