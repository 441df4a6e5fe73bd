// ResNet-50's distinct layers in f16, each as one plan for batches of 1 to 64 and sides of 160 to 640, beside the
// libraries' plans for one size.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <exception>
#include <iostream>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include <CLI/CLI.hpp>
#include <weft/core/element.hpp>
#include <weft/core/parallel.hpp>
#include <weft/weft.hpp>

#include "convolution_sweep.hpp"
#include "gpu.hpp"

namespace benchmark {
namespace {

struct Layer {
  int shrink;  ///< The image's side over that of the layer's input.
  int channels, filters, taps, stride;
  int count;  ///< In the network.
  bool has_residual = false;

  int side_for(int image_side) const { return (image_side + shrink - 1) / shrink; }

  std::string name() const {
    return weft::detail::text(channels, " to ", filters, ", ", taps, 'x', taps, '/', stride, " at 1/", shrink,
                              has_residual ? " + skip" : "");
  }

  /// The names of its tensors start with `prefix`.
  void describe(weft::Graph& g, const weft::Dim& batch, const weft::Dim& side, const std::string& prefix = "") const {
    const weft::TensorOptions nhwc = {.layout = weft::channels_last};
    const weft::Tensor x = g.tensor(prefix + "x", {batch, channels, side, side}, nhwc);
    const weft::Tensor w = g.tensor(prefix + "w", {filters, channels, taps, taps}, nhwc);
    weft::Tensor y = g.conv_fprop(x, w, {.padding = {taps / 2}, .stride = {stride}, .name = name()});
    y = g.bias(y, g.tensor(prefix + "bias", {1, filters, 1, 1}));
    if (has_residual) y = g.add(y, g.tensor(prefix + "skip", {batch, filters, side, side}, nhwc));
    g.relu(y).set_output().set_name(prefix + "y");
  }
};

std::vector<Layer> resnet_layers() {
  std::vector<Layer> layers = {{1, 3, 64, 7, 2, 1},   {4, 64, 64, 1, 1, 1},        {4, 64, 64, 3, 1, 3},
                               {4, 64, 256, 1, 1, 1}, {4, 64, 256, 1, 1, 3, true}, {4, 256, 64, 1, 1, 2}};
  for (const auto& [width, blocks] : {std::pair(128, 4), {256, 6}, {512, 3}}) {
    const int shrink = width / 16;
    layers.insert(layers.end(), {{shrink / 2, 2 * width, width, 1, 1, 1},
                                 {shrink / 2, width, width, 3, 2, 1},
                                 {shrink / 2, 2 * width, 4 * width, 1, 2, 1},
                                 {shrink, width, 4 * width, 1, 1, blocks, true},
                                 {shrink, 4 * width, width, 1, 1, blocks - 1},
                                 {shrink, width, width, 3, 1, blocks - 1}});
  }
  return layers;
}

struct Images {
  int batch, side;
};

constexpr Images timed_sizes[] = {{1, 224}, {32, 224}, {5, 421}};

/// Each holds the largest tensor of its kind at the timed sizes.
class Tensors {
 public:
  Tensors() {
    std::mt19937_64 random(1);
    for (DeviceMemory* image : {&x_, &skip_}) *image = upload(random_halves(most_activations, random));
    for (DeviceMemory* constant : {&w_, &bias_}) *constant = upload(random_halves(most_weights, random));
  }

  weft::VariantPack constants() const { return {{"w", w_.get()}, {"bias", bias_.get()}}; }

  weft::VariantPack pack_for(const Layer& layer) const {
    weft::VariantPack pack = {{"x", x_.get()}, {"y", result()}};
    if (layer.has_residual) pack.set("skip", skip_.get());
    return pack;
  }

  void* result() const { return y_.get(); }

 private:
  static constexpr std::size_t most_activations = std::size_t{32} * 256 * 56 * 56;
  static constexpr std::size_t most_weights = std::size_t{512} * 512 * 9;

  DeviceMemory x_, skip_, w_, bias_;
  DeviceMemory y_ = allocate(2 * most_activations);
};

/// The relative L2 distance of a sample of the elements, which ends with the last.
double distance(const std::vector<std::uint16_t>& found, const std::vector<std::uint16_t>& expected) {
  constexpr std::ptrdiff_t step = 7;
  double squares = 0;
  double norm = 0;
  for (std::ptrdiff_t i = std::ssize(expected) - 1; i >= 0; i -= step) {
    const double wanted = weft::detail::Float16::decode(expected[i]);
    const double difference = weft::detail::Float16::decode(found[i]) - wanted;
    squares += difference * difference;
    norm += wanted * wanted;
  }
  return std::sqrt(squares / norm);
}

/// Returns whether all results agree.
bool compare_plans() {
  constexpr std::size_t sizes = std::size(timed_sizes);
  const Queue queue;
  const Tensors tensors;
  const std::vector<Layer> layers = resnet_layers();
  std::vector<std::optional<weft::Plan>> plans(layers.size() * (sizes + 1));  // a layer's exact ones, then its general
  weft::detail::parallel_for(std::ssize(plans), [&](std::size_t index) {
    const Layer& layer = layers[index / (sizes + 1)];
    weft::Graph g({weft::f16});
    if (const std::size_t size = index % (sizes + 1); size < sizes) {
      layer.describe(g, timed_sizes[size].batch, layer.side_for(timed_sizes[size].side));
    } else {
      layer.describe(g, g.range("batch", 1, 64), g.range("side", layer.side_for(160), layer.side_for(640)));
    }
    plans[index] = weft::compile(g, Queue().handle(), {.constants = tensors.constants()});
  });

  bool agree = true;
  for (std::size_t size = 0; size < sizes; ++size) {
    const auto [batch, side] = timed_sizes[size];
    std::printf("\n%d x %d x %d\n%-34s %9s %11s %6s %8s\n", batch, side, side, "layer", "exact, us", "general, us",
                "ratio", "error");
    double totals[2] = {};
    for (std::size_t index = 0; index < layers.size(); ++index) {
      const Layer& layer = layers[index];
      const weft::Plan& general = *plans[index * (sizes + 1) + sizes];
      const weft::Plan pair[] = {*plans[index * (sizes + 1) + size],
                                 general.at({{"batch", batch}, {"side", layer.side_for(side)}})};
      const weft::VariantPack pack = tensors.pack_for(layer);
      const DeviceMemory workspace = allocate(std::max(pair[0].workspace_size(), pair[1].workspace_size()));
      const std::size_t positions = (layer.side_for(side) - 1) / layer.stride + 1;
      std::vector<Replay> replays;
      std::vector<std::vector<std::uint16_t>> results;
      for (const weft::Plan& plan : pair) {
        std::vector<std::uint16_t>& result = results.emplace_back(positions * positions * batch * layer.filters);
        check(cudaMemsetAsync(tensors.result(), 0xff, 2 * result.size(), queue.stream()));
        replays.emplace_back(queue.stream(), [&] { plan.execute(queue.handle(), pack, workspace.get()); }).seconds();
        check(cudaMemcpy(result.data(), tensors.result(), 2 * result.size(), cudaMemcpyDefault));
      }
      const double error = distance(results[1], results[0]);
      const bool is_right = error < 5e-3;
      agree = agree && is_right;

      std::vector<double> times[2];
      for (int turn = 0; turn < 22; ++turn) times[turn % 2].push_back(1e6 * replays[turn % 2].seconds());
      for (const int each : {0, 1}) totals[each] += layer.count * median(times[each]);
      std::printf("%-34s %9.1f %11.1f %6.2f %8.1e%s  %s | %s\n", layer.name().c_str(), median(times[0]),
                  median(times[1]), median(times[1]) / median(times[0]), error, is_right ? "" : " WRONG",
                  pair[0].steps().back().engine.c_str(), pair[1].steps().back().variant.c_str());
    }
    std::printf("%-34s %9.1f %11.1f %6.2f\n", "all 53 convolutions", totals[0], totals[1], totals[1] / totals[0]);
  }
  return agree;
}

void resnet_at_batch_32(weft::Graph& g) {
  for (const Layer& layer : resnet_layers()) layer.describe(g, 32, layer.side_for(224), layer.name());
}

/// Transposed, dilated, grouped and 3-D layers of other networks, and matmuls of few rows.
void other_layers(weft::Graph& g) {
  const auto add = [&](const std::string& name, const weft::Dims& x, const weft::Dims& w,
                       weft::ConvolutionOptions options, bool is_transposed = false) {
    const weft::Tensor input = g.tensor(name + " x", x, {.layout = weft::channels_last});
    const weft::Tensor weight = g.tensor(name + " w", w, {.layout = weft::channels_last});
    options.name = name;
    (is_transposed ? g.conv_dgrad(input, weight, options) : g.conv_fprop(input, weight, options)).set_output();
  };
  add("wav2vec2 positions", {4, 768, 499}, {768, 48, 128}, {.padding = {64}});
  add("ResNeXt, groups of 8", {32, 256, 28, 28}, {256, 8, 3, 3}, {.padding = {1}});
  add("ResNeXt, groups of 16", {32, 512, 14, 14}, {512, 16, 3, 3}, {.padding = {1}});
  add("ResNeXt, groups of 32", {32, 1024, 7, 7}, {1024, 32, 3, 3}, {.padding = {1}});
  add("DeepLab, dilated", {4, 2048, 33, 33}, {256, 2048, 3, 3}, {.padding = {12}, .dilation = {12}});
  add("3-D U-Net", {2, 96, 32, 32, 32}, {96, 96, 3, 3, 3}, {.padding = {1}});
  add("U-Net, up", {8, 256, 64, 64}, {256, 128, 2, 2}, {.stride = {2}}, true);
  add("DCGAN, up", {64, 256, 16, 16}, {256, 128, 4, 4}, {.padding = {1}, .stride = {2}}, true);
  add("HiFi-GAN, up", {4, 256, 2048}, {256, 128, 16}, {.padding = {4}, .stride = {8}}, true);
  add("ResNet, gradient", {32, 256, 14, 14}, {256, 256, 3, 3}, {.padding = {1}}, true);
  for (const auto& [rows, k, n] :
       {std::tuple(128, 768, 2304), {128, 768, 768}, {128, 3072, 768}, {16, 1024, 4096}, {256, 4096, 1024}}) {
    const std::string name = weft::detail::text(rows, " x ", k, " x ", n);
    const weft::Tensor x = g.tensor(name + " x", {rows, k});
    g.matmul(x, g.tensor(name + " w", {k, n}), {.name = name}).set_output();
  }
}

/// What tuning measures of each layer.
void list_candidates(void (*describe)(weft::Graph&)) {
  weft::Graph g({weft::f16});
  describe(g);
  const weft::Plan plan =
      weft::compile(g, Queue().handle(), {.effort = weft::Effort::tuned, .cache = weft::Cache::none()});
  for (const weft::StepInfo& step : plan.steps()) {
    std::printf("\n%s: %s\n", step.ops.front().c_str(), step.summary.c_str());
    for (const weft::CandidateInfo& each : step.candidates) {
      if (!each.microseconds && each.failure.empty()) continue;
      std::printf("%9.1f us  %s %s %s\n", each.microseconds.value_or(NAN), each.engine.c_str(), each.variant.c_str(),
                  each.failure.c_str());
    }
  }
}

/// The layers after the stem, in each type at its batch.
std::vector<tiles::Convolution> convolutions(const std::vector<std::pair<std::string, int>>& settings) {
  const std::map<std::string, weft::DataType> types = {{"f16", weft::f16}, {"i8", weft::i8}, {"fp8", weft::f8_e4m3}};
  std::vector<tiles::Convolution> all;
  for (const auto& [type, batch] : settings) {
    if (!types.contains(type) || batch < 1 || batch > 32)
      throw std::runtime_error("a setting is f16, i8 or fp8, and a batch up to 32");
    for (const Layer& layer : resnet_layers()) {
      if (layer.shrink == 1) continue;
      all.push_back({types.at(type), batch, layer.side_for(224), layer.channels, layer.filters, layer.taps,
                     layer.stride, layer.has_residual});
    }
  }
  return all;
}

}  // namespace
}  // namespace benchmark

int main(int argc, char** argv) try {
  bool lists_candidates = false;
  CLI::App app("ResNet-50's layers as plans for any size, beside exact plans");
  app.add_flag("--candidates", lists_candidates, "Tune the layers at one size instead, and list each kernel's time");
  bool takes_others = false;
  app.add_flag("--others", takes_others, "With --candidates: layers of other networks");
  std::vector<std::pair<std::string, int>> settings;
  std::size_t count = 12;
  double seconds = 60;
  app.add_option("--tiles", settings, "Time the tile shapes of each layer instead, in types at batches: f16 1 i8 32");
  app.add_option("--count", count, "The most shapes of a layer");
  app.add_option("--seconds", seconds, "How long to go on compiling more shapes");
  CLI11_PARSE(app, argc, argv);

  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  benchmark::print_machine();
  if (!settings.empty()) return benchmark::tiles::sweep(benchmark::convolutions(settings), count, seconds) ? 0 : 1;
  if (!lists_candidates) return benchmark::compare_plans() ? 0 : 1;
  benchmark::list_candidates(takes_others ? benchmark::other_layers : benchmark::resnet_at_batch_32);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
