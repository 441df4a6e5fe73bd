// A plan shows only the candidate that won. Here the others meet the reference.
#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cstdlib>
#include <iterator>
#include <string_view>
#include <vector>

#include "gpu/block.hpp"
#include "gpu/replay.hpp"
#include "support/corpus.hpp"
#include "support/random.hpp"
#include "weft/engines/cudnn/engine.hpp"
#include "weft/engines/jit/engine.hpp"
#include "weft/runtime/device.hpp"

namespace weft::test {
namespace {

/// One pass of a convolution with a random geometry, on dense tensors.
void add_random_convolution(TestGraph& g, std::uint64_t seed) {
  Random random(seed);
  const TensorOptions dense = {.data_type = random.pick({f16, bf16, f32, f64}),
                               .layout = random.pick({row_major, channels_last})};
  const std::int64_t groups = random.pick({1, 1, 1, 2, 8});
  const std::int64_t channels = random.pick({1, 3, 8, 13, 32});
  Dims image = {random.between(1, 3), groups * channels};
  Dims weight = {groups * random.pick({1, 5, 8, 32}), channels};
  ConvolutionOptions options = {.groups = groups};
  const bool is_lopsided = random.chance(0.5);
  for (int axes = random.pick({1, 2, 2, 3}); axes > 0; --axes) {
    weight.push_back(random.pick({1, 2, 3, 3, 5}));
    options.stride.push_back(random.pick({1, 1, 2, 3}));
    options.dilation.push_back(random.pick({1, 1, 1, 2}));
    const std::int64_t extent = (weight.back() - 1) * options.dilation.back() + 1;
    options.padding.push_back(random.below(extent));
    options.post_padding.push_back(is_lopsided ? random.below(extent) : options.padding.back());
    const std::int64_t least = std::max<std::int64_t>(extent - options.padding.back() - options.post_padding.back(), 1);
    image.push_back(least + random.below(7));
  }
  Graph shapes;
  const Dims response = shapes.conv_fprop(shapes.tensor("x", image), shapes.tensor("w", weight), options).dims();
  const int pass = random.below(3);
  const Tensor first = g.input(pass == 1 ? response : image, dense);
  const Tensor second = g.input(pass == 2 ? response : weight, dense);
  if (pass == 0) g.conv_fprop(first, second, options).set_output();
  if (pass == 1) g.conv_dgrad(first, second, options).set_dim(image).set_output();
  if (pass == 2) g.conv_wgrad(first, second, options).set_dim(weight).set_output();
}

/// The graph of one node is its own step.
detail::Step step_of(const TestGraph& graph) {
  detail::Step step{graph.ir(), {0, 1, 2}};
  for (detail::Value& value : step.ir.values) value.strides = strides_of(value);
  return step;
}

/// Checks the candidates that have `part` in their label, on `count` convolutions.
void check_candidates(const detail::Engine& engine, std::string_view part, std::uint64_t count) {
  const Context& context = shared_context();
  const char* first = std::getenv("WEFT_TEST_SEED");
  const std::uint64_t start = first != nullptr ? std::strtoull(first, nullptr, 10) : 0;
  for (std::uint64_t seed = start; seed < start + count; ++seed) {
    const Trial trial({std::to_string(seed), [=](TestGraph& g) { add_random_convolution(g, seed); }});
    INFO("WEFT_TEST_SEED=" << seed << '\n' << trial.graph());
    for (const detail::Candidate& candidate : engine.offer(step_of(trial.graph())).candidates) {
      if (candidate.label.find(part) == std::string::npos || !candidate.fault.empty()) continue;
      INFO(candidate.label);  // also shown if the process is killed
      std::unique_ptr<detail::Kernel> kernel;
      try {
        kernel = candidate.build();
      } catch (const Error&) {
        if (!engine.is_library()) throw;
        continue;  // the planner would take the next
      }
      const GuardedBlock workspace(kernel->workspace_size(), detail::workspace_alignment);
      const auto enqueue = [&](const Mirror& mirror) {
        std::vector<void*> operands;
        for (const Buffer& buffer : trial.expected().buffers()) operands.push_back(mirror[buffer.tensor().name()]);
        kernel->launch({context.handle(), context.stream(), operands, workspace.data()});
      };
      const Outcome outcome = outcome_of(enqueue, workspace, trial);
      INFO(outcome.failure);
      CHECK(outcome.passed());
    }
  }
}

TEST_CASE_METHOD(NeedsGpu, "every precompiled convolution engine matches the reference", "[candidates]") {
  const detail::cudnn::CudnnEngine engine(shared_context().handle(), {.thorough = true}, faults_here());
  check_candidates(engine, "precompiled", 150);
}

TEST_CASE_METHOD(NeedsGpu, "every split or tiled product matches the reference", "[candidates][split_product]") {
  const Cache cache;
  check_candidates(detail::jit::JitEngine(detail::current_gpu(), true, detail::Store::of(cache)), " product, ", 20);
}

Case batchnorm_of(const Dims& dims, DataType type, bool is_backward) {
  const auto build = [=](TestGraph& g) {
    const auto image = [&] { return g.input(dims, {.layout = channels_last}, {-1, 3}); };
    const auto channels = [&] { return g.input({1, dims[1], 1, 1}, {f32}, positive); };
    const Tensor x = image(), scale = channels(), first = channels(), second = channels();
    if (is_backward) {
      const auto [dx, dscale, dbias] = g.batchnorm_backward(image(), x, scale, first, second);
      return set_outputs({dx, dscale, dbias});
    }
    const BatchnormResult out = g.batchnorm(x, scale, scale, first, second);
    set_outputs({g.relu(out.y), out.running_mean, out.running_var, out.saved_mean});
  };
  return {detail::text("batchnorm ", dims), build, {type}};
}

TEST_CASE_METHOD(NeedsGpu, "every batch norm in a cluster matches the reference", "[candidates][batchnorm]") {
  if (detail::current_gpu().architecture < 90) SKIP("skipped: clusters need sm_90");
  const Trial trial(GENERATE(batchnorm_of({32, 32, 28, 28}, f16, false), batchnorm_of({5, 27, 41, 37}, f32, false),
                             batchnorm_of({8, 40, 30, 30}, bf16, true)));
  CompileOptions options = {.allowed_engines = {"generated"}};
  const Plan listing = compile(trial.graph(), shared_context().handle(), options);
  std::vector<CandidateInfo> clusters;
  for (const StepInfo& step : listing.steps()) {
    std::ranges::copy_if(step.candidates, std::back_inserter(clusters),
                         [](const CandidateInfo& each) { return each.variant.starts_with("cluster"); });
  }
  CHECK_FALSE(clusters.empty());
  for (const CandidateInfo& candidate : clusters) {
    options.forced = {candidate};
    const Plan plan = compile(trial.graph(), shared_context().handle(), options);
    INFO(plan);
    CHECK(outcome_of(plan, trial));
  }
}

}  // namespace
}  // namespace weft::test
