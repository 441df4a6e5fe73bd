// The kernels for 8 bits: each form of the matmul by itself, and then whole layers.
#include <catch2/catch_test_macros.hpp>
#include <memory>

#include "engines/jit/byte_gemm_cases.hpp"
#include "gpu/replay.hpp"
#include "support/cases.hpp"
#include "support/host_plan.hpp"
#include "weft/engines/jit/engine.hpp"
#include "weft/pack/interface.hpp"

namespace weft::test {
namespace {

void check_compiled(const Case& subject, CompileOptions options) {
  const Trial trial(subject);
  const Memory memory = trial.fresh_memory();
  const Mirror mirror(memory);
  options.constants = mirror.constants();
  const Plan plan = compile(trial.graph(), shared_context().handle(), options);
  INFO(to_string(plan));
  CHECK(outcome_of(plan, trial));
}

TEST_CASE("each 8-bit form of the tensor-core matmul matches the reference on the GPU", "[eight_bits][forms]") {
  require_gpu();
  const detail::Gpu gpu = detail::current_gpu();
  if (gpu.architecture != 90) SKIP("the kernel needs sm_90");
  detail::Store store({.disk_limit = 0});
  const detail::jit::JitEngine others(gpu, false, store);
  for (const GemmCase& each : byte_gemm_cases()) {
    DYNAMIC_SECTION(each.subject.name) {
      const OneGemmShape engine({each.gpu(), false, others.target().load}, each.shape);
      const Trial trial(each.subject);
      const detail::Program program = planned_program(trial.graph(), {&engine, &others});
      REQUIRE(program.steps.back().engine == engine.name());
      const detail::Interface interface(*detail::Access::state(trial.graph()));
      const GuardedBlock workspace(program.memory.workspace, detail::workspace_alignment);
      const auto enqueue = [&](const Mirror& mirror) {
        const detail::Bases bases{interface.resolve(mirror.pack(), gpu.ordinal), workspace.data()};
        for (const detail::Call& call : program.calls) call.launch(bases, nullptr, shared_context().stream());
      };
      CHECK(outcome_of(enqueue, workspace, trial));
    }
  }
}

TEST_CASE("8-bit layers match the reference on the GPU", "[eight_bits][layers]") {
  require_gpu();
  for (const EightBitLayer& layer : eight_bit_layers()) {
    DYNAMIC_SECTION(layer.subject.name) {
      check_compiled(layer.subject, {.allowed_engines = {"generated"}});
      check_compiled(layer.subject, {.effort = Effort::tuned});
    }
  }
}

TEST_CASE("the corpus of low precision matches the reference without the libraries", "[eight_bits][corpus]") {
  require_gpu();
  for (const Case& subject : precision_cases()) {
    INFO(subject.name);
    CHECK_NOTHROW(check_compiled(subject, {.allowed_engines = {"generated"}}));
  }
}

TEST_CASE("one plan of an 8-bit layer runs each row count", "[eight_bits][rows]") {
  require_gpu();
  for (const RangedCase& each : ranged_eight_bit_cases()) {
    const Plan plan = general_plan(each);
    INFO(to_string(plan));
    for (const Sizes& sizes : each.sizes) CHECK(outcome_of(plan.at(sizes), Trial(each.at(sizes))));
  }
}

}  // namespace
}  // namespace weft::test
