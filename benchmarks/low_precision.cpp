// Times a linear layer and a convolution layer with fixed scales in f16, FP8 and INT8. The types take turns, so that
// all meet the same clocks and temperature. eight_bits.py has matmuls and whole layers beside PyTorch's.
//
// With --tiles it times each tile shape of the 8-bit matmul instead. A prefix, such as "rows 8 ", picks the problems.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <memory>
#include <random>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <weft/core/element.hpp>
#include <weft/weft.hpp>

#include "gpu.hpp"
#include "tile_sweep.hpp"

namespace benchmark {
namespace {

using weft::DataType;
using Index = std::int64_t;

/// A convolution that keeps its image's size. With a side of 1, it is described as a matmul. It has a bias and a relu,
/// and in 8 bits a scale for each filter and a quantized result.
struct Problem {
  const char* name;
  Index batch, side, channels, filters, taps;

  Index positions() const { return batch * side * side; }
  Index depth() const { return taps * taps * channels; }
};

constexpr Problem problems[] = {
    {"linear layer 8192 x 4096 x 4096", 8192, 1, 4096, 4096, 1},
    {"3x3 convolution layer [64,256,28,28]", 64, 28, 256, 256, 3},
};

constexpr double output_scale = 1.0 / 32;

/// A dense tensor, on the host and on the GPU.
struct Array {
  DataType type = weft::f32;
  std::vector<char> host = {};
  DeviceMemory device = {};

  double operator[](Index index) const { return weft::detail::load<double>(type, host.data(), index); }
};

/// Normal values, drawn from a table, since converting each would take seconds.
Array random_array(const weft::Tensor& tensor, double mean, double deviation) {
  constexpr std::size_t entries = 4096;
  const std::size_t size = weft::size_in_bits(tensor.data_type()) / 8;
  std::mt19937_64 random(std::hash<std::string>()(tensor.name()));
  std::normal_distribution<double> normal(mean, deviation);
  std::vector<char> table(entries * size);
  for (Index i = 0; i < Index{entries}; ++i) weft::detail::store(tensor.data_type(), table.data(), i, normal(random));

  Array array{tensor.data_type(), std::vector<char>(tensor.size_in_bytes())};
  std::uint64_t bits = 0;
  for (std::size_t at = 0; at < array.host.size(); at += size) {
    bits = bits >= entries ? bits : random();
    for (std::size_t byte = 0; byte < size; ++byte) array.host[at + byte] = table[bits % entries * size + byte];
    bits /= entries;
  }
  array.device = upload(array.host);
  return array;
}

/// One problem in one type, with data whose sums are about 1 once they are scaled.
class Contender {
 public:
  Contender(const Problem& problem, DataType type, const Queue& queue) : problem_(problem), type_(type) {
    weft::Graph g({.io_data_type = weft::f16});
    const weft::Tensor y = describe(g).set_output(true);
    y_ = {y.data_type(), std::vector<char>(y.size_in_bytes()), allocate(y.size_in_bytes())};
    pack_.set(y, y_.device.get());
    const weft::Plan plan = weft::compile(g, queue.handle());
    workspace_ = allocate(plan.workspace_size());
    bound_ = std::make_unique<weft::BoundPlan>(plan.bind(queue.handle(), pack_, workspace_.get()));
    for (const weft::StepInfo& step : plan.steps()) steps_.push_back(step.engine + ' ' + step.variant);

    const auto renew = [&] {
      std::rotate(x_.host.begin(), x_.host.begin() + x_.host.size() / problem_.batch, x_.host.end());
      check(cudaMemcpy(x_.device.get(), x_.host.data(), x_.host.size(), cudaMemcpyHostToDevice));
    };
    const auto judge = [&] {
      check(cudaMemcpy(y_.host.data(), y_.device.get(), y_.host.size(), cudaMemcpyDeviceToHost));
      check_samples();
    };
    check_launches(
        queue, {{y_.device.get(), y_.host.size()}, {workspace_.get(), plan.workspace_size()}}, renew,
        [&] { bound_->launch(); }, judge);
  }

  void take_turn(const Queue& queue) {
    constexpr int launches = 20;
    const auto start = make<cudaEventDestroy>(cudaEventCreateWithFlags, cudaEventDefault);
    const auto stop = make<cudaEventDestroy>(cudaEventCreateWithFlags, cudaEventDefault);
    bound_->launch();
    check(cudaEventRecord(start.get(), queue.stream()));
    for (int i = 0; i < launches; ++i) bound_->launch();
    check(cudaEventRecord(stop.get(), queue.stream()));
    queue.finish();
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, start.get(), stop.get()));
    times_.push_back(1e3 * milliseconds / launches);
  }

  double microseconds() const { return median(times_); }

  void print(const Contender& baseline) const {
    const auto operations = static_cast<double>(2 * problem_.positions() * problem_.filters * problem_.depth());
    std::printf("  %-8s %8.1f us %6.0f TOP/s  %.2f x %s  %zu step(s):", name().c_str(), microseconds(),
                operations / microseconds() / 1e6, baseline.microseconds() / microseconds(), baseline.name().c_str(),
                steps_.size());
    for (const std::string& step : steps_) std::printf(" [%s]", step.c_str());
    std::printf("\n");
  }

 private:
  std::string name() const { return std::string(to_string(type_)); }

  bool is_scaled() const { return type_ != weft::f16; }

  weft::Tensor input(const weft::Tensor& tensor, Array& array, double mean, double deviation) {
    array = random_array(tensor, mean, deviation);
    pack_.set(tensor, array.device.get());
    return tensor;
  }

  weft::Tensor describe(weft::Graph& g) {
    const auto [name, batch, side, channels, filters, taps] = problem_;
    const bool is_matmul = side == 1;
    const weft::TensorOptions options = {type_, is_matmul ? weft::row_major : weft::channels_last};
    const weft::Dims x_dims = is_matmul ? weft::Dims{batch, channels} : weft::Dims{batch, channels, side, side};
    const weft::Dims w_dims = is_matmul ? weft::Dims{filters, channels} : weft::Dims{filters, channels, taps, taps};
    const double gain = 1 / std::sqrt(problem_.depth());
    const double spread = type_ == weft::f16 ? 1 : 32;
    weft::Tensor x = input(g.tensor("x", x_dims, options), x_, 0, spread);
    weft::Tensor w = input(g.tensor("w", w_dims, options), w_, 0, type_ == weft::f16 ? gain : spread);
    if (is_scaled()) {
      x = g.dequantize(x, input(g.tensor("x_scale", {1}, {weft::f32}), x_scale_, 1 / spread, 0.1 / spread));
      const weft::Tensor scale = g.tensor("w_scale", {filters}, {weft::f32});
      w = g.dequantize(w, input(scale, w_scale_, gain / spread, 0.1 * gain / spread), {.axis = 0});
    }
    weft::Tensor y = is_matmul ? g.matmul(x, g.transpose(w, {1, 0})) : g.conv_fprop(x, w, {.padding = {taps / 2}});
    y = g.relu(g.bias(y, input(g.tensor("bias", {filters}), bias_, 0, 0.5), {.axis = 1}));
    return type_ == weft::f16 ? y : g.quantize(y, output_scale, type_);
  }

  double expected(Index position, Index filter) const {
    const auto [name, batch, side, channels, filters, taps] = problem_;
    double sum = 0;
    for (Index tap = 0; tap < taps * taps; ++tap) {
      const Index row = position / side % side + tap / taps - taps / 2;
      const Index column = position % side + tap % taps - taps / 2;
      if (std::min(row, column) < 0 || std::max(row, column) >= side) continue;
      const Index pixel = (position / side / side * side + row) * side + column;
      for (Index c = 0; c < channels; ++c)
        sum += x_[pixel * channels + c] * w_[(filter * taps * taps + tap) * channels + c];
    }
    if (is_scaled()) sum *= x_scale_[0] * w_scale_[filter];
    sum = std::max(sum + bias_[filter], 0.0);
    return type_ == weft::f16 ? sum : std::min(sum / output_scale, type_ == weft::i8 ? 127.0 : 448.0);
  }

  void check_samples() const {
    std::mt19937_64 random(1);
    for (int sample = 0; sample < 256; ++sample) {
      const auto index = static_cast<Index>(random() % (problem_.positions() * problem_.filters));
      const double wanted = expected(index / problem_.filters, index % problem_.filters);
      double bound = 0.01 * (1 + std::abs(wanted));
      if (y_.type == weft::i8) bound = 0.51;
      if (y_.type == weft::f8_e4m3) bound = 0.3 + std::abs(wanted) / 16;
      if (std::abs(y_[index] - wanted) <= bound) continue;
      throw std::runtime_error("element " + std::to_string(index) + " is " + std::to_string(y_[index]) + ", not " +
                               std::to_string(wanted) + ", from " + steps_.back());
    }
  }

  Problem problem_;
  DataType type_;
  Array x_, w_, x_scale_, w_scale_, bias_, y_;
  weft::VariantPack pack_;
  DeviceMemory workspace_;
  std::unique_ptr<weft::BoundPlan> bound_;
  std::vector<std::string> steps_;
  std::vector<double> times_;
};

/// Returns whether every type ran and was right.
bool compare_types(const Problem& problem, const Queue& queue) {
  std::printf("%s\n", problem.name);
  bool passed = true;
  std::vector<Contender> contenders;
  for (const DataType type : {weft::f16, weft::f8_e4m3, weft::i8}) {
    try {
      contenders.emplace_back(problem, type, queue);
    } catch (const std::exception& error) {
      std::printf("  %s FAILED: %s\n", std::string(to_string(type)).c_str(), error.what());
      passed = false;
    }
  }
  for (int turn = 0; turn < 11; ++turn) {
    for (Contender& each : contenders) each.take_turn(queue);
  }
  for (const Contender& each : contenders) each.print(contenders.front());
  return passed;
}

}  // namespace
}  // namespace benchmark

int main(int count, char** arguments) try {
  const bool sweeps = (count == 2 || count == 3) && std::string_view(arguments[1]) == "--tiles";
  if (count > 1 && !sweeps) throw std::runtime_error("usage: low_precision [--tiles [PREFIX]]");
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  benchmark::print_machine();
  const benchmark::Queue queue;
  if (sweeps) return benchmark::tiles::sweep(queue, count == 3 ? arguments[2] : "") ? EXIT_SUCCESS : EXIT_FAILURE;
  bool passed = true;
  for (const benchmark::Problem& problem : benchmark::problems) passed = compare_types(problem, queue) && passed;
  return passed ? EXIT_SUCCESS : EXIT_FAILURE;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return EXIT_FAILURE;
}
