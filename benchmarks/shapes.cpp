// One convolution that is declared for batches of 1 to 64, beside plans that are each made for one batch.
#include <chrono>
#include <cstdio>
#include <exception>
#include <vector>
#include <weft/weft.hpp>

#include "gpu.hpp"

namespace benchmark {
namespace {

void describe(weft::Graph& g, const weft::Dim& batch) {
  const weft::Tensor x = g.tensor("x", {batch, 64, 56, 56}, {.layout = weft::channels_last});
  const weft::Tensor w = g.tensor("w", {128, 64, 3, 3}, {.layout = weft::channels_last});
  g.relu(g.conv_fprop(x, w, {.padding = {1, 1}})).set_output().set_name("y");
}

double microseconds_of(const auto& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
}

void compare_batches() {
  const Queue queue;
  weft::Graph graph({weft::f16});
  describe(graph, graph.range("batch", 1, 64));
  std::mt19937_64 random(1);
  std::vector<DeviceMemory> memory;
  weft::VariantPack pack;
  for (const char* name : {"x", "w", "y"}) {
    pack.set(name, memory.emplace_back(upload(random_halves(graph.find(name).size_in_bytes() / 2, random))).get());
  }

  const weft::CompileOptions options = {.cache = weft::Cache::none()};
  const weft::Plan ranged = weft::compile(graph, queue.handle(), options);
  std::printf("batch  fixed us  ranged us  ratio  first call ms  look-up us\n");
  for (const int batch : {8, 16, 32, 64}) {
    weft::Graph fixed({weft::f16});
    describe(fixed, batch);
    const auto specialize = [&] { return ranged.specialize({{"batch", batch}}); };
    const double first_call = microseconds_of(specialize);
    const weft::Plan plans[] = {weft::compile(fixed, queue.handle(), options), specialize()};
    const DeviceMemory workspace = allocate(std::max(plans[0].workspace_size(), plans[1].workspace_size()));
    std::vector<Replay> replays;
    for (const weft::Plan& plan : plans) {
      replays.emplace_back(queue.stream(), [&] { plan.execute(queue.handle(), pack, workspace.get()); });
    }
    std::vector<double> times[2];
    std::vector<double> look_ups;
    for (int round = 0; round < 51; ++round) {
      for (const int index : {0, 1}) times[index].push_back(1e6 * replays[index].seconds());
      look_ups.push_back(microseconds_of(specialize));
    }
    std::printf("%5d%10.1f%11.1f%7.3f%15.1f%12.2f\n", batch, median(times[0]), median(times[1]),
                median(times[1]) / median(times[0]), first_call / 1e3, median(look_ups));
  }
}

}  // namespace
}  // namespace benchmark

int main() try {
  benchmark::print_machine();
  benchmark::compare_batches();
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
