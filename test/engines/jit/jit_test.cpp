#include <sys/mman.h>

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <map>
#include <numeric>
#include <set>
#include <string>
#include <vector>

#include "engines/jit/cache_cases.hpp"
#include "engines/jit/host_engine.hpp"
#include "engines/jit/kernel_cases.hpp"
#include "support/attention.hpp"
#include "support/cases.hpp"
#include "support/harness.hpp"
#include "support/host_plan.hpp"
#include "support/random_graph.hpp"
#include "support/scratch_folder.hpp"
#include "weft/core/element.hpp"
#include "weft/engines/jit/codegen/program.hpp"
#include "weft/engines/jit/compiler/compiler.hpp"
#include "weft/planner/tune/indices.hpp"
#include "weft/reference.hpp"

namespace weft::test {
namespace {

using Catch::Matchers::ContainsSubstring;

/// Leaves the planner no choice but one of an engine's variants, which it fuses into even if it is a last resort.
class OneVariant final : public detail::Engine {
 public:
  OneVariant(const Engine& engine, std::size_t index) : engine_(engine), index_(index) {}

  std::string_view name() const override { return engine_.name(); }

  detail::Offer offer(const detail::Step& step) const override {
    detail::Offer offer = engine_.offer(step);
    if (offer.candidates.empty()) return offer;
    offer.candidates = {offer.candidates[index_ % offer.candidates.size()]};
    offer.candidates[0].expected_microseconds = detail::roofline_microseconds(step);
    return offer;
  }

 private:
  const Engine& engine_;
  std::size_t index_;
};

void check_on(const detail::Engine& engine, const Trial& trial) {
  const Outcome outcome = trial.check([&](const Graph& graph, const Memory& memory) {
    const Fence fence(memory);
    run_planned(graph, memory.pack(), {&engine}, memory.constants());
  });
  INFO(outcome.failure);
  CHECK(outcome.passed());
}

/// Plans all cases before it runs any, so that their kernels compile together.
void check_on_host(const std::vector<Case>& cases, const std::string& flags = {}) {
  const HostEngine engine(h100(), false, flags);
  for (const Case& subject : cases) {
    const TestGraph graph = subject.graph();
    planned_program(graph, {&engine}, Memory(graph, subject.seed).constants());
  }
  for (const Case& subject : cases) check_on(engine, Trial(subject));
}

detail::Gpu gpu_with(int multiprocessors) {
  detail::Gpu gpu = h100();
  gpu.multiprocessors = multiprocessors;
  return gpu;
}

/// The labels of the steps that the engine runs a graph in.
std::vector<std::string> labels(const std::function<void(TestGraph&)>& build) {
  const HostEngine engine(h100());
  std::vector<std::string> found;
  for (const PlannedStep& step : planned_steps(Case{"", build, {f16}}.graph(), {&engine})) {
    found.push_back(step.variant);
  }
  return found;
}

/// WEFT_TEST_ALL=1 runs the whole corpus, and many more random graphs.
bool runs_all() { return std::getenv("WEFT_TEST_ALL") != nullptr; }

TEST_CASE("generated kernels match the reference on the corpus") {
  const std::vector<Case> all = all_cases(Size::small);
  std::vector<Case> share;
  for (std::size_t index = 0; index < all.size(); index += runs_all() ? 1 : 5) share.push_back(all[index]);
  check_on_host(share);
}

TEST_CASE("generated kernels match the reference on random graphs") {
  std::vector<Case> cases;
  for (std::uint64_t seed = 0; seed < (runs_all() ? 400 : 12); ++seed) cases.push_back(random_case(seed));
  check_on_host(cases);
}

TEST_CASE("generated attention matches the reference on random mixes of options") {
  std::vector<Case> cases;
  for (std::uint64_t seed = 0; seed < (runs_all() ? 500 : 24); ++seed) {
    const Case subject = random_attention_case(seed);
    if (runs_all() || subject.size == Size::small) cases.push_back(subject);
  }
  check_on_host(cases);
}

TEST_CASE("generated attention ignores absent pages, and what hidden keys hold") {
  const std::set<std::string> names = {"attention_absent_pages_1/f16", "attention_absent_pages_in_a_wide_table/f16",
                                       "attention_absent_pages_in_a_window_1/f16",
                                       "attention_absent_pages_in_f32_1/f32", "attention_nan_in_another_document/f16"};
  std::vector<Case> cases = all_cases(Size::large);
  std::erase_if(cases, [&](const Case& each) { return !names.contains(each.name); });
  REQUIRE(cases.size() == names.size());
  check_on_host(cases);
}

TEST_CASE("a node has one value, though the compiler contracts to FMAs") {
  std::vector<Case> cases = hard_cases();
  std::erase_if(cases, [](const Case& each) {
    return !each.name.starts_with("one_value_at_") && !each.name.starts_with("one_value_stored_");
  });
  REQUIRE_FALSE(cases.empty());
  check_on_host(cases, "-O2 -march=native -ffp-contract=fast -fno-strict-aliasing");
}

TEST_CASE("attention is expanded only if it is plain, has few scores, and has wide heads or no 16 bits") {
  const auto is_whole = [](DataType type, std::int64_t length, double soft_cap = 0, std::int64_t head = 20) {
    const std::vector<std::string> steps = labels([=](TestGraph& g) {
      const Tensor x = g.input({1, 8, length, head}, {type});
      g.sdpa(x, x, x, {.soft_cap = soft_cap}).o.set_data_type(type).set_output();
    });
    return steps.size() == 1 && steps[0].starts_with("tiled attention");
  };
  CHECK(is_whole(f16, 64));
  CHECK_FALSE(is_whole(f32, 64));
  CHECK(is_whole(f32, 64, 30));
  CHECK(is_whole(f32, 4096));
  CHECK_FALSE(is_whole(bf16, 4096, 0, 512));
  CHECK(is_whole(bf16, 8192, 0, 512));
}

TEST_CASE("every variant of each generated kernel matches the reference") {
  std::map<int, HostEngine> engines;
  const auto for_each_variant = [&](const KernelCase& each, const std::function<void(const detail::Engine&)>& visit) {
    const HostEngine& engine =
        engines.try_emplace(each.multiprocessors, gpu_with(each.multiprocessors), true).first->second;
    const OneVariant first(engine, 0);
    const std::vector<PlannedStep> steps = planned_steps(each.subject.graph(), {&first});
    INFO(each.subject.name);
    REQUIRE(steps.size() == 1);
    const std::vector<detail::Candidate> candidates = engine.offer(steps[0].step).candidates;
    CHECK_THAT(candidates[0].label, ContainsSubstring(each.path));
    for (std::size_t index = 0; index < candidates.size(); ++index) {
      INFO(candidates[index].label);
      visit(OneVariant(engine, index));
    }
  };
  for (const KernelCase& each : kernel_cases()) {
    for_each_variant(each, [&](const detail::Engine& variant) { planned_program(each.subject.graph(), {&variant}); });
  }
  for (const KernelCase& each : kernel_cases()) {
    const Trial trial(each.subject);
    for_each_variant(each, [&](const detail::Engine& variant) { check_on(variant, trial); });
  }
}

/// Ampere, which has no FP8 conversions, Hopper, and the two kinds of Blackwell.
constexpr int architectures[] = {80, 90, 100, 120};

/// This also shows that a kernel's shared memory, and the threads that it wants resident, fit each architecture.
void check_compiles(const std::string& source, int architecture) {
  CHECK(detail::jit::compile_code(source, architecture).starts_with("\177ELF"));
}

void check_compiles_everywhere(const Graph& graph) {
  const HostEngine engine(h100());
  planned_program(graph, {&engine});
  REQUIRE_FALSE(engine.sources().empty());
  for (const std::string& source : engine.sources()) {
    for (const int architecture : architectures) check_compiles(source, architecture);
  }
}

TEST_CASE("NVRTC compiles each kind of generated kernel", "[nvrtc]") {
  for (const KernelCase& each : kernel_cases()) {
    for (const int architecture : architectures) {
      CAPTURE(each.subject.name, architecture);
      detail::Gpu gpu = gpu_with(each.multiprocessors);
      gpu.architecture = architecture;
      const HostEngine engine(gpu, true);
      const OneVariant first(engine, 0);
      const detail::Offer offer = engine.offer(planned_steps(each.subject.graph(), {&first}).at(0).step);
      if (architecture == h100().architecture) offer.candidates.front().build();
      offer.candidates.back().build();  // the one with the rarest instructions
      for (const std::string& source : engine.sources()) check_compiles(source, architecture);
    }
  }
  CHECK_THROWS_WITH(detail::jit::compile_code("int broken = ;", 90), ContainsSubstring("expected an expression"));
}

TEST_CASE("NVRTC compiles every device header", "[nvrtc]") {
  std::string source;
  for (const auto& header : detail::jit::device_headers) source += detail::text("#include \"", header.name, "\"\n");
  for (const int architecture : architectures) check_compiles(source, architecture);
  CHECK_THROWS_WITH(detail::jit::compile_code("#include \"absent.cuh\"", 90), ContainsSubstring("absent.cuh"));
}

TEST_CASE("WEFT_DUMP_DIR receives a kernel's source, code and register report", "[nvrtc]") {
  const ScratchFolder folder;
  detail::jit::Program program;
  program.define(detail::jit::Struct("Probe").function("void run(const Arguments& at)", "*at.workspace = 5;"));
  program.add_kernel({"weft_probe", 1, 32}, "Probe::run");
  setenv("WEFT_DUMP_DIR", folder.path().c_str(), 1);
  const std::string path = detail::jit::dump_path(program.unit(), 90);
  const std::string cubin = detail::jit::compile_code(program.unit(), 90);
  unsetenv("WEFT_DUMP_DIR");
  const auto dumped = [&](const char* ending) { return detail::read_file(path + ending, 1 << 20); };
  CHECK_THAT(path, ContainsSubstring("/weft_probe_"));
  CHECK(dumped(".cu") == program.unit());
  CHECK(dumped(".cubin") == cubin);
  CHECK_THAT(dumped(".ptx"), ContainsSubstring(".entry weft_probe"));
  CHECK_THAT(dumped(".log"), ContainsSubstring("registers"));
}

TEST_CASE("NVRTC compiles the loads and stores of each type", "[nvrtc]") {
  TestGraph g;
  const Tensor x = g.input({64});
  for (std::size_t index = 0; index < std::size(detail::type_table); ++index) {
    const auto type = static_cast<DataType>(index);
    set_outputs({g.cast(x, type), g.add(x, g.cast(g.input({64}, {type}), f32))});
  }
  check_compiles_everywhere(g);
}

TEST_CASE("NVRTC compiles each pointwise mode in each compute type", "[nvrtc]") {
  for (const DataType type : {f16, f32, f64, i32, i64}) {
    Graph g({.io_data_type = detail::is_float(type) ? type : f32});
    const Tensor x = g.tensor("x", {8}).set_data_type(type);
    const Tensor mask = g.tensor("mask", {8}).set_data_type(boolean);
    for (int index = 0; index < detail::mode_count; ++index) {
      const auto mode = static_cast<PointwiseMode>(index);
      const Tensor operand = detail::info(mode).domain == detail::Domain::logic ? mask : x;
      const int arity = detail::info(mode).arity;
      (arity == 1   ? g.pointwise(mode, operand)
       : arity == 2 ? g.pointwise(mode, operand, operand)
                    : g.pointwise(mode, x, x, mask))
          .set_output();
    }
    check_compiles_everywhere(g);
  }
}

TEST_CASE("coarse formulas are within one step of f16 on all its finite values") {
  using enum PointwiseMode;
  std::vector<std::uint16_t> x(2 * detail::Float16::beyond);
  std::iota(x.begin(), x.begin() + detail::Float16::beyond, 0);
  std::iota(x.begin() + detail::Float16::beyond, x.end(), 0x8000);
  const HostEngine engine(h100());
  for (const PointwiseMode mode : {exp, sigmoid, gelu, gelu_approx_tanh, silu}) {
    Graph g({.io_data_type = f16});
    g.pointwise(mode, g.tensor("x", {x.size()})).set_name("y").set_output();
    std::vector<std::uint16_t> expected(x.size());
    std::vector<std::uint16_t> actual(x.size());
    reference::execute(g, {{"x", x.data()}, {"y", expected.data()}});
    run_planned(g, {{"x", x.data()}, {"y", actual.data()}}, {&engine});
    int worst = 0;
    for (std::size_t i = 0; i < x.size(); ++i) worst = std::max(worst, std::abs(actual[i] - expected[i]));
    INFO(to_string(mode));
    CHECK(worst <= 1);
  }
}

TEST_CASE("generated kernels reach offsets beyond 32 bits") {
  constexpr std::int64_t stride = (std::int64_t{1} << 32) + 8;
  constexpr std::size_t bytes = (stride + 8) * sizeof(float);
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) SKIP("this machine does not reserve 16 GiB of addresses");
  auto* x = static_cast<float*>(memory);
  std::iota(x, x + 8, 0.0F);
  std::iota(x + stride, x + stride + 8, 100.0F);

  const HostEngine engine(h100());
  const auto last_result = [&](const std::function<Tensor(Graph&, const Tensor&)>& op) {
    Graph g({.io_data_type = f32});
    const Tensor y = op(g, g.tensor("x", {2, 1, 8}).set_stride({stride, 8, 1})).set_output();
    std::vector<float> results(detail::element_count(y.dims()));
    run_planned(g, {{"x", x}, {y, results.data()}}, {&engine});
    return results.back();
  };
  CHECK(last_result([](Graph& g, const Tensor& t) { return g.add(t, 1); }) == 108);
  CHECK(last_result([](Graph& g, const Tensor& t) { return g.reduce(ReductionMode::sum, t, {.axes = {2}}); }) == 828);
  CHECK(last_result([](Graph& g, const Tensor& t) { return g.max_pool(t, {.window = {3}, .padding = {1}}); }) == 107);
  CHECK(last_result([](Graph& g, const Tensor& t) { return g.matmul(t, g.transpose(t, {0, 2, 1})); }) == 85740);
  CHECK(last_result([](Graph& g, const Tensor& t) { return g.pad(t, {0}, {2}, {PadMode::reflect}); }) == 105);
  CHECK(last_result([](Graph& g, const Tensor& t) { return g.top_k(t, 3).values; }) == 105);
  munmap(memory, bytes);
}

TEST_CASE("the generated engine declines merges that it would run badly") {
  const auto scaled_by = [](PointwiseMode mode) {
    return labels([=](TestGraph& g) { g.mul(g.input({4096, 4096}), g.pointwise(mode, g.input({4096}))).set_output(); });
  };
  CHECK(scaled_by(PointwiseMode::neg).size() == 1);
  CHECK(scaled_by(PointwiseMode::sin).size() == 2);

  const auto pooled_with = [](std::int64_t stride) {
    return labels([=](TestGraph& g) {
      g.max_pool(g.gelu(g.input({8, 64, 48, 48})), {.window = {3}, .stride = {stride}}).set_output();
    });
  };
  CHECK(pooled_with(3).size() == 1);
  CHECK(pooled_with(1).size() == 2);

  CHECK(labels([](TestGraph& g) { g.softmax(g.softmax(g.input({64, 64})), {.axis = 0}).set_output(); }).size() == 2);
}

TEST_CASE("a constant weight is laid out for a matvec, and no other is copied") {
  const HostEngine engine(h100());
  for (const bool is_constant : {false, true}) {
    TestGraph g({f16});
    g.matmul(g.input({1, 768}), g.input({768, 1001}, {}, {.is_constant = is_constant})).set_output();
    const detail::Program program = planned_program(g, {&engine}, Memory(g, 0).constants());
    REQUIRE(program.steps.size() == 1);
    CHECK_THAT(program.steps[0].variant, ContainsSubstring(is_constant ? "matvec along k" : "matvec along n"));
  }
}

TEST_CASE("training ops take few steps, and keep no wide copy of the data") {
  const HostEngine engine(h100());
  for (const Layout layout : {row_major, channels_last}) {
    TestGraph g({f16});
    const Tensor x = g.input({16, 96, 32, 32}, {.layout = layout});
    const Tensor dy = g.input(x.dims(), {.layout = layout});
    const Tensor scale = g.input({96});
    const auto saved = [&](const Shape& shape) { return g.input(shape, {f32}); };
    const auto steps = [&](std::initializer_list<Tensor> results) {
      set_outputs(results);
      const std::vector<PlannedStep> planned = planned_steps(g, {&engine});
      for (const PlannedStep& each : planned) {
        for (const detail::ValueId id : each.step.operands)
          CHECK(span_bytes(each.step.ir[id]) <= std::int64_t(x.size_in_bytes()));
      }
      for (const Tensor& result : results) result.set_output(false);
      return planned.size();
    };
    const auto of_norm = [&](const NormBackwardResult& all) { return steps({all.dx, all.dscale, all.dbias}); };
    CHECK(steps({g.dropout(g.layernorm(x, scale, scale).y, 1, 2)}) == 1);
    CHECK(steps({g.gelu_backward(dy, x)}) == 1);
    CHECK(steps({g.softmax_backward(dy, x)}) == 1);
    CHECK(steps({g.silu(g.instancenorm(x, scale, scale).y)}) == 1);
    CHECK(steps({g.silu(g.groupnorm(x, scale, scale, {.groups = 8}).y)}) == 3);
    const Tensor per_pixel = saved({16, 1, 32, 32});
    CHECK(of_norm(g.layernorm_backward(dy, x, scale, per_pixel, per_pixel)) == 2);
    CHECK(of_norm(g.batchnorm_backward(g.relu_backward(dy, x), x, scale, scale, scale)) == 1);
    const Tensor unpooled = g.max_pool_backward(g.input({16, 96, 16, 16}, {.layout = layout}), x, {.window = {2}});
    CHECK(of_norm(g.batchnorm_backward(g.relu_backward(unpooled, x), x, scale, scale, scale)) == 2);
    const Tensor per_channel = saved({16, 96, 1, 1});
    CHECK(of_norm(g.instancenorm_backward(dy, x, scale, per_channel, per_channel)) <= 3);
    const Tensor per_group = saved({16, 8, 1, 1});
    CHECK(of_norm(g.groupnorm_backward(dy, x, scale, per_group, per_group)) <= 6);
  }
}

TEST_CASE("the simulator catches a misaligned vector") {
  Graph g({.io_data_type = f32});
  g.relu(g.tensor("x", {8})).set_output();
  const HostEngine engine(h100());
  const auto kernel = engine.offer(planned_steps(g, {&engine}).at(0).step).candidates.at(0).build();
  alignas(16) float memory[20] = {};
  void* const operands[] = {memory + 1, memory + 12};
  CHECK_THROWS_WITH(kernel->launch({nullptr, nullptr, operands, nullptr}), ContainsSubstring("misaligned"));
}

TEST_CASE("sequences with offsets of their own share no rows in tuning data") {
  using Op = detail::Attention;
  TestGraph g({bf16});
  add_own_offsets(g, 16);
  detail::Step step;
  step.ir = detail::Access::state(g)->ir();
  const detail::Node& node = step.ir.nodes.front();
  for (const int part : {Op::k_part, Op::o_part}) {
    const auto indices = [&](int port) { return detail::tuning_indices(step, node.inputs[port]); };
    const std::int64_t length = indices(Op::is_of_keys(part) ? Op::seq_len_kv : Op::seq_len_q)[0];
    CHECK(indices(Op::offsets_port(part))[3] == 3 * length * detail::attention_of(node.op)->offset_units[part]);
  }
}

}  // namespace
}  // namespace weft::test
