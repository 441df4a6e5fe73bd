// The options that steer planning, and the calls for people with kernels and CUDA graphs of their own.
#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <future>
#include <string>
#include <vector>

#include "gpu/block.hpp"
#include "support/attention.hpp"

namespace weft::test {
namespace {

using Catch::Matchers::ContainsSubstring;

const Case weight_gradient = {"weight_gradient",
                              [](TestGraph& g) {
                                const Tensor x = g.input({16, 32, 28, 28}, {.layout = channels_last});
                                g.conv_wgrad(x, g.input({16, 64, 28, 28}, {.layout = channels_last}),
                                             {.padding = {1, 1}, .name = "wgrad"})
                                    .set_output();
                              },
                              {f16}};

const Case attention_gradient = {"attention_gradient",
                                 [](TestGraph& g) {
                                   const Tensor q = g.input({1, 2, 512, 64});
                                   const Tensor k = g.input({1, 2, 512, 64});
                                   add_attention_passes(g, {q, k, g.input({1, 2, 512, 64}), {}});
                                 },
                                 {f16}};

bool uses(const Plan& plan, const std::string& engine) {
  return std::any_of(plan.steps().begin(), plan.steps().end(),
                     [&](const StepInfo& step) { return step.engine == engine; });
}

TEST_CASE("a deterministic plan gives the same bits in 100 runs", "[runtime][options]") {
  require_gpu();
  const Case subject = GENERATE(weight_gradient, attention_gradient);
  const Context context;
  const Run run(subject);
  const Plan plan = compile(subject.graph(), context.handle(), {.deterministic = true});
  INFO(plan);
  const GuardedBlock workspace = make_workspace(plan.workspace_size());
  const auto bits = [&] {
    plan.execute(context.handle(), run.gpu.pack(), workspace.data());
    std::vector<std::byte> all;
    for (const Buffer& buffer : run.gpu.download().buffers())
      all.insert(all.end(), buffer.image().begin(), buffer.image().end());
    return all;
  };
  const std::vector<std::byte> first = bits();
  CHECK(run.outcome());
  int equal = 1;
  for (int repeat = 1; repeat < 100; ++repeat) equal += bits() == first ? 1 : 0;
  CHECK(equal == 100);
  CHECK(outcome_of(plan, run.trial));
  CHECK(plan.steps().back().engine == "cudnn");
}

TEST_CASE("engines, heuristics, notes and the workspace can be chosen", "[runtime][options]") {
  require_gpu();
  const Context context;
  const Trial trial(weight_gradient);
  const auto checked = [&](const CompileOptions& options) {
    CompileOptions untimed = options;
    untimed.time_budget = {};  // so that the same kernel wins each time
    Plan plan = compile(trial.graph(), context.handle(), untimed);
    CHECK(outcome_of(plan, trial));
    return plan;
  };
  const Plan usual = checked({});
  REQUIRE((usual.steps().size() == 1 && uses(usual, "cudnn")));
  const std::string& variant = usual.steps()[0].variant;

  CHECK_FALSE(uses(checked({.excluded_engines = {"cudnn"}}), "cudnn"));
  CHECK(uses(checked({.allowed_engines = {"generated"}}), "generated"));
  CHECK_THAT(refusal([&] { checked({.allowed_engines = {"cublaslt"}}); }, ErrorCode::unsupported),
             ContainsSubstring("wgrad"));
  CHECK_THAT(refusal([&] { checked({.excluded_engines = {"cublas"}}); }), ContainsSubstring("no engine is named"));

  for (const auto mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_B, CUDNN_HEUR_MODE_FALLBACK}) {
    checked({.cudnn = {.heuristic_modes = {mode}}});
  }
  const std::int64_t index = std::stoll(variant.substr(variant.find("engine ") + 7));
  CHECK(checked({.cudnn = {.excluded_engines = {index}}}).steps()[0].variant != variant);
  CHECK(checked({.cudnn = {.excluded_notes = {CUDNN_NUMERICAL_NOTE_TENSOR_CORE}}}).steps()[0].variant != variant);
  CHECK(checked({.workspace_limit = 0}).workspace_size() == 0);

  const CandidateInfo& rival = usual.steps()[0].candidates.back();
  const StepInfo forced = checked({.forced = {rival}}).steps()[0];
  CHECK((forced.engine == rival.engine && forced.variant == rival.variant && forced.variant != variant));
}

TEST_CASE("a quick plan is timed unless it must repeat, or there is no memory to time on", "[runtime][options]") {
  require_gpu();
  const Trial trial(weight_gradient);
  const auto is_timed = [&](CompileOptions options) {
    options.cache = Cache::none();
    const Plan plan = compile(trial.graph(), shared_context().handle(), options);
    CHECK(outcome_of(plan, trial));
    return plan.steps().back().microseconds.has_value();
  };
  CHECK(is_timed({}));
  CHECK_FALSE(is_timed({.deterministic = true}));
  const auto little = [](std::size_t bytes) {
    void* address = nullptr;
    return bytes < (1 << 20) && cudaMalloc(&address, bytes) == cudaSuccess ? address : nullptr;
  };
  CHECK_FALSE(is_timed({.allocator = {little, [](void* address, std::size_t) { cudaFree(address); }}}));
}

TEST_CASE("compiling leaves a capture intact, on the handle's stream or another", "[runtime][options][captured]") {
  require_gpu();
  const bool is_own_stream = GENERATE(true, false);
  const Trial trial(weight_gradient);
  const Run served(block({.is_constant = true}));
  const Context context;
  const Context other;
  const auto from_pool = [](std::size_t bytes) {
    void* address = nullptr;
    return cudaMalloc(&address, bytes) == cudaSuccess ? address : nullptr;
  };
  CompileOptions options = {.allocator = {from_pool, [](void* address, std::size_t) { cudaFree(address); }},
                            .cache = Cache::none()};
  cudaStream_t stream = is_own_stream ? context.stream() : other.stream();
  std::vector<Plan> plans;
  REQUIRE(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal) == cudaSuccess);
  CHECK_NOTHROW(plans.push_back(compile(trial.graph(), context.handle(), options)));
  options.constants = served.gpu.constants();
  const auto with_constants = [&] { plans.push_back(compile(served.trial.graph(), context.handle(), options)); };
  if (is_own_stream) {
    CHECK_THAT(refusal(with_constants), ContainsSubstring("is being captured"));
  } else {
    CHECK_NOTHROW(with_constants());
  }
  cudaGraph_t graph = nullptr;
  REQUIRE(cudaStreamEndCapture(stream, &graph) == cudaSuccess);
  cudaGraphDestroy(graph);
  CHECK(plans.at(0).steps().back().microseconds.has_value());
  CHECK(outcome_of(plans.front(), trial));
}

TEST_CASE("threads compile and time one graph at once", "[runtime][options]") {
  require_gpu();
  const Trial trial(weight_gradient);
  const CompileOptions options = {.cache = Cache({.disk_limit = 0})};
  std::vector<std::future<Plan>> plans(3);
  for (std::future<Plan>& plan : plans)
    plan = std::async(std::launch::async, [&] { return compile(trial.graph(), Context().handle(), options); });
  for (std::future<Plan>& plan : plans) plan.wait();
  for (std::future<Plan>& plan : plans) CHECK(outcome_of(plan.get(), trial));
}

TEST_CASE("the query says whether a fused engine takes an op, and never throws", "[runtime][options]") {
  require_gpu();
  const Context context;
  const auto ask = [&](DataType type, std::string_view op, cudnnHandle_t handle) {
    Graph g({type});
    const Tensor q = g.tensor("q", {2, 4, 128, 64});
    g.sdpa(q, q, q, {.causal = true, .name = "attention"}).o.set_output();
    return query_support(g, handle, op);
  };
  CHECK(ask(f16, "attention", context.handle()).engine == "cudnn");
  CHECK(ask(f16, "", context.handle()).is_fused);
  const Support wide = ask(f64, "attention", context.handle());
  CHECK_FALSE(wide.is_fused);
  CHECK_THAT(wide.reason, ContainsSubstring("\"attention\"") && ContainsSubstring("cudnn: "));
  CHECK_THAT(ask(f16, "other", context.handle()).reason, ContainsSubstring("no op is named"));
  CHECK_THAT(ask(f16, "", nullptr).reason, ContainsSubstring("handle"));
  CHECK_THAT(query_support(Graph(), context.handle()).reason, ContainsSubstring("no output"));
}

TEST_CASE_METHOD(Compiled, "a plan fills the caller's CUDA graph, and updates its pointers", "[runtime][options]") {
  BoundPlan bound = bind(run.pack());
  cudaGraph_t created = nullptr;
  REQUIRE(cudaGraphCreate(&created, 0) == cudaSuccess);
  const detail::Owned<cudaGraph_t, cudaGraphDestroy> graph(created);
  cudaGraphNode_t before[1] = {};
  REQUIRE(cudaGraphAddEmptyNode(before, graph.get(), nullptr, 0) == cudaSuccess);
  cudaGraphNode_t node = bound.add_to(graph.get(), before);
  cudaGraphExec_t instance = nullptr;
  REQUIRE(cudaGraphInstantiate(&instance, graph.get(), 0) == cudaSuccess);
  const detail::Owned<cudaGraphExec_t, cudaGraphExecDestroy> owned(instance);
  const auto launch = [&] { REQUIRE(cudaGraphLaunch(instance, context.stream()) == cudaSuccess); };
  CHECK(run.launches(workspace, context.stream(), launch));

  const Run other(block({}, positive, 1));
  bound.rebind(other.pack(), workspace.data());
  bound.update(instance, node);
  CHECK(other.launches(workspace, context.stream(), launch));
}

}  // namespace
}  // namespace weft::test
