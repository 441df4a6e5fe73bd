// How 8-bit layers are cut and which library takes them, asked with no GPU.
#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <string>
#include <vector>

#include "engines/cudnn/offers.hpp"
#include "support/cases.hpp"
#include "support/host_plan.hpp"
#include "weft/engines/cublaslt/library.hpp"
#include "weft/engines/cublaslt/translate.hpp"
#include "weft/planner/tune/job.hpp"

namespace weft::test {
namespace {

using namespace detail;
using Lines = std::vector<std::string>;

/// Takes any step but one that fuses a contraction.
const ReferenceEngine& fallback() {
  static const ReferenceEngine engine("fallback", [](const Step& step) {
    if (step.ir.nodes.front().op.role() != Role::contraction) return 1.0;
    return step.ir.node_count() == 1 ? 100.0 : 0.0;
  });
  return engine;
}

/// Takes what cuBLASLt would be asked about.
const ReferenceEngine& gemms() {
  static const ReferenceEngine engine("gemm",
                                      [](const Step& step) { return cublaslt::translate(step).gemm ? 1.0 : 0.0; });
  return engine;
}

TestGraph graph_of(const std::string& name) {
  const std::vector<Case> cases = precision_cases();
  const auto found = std::find_if(cases.begin(), cases.end(), [&](const Case& each) { return each.name == name; });
  REQUIRE(found != cases.end());
  return found->graph();
}

/// A line for each step: its engine, the type of its first operand, its ops and its result.
Lines cuts_of(const Graph& graph, const Engine& engine) {
  Lines lines;
  for (const PlannedStep& each : planned_steps(graph, {&engine, &fallback()})) {
    lines.push_back(text(each.engine, ' ', each.step.ir[each.step.operands.front()].type, ": ", summary_of(each.step)));
  }
  return lines;
}

Lines cudnn_cuts(const std::string& name) { return cuts_of(graph_of(name), cudnn_on_h100()); }

TEST_CASE("cuDNN runs an 8-bit layer with its scales as one step", "[precision]") {
  for (const DataType type : {f8_e4m3, i8}) {
    const std::string convert = type == i8 ? "round" : "copy";
    CHECK(cudnn_cuts(text("linear_on_", type, "/f16")) ==
          Lines{text("cudnn ", type, ": matmul + mul + mul + add + relu -> f16[2,24,32]")});
    CHECK(cudnn_cuts(text("linear_by_rows_and_columns_on_", type, "/f32")) ==
          Lines{text("cudnn ", type, ": matmul + mul + mul + add + div + ", convert, " -> ", type, "[40,48]")});
    CHECK(cudnn_cuts(text("convolution_on_", type, "/f32")) ==
          Lines{text("cudnn ", type, ": conv_fprop + mul + mul + add + relu + div + ", convert, " -> ", type,
                     "[2,32,7,7]")});
  }
  CHECK(cudnn_cuts("i8_convolution_scale_residual_bias_relu/f32") ==
        Lines{"cudnn i8: conv_fprop + mul + add + add + relu + div + round -> i8[2,16,8,8]"});
}

TEST_CASE("A stored result ends cuDNN's step", "[precision]") {
  CHECK(cudnn_cuts("outputs_along_the_epilogue_on_i8/f32") ==
        Lines{"cudnn i8: matmul + mul + mul -> f32[3,16,32]", "fallback f32: mul -> f32[3,16,32]"});
}

TEST_CASE("cuDNN is not given a cast to i8, which truncates", "[precision]") {
  TestGraph g({.io_data_type = f16});
  const Tensor product = g.matmul(g.input({32, 32}), g.input({32, 32}));
  CHECK(cudnn_offer(g, g.cast(product, i8)).candidates.empty());
  CHECK(!cudnn_offer(g, g.quantize(product, 0.5, i8)).candidates.empty());
}

TEST_CASE("cuBLASLt gets 8-bit factors along the inner axis, with their scales", "[precision]") {
  const auto steps = planned_steps(graph_of("linear_on_f8_e4m3/f16"), {&gemms(), &fallback()});
  REQUIRE(steps.size() == 1);
  const cublaslt::Gemm gemm = cublaslt::translate(steps[0].step).gemm.value_or(cublaslt::Gemm{});
  CHECK(Dims{gemm.m, gemm.n, gemm.k} == Dims{32, 48, 64});
  CHECK((gemm.a.transposed && !gemm.b.transposed && gemm.bias != none));
  CHECK((gemm.scales[0] != none && gemm.scales[1] != none && gemm.scales[0] != gemm.scales[1]));
  CHECK(gemm.activation == cublaslt::Activation::relu);

  TestGraph g;
  const Tensor a = g.input({32, 64}, {i8});
  g.matmul(a, g.input({64, 48}, {i8})).set_output();
  CHECK(cuts_of(g, gemms()) == Lines{"fallback i8: copy -> i8[64,48]", "gemm i8: matmul -> i32[32,48]"});
}

TEST_CASE("what no library takes in 8 bits runs in 16", "[precision]") {
  const Lines lines = cuts_of(graph_of("matmul_of_f8_e5m2_and_f8_e5m2/bf16"), gemms());
  CHECK(std::count(lines.begin(), lines.end(), "gemm f16: matmul -> f32[2,24,32]") == 1);
  const Lines attention = cudnn_cuts("f8_e4m3_attention/f16");
  CHECK(std::count_if(attention.begin(), attention.end(),
                      [](const std::string& line) { return line.starts_with("cudnn f16: sdpa"); }) == 2);
}

TEST_CASE("TF32 is used only on request, and is part of a step's key", "[precision]") {
  std::vector<Step> steps;
  std::vector<std::string> engines;
  for (const bool allowed : {false, true}) {
    TestGraph g({.allow_tf32 = allowed});
    const Tensor x = g.input({32, 512, 28, 28}, {.layout = channels_last});
    const Tensor y = g.conv_fprop(x, g.input({512, 512, 1, 1}, {.layout = channels_last}));
    engines.push_back(verdict(cudnn_offer(g, y)));
    y.set_output();
    steps.push_back(planned_steps(g, {&gemms()}).at(0).step);
    CHECK(cublaslt::compute_type_of(cublaslt::translate(steps.back()).gemm.value_or(cublaslt::Gemm{})) ==
          (allowed ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F));
  }
  CHECK(key_of(steps[0]) != key_of(steps[1]));
  CHECK(engines[0] != engines[1]);
}

TEST_CASE("TF32 can be allowed for convolutions alone", "[precision]") {
  TestGraph g({.allow_tf32_convolutions = true});
  const Tensor x = g.input({32, 512, 28, 28}, {.layout = channels_last});
  g.conv_fprop(x, g.input({512, 512, 1, 1}, {.layout = channels_last})).set_output();
  g.matmul(g.input({512, 512}), g.input({512, 512})).set_output();
  const auto steps = planned_steps(g, {&gemms()});
  REQUIRE(steps.size() == 2);
  CHECK(steps[0].step.ir.allows_tf32);
  CHECK_FALSE(steps[1].step.ir.allows_tf32);
}

}  // namespace
}  // namespace weft::test
