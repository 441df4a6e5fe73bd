// Attention over a cache, on the host.
#include <algorithm>
#include <array>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cstring>
#include <memory>
#include <string>
#include <vector>

#include "engines/jit/cache_cases.hpp"
#include "engines/jit/host_engine.hpp"
#include "weft/engines/jit/compiler/compiler.hpp"

namespace weft::test {
namespace {

/// Notes whether a launch writes partial results, with which its workspace starts. If `repeats`, it is launched again
/// on what it has left there.
class SplitWatcher final : public detail::Kernel {
 public:
  SplitWatcher(std::unique_ptr<Kernel> kernel, bool repeats, bool& has_split)
      : kernel_(std::move(kernel)), repeats_(repeats), has_split_(has_split) {}

  std::size_t workspace_size() const override { return kernel_->workspace_size(); }

  void launch(const detail::Launch& launch) const override {
    constexpr std::uint32_t poison = 0xfffefdfc;
    if (workspace_size() == 0) return kernel_->launch(launch);
    std::memcpy(launch.workspace, &poison, sizeof poison);
    kernel_->launch(launch);
    has_split_ = std::memcmp(launch.workspace, &poison, sizeof poison) != 0;
    if (repeats_) kernel_->launch(launch);
  }

 private:
  std::unique_ptr<Kernel> kernel_;
  bool repeats_;
  bool& has_split_;
};

detail::Gpu small_gpu(int architecture = 90) {
  detail::Gpu gpu = h100();
  gpu.architecture = architecture;
  gpu.multiprocessors = 4;
  return gpu;
}

struct CacheRun {
  CacheCase each;
  std::string variant = "persistent";
  int architecture = 90;
  bool repeats = false;
};

/// Plans all runs first, so that their kernels compile together.
void check_cache_runs(const std::vector<CacheRun>& runs) {
  const HostEngine host(h100());
  bool has_split = false;
  const auto engine_of = [&](const CacheRun& run) {
    detail::jit::Target target = host.target(small_gpu(run.architecture));
    target.load = [&, load = target.load](const detail::jit::Program& program) {
      return std::make_unique<SplitWatcher>(load(program), run.repeats, has_split);
    };
    return OneAttentionVariant(target, run.variant);
  };
  for (const CacheRun& run : runs) {
    const OneAttentionVariant engine = engine_of(run);
    planned_program(run.each.subject.graph(), {&engine});
  }
  for (const CacheRun& run : runs) {
    CAPTURE(run.each.subject.name, run.variant, run.architecture);
    const OneAttentionVariant engine = engine_of(run);
    CHECK(check(run.each.subject, [&](const Graph& graph, const Memory& memory) {
      const Fence fence(memory);
      run_planned(graph, memory.pack(), {&engine});
    }));
    if (run.variant == "persistent" && run.architecture == 90) CHECK(has_split == run.each.splits);
  }
}

CacheCase cache_case(std::string_view part) {
  const std::vector<CacheCase> all = cache_cases();
  const auto found = std::ranges::find_if(
      all, [&](const CacheCase& each) { return each.subject.name.find(part) != std::string::npos; });
  REQUIRE(found != all.end());
  return *found;
}

TEST_CASE("persistent attention matches the reference, and splits long keys", "[persistent]") {
  std::vector<CacheRun> runs;
  for (const CacheCase& each : cache_cases()) runs.push_back({.each = each, .repeats = runs.empty()});
  check_cache_runs(runs);
}

TEST_CASE("the other kernels that may read a cache match the reference", "[persistent][others]") {
  const auto broad_heads = [](TestGraph& g) { CacheBatch{{{40, 70}, {1, 200}}, 2, 1, 256, 256}.build(g); };
  check_cache_runs({{{{"heads of 256", broad_heads, {bf16}}, false}, "128 x 64"},
                    {cache_case("E5M2"), "persistent", 80},
                    {cache_case("sinks"), "flash"},
                    {cache_case("sinks"), "tiled"},
                    {cache_case("E5M2"), "tiled"}});
}

TEST_CASE("tensors with offsets of their own are read and written in place, in both passes", "[persistent][own]") {
  const Case subject = {"own offsets", [](TestGraph& g) { add_own_offsets(g, 16); }, {bf16}};
  const HostEngine engine(small_gpu());
  CHECK(planned_steps(subject.graph(), {&engine}).size() == 2);
  CHECK(check(subject, [&](const Graph& graph, const Memory& memory) {
    const Fence fence(memory);
    run_planned(graph, memory.pack(), {&engine});
  }));
}

TEST_CASE("decoding is one launch if its items are short and fill the GPU", "[persistent][steps]") {
  const auto launches = [](std::int64_t requests) {
    const HostEngine engine(h100());
    TestGraph g({bf16});
    add_even_decodes(g, requests, 8, 16);
    planned_program(g, {&engine});
    const std::string source = engine.sources().at(0);
    return std::ranges::count_if(std::array{"weft_attention_schedule", "weft_persistent", "weft_attention_merge"},
                                 [&](const char* name) { return source.find(name) != source.npos; });
  };
  CHECK(launches(16) == 1);
  CHECK(launches(17) == 3);
  CHECK(launches(300) == 2);
}

TEST_CASE("paged caches of different sizes share a kernel", "[persistent][steps]") {
  const HostEngine engine(h100());
  for (const std::int64_t columns : {64, 100, 2048}) {
    TestGraph g({bf16});
    const Dims pool = {3 * columns, 1, 16, 128};
    const SdpaOptions options = {.page_table = g.input({3, 2, columns}, {i32})};
    const Tensor q = g.input({3, 8, 1, 128}), k = g.input(pool);
    g.sdpa(q, k, g.input(pool), options).o.set_output();
    planned_program(g, {&engine});
  }
  CHECK(engine.sources().size() == 1);
}

TEST_CASE("ragged offsets that fall keep persistent attention inside its tensors", "[persistent][falling]") {
  TestGraph g({bf16});
  const Tensor pool = g.input({1, 1, 8, 8});
  const SdpaOptions options = {.seq_len_kv = g.input({160}, {i32}, {.values = {0}}),
                               .ragged_offsets_q = g.input({161}, {i32}, {.values = {0, 99}}),
                               .page_table = g.input({160, 1}, {i32}, {.values = {0}})};
  g.sdpa(g.input({1, 8, 99, 8}), pool, pool, options).o.set_output();
  const HostEngine engine(small_gpu());
  const Memory memory(g, 0);
  const Fence fence(memory);
  CHECK_NOTHROW(run_planned(g, memory.pack(), {&engine}));
}

TEST_CASE("lengths and joined page tables cost no steps of their own", "[persistent][steps]") {
  const HostEngine engine(h100());
  for (const bool is_paged : {false, true}) {
    TestGraph g({bf16});
    const auto indices = [&](const Dims& dims) { return g.input(dims, {i32}).set_alignment(4); };
    SdpaOptions options = {.seq_len_q = indices({64}), .seq_len_kv = indices({64})};
    if (is_paged) options.page_table = g.concat({indices({64, 1, 4}), indices({64, 1, 4})}, 1);
    const Dims dims = {64, 8, 128, 64};
    g.sdpa(g.input(dims), g.input(dims), g.input(dims), options).o.set_output();
    CHECK(planned_steps(g, {&engine}).size() == 1);
  }
}

TEST_CASE("attention over a cache is one step, which copies nothing", "[persistent][steps]") {
  const HostEngine engine(h100());
  const auto steps_of = [&](const CacheBatch& batch) {
    TestGraph g({bf16});
    batch.build(g);
    return planned_steps(g, {&engine});
  };
  CacheBatch latent = {{{1, 330}, {2, 9}}, 128, 1, 576, 512, 64, {}, true};
  CacheBatch small = mixed_batch();
  small.cache_type = f8_e4m3;
  for (const CacheBatch& batch : {mixed_batch(), latent, small}) {
    const std::vector<PlannedStep> steps = steps_of(batch);
    REQUIRE(steps.size() == 1);
    CHECK_THAT(steps[0].variant, Catch::Matchers::StartsWith("persistent attention"));
  }
  latent.cache_type = f8_e4m3;
  latent.is_scaled = small.is_scaled = true;
  for (const CacheBatch& batch : {latent, small}) {
    int found = 0;
    for (const PlannedStep& planned : steps_of(batch)) {
      const detail::Node& node = planned.step.ir.nodes.front();
      const detail::Attention* op = detail::attention_of(node.op);
      if (op == nullptr) continue;
      ++found;
      CHECK(planned.step.ir[node.inputs[detail::Attention::v]].type == f8_e4m3);
      CHECK(op->values_in_keys == batch.is_latent);
    }
    CHECK(found == 1);
  }
}

TEST_CASE("one persistent kernel serves each count of tokens, requests and pages", "[persistent][ranged]") {
  const HostEngine engine(small_gpu());
  const RangedCase ranged = ranged_cache_case();
  const detail::Program program = planned_program(ranged.subject.graph(), {&engine});
  REQUIRE(program.steps.size() == 1);
  CHECK_THAT(program.steps[0].variant, Catch::Matchers::StartsWith("persistent attention"));
  CHECK(check_general(ranged, ranged.sizes[0], {&engine}, true));
  CHECK(check_general(ranged, ranged.sizes[1], {&engine}));
}

TEST_CASE("NVRTC compiles each form of persistent attention", "[persistent][nvrtc]") {
  for (const auto& [part, architecture] :
       {std::pair{"a mixed batch", 90}, {"two strips", 90}, {"heads of 128", 90}, {"E5M2", 80}, {"sinks", 120}}) {
    const HostEngine engine(small_gpu(architecture));
    planned_program(cache_case(part).subject.graph(), {&engine});
    for (const std::string& source : engine.sources())
      CHECK(detail::jit::compile_code(source, architecture).starts_with("\177ELF"));
  }
}

}  // namespace
}  // namespace weft::test
