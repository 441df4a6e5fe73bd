// How every GPU test runs its work. A kernel that reads too early finds the last run's values, which are the right ones
// if the inputs are unchanged. So each launch has inputs of its own, and a poisoned workspace and poisoned outputs.
#pragma once

#include <functional>
#include <vector>

#include "gpu/device.hpp"
#include "support/ranged.hpp"
#include "weft/plan.hpp"

namespace weft::test {

inline constexpr int launch_rounds = 3;

/// A CUDA graph, or any other work whose addresses are fixed.
struct Launcher {
  const Mirror& memory;
  const GuardedBlock& workspace;
  cudaStream_t stream;
  std::function<void()> launch;  ///< Enqueues one run on `stream`.

  /// Launches once on the contents of each of `rounds`, with no wait in between, and leaves the results in them.
  void run(const std::vector<Memory>& rounds) const;

  /// Judges `launch_rounds` launches. Afterwards `memory` holds the run of round 0.
  Outcome check(const Trial& trial) const;
};

/// Enqueues one run on the stream of `shared_context`.
using Enqueue = std::function<void(const Mirror&)>;

/// Judges `launch_rounds` launches of a CUDA graph of `enqueue`, and then two plain calls back to back. An exception is
/// a failure.
Outcome outcome_of(const Enqueue& enqueue, const GuardedBlock& workspace, const Trial& trial);

/// The same through `BoundPlan::launch` and `Plan::execute`. The trial's graph has the names of the plan's.
Outcome outcome_of(const Plan& plan, const Trial& trial);

/// The plan of the case's graph with ranges.
Plan general_plan(const RangedCase& ranged, CompileOptions options = {});

}  // namespace weft::test
