// Plans that share a `Weights`. The corpus runs through one in graphs_test.cpp.
#include <algorithm>
#include <atomic>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <chrono>
#include <cstdlib>
#include <deque>
#include <filesystem>
#include <functional>
#include <future>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "gpu/block.hpp"
#include "support/scratch_folder.hpp"
#include "support/weight_cases.hpp"
#include "weft/pack/dlpack.hpp"
#include "weft/runtime/capture.hpp"

namespace weft::test {
namespace {

using Catch::Matchers::ContainsSubstring;

/// A graph with one range, and the size at which it is run.
struct SharingModel {
  std::string name;
  std::function<Case(std::int64_t least, std::int64_t most, std::uint64_t seed)> make;
  std::string range;
  std::int64_t size;

  Case fixed(std::uint64_t seed = 0) const { return make(size, size, seed); }
  TestGraph up_to(std::int64_t most) const { return make(1, most, 0).graph(); }
  Sizes sizes() const { return {{range, size}}; }
};

std::vector<SharingModel> sharing_models() {
  const auto decoder = [](bool is_transposed) {
    return [=](std::int64_t least, std::int64_t most, std::uint64_t seed) {
      return decoder_case(small_decoder(is_transposed), least, most, seed);
    };
  };
  return {{"decoder", decoder(false), "tokens", 130},
          {"transposed decoder", decoder(true), "tokens", 3},
          {"normed layers", normed_layers, "batch", 3}};
}

Weights weights_of(const Case& subject, const WeightsOptions& options = {}) {
  const Memory values(subject.graph(), subject.seed);
  Weights weights(options);
  for (const Buffer& buffer : values.buffers()) {
    if (buffer.hint().is_constant) weights.set(buffer.tensor(), buffer.data());
  }
  return weights;
}

/// One plan of each kind.
struct EveryPlan {
  EveryPlan(const SharingModel& model, const Weights& weights)
      : fixed(compile(model.fixed().graph(), shared_context().handle(), {.constants = weights})),
        general(compile(model.up_to(300), shared_context().handle(), {.constants = weights})),
        narrow(compile(model.up_to(model.size), shared_context().handle(), {.constants = weights})),
        exact(narrow.specialize(model.sizes())) {}

  Plan fixed, general, narrow, exact;
};

/// Each way to launch those, with memory of its own. It holds the addresses from before any update.
class EveryLaunch {
 public:
  EveryLaunch(const SharingModel& model, const EveryPlan& plans, std::uint64_t seed) : trial_(model.fixed(seed)) {
    const Context& context = shared_context();
    const auto add = [&](const char* name, const Plan& plan) -> Way& { return ways_.emplace_back(name, trial_, plan); };
    const auto execute = [&](const char* name, const Plan& plan, const Sizes& sizes) -> Way& {
      Way& way = add(name, plan);
      way.launch = [&way, &context, plan, sizes] {
        plan.execute(context.handle(), way.gpu.pack(), way.workspace.data(), sizes);
      };
      return way;
    };
    const auto bind = [&](const char* name, const Plan& plan) -> Way& {
      Way& way = add(name, plan);
      way.bound = plan.bind(context.handle(), way.gpu.pack(), way.workspace.data());
      way.launch = [&way] { way.bound->launch(); };
      return way;
    };
    const auto replay = [&](Way& way, const detail::CudaGraph& graph) {
      way.graph = detail::instantiate(graph);
      way.launch = [&way, &context] { detail::check(cudaGraphLaunch(way.graph.get(), context.stream()), "launch"); };
    };
    const auto capture = [&](Way& way) { replay(way, detail::capture(context.stream(), way.launch)); };
    execute("fixed", plans.fixed, {});
    execute("general", plans.general, model.sizes());
    execute("specialized", plans.exact, {});
    bind("bound", plans.fixed);
    bind("bound with a range", plans.narrow);
    capture(execute("captured", plans.fixed, {}));
    capture(bind("bound and captured", plans.fixed));
    Way& added = bind("added to a graph", plans.fixed);
    cudaGraph_t graph = nullptr;
    detail::check(cudaGraphCreate(&graph, 0), "create a graph");
    const detail::CudaGraph owned(graph);
    added.bound->add_to(graph);
    replay(added, owned);
    capture(execute("captured with a range", plans.general, model.sizes()));
  }

  const Mirror& values() const { return ways_.front().gpu; }

  void launch() const {
    for (const Way& way : ways_) way.launch();
  }

  /// With `change` before each way, so that each has to see that by itself, and `undo` after it.
  void launch_between(const std::function<void()>& change, const std::function<void()>& undo) const {
    for (const Way& way : ways_) {
      change();
      way.launch();
      undo();
    }
  }

  void judge() const {
    for (const Way& way : ways_) {
      INFO(way.name);
      CHECK(trial_.judge(way.gpu.download()));
    }
  }

 private:
  struct Way {
    Way(const char* label, const Trial& trial, const Plan& plan)
        : name(label), host(trial.fresh_memory()), gpu(host), workspace(make_workspace(plan.workspace_size())) {}

    const char* name;
    Memory host;
    Mirror gpu;
    GuardedBlock workspace;
    std::optional<BoundPlan> bound;
    detail::CudaGraphExec graph;
    std::function<void()> launch;
  };

  Trial trial_;
  std::deque<Way> ways_;
};

TEST_CASE("an update reaches every kind of plan, in the order of its stream", "[weights]") {
  require_gpu();
  const SharingModel model = sharing_models().at(GENERATE(0, 1, 2));
  INFO(model.name);
  Weights weights = weights_of(model.fixed());
  const EveryPlan plans(model, weights);
  const EveryLaunch before(model, plans, 0);
  const EveryLaunch after(model, plans, 1);
  const EveryLaunch restored(model, plans, 0);
  const Memory first_values(model.fixed().graph(), 0);
  const std::size_t bytes = weights.size_in_bytes();

  cudaStream_t stream = shared_context().stream();
  const auto hold_stream = [](void*) { std::this_thread::sleep_for(std::chrono::milliseconds(20)); };
  REQUIRE(cudaLaunchHostFunc(stream, hold_stream, nullptr) == cudaSuccess);
  before.launch();
  for (const std::string& name : weights.names()) weights.update(name, after.values()[name], stream);
  after.launch();
  for (const std::string& name : weights.names()) weights.update(name, first_values[name].data(), stream);
  restored.launch();
  for (const EveryLaunch* launches : {&before, &after, &restored}) launches->judge();
  CHECK(weights.size_in_bytes() == bytes);
}

TEST_CASE("a write to borrowed weights reaches every kind of plan, in the order of its stream", "[weights]") {
  require_gpu();
  const SharingModel model = sharing_models().at(GENERATE(0, 1, 2));
  INFO(model.name);
  const Run lent(model.fixed(0));
  Weights weights;
  const Memory values(model.fixed().graph(), 0);
  for (const Buffer& buffer : values.buffers()) {
    if (buffer.hint().is_constant) weights.borrow(buffer.tensor(), lent.gpu[buffer.tensor().name()]);
  }
  CHECK(weights.size_in_bytes() == 0);
  CHECK_THROWS_WITH(Weights().borrow(values.buffers()[0].tensor(), values.buffers()[0].data()),
                    ContainsSubstring("it is not in the memory of GPU"));
  const EveryPlan plans(model, weights);
  CHECK(weights.size_in_bytes() > 0);
  const EveryLaunch before(model, plans, 0);
  const EveryLaunch after(model, plans, 1);

  cudaStream_t stream = shared_context().stream();
  const auto restore = [&] {
    lent.gpu.copy_from(before.values(), stream);
    before.launch();
  };
  before.launch();
  before.judge();
  after.launch_between([&] { lent.gpu.copy_from(after.values(), stream); }, restore);
  before.judge();
  after.judge();
}

TEST_CASE("threads may compile on weights that another one updates", "[weights]") {
  require_gpu();
  const SharingModel model = sharing_models().at(GENERATE(1, 2));
  INFO(model.name);
  std::optional<Weights> weights = weights_of(model.fixed());
  const Run changed(model.fixed(1));
  const auto compile_at = [&](std::int64_t size) {
    return compile(model.make(size, size, 0).graph(), Context().handle(), {.constants = *weights});
  };
  std::vector<std::future<Plan>> threads;
  for (int size = 1; size <= 4; ++size) threads.push_back(std::async(std::launch::async, compile_at, size));
  const auto is_done = [](const std::future<Plan>& thread) {
    return thread.wait_for(std::chrono::milliseconds(1)) == std::future_status::ready;
  };
  do {
    for (const std::string& name : weights->names())
      weights->update(name, changed.gpu[name], shared_context().stream());
  } while (!std::ranges::all_of(threads, is_done));
  weights.reset();  // the plans keep them
  for (int size = 1; size <= 4; ++size) CHECK(outcome_of(threads[size - 1].get(), Trial(model.make(size, size, 1))));
}

TEST_CASE("a plan with ranges holds a pack of constants once for all its sizes", "[weights]") {
  require_gpu();
  const SharingModel model = sharing_models().at(GENERATE(0, 1, 2));
  INFO(model.name);
  std::atomic<std::size_t> held = 0;
  const Allocator counting = {[&](std::size_t bytes) {
                                void* address = nullptr;
                                if (cudaMalloc(&address, bytes) == cudaSuccess) held += bytes;
                                return address;
                              },
                              [&](void* address, std::size_t bytes) {
                                cudaFree(address);
                                held -= bytes;
                              }};
  const Memory values(model.fixed().graph(), 0);
  std::size_t given = 0;
  for (const Buffer& buffer : values.buffers())
    given += buffer.hint().is_constant ? buffer.tensor().size_in_bytes() : 0;
  const Plan plan =
      compile(model.up_to(300), shared_context().handle(), {.constants = values.constants(), .allocator = counting});
  CHECK(outcome_of(plan.at(model.sizes()), Trial(model.fixed())));
  for (const std::int64_t size : {1, 4, 130})
    CHECK(outcome_of(plan.specialize({{model.range, size}}), Trial(model.make(size, size, 0))));
  CHECK(held.load() <= 1.05 * given);
}

/// Counts what NVRTC compiles while it lives.
class CompileCounter {
 public:
  CompileCounter() { setenv("WEFT_DUMP_DIR", folder_.path().c_str(), 1); }
  CompileCounter(const CompileCounter&) = delete;
  CompileCounter& operator=(const CompileCounter&) = delete;
  ~CompileCounter() { unsetenv("WEFT_DUMP_DIR"); }

  bool is_zero() const { return std::filesystem::is_empty(folder_.path()); }

 private:
  ScratchFolder folder_;
};

std::vector<std::string> choices_in(const Plan& plan) {
  std::vector<std::string> choices;
  for (const StepInfo& step : plan.steps()) choices.push_back(step.summary + ' ' + step.engine + ' ' + step.variant);
  return choices;
}

TEST_CASE("saved plans are restored with no compilation, and follow updates", "[weights]") {
  require_gpu();
  const SharingModel model = sharing_models().at(GENERATE(0, 1, 2));
  INFO(model.name);
  cudnnHandle_t handle = shared_context().handle();
  const Memory values(model.fixed().graph(), 0);
  const WeightsOptions warm = {.cache = Cache({.disk_limit = 0})};
  const Weights first = weights_of(model.fixed(), warm);
  const Plan fixed = compile(model.fixed().graph(), handle,
                             {.effort = Effort::tuned, .constants = first, .time_budget = std::chrono::seconds(2)});
  const Plan ranged = compile(model.up_to(300), handle, {.constants = first});
  ranged.specialize({{model.range, 2}});
  const Plan packed = compile(model.up_to(300), handle, {.constants = values.constants()});
  const Plan plain = compile(model.fixed().graph(), handle, {.constants = values.constants()});

  Weights second = weights_of(model.fixed(), warm);
  const auto restore = [&](const Plan& plan, const ConstantPack& constants) {
    return plan_from_json(to_json(plan)).restore(handle, {.constants = constants, .cache = Cache::none()});
  };
  std::optional<CompileCounter> counter(std::in_place);
  const Plan fixed_again = restore(fixed, second);
  CHECK(counter->is_zero());
  counter.emplace();
  const Plan ranged_again = restore(ranged, second);
  CHECK(counter->is_zero());
  counter.emplace();
  const Plan packed_again = restore(packed, values.constants());
  CHECK(counter->is_zero());
  counter.emplace();
  compile(model.fixed().graph(), handle, {.constants = second, .cache = Cache::none()});
  CHECK_FALSE(counter->is_zero());
  counter.reset();
  CHECK(choices_in(fixed_again) == choices_in(fixed));
  CHECK(choices_in(ranged_again) == choices_in(ranged));
  CHECK_THAT(to_string(ranged_again), ContainsSubstring("ready at 1 size"));
  CHECK_THAT(to_string(plan_from_json(to_json(ranged_again))), ContainsSubstring("any size: plan"));
  CHECK(outcome_of(packed_again.at(model.sizes()), Trial(model.fixed())));
  CHECK(outcome_of(restore(fixed, values.constants()), Trial(model.fixed())));

  const Plan plain_again = restore(plain, second);
  const Run changed(model.fixed(1));
  for (const std::string& name : second.names()) second.update(name, changed.gpu[name], shared_context().stream());
  for (const Plan& plan : {fixed_again, plain_again, ranged_again.at(model.sizes())})
    CHECK(outcome_of(plan, changed.trial));
  CHECK(outcome_of(ranged_again.at({{model.range, 2}}), Trial(model.make(2, 2, 1))));
}

TEST_CASE("weights take DLPack tensors, and refuse what does not fit", "[weights]") {
  require_gpu();
  const Context& context = shared_context();
  const Case subject = block({.is_constant = true});
  const Run run(subject);
  std::int64_t shape[] = {64, 64};
  std::int64_t by_columns[] = {1, 64};
  std::vector<std::uint16_t> transposed(64 * 64);
  for (std::size_t index = 0; index < transposed.size(); ++index)
    transposed[index] = static_cast<const std::uint16_t*>(run.host["w"].data())[index % 64 * 64 + index / 64];
  const DLTensor on_host{transposed.data(), {kDLCPU, 0}, 2, detail::dlpack_type(f16), shape, by_columns, 0};
  const DLTensor on_gpu{run.gpu["w"], {kDLCUDA, detail::current_device()}, 2, on_host.dtype, shape, nullptr, 0};

  Weights weights;
  weights.set("w", on_host);
  const Plan plan = compile(subject.graph(), context.handle(), {.constants = weights});
  CHECK(outcome_of(plan, run.trial));
  const std::vector<std::uint16_t> zeros(transposed.size());
  weights.update("w", zeros.data(), context.stream());
  CHECK_FALSE(outcome_of(plan, run.trial));
  weights.update("w", on_gpu, context.stream());
  CHECK(outcome_of(plan, run.trial));

  CHECK((weights.contains("w") && !weights.contains("x")));
  CHECK_THAT(refusal([&] { weights.set("x", zeros.data()); }), ContainsSubstring("needs a type and dims"));
  CHECK_THAT(
      refusal([&] { detail::capture(context.stream(), [&] { weights.update("w", on_gpu, context.stream()); }); }),
      ContainsSubstring("cannot be captured"));
  weights.set("x", f16, {64, 32}, zeros.data());
  CHECK_THAT(refusal([&] { compile(subject.graph(), context.handle(), {.constants = weights}); }),
             ContainsSubstring("\"x\" f16[64,64]: the weight of that name is f16[64,32]"));
}

}  // namespace
}  // namespace weft::test
