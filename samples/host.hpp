// What the samples need on the host: values for a graph's tensors, and a check of results.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <limits>
#include <random>
#include <stdexcept>
#include <utility>
#include <vector>

#include <weft/weft.hpp>

namespace sample {

/// A tensor's elements in its own type and layout.
using Bytes = std::vector<std::byte>;

/// A tensor's elements as row-major doubles, whatever its type and layout. They start as NaN.
class Array {
 public:
  explicit Array(const weft::Tensor& tensor) : tensor_(tensor), dims_(tensor.dims()) {
    std::size_t count = 1;
    for (const std::int64_t size : dims_) count *= size;
    values.assign(count, std::numeric_limits<double>::quiet_NaN());
  }

  const weft::Tensor& tensor() const { return tensor_; }

  template <class... Index>
  double& operator()(Index... index) {
    std::int64_t offset = 0;
    auto size = dims_.begin();
    ((offset = offset * *size++ + index), ...);
    return values.at(offset);
  }

  // A cast, run on the reference, converts between any two types and layouts.

  Bytes to_bytes() const {
    weft::Graph g;
    const auto from = g.tensor("values", dims_, {.data_type = weft::f64});
    const auto to = g.cast(from, tensor_.data_type()).set_output(true).set_stride(tensor_.strides());
    Bytes bytes(tensor_.size_in_bytes());
    weft::reference::execute(g, {{from, values.data()}, {to, bytes.data()}});
    return bytes;
  }

  void assign(const Bytes& bytes) {
    weft::Graph g;
    const auto from = g.tensor("bytes", dims_, {.data_type = tensor_.data_type(), .stride = tensor_.strides()});
    const auto to = g.reshape(g.cast(from, weft::f64), {-1}).set_output(true);
    weft::reference::execute(g, {{from, bytes.data()}, {to, values.data()}});
  }

  std::vector<double> values;

 private:
  weft::Tensor tensor_;
  weft::Dims dims_;
};

/// An array for each input and output of a graph. The inputs hold seeded random values from -1 to 1.
class Data {
 public:
  explicit Data(const weft::Graph& graph) {
    std::mt19937 generator(1);
    std::uniform_real_distribution<double> uniform(-1, 1);
    for (const weft::Tensor& input : graph.inputs()) {
      for (double& value : arrays.emplace_back(input).values) value = uniform(generator);
    }
    for (const weft::Tensor& output : graph.outputs()) arrays.emplace_back(output);
  }

  Array& operator[](const weft::Tensor& tensor) {
    for (Array& array : arrays) {
      if (array.tensor() == tensor) return array;
    }
    throw std::invalid_argument(tensor.name() + " is neither an input nor an output");
  }

  std::vector<Array> arrays;
};

inline void run_on_reference(const weft::Graph& graph, Data& data) {
  std::vector<Bytes> buffers;
  weft::VariantPack pack;
  for (const Array& array : data.arrays) pack.set(array.tensor(), buffers.emplace_back(array.to_bytes()).data());
  weft::reference::execute(graph, pack);
  for (std::size_t i = 0; i < buffers.size(); ++i) data.arrays[i].assign(buffers[i]);
}

/// Nested loops as one: `for (const auto& [row, column] : indices(rows, columns))`.
template <class... Size>
auto indices(Size... size) {
  const std::array sizes = {size...};
  std::vector<std::array<int, sizeof...(Size)>> all(1);
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
    for (auto index : std::exchange(all, {})) {
      for (index[axis] = 0; index[axis] < sizes[axis]; ++index[axis]) all.push_back(index);
    }
  }
  return all;
}

/// Compares results with what they should be. An error is relative where the expected value is over 1.
class Check {
 public:
  explicit Check(double tolerance = 1e-4) : tolerance_(tolerance) {}

  void operator()(double actual, double expected) {
    const double error = std::abs(actual - expected) / std::max(1.0, std::abs(expected));
    if (!(error <= tolerance_)) ++wrong_;  // written so that NaN is wrong
    largest_error_ = std::max(largest_error_, error);
    ++count_;
  }

  /// Prints the verdict, and returns it as an exit code.
  int report() const {
    std::cout << count_ << " values checked, " << wrong_ << " wrong; the largest error is " << largest_error_ << '\n';
    return count_ > 0 && wrong_ == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
  }

 private:
  double tolerance_;
  double largest_error_ = 0;
  std::size_t count_ = 0;
  std::size_t wrong_ = 0;
};

}  // namespace sample
