#include "frontend/rig.hpp"

#include <catch2/catch_test_macros.hpp>

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "weft/core/element.hpp"
#include "weft/has_gpu.hpp"
#include "weft/reference.hpp"

namespace weft::test {
namespace {

DataType stored_as(Type type) {
  const std::map<Type, DataType> types = {{Type::HALF, f16},        {Type::BFLOAT16, bf16}, {Type::FLOAT, f32},
                                          {Type::DOUBLE, f64},      {Type::INT8, i8},       {Type::UINT8, u8},
                                          {Type::INT32, i32},       {Type::INT64, i64},     {Type::FP8_E4M3, f8_e4m3},
                                          {Type::FP8_E5M2, f8_e5m2}};
  return types.at(type);
}

std::byte* address(const View& view, void* base) {
  return static_cast<std::byte*>(base) + view.offset * size_in_bits(view.type) / 8;
}

void require_success(cudaError_t status) { REQUIRE(std::string(cudaGetErrorName(status)) == "cudaSuccess"); }

void compare(const Numbers& actual, const Numbers& expected, double tolerance) {
  REQUIRE(actual.size() == expected.size());
  double largest = 0;
  for (const double number : expected) largest = std::isfinite(number) ? std::max(largest, std::abs(number)) : largest;
  CHECK(largest > 0);
  for (std::size_t index = 0; index < actual.size(); ++index) {
    if (actual[index] == expected[index] || std::abs(actual[index] - expected[index]) <= tolerance * largest) continue;
    FAIL_CHECK("element " << index << " is " << actual[index] << ", not " << expected[index] << ", of up to "
                          << largest);
    return;
  }
}

}  // namespace

bool runs_on_gpu() { return std::getenv("WEFT_TEST_ON_GPU") != nullptr; }

cudnnHandle_t gpu_handle() {
  if (!runs_on_gpu() || !has_gpu()) SKIP("it needs a GPU, and WEFT_TEST_ON_GPU");
  static cudnnHandle_t handle = nullptr;
  if (handle == nullptr) REQUIRE(cudnnCreate(&handle) == CUDNN_STATUS_SUCCESS);
  return handle;
}

void require_good(const fe::error_t& status) {
  INFO(status.get_message());
  REQUIRE(status.is_good());
}

std::shared_ptr<void> device_memory(std::size_t bytes) {
  void* memory = nullptr;
  require_success(cudaMalloc(&memory, bytes));
  return {memory, cudaFree};
}

Numbers View::numbers(const std::vector<std::byte>& bytes) const {
  Numbers all(detail::element_count(dims));
  for (std::int64_t index = 0; index < std::ssize(all); ++index) {
    std::int64_t position = offset;
    std::int64_t rest = index;
    for (int axis = detail::rank(dims) - 1; axis >= 0; rest /= dims[axis--])
      position += rest % dims[axis] * strides[axis];
    all[index] = detail::load<double>(type, bytes.data(), position);
  }
  return all;
}

Rig::Rig(Type io_type, std::shared_ptr<fe::graph::Graph> subject)
    : graph(*subject), owner_(std::move(subject)), io_type_(io_type) {
  if (runs_on_gpu()) gpu_handle();
  graph.set_io_data_type(io_type).set_intermediate_data_type(Type::FLOAT).set_compute_data_type(Type::FLOAT);
}

View Rig::memory(DataType type, const Dims& dims, const Numbers& values) {
  const std::int64_t count = detail::element_count(dims);
  std::vector<std::byte> bytes(count * size_in_bits(type) / 8);
  for (std::int64_t index = 0; index < count; ++index) {
    const double drawn = static_cast<double>(random_() % 2049) / 1024 - 1;
    detail::store(type, bytes.data(), index, values.empty() ? drawn : values[index % values.size()]);
  }
  return {std::make_shared<View::Buffer>(View::Buffer{bytes, bytes}), type, dims, detail::dense_strides(dims)};
}

Handle Rig::input(const Dims& dims, Layout layout, Type type, const Numbers& values) {
  Handle tensor =
      graph.tensor(Attributes().set_dim(dims).set_stride(detail::dense_strides(dims, layout)).set_data_type(type));
  View view = memory(stored_as(type == Type::NOT_SET ? io_type_ : type), dims, values);
  view.strides = tensor->get_stride();
  place(tensor, view);
  return tensor;
}

Handle Rig::scalar(double value) {
  Handle tensor = input({1, 1, 1, 1}, Type::FLOAT, {value});
  tensor->set_is_pass_by_value(true);
  return tensor;
}

const View& Rig::view_of(const Handle& tensor) {
  if (!places_.contains(tensor)) {
    const Type type = tensor->get_data_type() == Type::NOT_SET ? io_type_ : tensor->get_data_type();
    const View span = memory(stored_as(type), {detail::span_of(tensor->get_dim(), tensor->get_stride())});
    place(tensor, {span.buffer, span.type, tensor->get_dim(), tensor->get_stride()});
  }
  return places_.at(tensor);
}

Tensor Rig::operator()(const View& view) {
  const Numbers numbers = view.numbers(view.buffer->before);
  const Tensor x = model.tensor("input " + std::to_string(model_inputs_.size()), view.dims);
  model_inputs_.emplace_back(x, std::vector<float>(numbers.begin(), numbers.end()));
  return detail::is_float(view.type) ? x : model.cast(x, i32);
}

void Rig::expect(const Handle& tensor, const Tensor& expected, const View& view) {
  tensor->set_output(true);
  const Tensor dense = model.cast(expected, f64).set_output().set_stride(detail::dense_strides(expected.dims()));
  expectations_.push_back({tensor, dense, view});
}

void Rig::run_on_reference() {
  const Graph handed = graph.to_weft();
  VariantPack pack;
  for (const std::int64_t uid : graph.get_variant_pack_uids_sorted()) {
    const auto place = std::ranges::find(places_, uid, [](const auto& each) { return each.first->get_uid(); });
    REQUIRE(place != places_.end());
    const auto& [tensor, view] = *place;
    const bool is_written = std::ranges::find(expectations_, tensor, &Expectation::tensor) != expectations_.end();
    if (const Tensor key = handed.find(graph.weft_name(uid)))
      pack.set(key, address(view, (is_written ? view.buffer->after : view.buffer->before).data()));
  }
  reference::execute(handed, pack);
}

void Rig::run_on_gpu() {
  build(gpu_handle());
  UNSCOPED_INFO(graph);
  Pointers pack;
  for (const auto& [tensor, view] : places_) {
    View::Buffer& buffer = *view.buffer;
    if (!buffer.on_gpu) buffer.on_gpu = device_memory(buffer.before.size());
    require_success(
        cudaMemcpy(buffer.on_gpu.get(), buffer.before.data(), buffer.before.size(), cudaMemcpyHostToDevice));
    if (tensor->has_uid())
      pack[tensor->get_uid()] =
          address(view, tensor->get_is_pass_by_value() ? buffer.before.data() : buffer.on_gpu.get());
  }
  const std::shared_ptr<void> workspace = device_memory(graph.get_workspace_size());
  require_success(cudaDeviceSynchronize());
  execute(gpu_handle(), pack, workspace.get());
  require_success(cudaDeviceSynchronize());
  for (const auto& [tensor, view] : places_) {
    View::Buffer& buffer = *view.buffer;
    require_success(cudaMemcpy(buffer.after.data(), buffer.on_gpu.get(), buffer.after.size(), cudaMemcpyDeviceToHost));
  }
}

void Rig::check(double tolerance) {
  require_good(graph.validate());
  for (Expectation& each : expectations_) each.view = each.view.buffer ? each.view : view_of(each.tensor);
  runs_on_gpu() ? run_on_gpu() : run_on_reference();

  VariantPack pack;
  std::vector<Numbers> expected;
  for (auto& [x, numbers] : model_inputs_) pack.set(x, numbers.data());
  for (const Expectation& each : expectations_)
    pack.set(each.expected, expected.emplace_back(detail::element_count(each.expected.dims())).data());
  reference::execute(model, pack);
  const std::string listing = graph.print();
  for (std::size_t index = 0; index < expected.size(); ++index) {
    const auto& [tensor, model_tensor, view] = expectations_[index];
    CAPTURE(listing, index, tensor->get_name());
    compare(view.numbers(view.buffer->after), expected[index], tolerance);
  }
}

void Rig::check_against_reference(const std::vector<Handle>& inputs, const std::vector<Handle>& outputs,
                                  double tolerance) {
  require_good(graph.validate());
  for (const Handle& tensor : inputs) view_of(tensor);
  for (const Handle& tensor : outputs) expectations_.push_back({tensor, {}, view_of(tensor)});
  run_on_reference();
  std::vector<Numbers> expected;
  for (const Expectation& each : expectations_) expected.push_back(each.view.numbers(each.view.buffer->after));
  run_on_gpu();
  for (std::size_t index = 0; index < expected.size(); ++index) {
    const View& view = expectations_[index].view;
    compare(view.numbers(view.buffer->after), expected[index], tolerance);
  }
}

}  // namespace weft::test
