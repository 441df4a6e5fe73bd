#include "gpu/replay.hpp"

#include <chrono>
#include <exception>
#include <thread>
#include <utility>

#include "weft/runtime/capture.hpp"

namespace weft::test {
namespace {

std::vector<Memory> memory_of_rounds(const Trial& trial, int count) {
  std::vector<Memory> rounds;
  rounds.reserve(count);
  for (int round = count - 1; round >= 0; --round) rounds.push_back(trial.fresh_memory(round));
  return rounds;
}

/// The first failure, or else the run that came closest to its tolerance.
Outcome worst_of(const Trial& trial, const std::vector<Memory>& runs, const char* way) {
  Outcome worst;
  for (std::size_t index = 0; index < runs.size(); ++index) {
    Outcome outcome = trial.judge(runs[index]);
    if (!outcome) return {detail::text(way, ' ', index + 1, " of ", runs.size(), " of ", outcome.failure)};
    if (outcome.used >= worst.used) worst = std::move(outcome);
  }
  return worst;
}

/// Kernels overlap only if they are queued before the GPU reaches them.
void hold_up(cudaStream_t stream) {
  const auto sleep = [](void*) { std::this_thread::sleep_for(std::chrono::milliseconds(1)); };
  detail::check(cudaLaunchHostFunc(stream, sleep, nullptr), "hold up a stream");
}

/// Each call has tensors of its own, so that nothing comes between them, and finds the workspace as the last left it.
Outcome check_calls(const Enqueue& enqueue, const GuardedBlock& workspace, const Trial& trial) {
  const std::vector<Memory> rounds = memory_of_rounds(trial, 2);
  const std::vector<Mirror> mirrors(rounds.begin(), rounds.end());
  workspace.poison(shared_context().stream());
  hold_up(shared_context().stream());
  for (const Mirror& mirror : mirrors) enqueue(mirror);
  for (const Mirror& mirror : mirrors) mirror.download();
  workspace.check_guards();
  return worst_of(trial, rounds, "call");
}

Outcome check_both_ways(const Launcher& launcher, const Enqueue& enqueue, const Trial& trial) {
  Outcome launched = launcher.check(trial);
  if (!launched) return launched;
  Outcome called = check_calls(enqueue, launcher.workspace, trial);
  return called && called.used < launched.used ? launched : called;
}

Outcome unless_it_throws(const Trial& trial, const std::function<Outcome(const Mirror&)>& judge) {
  try {
    const Memory memory = trial.fresh_memory();
    return judge(Mirror(memory));
  } catch (const std::exception& error) {
    return trial.failure(detail::text("  it threw: ", error.what(), '\n'));
  }
}

}  // namespace

void Launcher::run(const std::vector<Memory>& rounds) const {
  const std::vector<Mirror> staged(rounds.begin(), rounds.end());
  for (const Mirror& round : staged) {
    memory.copy_from(round, stream);
    workspace.poison(stream);
    launch();
    round.copy_from(memory, stream);
  }
  for (const Mirror& round : staged) round.download();
  workspace.check_guards();
}

Outcome Launcher::check(const Trial& trial) const {
  const std::vector<Memory> rounds = memory_of_rounds(trial, launch_rounds);
  run(rounds);
  return worst_of(trial, rounds, "launch");
}

Outcome outcome_of(const Enqueue& enqueue, const GuardedBlock& workspace, const Trial& trial) {
  return unless_it_throws(trial, [&](const Mirror& memory) {
    cudaStream_t stream = shared_context().stream();
    const detail::CudaGraphExec graph = detail::instantiate(detail::capture(stream, [&] { enqueue(memory); }));
    const auto launch = [&] { detail::check(cudaGraphLaunch(graph.get(), stream), "launch a graph"); };
    return check_both_ways({memory, workspace, stream, launch}, enqueue, trial);
  });
}

Outcome outcome_of(const Plan& plan, const Trial& trial) {
  return unless_it_throws(trial, [&](const Mirror& memory) {
    const Context& context = shared_context();
    const GuardedBlock workspace = make_workspace(plan.workspace_size());
    const BoundPlan bound = plan.bind(context.handle(), memory.pack(), workspace.data());
    const auto execute = [&](const Mirror& other) { plan.execute(context.handle(), other.pack(), workspace.data()); };
    return check_both_ways({memory, workspace, context.stream(), [&] { bound.launch(); }}, execute, trial);
  });
}

Plan general_plan(const RangedCase& ranged, CompileOptions options) {
  const Memory memory(ranged.at(ranged.sizes.front()).graph(), ranged.subject.seed);
  options.constants = constants_by_name(memory);
  return compile(ranged.subject.graph(), shared_context().handle(), options);
}

}  // namespace weft::test
