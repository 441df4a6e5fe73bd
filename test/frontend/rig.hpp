// Runs a graph of the frontend's API, and compares its results with those of a Weft graph that a test writes beside it.
//
// With WEFT_TEST_ON_GPU set, the graph is built and executed. Otherwise `to_weft` hands it to the reference.
#pragma once

#include <cudnn_frontend.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <random>
#include <unordered_map>
#include <vector>

#include "weft/graph.hpp"

namespace weft::test {

namespace fe = cudnn_frontend;

using Type = fe::DataType_t;
using Attributes = fe::graph::Tensor_attributes;
using Handle = std::shared_ptr<Attributes>;
using Numbers = std::vector<double>;
using Pointers = std::unordered_map<std::int64_t, void*>;

bool runs_on_gpu();

/// Skips the test unless it `runs_on_gpu` and there is one.
cudnnHandle_t gpu_handle();

void require_good(const fe::error_t& status);

std::shared_ptr<void> device_memory(std::size_t bytes);

/// Elements in a buffer, which several views may share.
struct View {
  struct Buffer {
    std::vector<std::byte> before, after;
    std::shared_ptr<void> on_gpu = {};
  };

  std::shared_ptr<Buffer> buffer;
  DataType type = f32;
  Dims dims = {};
  Dims strides = {};
  std::int64_t offset = 0;

  View at(std::int64_t first) const { return {buffer, type, dims, strides, first}; }

  /// In row-major order.
  Numbers numbers(const std::vector<std::byte>& bytes) const;
};

class Rig {
 public:
  fe::graph::Graph& graph;
  Graph model = Graph({.io_data_type = f32});

  /// What `check` does on a GPU.
  std::function<void(cudnnHandle_t)> build = [this](cudnnHandle_t handle) {
    require_good(graph.build(handle, {fe::HeurMode_t::A}));
  };
  std::function<void(cudnnHandle_t, Pointers&, void*)> execute = [this](cudnnHandle_t handle, Pointers& pack,
                                                                        void* workspace) {
    require_good(graph.execute(handle, pack, workspace));
  };

  explicit Rig(Type io_type, std::shared_ptr<fe::graph::Graph> subject = std::make_shared<fe::graph::Graph>());

  /// Dense memory that repeats `values`, or else holds random ones from -1 to 1.
  View memory(DataType type, const Dims& dims, const Numbers& values = {});

  Handle input(const Dims& dims, Layout layout = row_major, Type type = Type::NOT_SET, const Numbers& values = {});
  Handle input(const Dims& dims, Type type, const Numbers& values = {}) { return input(dims, row_major, type, values); }
  Handle scalar(double value);

  void place(const Handle& tensor, const View& view) { places_[tensor] = view; }

  /// The tensor's memory, which is made for it unless it is placed.
  const View& view_of(const Handle& tensor);

  /// An input of `model` with the same values.
  Tensor operator()(const View& view);
  Tensor operator()(const Handle& tensor) { return (*this)(view_of(tensor)); }

  /// Makes `tensor` an output. Its memory, or else `view`, must then hold `expected`.
  void expect(const Handle& tensor, const Tensor& expected, const View& view = {});

  /// An error may be `tolerance` times the result's largest magnitude.
  void check(double tolerance);

  /// Gives memory to what the graph reads and writes, and expects from the GPU what the reference makes of `to_weft`.
  void check_against_reference(const std::vector<Handle>& inputs, const std::vector<Handle>& outputs, double tolerance);

 private:
  struct Expectation {
    Handle tensor;
    Tensor expected;
    View view;
  };

  void run_on_reference();
  void run_on_gpu();

  std::shared_ptr<fe::graph::Graph> owner_;
  Type io_type_;
  std::mt19937 random_;
  std::map<Handle, View> places_;
  std::vector<Expectation> expectations_;
  std::vector<std::pair<Tensor, std::vector<float>>> model_inputs_;
};

inline Handle apply(fe::graph::Graph& graph, fe::PointwiseMode_t mode, const Handle& a, const Handle& b = nullptr) {
  return graph.pointwise(a, b, fe::graph::Pointwise_attributes().set_mode(mode));
}

}  // namespace weft::test
