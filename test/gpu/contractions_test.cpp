// Contractions on which a library's kernel has given wrong answers.
#include <algorithm>
#include <array>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "gpu/replay.hpp"
#include "support/corpus.hpp"
#include "support/exact.hpp"

namespace weft::test {
namespace {

/// With all engines, and with those that once gave it wrong. A race may show in one launch of twenty.
void check_often(const Case& subject, const std::vector<std::string>& subject_engines = {}) {
  const Trial trial(subject);
  for (const std::vector<std::string>& engines : {std::vector<std::string>{}, subject_engines}) {
    const Plan plan = compile(trial.graph(), shared_context().handle(), {.allowed_engines = engines});
    INFO(plan);
    for (int launches = 0; launches < 20; launches += launch_rounds) REQUIRE(outcome_of(plan, trial));
  }
}

Tensor projection(TestGraph& g, const Tensor& x, const std::string& weight, std::int64_t width) {
  const std::int64_t depth = x.dims().back();
  return g.matmul(x, g.set_hint(g.tensor(weight, {depth, width}), weights_for(depth)));
}

TEST_CASE("a matmul gates another", "[contractions]") {
  require_gpu();
  const Dims size = GENERATE(Dims{252, 768, 512}, Dims{128, 1024, 2816});
  const auto build = [&](TestGraph& g) {
    const Tensor x = g.tensor("x", {size[0], size[1]});
    const Tensor gate = g.sigmoid(projection(g, x, "a", size[2]));
    g.mul(gate, projection(g, x, "b", size[2])).set_output();
  };
  check_often({"gated_matmul", build, {f16}}, {"cudnn"});
}

TEST_CASE("a convolution is an operand of another's epilogue", "[contractions]") {
  require_gpu();
  const bool is_gate = GENERATE(true, false);
  const auto build = [&](TestGraph& g) {
    const std::int64_t channels = is_gate ? 48 : 64;
    const Tensor x = g.input({4, channels, 56, 56}, nhwc);
    const Tensor first = g.conv_fprop(x, weights(g, {64, channels, 1, 1}, nhwc));
    const Tensor second = g.conv_fprop(x, weights(g, {64, channels, 1, 1}, nhwc));
    (is_gate ? g.mul(g.sigmoid(first), second) : g.silu(g.add(g.silu(first), second))).set_output();
  };
  check_often({is_gate ? "gated_convolution" : "summed_convolutions", build, {f16}});
}

TEST_CASE("a split of k loses no term", "[contractions]") {
  require_gpu();
  const ExactMatmul product = GENERATE(ExactMatmul{128, 128, 7681, true}, ExactMatmul{768, 768, 15361, true},
                                       ExactMatmul{128, 128, 46088, true});
  const Trial trial({.name = "split_k", .build = product, .options = {f16}, .is_exact = true});
  const Plan plan = compile(trial.graph(), shared_context().handle());
  INFO(plan);
  CHECK(outcome_of(plan, trial));
}

/// y = gate * (x b), where the caller's own work on the stream has just written the gate.
struct GatedByCaller {
  static constexpr std::int64_t rows = 252;
  static constexpr std::int64_t depth = 768;
  static constexpr std::int64_t width = 512;
  static constexpr std::size_t gate_bytes = 2 * rows * width;

  static void add_gated(TestGraph& g, const Tensor& x, const Tensor& gate) {
    g.mul(gate, projection(g, x, "b", width)).set_output().set_name("y");
  }

  /// `write_gate` gets the gate's address and a workspace of `bytes`. Both are poisoned before each launch.
  static void check(const Trial& whole, std::size_t bytes,
                    const std::function<void(const Mirror&, void* gate, void* workspace)>& write_gate) {
    const Context& context = shared_context();
    TestGraph g({f16});
    const Tensor x = g.tensor("x", {rows, depth});
    add_gated(g, x, g.tensor("gate", {rows, width}));
    for (const std::vector<std::string>& engines : {std::vector<std::string>{}, {"cudnn"}, {"generated"}}) {
      const Plan plan = compile(g, context.handle(), {.allowed_engines = engines});
      INFO(plan);
      const GuardedBlock scratch = make_workspace(gate_bytes + std::max(bytes, plan.workspace_size()));
      const auto enqueue = [&](const Mirror& memory) {
        write_gate(memory, scratch.data(), scratch.data() + gate_bytes);
        plan.execute(context.handle(),
                     {{"x", memory["x"]}, {"b", memory["b"]}, {"gate", scratch.data()}, {"y", memory["y"]}},
                     scratch.data() + gate_bytes);
      };
      CHECK(outcome_of(enqueue, scratch, whole));
    }
  }
};

TEST_CASE_METHOD(GatedByCaller, "an epilogue waits for the plan before it on the stream", "[contractions]") {
  require_gpu();
  const auto gate_of = [](TestGraph& g, const Tensor& x) { return g.sigmoid(projection(g, x, "a", width)); };
  const auto both = [&](TestGraph& g) {
    const Tensor x = g.tensor("x", {rows, depth});
    add_gated(g, x, gate_of(g, x));
  };
  const Trial whole({"two_plans", both, {f16}});
  TestGraph first({f16});
  gate_of(first, first.tensor("x", {rows, depth})).set_output().set_name("gate");
  cudnnHandle_t handle = shared_context().handle();
  for (const char* excluded : {"cublaslt", "cudnn"}) {
    const Plan before = compile(first, handle, {.excluded_engines = {excluded}});
    INFO(before);
    check(whole, before.workspace_size(), [&](const Mirror& memory, void* gate, void* workspace) {
      before.execute(handle, {{"x", memory["x"]}, {"a", memory["a"]}, {"gate", gate}}, workspace);
    });
  }
}

#if CUDART_VERSION >= 12080
/// Lets the next kernel start at once, sleeps, and only then copies 16 bytes in each thread.
constexpr const char* late_copy_ptx = R"(
.version 8.0
.target sm_90
.address_size 64
.visible .entry late_copy(.param .u64 to, .param .u64 from) {
  .reg .u32 block, size, thread;
  .reg .u64 source, target, low, high;
  griddepcontrol.launch_dependents;
  nanosleep.u32 500000;
  mov.u32 block, %ctaid.x;
  mov.u32 size, %ntid.x;
  mov.u32 thread, %tid.x;
  mad.lo.u32 thread, block, size, thread;
  ld.param.u64 source, [from];
  ld.param.u64 target, [to];
  mad.wide.u32 source, thread, 16, source;
  mad.wide.u32 target, thread, 16, target;
  ld.v2.u64 {low, high}, [source];
  st.v2.u64 [target], {low, high};
  ret;
})";

class LateCopy {
 public:
  LateCopy() {
    require_gpu();
    if (detail::current_gpu().architecture < 90) SKIP("skipped: dependent launch needs sm_90");
    cudaLibrary_t library = nullptr;
    REQUIRE(cudaLibraryLoadData(&library, late_copy_ptx, nullptr, nullptr, 0, nullptr, nullptr, 0) == cudaSuccess);
    library_.reset(library);
    REQUIRE(cudaLibraryGetKernel(&kernel_, library, "late_copy") == cudaSuccess);
  }

  /// `bytes` is a multiple of 4096.
  void operator()(void* to, void* from, std::size_t bytes) const {
    constexpr unsigned threads = 256;
    std::array<void*, 2> arguments = {&to, &from};
    detail::check(cudaLaunchKernel(static_cast<const void*>(kernel_), dim3(bytes / 16 / threads), dim3(threads),
                                   arguments.data(), 0, shared_context().stream()),
                  "launch the caller's kernel");
  }

 private:
  detail::Owned<cudaLibrary_t, cudaLibraryUnload> library_;
  cudaKernel_t kernel_ = nullptr;
};

TEST_CASE_METHOD(GatedByCaller, "an epilogue waits for a caller's kernel that lets it start early", "[contractions]") {
  const LateCopy late_copy;
  const auto build = [](TestGraph& g) {
    const Tensor x = g.tensor("x", {rows, depth});
    add_gated(g, x, g.tensor("gate", {rows, width}));
  };
  check(Trial({"late_gate", build, {f16}}), 0,
        [&](const Mirror& memory, void* gate, void* /*workspace*/) { late_copy(gate, memory["gate"], gate_bytes); });
}

/// Runs `subject` on cuDNN, behind a caller's kernel that writes the `bytes` of the input `late`.
void check_with_late_input(const Case& subject, const char* late, std::size_t bytes) {
  const LateCopy late_copy;
  const Trial trial(subject);
  const Plan plan = compile(trial.graph(), shared_context().handle(), {.allowed_engines = {"cudnn"}});
  INFO(plan);
  const GuardedBlock scratch = make_workspace(bytes + plan.workspace_size());
  const auto enqueue = [&](const Mirror& memory) {
    late_copy(scratch.data(), memory[late], bytes);
    plan.execute(shared_context().handle(), memory.pack().set(late, scratch.data()), scratch.data() + bytes);
  };
  CHECK(outcome_of(enqueue, scratch, trial));
}

TEST_CASE("cuDNN's attention gradients wait for a caller's kernel that lets them start early", "[contractions]") {
  const auto build = [](TestGraph& g) {
    const auto rows = [&](const char* name) { return g.tensor(name, {1, 2, 128, 64}); };
    const Tensor q = rows("q"), k = rows("k"), v = rows("v"), o = rows("o"), d_o = rows("d_o");
    const auto [dq, dk, dv] = g.sdpa_backward(q, k, v, o, d_o, g.tensor("stats", {1, 2, 128, 1}).set_data_type(f32));
    set_outputs({dq, dk, dv});
  };
  check_with_late_input({"late_gradient", build, {f16}}, "d_o", sizeof(std::uint16_t) * 2 * 128 * 64);
}

TEST_CASE("cuDNN's batch norm waits for a caller's kernel that lets it start early", "[contractions]") {
  const auto build = [](TestGraph& g) {
    const auto channels = [&](const char* name) { return g.tensor(name, {1, 1024, 1, 1}, {f32}); };
    const Tensor x = g.tensor("x", {8, 1024, 7, 7}, {.layout = channels_last}), scale = channels("scale");
    const BatchnormResult out = g.batchnorm(x, scale, channels("bias"), {}, {});
    set_outputs({out.y, out.saved_mean.set_data_type(f32), out.saved_inv_variance.set_data_type(f32)});
  };
  check_with_late_input({"late_scale", build, {f16}}, "scale", sizeof(float) * 1024);
}
#endif

}  // namespace
}  // namespace weft::test
