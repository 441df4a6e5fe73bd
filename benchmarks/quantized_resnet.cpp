// ResNet-50 in f16, INT8 and FP8, with random weights. The types take turns, so that all meet the same clocks.
//
// In 8 bits each layer after the stem has a scale for each filter, and each result a fixed scale. The check is the same
// network in f32, whose convolutions run on other kernels.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <iostream>
#include <map>
#include <memory>
#include <optional>
#include <random>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include <CLI/CLI.hpp>
#include <weft/core/element.hpp>
#include <weft/core/parallel.hpp>
#include <weft/weft.hpp>

#include "gpu.hpp"

namespace benchmark {
namespace {

using Index = std::int64_t;
using weft::DataType;
using weft::Tensor;

/// Normal values that depend only on the tensor's name. They are drawn from a table, since converting each would take
/// seconds.
DeviceMemory random_values(const Tensor& tensor, double mean, double deviation) {
  constexpr Index entries = 4096;
  const std::size_t size = weft::size_in_bits(tensor.data_type()) / 8;
  std::mt19937_64 random(std::hash<std::string>()(tensor.name()));
  std::normal_distribution<double> normal(mean, deviation);
  std::vector<char> table(entries * size);
  for (Index i = 0; i < entries; ++i) weft::detail::store(tensor.data_type(), table.data(), i, normal(random));
  std::vector<char> values(tensor.size_in_bytes());
  std::uint64_t bits = 0;
  for (std::size_t at = 0; at < values.size(); at += size, bits /= entries) {
    if (bits < entries) bits = random();
    std::copy_n(&table[bits % entries * size], size, &values[at]);
  }
  return upload(values);
}

class Network {
 public:
  /// A reference computes in f32 what the other does in `type`.
  Network(DataType type, Index batch, bool is_reference) : type_(type), is_reference_(is_reference) {
    const Tensor image = graph_.tensor("image", {batch, 3, 224, 224}, {.layout = weft::channels_last});
    pack_.set(image, memory_.emplace_back(random_values(image, 0, 1)).get());
    Tensor x = graph_.relu(layer(image, 64, 7, 2, 1));
    x = stored(graph_.max_pool(x, {.window = {3}, .stride = {2}, .padding = {1}}));
    for (const auto& [width, blocks] : {std::pair(64, 3), {128, 4}, {256, 6}, {512, 3}}) {
      for (int block = 0; block < blocks; ++block) x = bottleneck(x, width, block == 0 && width > 64 ? 2 : 1);
    }
    const Tensor weight = constant({1000, 2048}, weft::f16, 0, 0.02);
    const Tensor logits = graph_.linear(graph_.flatten(graph_.global_avg_pool(x)), weight);
    for (const Tensor& result : {last_stored_, logits}) {
      results_.emplace_back(result.set_output(), allocate(result.size_in_bytes()));
      pack_.set(result, results_.back().second.get());
    }
  }

  void compile(weft::CompileOptions options) {
    options.constants = constants_;
    plan_ = weft::compile(graph_, Queue().handle(), options);
    workspace_ = allocate(plan_->workspace_size());
  }

  const weft::Plan& plan() const { return plan_.value(); }
  weft::Plan profile(const Queue& queue) const { return plan().profile(queue.handle(), pack_, workspace_.get()); }
  void run(const Queue& queue) const { plan().execute(queue.handle(), pack_, workspace_.get()); }

  /// The last features, and the logits.
  std::vector<std::vector<double>> results(const Queue& queue) const {
    for (const auto& [tensor, memory] : results_)
      check(cudaMemsetAsync(memory.get(), 0xff, tensor.size_in_bytes(), queue.stream()));
    run(queue);
    queue.finish();
    std::vector<std::vector<double>> all;
    for (const auto& [tensor, memory] : results_) {
      std::vector<char> bytes(tensor.size_in_bytes());
      check(cudaMemcpy(bytes.data(), memory.get(), bytes.size(), cudaMemcpyDefault));
      const DataType type = tensor.data_type();
      std::vector<double>& values = all.emplace_back(weft::detail::element_count(tensor.dims()));
      for (Index i = 0; i < std::ssize(values); ++i) values[i] = weft::detail::load<double>(type, bytes.data(), i);
    }
    return all;
  }

 private:
  static constexpr double activation_scale = 0.06;

  Tensor constant(const weft::Dims& dims, DataType type, double mean, double deviation) {
    const weft::Layout layout = dims.size() == 4 ? weft::channels_last : weft::row_major;
    Tensor tensor = graph_.tensor("c" + std::to_string(memory_.size()), dims, {type, layout});
    constants_.set(tensor, memory_.emplace_back(random_values(tensor, mean, deviation)).get());
    return tensor;
  }

  /// A cast to f32 keeps the convolution after it from 8 and 16 bits.
  Tensor widened(const Tensor& x) { return is_reference_ ? graph_.identity(x).set_data_type(weft::f32) : x; }

  /// `x` as it is once it has been through memory.
  Tensor stored(const Tensor& x) {
    if (type_ == weft::f16) return last_stored_ = is_reference_ ? graph_.identity(x).set_data_type(weft::f16) : x;
    last_stored_ = graph_.quantize(x, activation_scale, type_);
    const Tensor real = graph_.dequantize(last_stored_, activation_scale);
    return is_reference_ ? real.set_data_type(weft::f32) : real;
  }

  Tensor layer(const Tensor& x, Index filters, Index taps, Index stride, double gain) {
    constexpr double code_deviation = 32;
    const weft::Dims dims = {filters, x.dim(1), taps, taps};
    const double deviation = gain / std::sqrt(x.dim(1) * taps * taps);
    Tensor weight;
    if (type_ == weft::f16 || x.dim(1) == 3) {
      weight = constant(dims, weft::f16, 0, deviation);
    } else {
      const Tensor codes = constant(dims, type_, 0, code_deviation);
      const double scale = deviation / code_deviation;
      weight = graph_.dequantize(codes, constant({filters}, weft::f32, scale, scale / 10), {.axis = 0});
      if (is_reference_) weight.set_data_type(weft::f32);
    }
    const Tensor y = graph_.conv_fprop(widened(x), widened(weight), {.padding = {taps / 2}, .stride = {stride}});
    return graph_.bias(y, constant({1, filters, 1, 1}, weft::f16, 0, 0.1));
  }

  /// The gains keep the activations near 1.
  Tensor bottleneck(const Tensor& x, Index width, Index stride) {
    Tensor y = stored(graph_.relu(layer(x, width, 1, 1, 1.4)));
    y = stored(graph_.relu(layer(y, width, 3, stride, 1.4)));
    const Tensor skip = x.dim(1) == 4 * width ? x : stored(layer(x, 4 * width, 1, stride, 1));
    return stored(graph_.relu(graph_.add(layer(y, 4 * width, 1, 1, 0.4), skip)));
  }

  DataType type_;
  bool is_reference_;
  weft::Graph graph_{{.io_data_type = weft::f16}};
  std::vector<DeviceMemory> memory_;
  weft::VariantPack constants_, pack_;
  Tensor last_stored_;
  std::vector<std::pair<Tensor, DeviceMemory>> results_;
  std::optional<weft::Plan> plan_;
  DeviceMemory workspace_;
};

/// The largest relative L2 distance of two networks' results.
double distance(const Network& found, const Network& expected, const Queue& queue) {
  const auto ours = found.results(queue);
  const auto theirs = expected.results(queue);
  double largest = 0;
  for (std::size_t result = 0; result < ours.size(); ++result) {
    double squares = 0;
    double norm = 0;
    for (std::size_t i = 0; i < ours[result].size(); ++i) {
      squares += std::pow(ours[result][i] - theirs[result][i], 2);
      norm += std::pow(theirs[result][i], 2);
    }
    if (!(squares <= largest * largest * norm)) largest = std::sqrt(squares / norm);
    if (std::isnan(largest)) break;
  }
  return largest;
}

void print_steps(const weft::Plan& plan) {
  for (const weft::StepInfo& step : plan.steps()) {
    std::printf("  %7.1f  %s  [%s %s]\n", step.microseconds.value_or(NAN), step.summary.c_str(), step.engine.c_str(),
                step.variant.c_str());
  }
}

struct Settings {
  std::vector<std::string> types = {"f16", "i8", "fp8"};
  Index batch = 32;
  bool is_tuned = false;
  bool lists_steps = false;
  std::vector<std::string> engines = {};
};

/// Returns whether all results were right.
bool compare_types(const Settings& settings) {
  // Two runs that round one value to different codes drift apart, by as much as the codes' own errors.
  const std::map<std::string, std::pair<DataType, double>> kinds = {
      {"f16", {weft::f16, 0.01}}, {"i8", {weft::i8, 0.08}}, {"fp8", {weft::f8_e4m3, 0.2}}};
  std::vector<std::unique_ptr<Network>> networks(2 * settings.types.size());  // each with its reference
  weft::detail::parallel_for(std::ssize(networks), [&](Index index) {
    networks[index] =
        std::make_unique<Network>(kinds.at(settings.types[index / 2]).first, settings.batch, index % 2 == 1);
  });
  for (std::size_t index = 0; index < networks.size(); index += 2) {
    networks[index]->compile(
        {.effort = settings.is_tuned ? weft::Effort::tuned : weft::Effort::quick, .allowed_engines = settings.engines});
  }

  const Queue queue;
  std::vector<Replay> replays;
  for (std::size_t index = 0; index < networks.size(); index += 2)
    replays.emplace_back(queue.stream(), [&] { networks[index]->run(queue); });
  std::vector<std::vector<double>> times(replays.size());
  for (std::size_t turn = 0; turn < 11 * replays.size(); ++turn)
    times[turn % replays.size()].push_back(1e6 * replays[turn % replays.size()].seconds());

  bool passed = true;
  for (std::size_t index = 0; index < replays.size(); ++index) {
    const Network& network = *networks[2 * index];
    networks[2 * index + 1]->compile({.time_budget = std::chrono::seconds(0)});
    const double error = distance(network, *networks[2 * index + 1], queue);
    const bool is_right = error <= kinds.at(settings.types[index]).second;
    passed = passed && is_right;
    std::printf("%-4s batch %d: %8.1f us, %.2f x %s, %zu steps, error %.1e%s\n", settings.types[index].c_str(),
                static_cast<int>(settings.batch), median(times[index]), median(times[0]) / median(times[index]),
                settings.types[0].c_str(), network.plan().steps().size(), error, is_right ? "" : " WRONG");
    if (settings.lists_steps) print_steps(network.profile(queue));
  }
  return passed;
}

}  // namespace
}  // namespace benchmark

int main(int argc, char** argv) try {
  benchmark::Settings settings;
  CLI::App app("ResNet-50 in f16, INT8 and FP8");
  app.add_option("--types", settings.types)->check(CLI::IsMember({"f16", "i8", "fp8"}));
  app.add_option("--batch", settings.batch)->check(CLI::PositiveNumber);
  app.add_option("--engines", settings.engines, "Allow only these");
  app.add_flag("--tuned", settings.is_tuned);
  app.add_flag("--steps", settings.lists_steps, "List each plan's steps");
  CLI11_PARSE(app, argc, argv);

  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  benchmark::print_machine();
  return benchmark::compare_types(settings) ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
