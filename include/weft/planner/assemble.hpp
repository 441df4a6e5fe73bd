// From chosen steps with built kernels to a program.
#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "weft/planner/barriers.hpp"
#include "weft/planner/explain.hpp"
#include "weft/planner/memory/memory.hpp"
#include "weft/planner/memory/schedule.hpp"
#include "weft/planner/picture.hpp"

namespace weft::detail {

/// The position among the operands of an output that always has elements and is not updated in place, or `none`.
inline int fresh_output(const Step& step) {
  for (int index = 0; index < std::ssize(step.operands); ++index) {
    const Value& value = step.ir[step.operands[index]];
    if (value.is_output && value.overwrites == none && step.symbols()(value.elements()).least() > 0) return index;
  }
  return none;
}

inline Program assemble(const Flow& flow, Jobs& jobs, const std::vector<Task>& tasks, const Interface& interface,
                        const Names& scaled, const Overlap& overlap) {
  std::vector<Task> once;
  std::vector<Task> each_run;
  for (const Task& task : tasks) (flow.result(task.group.front()).is_constant ? once : each_run).push_back(task);

  Program program;
  MemoryPlan memory(flow, interface);
  Barriers barriers(flow);
  std::vector<Call> calls;
  std::vector<std::vector<ValueId>> operands;        // by call
  std::vector<std::optional<int>> barrier_operands;  // likewise; `none` stands for the scratch
  std::map<const Job*, std::shared_ptr<const Step>> ranged_steps;
  const auto add_call = [&](const Task& task, int wave) {
    const Tactic& tactic = *task.job->best();
    const Extract extract = flow.extract(task.group);
    const bool has_barrier = wave == none || barriers.add(extract, *tactic.kernel, wave);
    calls.push_back({tactic.kernel,
                     {},
                     {},
                     wave,
                     printable(text(flow.node(task.group.front()).name, ": ", summary_of(task.job->step()))),
                     std::string(tactic.engine->name()),
                     task.job->digest()});
    calls.back().variant = tactic.candidate.label;
    for (std::size_t index = 0; wave != none && index < std::min<std::size_t>(extract.operands.size(), 64); ++index)
      calls.back().constants |= std::uint64_t{flow.ir()[flow.place(extract.operands[index]).buffer].is_constant}
                                << index;
    if (extract.step.is_ranged()) {
      std::shared_ptr<const Step>& shared = ranged_steps[task.job];
      if (!shared) shared = std::make_shared<const Step>(task.job->step());
      calls.back().ranged_step = shared;
      calls.back().results = result_count(*shared);
    }
    for (const ValueId id : operands.emplace_back(extract.operands)) memory.use(id, wave);
    const int fresh = fresh_output(extract.step);
    barrier_operands.push_back(has_barrier ? std::optional(fresh) : std::nullopt);
    memory.reserve(maximum(tactic.kernel->scratch_bytes(), has_barrier && fresh == none ? 1 : 0), wave);
  };
  for (const Task& task : once) add_call(task, none);
  std::vector<Task> launched;
  int number = 0;
  for (const Wave& wave : schedule(flow, each_run, overlap)) {
    for (const Task& task : wave) {
      add_call(launched.emplace_back(task), number);
      program.steps.push_back(describe_step(flow, jobs, task, number));
    }
    ++number;
  }

  memory.settle(program);
  for (std::size_t index = 0; index < calls.size(); ++index) {
    Call& call = calls[index];
    for (const ValueId id : operands[index]) call.operands.push_back(memory.address(id, call.wave));
    call.scratch = memory.scratch_address(index);
    if (const std::optional<int> at = barrier_operands[index])
      call.barrier = *at != none ? call.operands[*at] : call.scratch;
    (call.wave == none ? memory.setup_for(index, program) : program.calls).push_back(std::move(call));
  }
  std::vector<NodeId> members;
  for (const Task& task : launched) members.insert(members.end(), task.group.begin(), task.group.end());
  for (const NodeId member : members) {
    const Node& node = flow.node(member);
    if (node.op.role() != Role::contraction || !scaled.contains(node.name)) continue;
    for (int port = 1; port <= weight_count(node.op); ++port) {
      const Value& weight = flow.ir()[node.inputs[port]];
      if (weight.type != f16 || weight.elements() == 0) continue;
      program.scaled.push_back({node.name, memory.address(node.inputs[port], 0),
                                static_cast<std::size_t>(span_of(weight.dims, weight.strides))});
    }
  }
  if (program.ranged) measure_work(program.calls, program.ranged->symbols->most(), program.steps);
  program.picture = draw(flow, launched, program.steps);
  return program;
}

}  // namespace weft::detail
