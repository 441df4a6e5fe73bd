// A user's program: it reaches every part of Weft that needs a header or a library from the package.
#include <array>
#include <iostream>

#include <weft/weft.hpp>

static_assert(WEFT_VERSION >= 100);

// A toolkit on the default include path would otherwise hide this mistake.
#if defined(WEFT_NO_CUDA) && (defined(CUDART_VERSION) || defined(CUDNN_MAJOR))
#error "Weft included a CUDA header although WEFT_NO_CUDA is defined"
#endif

int main() {
  weft::Graph g({.io_data_type = weft::f32});
  auto x = g.tensor("x", {4});
  auto y = g.relu(x);
  y.set_output(true);

  alignas(16) std::array<float, 4> input = {-1, 2, -3, 4};
  alignas(16) std::array<float, 4> output = {};
  weft::reference::execute(g, {{x, input.data()}, {y, output.data()}});
  if (output != std::array<float, 4>{0, 2, 0, 4}) {
    std::cerr << "relu gave the wrong answer\n";
    return 1;
  }

#ifndef WEFT_NO_CUDA
  // With no GPU this is skipped, but it still has to link.
  int devices = 0;
  cudnnHandle_t handle = nullptr;
  if (cudaGetDeviceCount(&devices) == cudaSuccess && devices > 0 && cudnnCreate(&handle) == CUDNN_STATUS_SUCCESS) {
    std::cout << weft::compile(g, handle);
    cudnnDestroy(handle);
  }
#endif

  std::cout << "Weft " WEFT_VERSION_STRING " works\n";
}
