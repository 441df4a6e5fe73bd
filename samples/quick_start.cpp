// A convolution and a ReLU, as one plan on the GPU.
#include <iostream>
#include <vector>

#include <weft/weft.hpp>

#ifndef WEFT_NO_CUDA
#include <cuda_fp16.h>

int run_on_gpu() {
  weft::Graph g({.io_data_type = weft::f16});  // computes in f32
  auto x = g.tensor("x", {16, 64, 56, 56}, {.layout = weft::channels_last});
  auto w = g.tensor("w", {128, 64, 3, 3}, {.layout = weft::channels_last});
  auto y = g.relu(g.conv_fprop(x, w, {.padding = {1, 1}, .name = "conv1"}));
  y.set_output(true).set_name("y");  // everything else stays virtual

  cudnnHandle_t handle = nullptr;
  if (cudnnCreate(&handle) != CUDNN_STATUS_SUCCESS) return 1;
  weft::Plan plan = weft::compile(g, handle, {.effort = weft::Effort::tuned});
  std::cout << plan << '\n';  // steps, engines and times

  void *dev_x = nullptr, *dev_w = nullptr, *dev_y = nullptr, *workspace = nullptr;
  cudaMalloc(&dev_x, x.size_in_bytes());
  cudaMalloc(&dev_w, w.size_in_bytes());
  cudaMalloc(&dev_y, y.size_in_bytes());
  cudaMalloc(&workspace, plan.workspace_size());
  const std::vector<__half> ones(x.size_in_bytes() / sizeof(__half), __float2half(1));
  cudaMemcpy(dev_x, ones.data(), x.size_in_bytes(), cudaMemcpyHostToDevice);
  cudaMemcpy(dev_w, ones.data(), w.size_in_bytes(), cudaMemcpyHostToDevice);

  plan.execute(handle, {{x, dev_x}, {w, dev_w}, {y, dev_y}}, workspace);

  __half corner = __float2half(0);  // it sees 2 x 2 positions of 64 channels
  cudaMemcpy(&corner, dev_y, sizeof corner, cudaMemcpyDeviceToHost);
  std::cout << "y[0, 0, 0, 0] = " << __half2float(corner) << '\n';

  for (void* memory : {dev_x, dev_w, dev_y, workspace}) cudaFree(memory);
  cudnnDestroy(handle);
  return cudaGetLastError() == cudaSuccess && __half2float(corner) == 256 ? 0 : 1;
}
#endif

int main() {
#ifndef WEFT_NO_CUDA
  if (int gpus = 0; cudaGetDeviceCount(&gpus) == cudaSuccess && gpus > 0) return run_on_gpu();
#endif
  std::cout << "There is no GPU, and this sample needs one.\n";
}
