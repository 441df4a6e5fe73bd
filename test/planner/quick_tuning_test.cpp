// What a quick plan builds and times, and what it does with the times.
#include "weft/planner/tune/quick_tuning.hpp"

#include <catch2/catch_test_macros.hpp>
#include <chrono>
#include <functional>
#include <new>
#include <string>
#include <vector>

#include "support/counting_engine.hpp"
#include "weft/cache/store.hpp"
#include "weft/graph.hpp"
#include "weft/planner/planner.hpp"
#include "weft/planner/stored.hpp"

namespace weft::test {
namespace {

/// Plans on an engine whose candidates are all expected alike, and take `time`.
struct QuickPlanning : detail::Timer {
  detail::Program plan(const Graph& graph) {
    races = engine.builds = 0;
    const detail::GraphState& state = *detail::Access::state(graph);
    const detail::Interface interface(state);
    detail::ScopedCache scoped(detail::Store::of(cache), "here");
    const detail::KernelCosts costs[] = {{"counting precompiled matmul", 2, 1, spread, 1},
                                         {"counting precompiled pointwise", 2, 1, 0, 1},
                                         {"counting first convolution", first_latency, 1, 0, 1},
                                         {"counting second convolution", 2, 1, 0, 1},
                                         {"counting third convolution", 3, 1, 0, 1}};
    detail::QuickTuner tuner(*this, costs, core_seconds, std::chrono::minutes(10), &scoped);
    detail::Tuner out_of_time(*this, {}, {}, &scoped, &tuner);
    detail::Search* search = is_tuned ? static_cast<detail::Search*>(&out_of_time) : &tuner;
    return detail::Planner(state.ir(), interface, {},
                           {.engines = {&engine}, .cache = &scoped, .preferred = preferred, .costs = costs})
        .plan(is_timed && preferred.empty() ? search : nullptr);
  }

  bool was_disturbed() const override { return is_busy; }

  std::vector<detail::Timing> race(const detail::Step& step,
                                   const std::vector<const detail::Kernel*>& kernels) override {
    ++races;
    std::vector<detail::Timing> timings;
    timings.reserve(kernels.size());
    for (const detail::Kernel* kernel : kernels) timings.push_back({time(step, kernel->recipe())});
    return timings;
  }

  bool gains_side_by_side(const std::vector<detail::StepKernel>& steps) override {
    return time(*steps.front().step, "") < 0;
  }

  static double ideal(const detail::Step& step) { return detail::kernel_microseconds + roofline_microseconds(step); }

  CountingEngine engine{{{"first"}, {"second"}, {"third"}}};
  std::function<double(const detail::Step&, const std::string&)> time = [](const auto& step, const auto& label) {
    return ideal(step) * (label == "second" ? 1 : 1.2);
  };
  Cache cache{{.disk_limit = 0}};
  std::vector<CandidateInfo> preferred;
  double spread = 0.2;
  double core_seconds = 100;
  double first_latency = 2;
  bool is_timed = true;
  bool is_tuned = false;
  bool is_busy = false;
  int races = 0;
};

/// A matmul for each of `widths`, each of the one before.
Graph layers_of(const Dims& widths, std::int64_t rows = 4096) {
  Graph g({f16});
  Tensor x = g.tensor("x", {rows, 1024});
  for (const std::int64_t width : widths) x = g.matmul(x, g.tensor(detail::text('w', width), {x.dim(1), width}));
  x.set_output();
  return g;
}

/// Two matmuls of one input, which may run side by side.
Graph branches_of(std::int64_t size) {
  Graph g({f16});
  const Tensor x = g.tensor("x", {size, size});
  for (const char* name : {"u", "v"}) g.matmul(x, g.tensor(name, {size, size})).set_output();
  return g;
}

Graph planar_convolutions(int count) {
  Graph g({f16});
  Tensor x = g.tensor("x", {8, 64, 32, 32});
  for (int layer = 0; layer < count; ++layer) {
    const Tensor weight = g.tensor(detail::text('w', layer), {64, 64, 3 + 2 * layer, 3}, {.layout = channels_last});
    x = g.conv_fprop(x, weight, {.padding = {1}, .name = detail::text("conv", layer)});
  }
  x.set_output();
  return g;
}

bool convolves_planes(const detail::Step& step) { return detail::class_of(step) == "planar or wide convolution"; }

std::string variants_of(const detail::Program& program) {
  std::string all;
  for (const StepInfo& step : program.steps) all += step.variant + ' ';
  return all;
}

TEST_CASE("timing a rival is expected to save what its lead and the doubt allow", "[planner][quick]") {
  using detail::expected_improvement;
  CHECK(std::abs(expected_improvement({10, 0}, {7, 0}) - 3) < 1e-9);
  CHECK(expected_improvement({7, 0}, {10, 0}) < 1e-9);
  // For equals it is 2 * Phi(spread / 2) - 1 of the time.
  CHECK(std::abs(expected_improvement({10, 0.3}, {10, 0.4}) - 1.9741) < 1e-3);
}

TEST_CASE_METHOD(QuickPlanning, "rivals are timed only where the model is unsure", "[planner][quick]") {
  CHECK(variants_of(plan(layers_of({2048}))) == "second ");
  cache.clear();
  spread = 0.0001;
  CHECK(variants_of(plan(layers_of({2048}))) == "first ");
  CHECK(engine.builds == 1);
}

TEST_CASE_METHOD(QuickPlanning, "the budget goes to the longest steps, and is not spent again", "[planner][quick]") {
  core_seconds = 4;  // three favourites, and one rival
  const Graph graph = layers_of({256, 4096, 1024});
  CHECK(variants_of(plan(graph)) == "first first second ");
  CHECK(engine.builds == 4);
  CHECK(variants_of(plan(graph)) == "first first second ");
  CHECK((engine.builds == 0 && races == 0));
}

TEST_CASE_METHOD(QuickPlanning, "a rival cut that is timed as faster is taken", "[planner][quick]") {
  Graph g({f16});
  g.gelu(g.matmul(g.tensor("a", {4096, 4096}), g.tensor("b", {4096, 1024}))).set_output();
  CHECK(plan(g).steps.size() == 1);
  cache.clear();
  time = [](const auto& step, const auto&) { return ideal(step) * (step.ir.node_count() > 1 ? 2 : 1); };
  CHECK(plan(g).steps.size() == 2);
  CHECK((plan(g).steps.size() == 2 && races == 0));
}

TEST_CASE("a region takes each part from the tiling that is better there", "[planner][quick]") {
  using detail::Tiling;
  const CountingEngine engine({{"only"}});
  detail::Jobs jobs({{&engine}});
  // Longer for more rows.
  const auto task = [&](detail::Group group, std::int64_t rows) {
    Graph g({f16});
    g.relu(g.tensor("x", {rows, 1 << 20})).set_output();
    const detail::Flow flow(detail::Placer::place(detail::Access::state(g)->ir()));
    return detail::Task{std::move(group), &jobs[flow.extract({0}).step]};
  };
  detail::Region region = {Tiling{task({0}, 10), task({1}, 10), task({2, 3}, 10), task({4}, 10)},
                           Tiling{task({0, 1}, 12), task({2}, 9), task({3}, 9), task({4}, 10)},
                           Tiling{task({0}, 10), task({1, 2}, 50), task({3, 4}, 50)}};
  CHECK(detail::exchanges(region[0], region[1]).size() == 2);
  detail::mix(region, &detail::Job::estimate);
  std::vector<detail::Group> groups;
  for (const detail::Task& each : region.front()) groups.push_back(each.group);
  CHECK(groups == std::vector<detail::Group>{{0, 1}, {2, 3}, {4}});
}

TEST_CASE_METHOD(QuickPlanning, "a step far above its roofline tries its other kernels", "[planner][quick]") {
  spread = 0.0001;
  time = [](const auto& step, const auto& label) { return ideal(step) * (label == "third" ? 1 : 20); };
  CHECK(variants_of(plan(layers_of({2048}))) == "third ");
  CHECK((variants_of(plan(layers_of({2048}))) == "third " && races == 0));
}

TEST_CASE_METHOD(QuickPlanning, "a lone convolution keeps its layout if the copies cost more", "[planner][quick]") {
  engine.most_nodes = 1;
  CHECK(plan(planar_convolutions(1)).steps.size() == 2);  // the weight's copy, and itself
  cache.clear();
  time = [](const auto& step, const auto&) { return ideal(step) * (convolves_planes(step) ? 2.9 : 1); };
  CHECK(plan(planar_convolutions(1)).steps.size() == 3);
}

TEST_CASE_METHOD(QuickPlanning, "a convolution that is a cliff gets its other layout", "[planner][quick]") {
  engine.most_nodes = 1;
  const Graph graph = planar_convolutions(3);
  const std::size_t usual = plan(graph).steps.size();
  cache.clear();
  time = [](const detail::Step& step, const auto&) {
    const bool is_second = detail::class_of(step) == "convolution" && step.ir[step.operands[1]].dim(2) == 5;
    return ideal(step) * (is_second ? 100 : 1);
  };
  const detail::Program relaid = plan(graph);
  CHECK(relaid.steps.size() == usual + 3);  // copies of its image, its weight and its result
  CHECK((plan(graph).picture == relaid.picture && races == 0));

  cache.clear();
  preferred = detail::choices_of(relaid);
  CHECK(plan(graph).steps.size() == relaid.steps.size());
  preferred = {{"the digest of another step", "counting", "first"}};
  CHECK(plan(graph).steps.size() == usual);
}

TEST_CASE_METHOD(QuickPlanning, "without memory to time on, the estimates decide for now", "[planner][quick]") {
  const auto working = std::exchange(time, [](const auto&, const auto&) -> double { throw std::bad_alloc(); });
  const Graph g = branches_of(256);
  const detail::Program untimed = plan(g);
  CHECK((variants_of(untimed) == "first first " && !untimed.steps[0].microseconds && untimed.steps[1].wave == 0));
  time = working;
  CHECK(variants_of(plan(g)) == "second second ");
}

TEST_CASE_METHOD(QuickPlanning, "what was timed on a busy GPU is timed again", "[planner][quick]") {
  const auto quiet = std::exchange(time, [](const auto& step, const auto& label) {
    return label.empty() ? -1 : ideal(step) * (label == "third" ? 1 : 2);
  });
  is_busy = true;
  const detail::Program noisy = plan(branches_of(512));
  CHECK((variants_of(noisy) == "third third " && noisy.steps[1].wave == 0));
  is_busy = false;
  time = quiet;
  const detail::Program settled = plan(branches_of(512));
  CHECK((variants_of(settled) == "second second " && settled.steps[1].wave == 1));
  CHECK((plan(branches_of(512)).picture == settled.picture && races == 0));
}

TEST_CASE_METHOD(QuickPlanning, "tuning that runs out of time keeps the quick plan", "[planner][quick]") {
  is_tuned = true;
  const detail::Program program = plan(branches_of(2048));
  CHECK(variants_of(program) == "second second ");
  CHECK(program.steps[1].wave == 1);  // each fills the GPU
}

TEST_CASE_METHOD(QuickPlanning, "a tiny graph builds rivals only if it is far too slow", "[planner][quick]") {
  CHECK(variants_of(plan(branches_of(64))) == "first first ");
  CHECK(engine.builds == 1);
  cache.clear();
  time = [](const auto&, const auto& label) { return label == "third" ? 2.0 : 30.0; };
  CHECK(variants_of(plan(branches_of(64))) == "third third ");
}

TEST_CASE_METHOD(QuickPlanning, "a rival with far more scratch than data is not timed", "[planner][quick]") {
  engine.variants[1].scratch = std::size_t{4} << 30;
  CHECK(variants_of(plan(layers_of({2048}))) == "first ");
}

TEST_CASE_METHOD(QuickPlanning, "an untimed convolution leaves a favourite that the model doubts", "[planner][quick]") {
  is_timed = engine.is_a_library = false;
  const auto variant = [&](double latency) {
    Graph g({f16});
    const TensorOptions dense = {.layout = channels_last};
    g.conv_fprop(g.tensor("x", {1, 16, 8, 8}, dense), g.tensor("w", {16, 16, 3, 3}, dense)).set_output();
    first_latency = latency;
    return variants_of(plan(g));
  };
  CHECK(variant(2.2) == "first ");
  CHECK(variant(10) == "second ");
}

TEST_CASE_METHOD(QuickPlanning, "steps that are huge, or that integers steer, are not timed", "[planner][quick]") {
  plan(layers_of({2048}, 1 << 17));
  CHECK(races == 0);
  Graph g({f16});
  g.grouped_matmul(g.tensor("x", {4096, 512}), g.tensor("w", {8, 512, 512}),
                   g.tensor("counts", {8}, {.data_type = i32}))
      .set_output();
  plan(g);
  CHECK(races == 0);
}

}  // namespace
}  // namespace weft::test
