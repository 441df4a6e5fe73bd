// A plan shows only the shape that won. Here each form of the tensor-core matmul and convolution meets the reference.
#include <catch2/catch_test_macros.hpp>
#include <functional>
#include <memory>
#include <vector>

#include "engines/jit/convolution_cases.hpp"
#include "gpu/replay.hpp"
#include "support/host_plan.hpp"
#include "weft/engines/jit/engine.hpp"
#include "weft/pack/interface.hpp"

namespace weft::test {
namespace {

bool uses_im2col(const GemmCase& each) { return each.subject.name.starts_with("Im2colLoader"); }

void check_gemm_cases(const std::vector<GemmCase>& cases) {
  require_gpu();
  const detail::Gpu gpu = detail::current_gpu();
  if (gpu.architecture < 80) SKIP("the kernel needs sm_80");
  detail::Store store({.disk_limit = 0});
  const auto load = [&](const detail::jit::Program& program) {
    return std::make_unique<detail::jit::JitKernel>(compiled(program, gpu.architecture, store), gpu.architecture);
  };
  for (const GemmCase& each : cases) {
    if (each.architecture == 90 && gpu.architecture != 90) continue;
    DYNAMIC_SECTION(each.subject.name) {
      detail::Gpu small = each.gpu();
      small.shared_memory_per_block = gpu.shared_memory_per_block;
      const OneGemmShape engine({small, false, load}, each.shape);
      const Trial trial(each.subject);
      const detail::Program program = planned_program(trial.graph(), {&engine});
      const detail::Interface interface(*detail::Access::state(trial.graph()));
      const auto enqueue = [&](const Mirror& mirror) {
        program.calls.at(0).launch({interface.resolve(mirror.pack(), gpu.ordinal)}, nullptr, shared_context().stream());
      };
      const Outcome outcome = outcome_of(enqueue, make_workspace(0), trial);
      INFO(outcome.failure);
      CHECK(outcome.passed());
    }
  }
}

TEST_CASE("each form of the tensor-core matmul matches the reference on the GPU", "[candidates][gemm]") {
  check_gemm_cases(gemm_cases());
}

TEST_CASE("convolutions that need no im2col match the reference on the GPU", "[convolution]") {
  std::vector<GemmCase> cases = convolution_cases();
  std::erase_if(cases, uses_im2col);
  check_gemm_cases(cases);
}

TEST_CASE("convolutions by im2col match the reference on the GPU", "[convolution][im2col]") {
  std::vector<GemmCase> cases = convolution_cases();
  std::erase_if(cases, std::not_fn(uses_im2col));
  check_gemm_cases(cases);
}

TEST_CASE("convolutions of images with zero points match the reference on the GPU", "[convolution][zero_points]") {
  require_gpu();
  const Trial trial(zero_point_convolutions());
  CHECK(outcome_of(compile(trial.graph(), shared_context().handle()), trial));
}

TEST_CASE("one plan of transposed and 8-bit convolutions runs each size", "[convolution][ranged]") {
  require_gpu();
  const RangedCase ranged = ranged_transposed_and_byte_convolutions();
  const Plan plan = general_plan(ranged);
  INFO(to_string(plan));
  for (const Sizes& sizes : ranged.sizes) CHECK(outcome_of(plan.at(sizes), Trial(ranged.at(sizes))));
}

}  // namespace
}  // namespace weft::test
