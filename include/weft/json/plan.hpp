// The saved form of a plan. docs/formats.md describes it.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "weft/core/digest.hpp"
#include "weft/graph/specialize.hpp"
#include "weft/json/graph.hpp"
#include "weft/json/program.hpp"

namespace weft::detail {

inline constexpr std::string_view plan_format = "weft.plan";
inline constexpr int plan_version = 3;

/// Of what the kernels rely on. Neither spacing nor the order of keys changes it.
inline std::string digest_of_plan(const JsonReader& plan) {
  const std::optional<JsonReader> general = plan.find("general");
  return digest_of(plan["graph"].json().dump() + plan["constants"].json().dump() + plan["programs"].json().dump() +
                   (general ? general->json().dump() : ""));
}

inline std::string write_plan(const StoredPlan& plan) {
  Json out = new_document(plan_format, plan_version);
  out["graph"] = graph_to_document(*plan.origin.graph);
  out["constants"] = strings_to_json(plan.origin.constants);
  out["deterministic"] = plan.origin.is_deterministic;
  Json& platform = out["made_for"] = Json::object();
  for (const auto& [name, value] : plan.origin.platform) platform[name] = value;
  Json& programs = out["programs"] = Json::array();
  const Interface interface(*plan.origin.graph);
  for (const auto& [sizes, stored] : plan.programs) {
    Json& listed = programs.emplace_back(ProgramWriter(interface).write(stored))["sizes"] = Json::object();
    for (const auto& [range, size] : sizes) listed[range] = size;
  }
  if (plan.general) {
    out["general"]["program"] = ProgramWriter(interface).write(*plan.general);
    Json& entries = out["general"]["cache"] = Json::array();
    for (const auto& [key, value] : plan.cache)
      entries.push_back({{"key", to_base64(key)}, {"value", to_base64(value)}});
  }
  print_document(out["graph"]);  // throws if a name is not UTF-8
  out["digest"] = digest_of_plan(JsonReader(out));
  return print_document(out);
}

/// For each slot, whether `names` has it.
inline std::vector<bool> read_constants(const JsonReader& names, const GraphState& graph) {
  const std::vector<std::string> listed = strings_from_json(names);
  const Names wanted(listed.begin(), listed.end());
  const Interface interface(graph);
  std::vector<bool> constants;
  for (const Slot& slot : interface.slots()) {
    constants.push_back(wanted.contains(slot.value.name) && !slot.is_written && !slot.is_ranged);
  }
  if (std::count(constants.begin(), constants.end(), true) != std::ssize(listed)) {
    names.reject("each must name another input, of fixed size and never written");
  }
  return constants;
}

inline Interface interface_at(const GraphState& graph, const Sizes& sizes, const JsonReader& where) {
  try {
    const GraphState fixed = specialized(graph, sizes);
    validate(fixed.ir());
    return Interface(fixed);
  } catch (const Error& error) {
    where.reject(error.what());
  }
}

inline StoredPlan read_plan(std::string_view source, const std::vector<CustomOp>& custom_ops = {}) {
  const Json document = parse_document(source);
  const JsonReader in(document);
  const int version = in.version(plan_format, plan_version);
  in.allow_only(
      {"format", "version", "digest", "made_for", "deterministic", "graph", "constants", "programs", "general"});
  StoredPlan plan{{Access::state(graph_from_document(in["graph"], custom_ops)), strings_from_json(in["constants"]), {}},
                  {}};
  const GraphState& graph = *plan.origin.graph;
  const std::vector<bool> constants = read_constants(in["constants"], graph);
  plan.origin.is_deterministic = in["deterministic"].boolean();
  const JsonReader platform = in["made_for"];
  for (const std::string& name : platform.keys()) plan.origin.platform[name] = platform[name].string();

  for (const JsonReader& program : in["programs"].items()) {
    const JsonReader listed = program["sizes"];
    Sizes sizes;
    for (const std::string& range : listed.keys()) sizes[range] = listed[range].integer();
    const Interface interface = interface_at(graph, sizes, listed);
    if (!plan.programs.emplace(sizes, ProgramReader(interface, constants, version).read(program)).second) {
      listed.reject("another program has these sizes");
    }
  }
  if (const std::optional<JsonReader> general = in.find("general")) {
    if (graph.ranges().empty()) general->reject("the graph has no ranges");
    general->allow_only({"program", "cache"});
    const Interface interface(graph);
    plan.general = ProgramReader(interface, constants, version).read((*general)["program"]);
    for (const JsonReader& entry : (*general)["cache"].items()) {
      entry.allow_only({"key", "value"});
      plan.cache[read_base64(entry["key"])] = read_base64(entry["value"]);
    }
  }
  if (graph.ranges().empty() && plan.programs.empty()) in["programs"].reject("it must not be empty");
  if (in["digest"].string() != digest_of_plan(in)) in["digest"].reject("the plan has changed since it was saved");
  return plan;
}

}  // namespace weft::detail
