// Times the likeliest tile shapes of the kernels for packed weights on one layer in bf16, beside what the cost model
// expects. Each call of a replay has its own copy of the weight, so that none stays in L2.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <map>
#include <random>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include <weft/core/element.hpp>
#include <weft/engines/jit/engine.hpp>
#include <weft/passes/pipeline.hpp>
#include <weft/planner/partition/flow.hpp>
#include <weft/runtime/device.hpp>
#include <weft/weft.hpp>

#include "gpu.hpp"

namespace benchmark {
namespace {

namespace detail = weft::detail;
namespace jit = detail::jit;
using weft::BlockFormat;
using weft::Graph;
using weft::Tensor;

struct PackedLayer {
  std::int64_t in = 4096;
  std::int64_t out = 14336;
  BlockFormat format = BlockFormat::int4;
  bool is_symmetric = false;
  std::int64_t experts = 1;

  weft::Dims dims(std::int64_t last) const {
    return experts > 1 ? weft::Dims{experts, out, last} : weft::Dims{out, last};
  }

  Tensor product(Graph& g, std::int64_t rows, const Tensor& w) const {
    const Tensor x = g.tensor("x", {rows, in});
    if (experts == 1) return g.linear(x, w);
    return g.grouped_matmul(x, g.transpose(w, {0, 2, 1}), g.tensor("counts", {experts}, {weft::i32}));
  }

  /// Its inputs are the data, the scales and any zero points.
  Tensor weight(Graph& g) const {
    const detail::BlockFormatInfo form = detail::info(format);
    const weft::Dims blocks = dims(in / form.block_size);
    const Tensor data = g.tensor("data", dims(in / form.per_byte), {form.data});
    const Tensor scales = g.tensor("scales", blocks, {form.scales});
    const bool has_zero_points = format == BlockFormat::int4 && !is_symmetric;
    return g.block_dequantize(data, scales, format,
                              {has_zero_points ? g.tensor("zeros", blocks, {weft::i8}) : Tensor()});
  }

  /// Its operands are x, the weight's inputs, any counts, and the result.
  detail::Step step(std::int64_t rows) const {
    Graph g({weft::bf16});
    product(g, rows, weight(g)).set_output();
    const detail::Flow flow(detail::Placer::place(detail::run_passes(detail::Access::state(g)->ir(), {}).front().ir));
    if (flow.ir().node_count() != 1) throw std::runtime_error("the layer is not one step");
    return flow.extract({0}).step;
  }
};

/// Elements of `type` from `low` to `high`. They repeat after a prime count.
DeviceMemory random_elements(weft::DataType type, std::int64_t count, double low, double high) {
  constexpr std::int64_t period = 1'000'003;
  std::mt19937_64 random(count);
  std::uniform_real_distribution<double> uniform(low, high);
  const std::int64_t size = detail::element_bytes(type);
  std::vector<char> bytes(count * size);
  for (std::int64_t i = 0; i < std::min(count, period); ++i) detail::store(type, bytes.data(), i, uniform(random));
  for (std::int64_t i = period; i < count; i += period)
    std::copy_n(bytes.begin(), std::min(count - i, period) * size, bytes.begin() + i * size);
  return upload(bytes);
}

/// The layer's tensors, and its result by way of a dequantized weight.
class PackedData {
 public:
  PackedData(const PackedLayer& layer, std::int64_t most_rows, const Queue& queue)
      : layer_(layer),
        queue_(queue),
        x_(random_elements(weft::bf16, most_rows * layer.in, -1, 1)),
        y_(allocate(2 * most_rows * layer.out)),
        expected_(allocate(2 * most_rows * layer.out)) {
    Graph widening({weft::bf16});
    weft::VariantPack pack = {{layer.weight(widening).set_output(), wide_.get()}};
    for (const Tensor& part : widening.inputs()) {
      const bool is_exponent = part.name() == "scales" && part.data_type() == weft::i8;
      const auto [low, high] = part.name() == "data"    ? std::pair(-128.0, 128.0)
                               : part.name() == "zeros" ? std::pair(-4.0, 4.0)
                               : is_exponent            ? std::pair(118.0, 122.0)
                                                        : std::pair(0.002, 0.02);
      const DeviceMemory first = random_elements(part.data_type(), detail::element_count(part.dims()), low, high);
      for (std::vector<DeviceMemory>& copy : weights_) {
        void* address = copy.emplace_back(allocate(part.size_in_bytes())).get();
        check(cudaMemcpy(address, first.get(), part.size_in_bytes(), cudaMemcpyDefault));
      }
      pack.set(part, weights_[0].back().get());
    }
    check(cudaDeviceSynchronize());
    run(weft::compile(widening, queue.handle()), pack);
  }

  void set_rows(std::int64_t rows) {
    std::vector<std::int32_t> counts(layer_.experts);
    for (std::int64_t row = 0; row < rows; ++row) ++counts[row % layer_.experts];
    counts_ = upload(counts);
    Graph g({weft::bf16});
    const Tensor y = layer_.product(g, rows, g.tensor("w", layer_.dims(layer_.in))).set_output();
    weft::VariantPack pack = {{"x", x_.get()}, {"w", wide_.get()}, {y, expected_.get()}};
    if (layer_.experts > 1) pack.set("counts", counts_.get());
    run(weft::compile(g, queue_.handle()), pack);
  }

  void launch(const detail::Kernel& kernel, int copy) const {
    std::vector<void*> operands = {x_.get()};
    for (const DeviceMemory& part : weights_[copy]) operands.push_back(part.get());
    if (layer_.experts > 1) operands.push_back(counts_.get());
    operands.push_back(y_.get());
    kernel.launch({queue_.handle(), queue_.stream(), operands, nullptr});
  }

  /// A plan for `is_right`: the largest error over the largest result.
  weft::Plan comparison(std::int64_t rows) const {
    Graph g({weft::f32});
    const Tensor found = g.tensor("found", {rows * layer_.out}, {weft::bf16});
    const Tensor expected = g.tensor("expected", found.shape(), {weft::bf16});
    const auto largest = [&](const Tensor& values) { return g.reduce(weft::ReductionMode::amax, values); };
    g.div(largest(g.sub(found, expected)), largest(expected)).set_data_type(weft::f32).set_output().set_name("error");
    return weft::compile(g, queue_.handle());
  }

  bool is_right(const detail::Kernel& kernel, std::int64_t rows, const weft::Plan& comparison) const {
    check(cudaMemsetAsync(y_.get(), 0xff, 2 * rows * layer_.out, queue_.stream()));
    launch(kernel, 0);
    run(comparison, {{"found", y_.get()}, {"expected", expected_.get()}, {"error", error_.get()}});
    float error = 0;
    check(cudaMemcpy(&error, error_.get(), sizeof error, cudaMemcpyDefault));
    return error <= 0x1p-7;
  }

 private:
  void run(const weft::Plan& plan, const weft::VariantPack& pack) const {
    const DeviceMemory workspace = allocate(plan.workspace_size());
    plan.execute(queue_.handle(), pack, workspace.get());
    queue_.finish();
  }

  PackedLayer layer_;
  const Queue& queue_;
  DeviceMemory x_, y_, expected_, counts_;
  DeviceMemory wide_ = allocate(2 * layer_.experts * layer_.out * layer_.in);
  DeviceMemory error_ = allocate(sizeof(float));
  std::vector<DeviceMemory> weights_[Replay::calls];
};

struct Entrant {
  std::string label;
  jit::Program program;
  double cycles;
  std::vector<double> seconds = {};
  bool is_right = false;
};

/// Which shapes are timed.
struct Selection {
  int best = 12;                  ///< So many that the model expects most of.
  std::vector<std::string> also;  ///< For each of these, the one that it expects most of whose label has the text.
};

/// The model's favourite comes first.
std::vector<Entrant> entrants_for(const PackedLayer& layer, std::int64_t rows, Selection selection,
                                  const detail::Gpu& gpu) {
  const jit::Dataflow flow(layer.step(rows));
  std::vector<jit::PackedChoice> choices = jit::packed_choices(flow, jit::packed_form(flow, gpu).value(), gpu);
  detail::sort_by(choices, [&](const jit::PackedChoice& choice) { return choice.cycles(rows); });
  std::vector<Entrant> entrants;
  for (const jit::PackedChoice& choice : choices) {
    const auto is_in_label = [&](const std::string& text) { return choice.label.find(text) != std::string::npos; };
    if (std::erase_if(selection.also, is_in_label) > 0 || std::ssize(entrants) < selection.best)
      entrants.push_back({choice.label, choice.write(flow), choice.cycles(rows)});
  }
  return entrants;
}

/// Returns whether every result was right.
bool race_tiles(const PackedLayer& layer, const std::vector<std::int64_t>& row_counts, const Selection& selection) {
  print_machine();
  const Queue queue;
  const detail::Gpu gpu = detail::current_gpu();
  detail::Store store({});
  std::map<std::int64_t, std::vector<Entrant>> races;
  std::map<std::string, const jit::Program*> by_source;
  for (const std::int64_t rows : row_counts) {
    if (races.contains(rows)) continue;
    races[rows] = entrants_for(layer, rows, selection, gpu);
    for (const Entrant& each : races[rows]) by_source[each.program.unit()] = &each.program;
  }
  const std::vector distinct(by_source.begin(), by_source.end());
  detail::parallel_for(std::ssize(distinct),
                       [&](std::int64_t index) { compiled(*distinct[index].second, gpu.architecture, store); });
  std::printf("%ld x %ld in %s, %zu kernels\n", layer.in, layer.out, detail::text(layer.format).c_str(),
              distinct.size());

  PackedData data(layer, races.rbegin()->first, queue);
  bool passed = true;
  std::printf("| Rows | us | Expected kilocycles | Shape, * if chosen |\n|---:|---:|---:|---|\n");
  for (auto& [rows, entrants] : races) {
    data.set_rows(rows);
    const weft::Plan comparison = data.comparison(rows);
    std::vector<jit::JitKernel> kernels;
    kernels.reserve(entrants.size());
    std::vector<Replay> replays;
    for (Entrant& each : entrants) {
      const auto& kernel = kernels.emplace_back(compiled(each.program, gpu.architecture, store), gpu.architecture);
      each.is_right = data.is_right(kernel, rows, comparison);
      int copy = 0;
      replays.emplace_back(queue.stream(), [&] { data.launch(kernel, copy++); });
    }
    for (int turn = 0; turn < (rows <= 256 ? 11 : 3); ++turn) {
      for (std::size_t i = 0; i < replays.size(); ++i) entrants[i].seconds.push_back(replays[i].seconds());
    }
    entrants.front().label += " *";
    detail::sort_by(entrants, [](const Entrant& each) { return median(each.seconds); });
    for (const Entrant& each : entrants) {
      std::printf("| %ld | %.1f | %.1f | %s%s |\n", rows, 1e6 * median(each.seconds), each.cycles / 1e3,
                  each.label.c_str(), each.is_right ? "" : " WRONG");
      passed = passed && each.is_right;
    }
  }
  return passed;
}

}  // namespace
}  // namespace benchmark

int main(int argc, char** argv) try {
  using enum weft::BlockFormat;
  benchmark::PackedLayer layer;
  std::vector<std::int64_t> rows = {1, 16, 32, 64, 128, 256, 512, 1024, 4096};
  benchmark::Selection selection;
  std::string format = "int4";
  const std::map<std::string, weft::BlockFormat> formats = {
      {"int4", int4}, {"mxfp4", mxfp4}, {"nvfp4", nvfp4}, {"mxfp8", mxfp8}};
  CLI::App app("Tile shapes of the kernels for packed weights, on one layer");
  app.add_option("--in", layer.in, "The width of x")->check(CLI::PositiveNumber)->capture_default_str();
  app.add_option("--out", layer.out, "The width of the result")->check(CLI::PositiveNumber)->capture_default_str();
  app.add_option("--rows", rows, "The counts of rows")->check(CLI::PositiveNumber)->capture_default_str();
  app.add_option("--experts", layer.experts, "How many weights share the rows evenly")->check(CLI::PositiveNumber);
  app.add_option("--format", format, "That of the weight")->check(CLI::IsMember(formats))->capture_default_str();
  app.add_flag("--symmetric", layer.is_symmetric, "INT4 without zero points");
  app.add_option("--best", selection.best, "How many of the shapes with the least expected times")
      ->check(CLI::PositiveNumber)
      ->capture_default_str();
  app.add_option("--also", selection.also, "For each text, also the likeliest shape whose label has it");
  CLI11_PARSE(app, argc, argv);
  layer.format = formats.at(format);
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  return benchmark::race_tiles(layer, rows, selection) ? EXIT_SUCCESS : EXIT_FAILURE;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return EXIT_FAILURE;
}
