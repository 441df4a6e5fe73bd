// A plan in Graphviz's dot language.
#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "weft/graph/custom.hpp"
#include "weft/planner/explain.hpp"
#include "weft/planner/partition/cuts.hpp"

namespace weft::detail {

/// Graphviz reads backslashes and HTML's entities in a label.
inline std::string dot_label(const std::vector<std::string>& lines) {
  std::vector<std::string> escaped;
  for (const std::string& line : lines) {
    std::string& out = escaped.emplace_back();
    for (const char letter : printable(line)) {
      if (letter == '"' || letter == '\\') out += '\\';
      out += letter == '&' ? std::string_view("&amp;") : std::string_view(&letter, 1);
    }
  }
  return text("label=\"", joined(escaped, "\\n"), '"');
}

/// Each step is a box around its nodes. Views are dashed, and a constant stands for all that went into it.
inline std::string draw(const Flow& flow, const std::vector<Task>& tasks, const std::vector<StepInfo>& steps) {
  const Ir& ir = flow.ir();
  const auto node_label = [&](NodeId index) { return dot_label({title_of(flow.node(index)), flow.node(index).name}); };
  std::string out =
      "digraph plan {\n  graph [fontname=Helvetica]; node [fontname=Helvetica]; edge [fontname=Helvetica, "
      "fontsize=10];\n";
  for (std::size_t index = 0; index < tasks.size(); ++index) {
    const StepInfo& step = steps[index];
    std::vector<std::string> title = {text("step ", index, ": ", step.engine)};
    if (step.microseconds) title.push_back(describe_speed(step, *step.microseconds));
    out += text("  subgraph cluster_", index, " {\n    ", dot_label(title),
                "; style=\"rounded,filled\"; fillcolor=aliceblue;\n");
    for (const NodeId member : tasks[index].group) out += text("    n", member, " [", node_label(member), "];\n");
    out += "  }\n";
  }

  std::set<ValueId> tensors;
  const auto connect = [&](const std::string& from, const std::string& to, ValueId id) {
    out += text("  ", from, " -> ", to, " [", dot_label({text(' ', type_and_dims(ir[id]))}), "];\n");
  };
  for (NodeId index = 0; index < ir.node_count(); ++index) {
    if (flow.result(index).is_constant) continue;
    if (!flow.does_work(index)) out += text("  n", index, " [", node_label(index), ", style=dashed];\n");
    for_each_present(flow.node(index).inputs, [&](ValueId id) {
      if (ir[id].literal) return;
      const bool is_source = ir[id].is_input() || ir[id].is_constant;
      if (is_source) tensors.insert(id);
      connect(is_source ? text('v', id) : text('n', ir[id].producer), text('n', index), id);
    });
    for_each_present(flow.node(index).outputs, [&](ValueId id) {
      if (!is_observed(ir[id])) return;
      tensors.insert(id);
      connect(text('n', index), text('v', id), id);
    });
  }
  for (const ValueId id : tensors) {
    out += text("  v", id, " [", dot_label({ir[id].name}), ", shape=", ir[id].is_constant ? "note" : "box", "];\n");
  }
  return out + "}\n";
}

}  // namespace weft::detail
