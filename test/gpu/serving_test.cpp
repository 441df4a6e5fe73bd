// What a server does for a long time: many threads, many launches, several GPUs.
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cstring>
#include <deque>
#include <future>
#include <vector>

#include "gpu/block.hpp"

namespace weft::test {
namespace {

/// A step for each engine.
Case request(std::uint64_t seed) {
  const auto build = [](TestGraph& g) {
    const Tensor x = g.input({1, 16, 8, 8}, {.layout = channels_last});
    const Tensor y = g.conv_fprop(x, g.input({16, 16, 3, 3}, {.layout = channels_last}), {.padding = {1, 1}});
    const Tensor rows = g.rmsnorm(g.reshape(g.transpose(y, {0, 2, 3, 1}), {-1, 16}), {}).y;
    g.matmul(rows, g.input({16, 16})).set_output().set_name("y");
  };
  return {.name = "request", .build = build, .options = {f16}, .seed = seed};
}

/// One thread's handle and memory.
class Server {
 public:
  Server(const Plan& plan, std::uint64_t seed) : plan_(plan), run_(request(seed)) {
    CHECK(run_.launches(workspace_, context_.stream(), [&] { bound_.launch(); }));
    run_.gpu.download();
  }

  /// By turns through `launch` and `execute`. Returns how many gave the bits of the run that was checked.
  int serve(int requests) const {
    const Buffer& expected = run_.host["y"];
    std::vector<std::byte> found(expected.tensor().size_in_bytes());
    int right = 0;
    for (int index = 0; index < requests; ++index) {
      detail::check(cudaMemsetAsync(run_.gpu["y"], 0xff, found.size(), context_.stream()), "clear the output");
      workspace_.poison(context_.stream());
      index % 2 == 0 ? bound_.launch() : plan_.execute(context_.handle(), pack_, workspace_.data());
      detail::check(cudaMemcpyAsync(found.data(), run_.gpu["y"], found.size(), cudaMemcpyDefault, context_.stream()),
                    "copy");
      detail::check(cudaStreamSynchronize(context_.stream()), "serve a request");
      right += std::memcmp(found.data(), expected.data(), found.size()) == 0 ? 1 : 0;
    }
    return right;
  }

 private:
  Plan plan_;
  Context context_;
  Run run_;
  VariantPack pack_ = run_.gpu.pack();
  GuardedBlock workspace_ = make_workspace(plan_.workspace_size());
  BoundPlan bound_ = plan_.bind(context_.handle(), pack_, workspace_.data());
};

TEST_CASE("8 threads serve 10,000 requests each from one plan", "[serving]") {
  require_gpu();
  const Plan plan = compile(request(0).graph(), Context().handle());
  std::deque<Server> servers;
  for (std::uint64_t seed = 0; seed < 8; ++seed) servers.emplace_back(plan, seed);
  std::vector<std::future<int>> threads;
  threads.reserve(servers.size());
  for (const Server& server : servers)
    threads.push_back(std::async(std::launch::async, &Server::serve, &server, 10'000));
  for (std::future<int>& thread : threads) CHECK(thread.get() == 10'000);
}

TEST_CASE("100,000 launches leave host and device memory flat", "[serving]") {
  require_gpu();
  const Context context;
  const Run run(request(0));
  const Plan plan = compile(run.trial.graph(), context.handle());
  const GuardedBlock workspace = make_workspace(plan.workspace_size());
  const VariantPack pack = run.gpu.pack();
  BoundPlan bound = plan.bind(context.handle(), pack, workspace.data());
  const auto memory_after = [&](int launches) {
    for (int index = 0; index < launches; ++index) {
      bound.launch();
      if (index % 10 == 0) plan.execute(context.handle(), pack, workspace.data());
      if (index % 100 == 0) bound.rebind(pack, workspace.data());
    }
    CHECK(run.outcome());
    CHECK(run.launches(workspace, context.stream(), [&] { bound.launch(); }));
    return std::pair(heap_bytes(), free_device_bytes());
  };
  const auto [host, device] = memory_after(10'000);
  const auto [host_later, device_later] = memory_after(100'000);
  CHECK(host_later < host + 100'000);  // under a byte for each launch
  CHECK(device_later == device);       // no other process may use the GPU meanwhile
}

TEST_CASE("plans for several GPUs live in one process", "[runtime]") {
  require_gpu();
  int count = 0;
  if (cudaGetDeviceCount(&count) != cudaSuccess || count < 2) SKIP("skipped: it needs two GPUs");
  const Trial trial(request(0));
  std::vector<Plan> plans;
  for (const int device : {0, 1}) {
    const detail::DeviceScope scope(device);
    plans.push_back(compile(trial.graph(), Context().handle()));
  }
  for (const int device : {0, 1}) {
    const detail::DeviceScope scope(device);
    CHECK(outcome_of(plans[device], trial));
    CHECK_THAT(outcome_of(plans[1 - device], trial).failure, Catch::Matchers::ContainsSubstring("the plan is for GPU"));
  }
}

}  // namespace
}  // namespace weft::test
