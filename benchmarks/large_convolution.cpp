// Whether a convolution slows down once its input passes 2^31 elements, which it does between these two batches.
// It needs 8 GiB of GPU memory besides the plan's workspace.
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <vector>

#include <weft/weft.hpp>

#include "gpu.hpp"

namespace benchmark {
namespace {

double convolution_milliseconds(int batch, const Queue& queue) {
  weft::Graph g({.io_data_type = weft::bf16});
  const weft::Tensor x = g.tensor("x", {batch, 128, 513, 513}, {.layout = weft::channels_last});
  const weft::Tensor w = g.tensor("w", {128, 128, 3, 3}, {.layout = weft::channels_last});
  const weft::Tensor y = g.conv_fprop(x, w, {.stride = {2}}).set_output();
  const weft::Plan plan = weft::compile(g, queue.handle());
  std::printf("batch %d, %s", batch, to_string(plan).c_str());

  std::vector<DeviceMemory> buffers;
  weft::VariantPack pack;
  for (const weft::Tensor& tensor : {x, w, y}) {
    void* data = buffers.emplace_back(allocate(tensor.size_in_bytes())).get();
    check(cudaMemsetAsync(data, 0x3c, tensor.size_in_bytes(), queue.stream()));  // about 0.01
    pack.set(tensor, data);
  }
  const DeviceMemory workspace = allocate(plan.workspace_size());
  std::vector<double> times(11);
  for (double& time : times) {
    queue.finish();
    const auto start = std::chrono::steady_clock::now();
    plan.execute(queue.handle(), pack, workspace.get());
    queue.finish();
    time = std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
  }
  return median(times);
}

}  // namespace
}  // namespace benchmark

int main() try {
  constexpr double most_excess = 1.1;
  benchmark::print_machine();
  const benchmark::Queue queue;
  const double below = benchmark::convolution_milliseconds(63, queue);
  const double above = benchmark::convolution_milliseconds(64, queue);
  const double excess = (above / 64) / (below / 63);
  std::printf("batch 63: %.2f ms, batch 64: %.2f ms, which is %.3f times as long for each image\n", below, above,
              excess);
  return excess <= most_excess ? EXIT_SUCCESS : EXIT_FAILURE;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return EXIT_FAILURE;
}
