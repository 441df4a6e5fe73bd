// One small graph for the tests of the runtime's API.
#pragma once

#include <catch2/catch_test_macros.hpp>
#include <cstdint>
#include <functional>
#include <string>

#include "gpu/replay.hpp"
#include "weft/saved_plan.hpp"

namespace weft::test {

/// Two branches that meet: it needs a workspace, and has steps that can run side by side.
inline Case block(const Hint& weight = {}, const Hint& gain = positive, std::uint64_t seed = 0) {
  const auto build = [=](TestGraph& g) {
    const Tensor x = g.tensor("x", {64, 64});
    const Tensor w = g.set_hint(g.tensor("w", {64, 64}), weight);
    const Tensor left = g.softmax(g.mul(g.matmul(x, w, {.name = "project"}), 0.25));
    const Tensor right = g.mul(g.rmsnorm(x, {}).y, g.set_hint(g.tensor("gain", {}, {f32}), gain));
    g.matmul(right, left, {.name = "mix"}).set_output().set_name("y");
  };
  return {.name = "block", .build = build, .options = {f16}, .seed = seed};
}

/// The memory of one run. Keys are names, so that it serves the plan of any graph that the case builds.
struct Run {
  explicit Run(const Case& subject = block()) : trial(subject) {}

  VariantPack pack() const { return {{"x", gpu["x"]}, {"w", gpu["w"]}, {"gain", gpu["gain"]}, {"y", gpu["y"]}}; }

  /// Waits for the GPU.
  Outcome outcome() const { return trial.judge(gpu.download()); }

  /// Judges several calls of `launch`, which runs on this memory and `stream`, each on other inputs.
  Outcome launches(const GuardedBlock& workspace, cudaStream_t stream, const std::function<void()>& launch) const {
    return Launcher{gpu, workspace, stream, launch}.check(trial);
  }

  Trial trial;
  Memory host = trial.fresh_memory();
  Mirror gpu{host};
};

struct NeedsGpu {
  NeedsGpu() { require_gpu(); }
};

struct Compiled : NeedsGpu {
  void execute(const VariantPack& pack) const { plan.execute(context.handle(), pack, workspace.data()); }
  BoundPlan bind(const VariantPack& pack) const { return plan.bind(context.handle(), pack, workspace.data()); }

  /// Judges several launches of `bound`, which has the addresses of `memory` and this workspace.
  Outcome launches(const BoundPlan& bound, const Run& memory) const {
    return memory.launches(workspace, context.stream(), [&] { bound.launch(); });
  }

  Context context;
  Plan plan = compile(block().graph(), context.handle());  // every test also shows that a plan outlives its graph
  GuardedBlock workspace = make_workspace(plan.workspace_size());
  Run run;
};

/// The message of the error that `call` throws, which must have this code.
inline std::string refusal(const std::function<void()>& call, ErrorCode code = ErrorCode::invalid_argument) {
  try {
    call();
  } catch (const Error& error) {
    CHECK(error.code() == code);
    return error.what();
  }
  return "nothing was thrown";
}

}  // namespace weft::test
