// From chosen steps with built kernels to a program.
#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "weft/planner/barriers.hpp"
#include "weft/planner/explain.hpp"
#include "weft/planner/memory/memory.hpp"
#include "weft/planner/memory/schedule.hpp"
#include "weft/planner/picture.hpp"

namespace weft::detail {

inline Program assemble(const Flow& flow, Jobs& jobs, const std::vector<Task>& tasks, const Interface& interface,
                        const Names& scaled, const Overlap& overlap) {
  std::vector<Task> once;
  std::vector<Task> each_run;
  for (const Task& task : tasks) (flow.result(task.group.front()).is_constant ? once : each_run).push_back(task);

  Program program;
  MemoryPlan memory(flow, interface);
  Barriers barriers(flow);
  std::vector<Call> calls;
  std::vector<std::vector<ValueId>> operands;  // by call
  const auto add_call = [&](const Task& task, int wave) {
    const Bid& bid = *task.job->best();
    const Extract extract = flow.extract(task.group);
    const bool has_barrier = wave == none || barriers.add(extract, *bid.kernel, wave);
    calls.push_back({bid.kernel,
                     {},
                     {},
                     wave,
                     printable(text(flow.node(task.group.front()).name, ": ", summary_of(task.job->step()))),
                     std::string(bid.engine->name()),
                     task.job->digest(),
                     has_barrier});
    for (const ValueId id : operands.emplace_back(extract.operands)) memory.use(id, wave);
    memory.reserve(bid.kernel->workspace_size(), wave);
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
    for (const ValueId id : operands[index]) call.operands.push_back(memory.address(id));
    call.scratch = memory.scratch_address(index);
    (call.wave == none ? program.setup : program.calls).push_back(std::move(call));
  }
  for (const Task& task : launched) {
    const Node& node = flow.node(task.group.front());
    if (node.op.role() != Role::contraction || !scaled.contains(node.name)) continue;
    const Value& weight = flow.ir()[node.inputs[1]];
    if (weight.type != f16 || weight.elements() == 0) continue;
    program.scaled.push_back(
        {node.name, memory.address(node.inputs[1]), static_cast<std::size_t>(span_of(weight.dims, weight.strides))});
  }
  program.picture = draw(flow, launched, program.steps);
  return program;
}

}  // namespace weft::detail
