// Describing the chosen steps to the caller.
#pragma once

#include <algorithm>
#include <map>
#include <string>
#include <vector>

#include "weft/planner/partition/cuts.hpp"
#include "weft/planner/program.hpp"
#include "weft/planner/report.hpp"

namespace weft::detail {

/// Why the first node that waits for `group` is not part of it.
inline std::string reason_for_cut(const Flow& flow, Jobs& jobs, const Group& group) {
  if (is_custom(flow.node(group.front()))) return "it is the caller's kernel";
  const NodeId next = flow.first_successor(group);
  if (next == none) return "its results are outputs";
  const Node& node = flow.node(next);
  const std::string name = text(node.op.name(), " \"", node.name, '"');
  if (!flow.does_work(next)) return text("its result is read through ", name, ", which moves no data");
  if (node.op.role() == Role::contraction || is_custom(node)) return text(name, " starts a step of its own");

  const Group longer = joined(group, {next});
  if (flow.node(group.front()).op.role() == Role::contraction && !extends_epilogue(flow, group, next)) {
    return text(name, " is no pointwise op on its result");
  }
  if (longer.size() > most_nodes_in_step) return "it is as long as a step may be";
  if (!flow.can_be_step(longer)) return text(name, " would race with it on memory that is updated in place");
  Job& job = jobs[flow.extract(longer).step];
  if (job.suits_any()) return text(name, " is better off in another step");
  return text("no fast kernel takes ", name, " too (", job.refusals(), ')');
}

inline StepInfo describe_step(const Flow& flow, Jobs& jobs, const Task& task, int wave) {
  const Tactic& tactic = *task.job->best();
  StepInfo info{.summary = summary_of(task.job->step()),
                .engine = std::string(tactic.engine->name()),
                .variant = tactic.candidate.label,
                .cut = reason_for_cut(flow, jobs, task.group),
                .wave = wave,
                .flops = task.job->work().flops,
                .bytes = task.job->work().bytes,
                .microseconds = tactic.microseconds,
                .is_last_resort = !task.job->suits_any()};
  for (const NodeId member : task.group) {
    const std::string& name = flow.node(member).name;
    if (std::find(info.ops.begin(), info.ops.end(), name) == info.ops.end()) info.ops.push_back(name);
  }
  for (const Tactic* rival : task.job->tactics()) {
    info.candidates.push_back({task.job->digest(), std::string(rival->engine->name()), rival->candidate.label,
                               rival->microseconds, rival->failure});
  }
  return info;
}

/// Gives the ranged ones among `steps` the work that their `calls` do at these sizes.
inline void measure_work(const std::vector<Call>& calls, SymbolValues symbols, std::vector<StepInfo>& steps) {
  std::map<const Step*, Work> known;
  for (std::size_t index = 0; index < steps.size(); ++index) {
    const Step* step = calls[index].ranged_step.get();
    if (step == nullptr) continue;
    if (!known.contains(step)) known.emplace(step, work_of(step->at_sizes(symbols)));
    steps[index].flops = known[step].flops;
    steps[index].bytes = known[step].bytes;
  }
}

inline std::string describe_bytes(std::size_t bytes) {
  const auto size = static_cast<double>(bytes);
  if (bytes < 1024) return text(bytes, " B");
  return bytes < (1 << 20) ? text(fixed(size / 1024, 1), " KiB") : text(fixed(size / (1 << 20), 1), " MiB");
}

/// As in "15.1 us, 490 TFLOP/s, 1285 GB/s".
inline std::string describe_speed(const StepInfo& step, double microseconds) {
  std::string out = text(fixed(microseconds, 1), " us, ");
  if (step.flops > 0) out += text(fixed(step.flops / microseconds / 1e6, 1), " TFLOP/s, ");
  return text(out, fixed(step.bytes / microseconds / 1e3, 0), " GB/s");
}

/// As in "batch=8, length=128".
inline std::string describe_sizes(const Sizes& sizes) {
  std::vector<std::string> parts;
  for (const auto& [name, size] : sizes) parts.push_back(text(printable(name), '=', size));
  return joined(parts, ", ");
}

inline std::string describe_plan(const std::vector<StepInfo>& steps, const MemoryInfo& memory) {
  std::string out = text_line("plan: ", steps.size(), steps.size() == 1 ? " step" : " steps", ", workspace ",
                              describe_bytes(memory.workspace), ", constants ", describe_bytes(memory.constants));
  for (std::size_t index = 0; index < steps.size(); ++index) {
    const StepInfo& step = steps[index];
    out += text_line("step ", index, ", wave ", step.wave, ": ", step.summary);
    out += text_line("  ops:    ", joined(step.ops, ", "));
    out += text_line("  engine: ", step.engine, ' ', step.variant, step.is_last_resort ? " (a last resort)" : "");
    if (step.microseconds) out += text_line("  time:   ", describe_speed(step, *step.microseconds));
    out += text_line("  cut:    ", step.cut);
  }
  return out;
}

}  // namespace weft::detail
