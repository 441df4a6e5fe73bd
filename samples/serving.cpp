// A serving loop: give the weights when compiling, bind once, and launch one CUDA graph for each request.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iostream>
#include <vector>

#include <weft/weft.hpp>

#include "device.hpp"

namespace {

constexpr int batch = 8, features = 256, classes = 64;

struct Model {
  weft::Graph g;
  weft::Tensor x = g.tensor("x", {batch, features});
  weft::Tensor weight = g.tensor("weight", {classes, features});
  weft::Tensor bias = g.tensor("bias", {classes});
  weft::Tensor y = g.relu(g.linear(x, weight, bias, {.name = "dense"})).set_output(true).set_name("y");
};

#ifndef WEFT_NO_CUDA

/// An input as a framework hands it over. Weft checks a DLPack tensor's type, shape, strides and device.
DLTensor as_dlpack(const sample::DeviceBuffer& buffer) {
  static std::int64_t shape[] = {batch, features};
  static std::int64_t strides[] = {features, 1};
  return {.data = buffer.data(),
          .device = {kDLCUDA, 0},
          .ndim = 2,
          .dtype = {kDLFloat, 32, 1},
          .shape = shape,
          .strides = strides,
          .byte_offset = 0};
}

void serve_on_gpu(const Model& model, std::vector<sample::Data>& requests) {
  const sample::Handle handle = sample::create_handle();

  // The plan copies its constants, from the host or the device, and packs no longer name them.
  const sample::Bytes weight = requests.front()[model.weight].to_bytes();
  const sample::Bytes bias = requests.front()[model.bias].to_bytes();
  const weft::Plan plan = weft::compile(model.g, handle.get(),
                                        {.effort = weft::Effort::tuned,
                                         .constants = {{"dense::weight", weight.data()}, {"dense::bias", bias.data()}},
                                         .progress = sample::show_progress});

  std::vector<sample::DeviceBuffer> inputs;
  inputs.reserve(requests.size());
  for (sample::Data& request : requests) inputs.emplace_back(request[model.x].to_bytes());
  const sample::DeviceBuffer output(model.y.size_in_bytes());
  const sample::DeviceBuffer workspace(plan.workspace_size());
  weft::VariantPack pack = {{"x", as_dlpack(inputs.front())}, {"y", output.data()}};

  weft::BoundPlan bound = plan.bind(handle.get(), pack, workspace.data());
  for (std::size_t i = 0; i < requests.size(); ++i) {
    // Only a new address needs this. New values at the old address need nothing but a launch.
    if (i > 0) bound.rebind(pack.set("x", as_dlpack(inputs[i])), workspace.data());
    bound.launch();
    requests[i][model.y].assign(output.download());
  }

  std::cout << plan.profile(handle.get(), pack, workspace.data()) << '\n';
  std::cout << "For Graphviz:\n" << plan.to_dot() << '\n';
}

#endif

void serve(const Model& model, std::vector<sample::Data>& requests) {
#ifndef WEFT_NO_CUDA
  if (weft::has_gpu()) return serve_on_gpu(model, requests);
#endif
  std::cout << "There is no GPU, so this runs on the CPU reference.\n";
  for (sample::Data& request : requests) sample::run_on_reference(model.g, request);
}

}  // namespace

int main() {
  const Model model;
  std::vector<sample::Data> requests(3, sample::Data(model.g));  // with the same weights, and different inputs
  for (std::size_t i = 0; i < requests.size(); ++i) {
    for (double& value : requests[i][model.x].values) value /= static_cast<double>(i + 1);
  }
  serve(model, requests);

  sample::Check check;
  for (sample::Data& data : requests) {
    for (const auto& [i, j] : sample::indices(batch, classes)) {
      double sum = data[model.bias](j);
      for (int k = 0; k < features; ++k) sum += data[model.x](i, k) * data[model.weight](j, k);
      check(data[model.y](i, j), std::max(sum, 0.0));
    }
  }
  return check.report();
}
