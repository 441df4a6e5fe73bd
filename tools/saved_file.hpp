// What the program can make of a saved graph or plan.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>
#include <weft/core/file.hpp>
#include <weft/graph/specialize.hpp>
#include <weft/json/plan.hpp>
#include <weft/planner/explain.hpp>
#include <weft/weft.hpp>

#include "arguments.hpp"
#include "stand_ins.hpp"

namespace tool {

class SavedFile {
 public:
  explicit SavedFile(const Arguments& arguments) {
    detail::parse_file(arguments.file, weft::max_file_bytes, [&](const std::string& json) { read(json, arguments); });
  }

  weft::Graph graph;
  std::optional<weft::SavedPlan> saved;
  std::vector<std::string> constants;

  // If a graph has both ranges and custom ops, `graph` is that at the largest sizes, and no plan can be restored.
  std::string narrowed;      ///< Says so.
  std::string stored_steps;  ///< Of the plan, if the file is one.

 private:
  void read(const std::string& json, const Arguments& arguments) {
    const detail::Json document = detail::parse_document(json);
    const detail::JsonReader in(document);
    const bool is_plan = in["format"].string() == detail::plan_format;
    if (is_plan) in.version(detail::plan_format, detail::plan_version);
    const detail::JsonReader described = is_plan ? in["graph"] : in;
    const CustomNodes custom = find_custom_nodes(described);
    if (arguments.command != Command::explain) refuse("it cannot be run", custom);

    if (!custom.empty() && !described["ranges"].items().empty()) {
      read_at_largest_sizes(described, custom, arguments);
      if (is_plan) stored_steps = describe_programs(in);
    } else if (is_plan) {
      saved = weft::plan_from_json(json, stand_ins(custom));
      graph = saved->graph();
    } else {
      graph = weft::graph_from_json(json, stand_ins(custom));
    }
    if (is_plan) constants = detail::strings_from_json(in["constants"]);
    graph.validate();
  }

  static void refuse(const char* what, const CustomNodes& custom) {
    std::vector<std::string> names;
    for (const auto& [name, nodes] : custom) names.push_back(detail::text('"', name, '"'));
    if (names.empty()) return;
    detail::fail(weft::ErrorCode::unsupported, what, " without the code of its custom ",
                 names.size() == 1 ? "op " : "ops ", detail::joined(names, ", "));
  }

  void read_at_largest_sizes(const detail::JsonReader& described, const CustomNodes& custom,
                             const Arguments& arguments) {
    weft::Sizes largest;
    for (const detail::JsonReader& range : described["ranges"].items()) {
      largest[range["name"].string()] = range["max"].integer();
    }
    if (!arguments.sizes.empty()) refuse("it takes no --size", custom);
    if (!arguments.save.empty()) refuse("no plan for its ranges can be saved", custom);
    detail::Json fixed = described.json();
    for (detail::Json& range : fixed["ranges"]) range["min"] = range["max"];
    const weft::Graph loaded = weft::graph_from_json(fixed.dump(), stand_ins(custom));
    *detail::Access::state(graph) = specialized(*detail::Access::state(loaded), largest);
    narrowed = detail::text_line("At the largest sizes, ", detail::describe_sizes(largest),
                                 ", since others need the code of the custom ops:");
  }

  static std::string describe_programs(const detail::JsonReader& plan) {
    if (plan["digest"].string() != detail::digest_of_plan(plan)) {
      plan["digest"].reject("the plan has changed since it was saved");
    }
    std::string out;
    for (const detail::JsonReader& program : plan["programs"].items()) {
      weft::Sizes sizes;
      for (const std::string& range : program["sizes"].keys()) sizes[range] = program["sizes"][range].integer();
      out += detail::text(detail::describe_sizes(sizes), sizes.empty() ? "" : ": ", describe_program(program));
    }
    if (const auto general = plan.find("general")) out += "any size: " + describe_program((*general)["program"]);
    return out;
  }

  static std::string describe_program(const detail::JsonReader& program) {
    const std::vector<detail::JsonReader> calls = program["calls"].items();
    std::vector<weft::StepInfo> steps;
    for (const detail::JsonReader& step : program["steps"].items(calls.size())) {
      steps.push_back(detail::step_from_json(step, detail::read_int(calls[steps.size()]["wave"]), ""));
    }
    weft::MemoryInfo memory;
    memory.workspace = program["bytes"]["workspace"].integer(0);
    memory.constants = program["bytes"]["constants"].integer(0);
    return detail::describe_plan(steps, memory);
  }
};

}  // namespace tool
