// Times the tile shapes of the tensor-core convolution one by one, beside the model that chooses among them.
#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <map>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include <weft/core/parallel.hpp>

#include "tile_sweep.hpp"

namespace benchmark::tiles {

/// It has a bias and a ReLU. In 8 bits it has a scale for each filter, and its residual and result are quantized.
struct Convolution {
  weft::DataType type;
  Index batch, side, channels, filters, taps, stride;
  bool has_residual;

  static constexpr double input_scale = 1.0 / 32, output_scale = 0.03;

  bool is_scaled() const { return type != weft::f16; }
  Index positions() const { return (side - 1) / stride + 1; }
  Index results() const { return batch * positions() * positions() * filters; }
  Index depth() const { return taps * taps * channels; }

  std::string name() const {
    return detail::text(type, ' ', batch, ' ', side, ' ', channels, ' ', filters, ' ', taps, ' ', stride, ' ',
                        int{has_residual});
  }

  weft::Graph graph() const {
    weft::Graph g({weft::f16});
    const weft::TensorOptions nhwc = {type, weft::channels_last};
    const auto real = [&](const std::string& tensor, const weft::Dims& dims) {
      const Tensor data = g.tensor(tensor, dims, nhwc);
      return is_scaled() ? g.dequantize(data, input_scale) : data;
    };
    Tensor w = g.tensor("w", {filters, channels, taps, taps}, nhwc);
    if (is_scaled()) w = g.dequantize(w, g.tensor("scales", {filters}, {weft::f32}), {.axis = 0});
    Tensor y = g.conv_fprop(real("x", {batch, channels, side, side}), w, {.padding = {taps / 2}, .stride = {stride}});
    y = g.bias(y, g.tensor("bias", {1, filters, 1, 1}));
    if (has_residual) y = g.add(y, real("skip", y.dims()));
    y = g.relu(y);
    (is_scaled() ? g.quantize(y, output_scale, type) : y).set_output().set_name("y");
    return g;
  }
};

/// The operands of all convolutions. Each launch in a replay has another copy of the weights.
class ConvolutionOperands {
 public:
  void* y() const { return y_.get(); }

  void* address(const Convolution& c, const std::string& name, int launch) const {
    const Index each = c.filters * c.depth();
    const std::map<std::string, void*> addresses = {{"x", data(c).at(0)},
                                                    {"skip", data(c).at(room)},
                                                    {"w", data(c).at(2 * room + launch % (2 * room / each) * each)},
                                                    {"scales", scales_.at(0)},
                                                    {"bias", halves_.at(0)},
                                                    {"y", y()}};
    return addresses.at(name);
  }

  /// An element of the result of launch 0.
  double expected(const Convolution& c, Index index) const {
    const Index filter = index % c.filters;
    const Index pixel = index / c.filters;
    double sum = 0;
    for (Index tap = 0; tap < c.taps * c.taps; ++tap) {
      const Index row = pixel / c.positions() % c.positions() * c.stride + tap / c.taps - c.taps / 2;
      const Index column = pixel % c.positions() * c.stride + tap % c.taps - c.taps / 2;
      if (std::min(row, column) < 0 || std::max(row, column) >= c.side) continue;
      const Index source = ((pixel / c.positions() / c.positions() * c.side + row) * c.side + column) * c.channels;
      const Index weight = 2 * room + filter * c.depth() + tap * c.channels;
      for (Index channel = 0; channel < c.channels; ++channel)
        sum += data(c)[source + channel] * data(c)[weight + channel];
    }
    const double scale = c.is_scaled() ? Convolution::input_scale : 1;
    sum = sum * scale * (c.is_scaled() ? scales_[filter] : 1) + halves_[filter];
    sum = std::max(sum + (c.has_residual ? scale * data(c)[room + index] : 0), 0.0);
    return c.is_scaled() ? std::min(sum / Convolution::output_scale, c.type == weft::i8 ? 127.0 : 448.0) : sum;
  }

  double found(const Convolution& c, Index index) const {
    std::uint64_t cell = 0;
    const int size = detail::element_bytes(c.type);
    check(cudaMemcpy(&cell, static_cast<const char*>(y()) + index * size, size, cudaMemcpyDefault));
    return detail::load<double>(c.type, &cell, 0);
  }

  /// Drives the weights out of L2, as the rest of a network would.
  void evict(const Queue& queue) const { check(cudaMemsetAsync(y(), 0, 3 * room, queue.stream())); }

 private:
  static constexpr Index room = Index{1} << 25;

  const Pool& data(const Convolution& c) const {
    return !c.is_scaled() ? halves_ : c.type == weft::i8 ? integers_ : floats_;
  }

  Pool halves_{weft::f16, 4 * room, 0, 0.25};
  Pool integers_{weft::i8, 4 * room, 0, 32};
  Pool floats_{weft::f8_e4m3, 4 * room, 0, 32};
  Pool scales_{weft::f32, 2 * room / 32, 1e-3, 1e-4};
  DeviceMemory y_ = allocate(3 * room);
};

/// A convolution as one step, with the programs of the shapes that the model ranks first.
struct ConvolutionCandidates {
  struct Entry {
    jit::GemmShape shape;
    double microseconds;
    jit::Program program;
  };

  ConvolutionCandidates(const Convolution& given, std::size_t count, const detail::Gpu& gpu) : convolution(given) {
    const jit::Dataflow flow(only_step(convolution.graph(), operands));
    const detail::Node& node = flow.step().ir.nodes.front();
    jit::GemmForm form = jit::convolution_form(flow, node, gpu).value();
    form = jit::with_im2col(form, flow, node).value_or(form);
    // The two forms of one tile take about as long, so the second goes behind some other tiles.
    std::vector<jit::GemmShape> shapes = jit::convolution_shapes(form, gpu);
    const auto expected = [&](const jit::GemmShape& shape) { return jit::convolution_microseconds(shape, form, gpu); };
    detail::sort_by(shapes, [&](const jit::GemmShape& shape) {
      return expected(shape) * (shape.interleaves ? 1 : convolution.is_scaled() ? 2 : 1.06);
    });
    shapes.resize(std::min(shapes.size(), count));
    for (const jit::GemmShape& shape : shapes)
      entries.push_back({shape, expected(shape), jit::GemmWriter(flow, form, shape).write(gpu)});
  }

  Convolution convolution;
  std::vector<std::string> operands;
  std::vector<Entry> entries;
};

/// Prints a line for each shape, and one for the convolution. Returns whether all were right.
inline bool race(const ConvolutionCandidates& candidates, const ConvolutionOperands& operands, detail::Store& store,
                 const Queue& queue) {
  constexpr int launches = 2;  // in a call
  const Convolution& c = candidates.convolution;
  std::mt19937_64 random(1);
  std::map<Index, double> samples;
  for (Index index = c.results() - 1; samples.size() < 24; index = static_cast<Index>(random() % c.results()))
    samples[index] = operands.expected(c, index);
  const auto is_right = [&](const auto& sample) {
    const double bound = c.type == weft::i8 ? 0.51
                         : c.is_scaled()    ? 0.3 + sample.second / 16
                                            : 0.002 * (1 + sample.second);
    return std::abs(operands.found(c, sample.first) - sample.second) <= bound;
  };

  bool passed = true;
  std::vector<std::unique_ptr<jit::JitKernel>> kernels;
  std::vector<Replay> replays;
  for (const ConvolutionCandidates::Entry& entry : candidates.entries) {
    const auto& kernel = kernels.emplace_back(std::make_unique<jit::JitKernel>(compiled(entry.program, 90, store), 90));
    int count = 0;
    const auto launch = [&] {
      std::vector<void*> addresses;
      for (const std::string& name : candidates.operands) addresses.push_back(operands.address(c, name, count));
      kernel->launch({queue.handle(), queue.stream(), addresses, nullptr, {}, /*constants=*/2});
      ++count;
    };
    check(cudaMemsetAsync(operands.y(), 0xff, c.results() * detail::element_bytes(c.type), queue.stream()));
    launch();
    queue.finish();
    if (!std::ranges::all_of(samples, is_right)) {
      std::printf("WRONG %s: %s\n", c.name().c_str(), entry.shape.label().c_str());
      passed = false;
    }
    replays.emplace_back(queue.stream(), [&] {
      for (int each = 0; each < launches; ++each) launch();
    });
  }

  std::vector<std::vector<double>> times(replays.size());
  for (int round = 0; round < 5; ++round) {
    for (std::size_t index = 0; index < replays.size(); ++index) {
      operands.evict(queue);
      times[index].push_back(1e6 * replays[index].seconds() / launches);
    }
  }
  std::size_t best = 0;
  for (std::size_t index = 0; index < replays.size(); ++index) {
    const auto& [shape, microseconds, program] = candidates.entries[index];
    std::printf("tile %s | %d %d %d %d %d %d %d %d %d %d %d | %.2f | %.2f\n", c.name().c_str(), shape.height,
                shape.width, shape.consumers, int{shape.ping_pong}, shape.residents, shape.cluster_m, shape.cluster_n,
                shape.splits, int{shape.interleaves}, shape.stages, shape.lookahead, microseconds,
                median(times[index]));
    if (median(times[index]) < median(times[best])) best = index;
  }
  std::printf("best %s: chosen %.2f us, best %.2f: %s\n", c.name().c_str(), median(times[0]), median(times[best]),
              candidates.entries[best].shape.label().c_str());
  return passed;
}

/// Times the best `count` shapes of each, or as many as compile in `seconds`. Returns whether every shape was right.
inline bool sweep(const std::vector<Convolution>& convolutions, std::size_t count, double seconds) {
  const detail::Gpu gpu = detail::current_gpu();
  if (gpu.architecture != 90) throw std::runtime_error("these shapes need sm_90");
  std::vector<ConvolutionCandidates> all;
  all.reserve(convolutions.size());
  for (const Convolution& convolution : convolutions) all.emplace_back(convolution, count, gpu);

  detail::Store store({});
  const auto end = std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds);
  std::size_t ranks = 0;
  for (; ranks < count && (ranks == 0 || std::chrono::steady_clock::now() < end); ++ranks) {
    detail::parallel_for(std::ssize(all), [&](Index index) {
      if (ranks < all[index].entries.size()) compiled(all[index].entries[ranks].program, 90, store);
    });
  }
  std::printf(
      "%zu shapes of each\ntile type batch side channels filters taps stride residual | height width consumers "
      "ping_pong residents cluster_m cluster_n splits interleaves stages lookahead | expected us | us\n",
      ranks);
  const Queue queue;
  const ConvolutionOperands operands;
  bool passed = true;
  for (ConvolutionCandidates& candidates : all) {
    candidates.entries.resize(std::min(candidates.entries.size(), ranks));
    passed = race(candidates, operands, store, queue) && passed;
  }
  return passed;
}

}  // namespace benchmark::tiles
