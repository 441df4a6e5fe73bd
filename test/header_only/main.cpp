// This file and example.cpp both include all of Weft, so a definition that lacks `inline` fails to link.
#include <cstdio>
#include <cstdlib>

#include "example.hpp"
#include "weft/weft.hpp"

namespace {

constexpr Values x = {1, -2, 3, 4};
constexpr Values expected = {0, 0, 15, 10};

bool report(const char* where, const Values& y) {
  std::printf("%s: %g %g %g %g, which is %s\n", where, y[0], y[1], y[2], y[3], y == expected ? "right" : "wrong");
  return y == expected;
}

#ifndef WEFT_NO_CUDA
using weft::detail::check;

bool has_gpu() {
  int count = 0;
  return cudaGetDeviceCount(&count) == cudaSuccess && count > 0;
}

Values run_on_gpu(const weft::Graph& graph) {
  cudnnHandle_t handle = nullptr;
  cudnnCreate(&handle);  // compile refuses the null handle that a failure leaves
  const weft::detail::Owned<cudnnHandle_t, cudnnDestroy> owned_handle(handle);
  const weft::Plan plan = weft::compile(graph, handle);

  // x, y and the workspace, one after the other.
  void* address = nullptr;
  check(cudaMalloc(&address, 2 * sizeof(Values) + plan.workspace_size()), "allocate");
  const weft::detail::Owned<Values*, cudaFree> memory(static_cast<Values*>(address));
  check(cudaMemcpy(memory.get(), &x, sizeof x, cudaMemcpyDefault), "upload x");
  plan.execute(handle, {{"x", memory.get()}, {"y", memory.get() + 1}}, memory.get() + 2);
  Values y = {};
  check(cudaMemcpy(&y, memory.get() + 1, sizeof y, cudaMemcpyDefault), "download y");
  return y;
}
#endif

}  // namespace

int main() {
  const weft::Graph graph = describe();
  if (!report("reference", run_on_host(graph, x))) return EXIT_FAILURE;
#ifndef WEFT_NO_CUDA
  if (has_gpu()) return report("GPU", run_on_gpu(graph)) ? EXIT_SUCCESS : EXIT_FAILURE;
#endif
  std::puts("the plan is skipped: no GPU");
  return EXIT_SUCCESS;
}
