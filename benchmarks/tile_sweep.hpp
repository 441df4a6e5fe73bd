// Times the tile shapes of the 8-bit matmul one by one, beside the model that chooses among them and beside cuBLASLt.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <map>
#include <memory>
#include <numeric>
#include <optional>
#include <random>
#include <set>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include <weft/core/element.hpp>
#include <weft/engines/jit/engine.hpp>
#include <weft/passes/pipeline.hpp>
#include <weft/planner/partition/flow.hpp>
#include <weft/runtime/device.hpp>
#include <weft/weft.hpp>

#include "gpu.hpp"

namespace benchmark::tiles {

namespace detail = weft::detail;
namespace jit = detail::jit;
using Index = std::int64_t;
using weft::Tensor;

enum Scaling { rows, blocks, integers };

struct Problem {
  Scaling scaling;
  Index m, k, n;
  bool is_gated = false;  ///< SwiGLU on two weights. With blocks, its result is quantized.
  Index groups = 0;

  weft::DataType type() const { return scaling == integers ? weft::i8 : weft::f8_e4m3; }
  bool quantizes() const { return is_gated && scaling == blocks; }
  Index weight_bytes() const { return std::max<Index>(groups, 1) * n * k; }

  std::string name() const {
    constexpr const char* names[] = {"rows", "blocks", "int8"};
    return detail::text(names[scaling], ' ', m, ' ', k, ' ', n, is_gated ? " gated " : " plain ", groups);
  }
};

inline std::vector<Problem> problems() {
  constexpr Index sizes[][3] = {{4096, 7168, 4096},  {4096, 4096, 14336}, {4096, 5120, 5120}, {4096, 1536, 24576},
                                {2048, 18944, 3584}, {1024, 4096, 6144},  {512, 4096, 4096},  {256, 4096, 14336},
                                {128, 14336, 4096},  {128, 4096, 14336},  {64, 4096, 6144},   {32, 14336, 4096},
                                {8, 4096, 14336},    {8, 14336, 4096},    {8, 4096, 6144},    {8, 4096, 4096}};
  std::vector<Problem> all;
  for (const Scaling scaling : {blocks, rows}) {
    for (const auto& [m, k, n] : sizes) all.push_back({scaling, m, k, n});
    for (const Index m : {4096, 8}) all.push_back({scaling, m, 4096, 14336, true});
  }
  for (const Index m : {4096, 256, 8}) all.push_back({integers, m, 4096, 14336});
  for (const Index each : {4096, 256, 4}) all.push_back({blocks, 8 * each, 7168, 4096, false, 8});
  return all;
}

/// Random elements on the GPU, which repeat those that the host keeps.
class Pool {
 public:
  Pool(weft::DataType type, Index count, double mean, double deviation)
      : type_(type), bytes_(count * detail::element_bytes(type)), host_(period * detail::element_bytes(type)) {
    std::mt19937_64 random(1);
    std::normal_distribution<double> normal(mean, deviation);
    for (Index i = 0; i < period; ++i) detail::store(type, host_.data(), i, normal(random));
    check(cudaMemcpy(at(0), host_.data(), host_.size(), cudaMemcpyDefault));
    for (Index done = period; done < count; done *= 2)
      check(cudaMemcpy(at(done), at(0), std::min(done, count - done) * detail::element_bytes(type), cudaMemcpyDefault));
    check(cudaDeviceSynchronize());
  }

  void* at(Index index) const { return static_cast<char*>(device_.get()) + index * detail::element_bytes(type_); }
  double operator[](Index index) const { return detail::load<double>(type_, host_.data(), index % period); }

 private:
  static constexpr Index period = 1000003;

  weft::DataType type_;
  Index bytes_;
  std::vector<char> host_;
  DeviceMemory device_ = allocate(bytes_);
};

/// The operands of all problems. Each call in a replay has another copy of the weights, so that none stays in L2.
class Operands {
 public:
  const Pool& codes(const Problem& p) const { return p.scaling == integers ? integers_ : floats_; }
  void* y() const { return y_.get(); }

  void* address(const Problem& p, const std::string& name, int call) const {
    const Index weights = first_weight + call % (weight_room / (2 * p.weight_bytes())) * 2 * p.weight_bytes();
    const std::map<std::string, void*> addresses = {{"x", codes(p).at(0)},
                                                    {"w0", codes(p).at(weights)},
                                                    {"w1", codes(p).at(weights + p.weight_bytes())},
                                                    {"x_scales", scales_.at(0)},
                                                    {"w0_scales", scales_.at(scale_room)},
                                                    {"w1_scales", scales_.at(2 * scale_room)},
                                                    {"counts", counts_.get()},
                                                    {"y", y()},
                                                    {"y_scales", y_scales_.get()}};
    return addresses.at(name);
  }

  void set_counts(const Problem& p) {
    counts_ = upload(std::vector<std::int32_t>(std::max<Index>(p.groups, 1), p.m / std::max<Index>(p.groups, 1)));
  }

  /// An element of the result of call 0.
  double expected(const Problem& p, Index row, Index column) const {
    const Index group = p.groups > 0 ? row / (p.m / p.groups) : 0;
    const Index run = p.scaling == blocks ? 128 : p.k;
    const Index weight_row = group * p.n + column;
    const Index scale_row = p.scaling == blocks ? weight_row / 128 : weight_row;
    const auto product = [&](int set) {
      double sum = 0;
      for (Index k = 0; k < p.k; ++k) {
        sum += codes(p)[row * p.k + k] * scales_[(row * p.k + k) / run] *
               codes(p)[first_weight + set * p.weight_bytes() + weight_row * p.k + k] *
               scales_[(1 + set) * scale_room + (scale_row * p.k + k) / run];
      }
      return sum;
    };
    const double first = product(0);
    return p.is_gated ? first / (1 + std::exp(-first)) * product(1) : first;
  }

  double found(const Problem& p, Index row, Index column) const {
    const auto read = [](weft::DataType type, const void* base, Index index) {
      std::uint64_t cell = 0;
      const int size = detail::element_bytes(type);
      check(cudaMemcpy(&cell, static_cast<const char*>(base) + index * size, size, cudaMemcpyDefault));
      return detail::load<double>(type, &cell, 0);
    };
    const Index index = row * p.n + column;
    return p.quantizes() ? read(weft::f8_e4m3, y(), index) * read(weft::f32, y_scales_.get(), index / 128)
                         : read(weft::bf16, y(), index);
  }

 private:
  static constexpr Index first_weight = Index{1} << 28, weight_room = Index{5} << 28, scale_room = 1 << 21;

  Pool floats_{weft::f8_e4m3, first_weight + weight_room, 0, 100};
  Pool integers_{weft::i8, first_weight + weight_room, 0, 32};
  Pool scales_{weft::f32, 3 * scale_room, 1.5e-3, 2e-4};
  DeviceMemory y_ = allocate(Index{1} << 28), y_scales_ = allocate(Index{1} << 24), counts_;
};

inline weft::Graph graph_of(const Problem& p, bool is_per_tensor = false) {
  weft::Graph g({.io_data_type = weft::bf16});
  const auto real = [&](const std::string& name, const weft::Dims& dims, weft::Dims block) {
    if (p.scaling != blocks) block = {p.k};
    const weft::Dims counts = is_per_tensor ? weft::Dims{} : detail::block_counts(dims, block);
    const Tensor data = g.tensor(name, dims, {p.type()});
    return g.dequantize(data, g.tensor(name + "_scales", counts, {weft::f32}), {.block = block});
  };
  const Tensor x = real("x", {p.m, p.k}, {128});
  const auto project = [&](const std::string& name) {
    if (p.groups == 0) return g.linear(x, real(name, {p.n, p.k}, {128, 128}));
    const Tensor weight = g.transpose(real(name, {p.groups, p.n, p.k}, {128, 128}), {0, 2, 1});
    return g.grouped_matmul(x, weight, g.tensor("counts", {p.groups}, {weft::i32}));
  };
  Tensor y = project("w0");
  if (p.is_gated) {
    const Tensor gate = g.silu(y);
    y = g.mul(gate, project("w1"));
  }
  if (p.quantizes()) {
    const auto [data, scales] = g.dynamic_quantize(y, weft::f8_e4m3, {.block = {128}});
    scales.set_output().set_name("y_scales");
    y = data;
  }
  y.set_output().set_name("y");
  return g;
}

/// The whole graph as one step. It adds the names of its operands to `operands`.
inline detail::Step only_step(const weft::Graph& g, std::vector<std::string>& operands) {
  g.validate();
  const detail::Flow placed(detail::Placer::place(detail::run_passes(detail::Access::state(g)->ir(), {}).front().ir));
  detail::Group nodes;
  for (int index = 0; index < placed.ir().node_count(); ++index) {
    if (placed.does_work(index)) nodes.push_back(index);
  }
  detail::Extract extract = placed.extract(nodes);
  for (const detail::ValueId id : extract.operands) operands.push_back(placed.ir()[placed.place(id).buffer].name);
  return std::move(extract.step);
}

/// A problem as one step, with the programs of the shapes that are worth timing.
struct Candidates {
  struct Entry {
    jit::GemmShape shape;
    double cycles;
    jit::Program program;
  };

  Candidates(const Problem& given, const detail::Gpu& gpu) : problem(given) {
    const jit::Dataflow flow(only_step(graph_of(problem), operands));
    const jit::GemmForm form = jit::gemm_form(flow, flow.step().ir.nodes.front(), gpu).value();
    const auto cycles = [&](const jit::GemmShape& shape) {
      return jit::expected_cycles(shape, form, {jit::likely_tiles(shape, form), problem.k}, gpu);
    };

    std::vector<jit::GemmShape> shapes = jit::byte_shapes(form, gpu);
    detail::sort_by(shapes, cycles);
    const double least = cycles(shapes.at(0));
    std::erase_if(shapes, [&](const jit::GemmShape& shape) { return cycles(shape) > 1.6 * least; });
    shapes.resize(std::min<std::size_t>(shapes.size(), problem.is_gated || problem.groups > 0 ? 16 : 32));
    for (const jit::GemmShape& shape : with_variations(shapes)) {
      if (const auto fit = jit::fitted(shape, form, gpu))
        entries.push_back({*fit, cycles(*fit), jit::GemmWriter(flow, form, *fit).write(gpu)});
    }
  }

  /// The best few also come in forms that planning never offers.
  static std::vector<jit::GemmShape> with_variations(std::vector<jit::GemmShape> shapes) {
    for (std::size_t index = 0, count = std::min<std::size_t>(shapes.size(), 2); index < count; ++index) {
      const jit::GemmShape best = shapes[index];
      if (best.height <= 64) {
        shapes.emplace_back(best).stages = best.stages / 2;
        shapes.emplace_back(best).stages = 2 * best.stages;
        jit::GemmShape& narrow = shapes.emplace_back(best);
        narrow = {
            .height = best.height, .width = best.width / 2, .consumers = 1, .residents = 2, .splits = best.splits};
      } else {
        for (const int band : {4, 32}) shapes.emplace_back(best).band = band;
      }
    }
    shapes.push_back({.height = 128, .width = 128, .consumers = 2, .ping_pong = true, .cluster_m = 2});
    return shapes;
  }

  Problem problem;
  std::vector<std::string> operands;
  std::vector<Entry> entries;
};

/// Prints a line for each shape, and one for the problem. Returns whether all were right.
inline bool race(const Candidates& candidates, Operands& operands, detail::Store& store, const Queue& queue) {
  const Problem& p = candidates.problem;
  operands.set_counts(p);
  struct Sample {
    Index row, column;
    double value;
  };
  std::vector<Sample> samples;
  std::mt19937_64 random(1);
  double typical = 0;
  for (int index = 0; index < 24; ++index) {
    const Index row = index == 0 ? p.m - 1 : static_cast<Index>(random() % p.m);
    const Index column = index == 0 ? p.n - 1 : static_cast<Index>(random() % p.n);
    typical += std::abs(samples.emplace_back(Sample{row, column, operands.expected(p, row, column)}).value) / 24;
  }
  const auto is_right = [&](const Sample& sample) {
    const double error = std::abs(operands.found(p, sample.row, sample.column) - sample.value);
    return error <= (p.quantizes() ? 0.08 : 0.01) * (std::abs(sample.value) + typical);
  };

  bool passed = true;
  std::vector<std::unique_ptr<jit::JitKernel>> kernels;
  std::vector<Replay> replays;
  for (const Candidates::Entry& entry : candidates.entries) {
    const auto& kernel = kernels.emplace_back(std::make_unique<jit::JitKernel>(compiled(entry.program, 90, store), 90));
    int call = 0;
    const auto launch = [&] {
      std::vector<void*> addresses;
      for (const std::string& name : candidates.operands) addresses.push_back(operands.address(p, name, call));
      kernel->launch({queue.handle(), queue.stream(), addresses, nullptr});
      ++call;
    };
    check(cudaMemsetAsync(operands.y(), 0xff, 2 * p.m * p.n, queue.stream()));
    launch();
    queue.finish();
    if (!std::ranges::all_of(samples, is_right)) {
      std::printf("WRONG %s: %s\n", p.name().c_str(), entry.shape.label().c_str());
      passed = false;
    }
    replays.emplace_back(queue.stream(), launch);
  }

  // It has only scales per tensor, and no epilogue.
  std::optional<weft::Plan> library;
  DeviceMemory workspace;
  if (p.scaling == rows && !p.is_gated) {
    library = weft::compile(graph_of(p, true), queue.handle(), {.allowed_engines = {"cublaslt"}});
    workspace = allocate(library->workspace_size());
    int call = 0;
    replays.emplace_back(queue.stream(), [&] {
      weft::VariantPack pack;
      for (const std::string& name : candidates.operands) pack.set(name, operands.address(p, name, call));
      library->execute(queue.handle(), pack, workspace.get());
      ++call;
    });
  }

  const int rounds = std::clamp(static_cast<int>(1e-3 / replays.front().seconds()), 3, 9);
  std::vector<std::size_t> order(replays.size());
  std::iota(order.begin(), order.end(), 0);
  std::vector<std::vector<double>> times(replays.size());
  for (int round = -1; round < rounds; ++round) {
    std::shuffle(order.begin(), order.end(), random);
    for (const std::size_t index : order) times[index].push_back(1e6 * replays[index].seconds());
  }
  std::size_t best = 0;
  for (std::size_t index = 0; index < candidates.entries.size(); ++index) {
    const auto& [shape, cycles, program] = candidates.entries[index];
    std::printf("tile %s | %d %d %d %d %d %d %d %d %d %d %d | %.0f | %.2f\n", p.name().c_str(), shape.height,
                shape.width, shape.consumers, int{shape.ping_pong}, shape.residents, shape.cluster_m, shape.cluster_n,
                shape.splits, shape.band, shape.chunk, shape.stages, cycles, median(times[index]));
    if (median(times[index]) < median(times[best])) best = index;
  }
  const double least = median(times[best]);
  const double sets = p.is_gated ? 2 : 1;
  std::printf("best %s: chosen %.1f us, best %.1f (%.0f TOP/s, %.2f TB/s of weights), cuBLASLt %s: %s\n",
              p.name().c_str(), median(times[0]), least, 2e-6 * sets * static_cast<double>(p.m * p.k * p.n) / least,
              1e-6 * sets * static_cast<double>(p.weight_bytes()) / least,
              library ? std::to_string(median(times.back())).c_str() : "-",
              candidates.entries[best].shape.label().c_str());
  return passed;
}

/// Takes the problems whose names start with `prefix`. Returns whether every shape was right.
inline bool sweep(const Queue& queue, std::string_view prefix) {
  const detail::Gpu gpu = detail::current_gpu();
  if (gpu.architecture != 90) throw std::runtime_error("the 8-bit kernel needs sm_90");
  std::vector<Candidates> all;
  std::set<std::string> distinct;
  for (const Problem& problem : problems()) {
    if (!problem.name().starts_with(prefix)) continue;
    for (const auto& entry : all.emplace_back(problem, gpu).entries) distinct.insert(entry.program.unit());
  }
  if (all.empty()) throw std::runtime_error("no problem has such a name");
  const std::vector<std::string> sources(distinct.begin(), distinct.end());
  std::printf("compiling %zu kernels\n", sources.size());
  detail::Store store({});
  detail::parallel_for(std::ssize(sources),
                       [&](Index index) { jit::cached_code(store, "weft_gemm", sources[index], 90); });

  std::printf(
      "tile scaling m k n epilogue groups | height width consumers ping_pong residents cluster_m cluster_n "
      "splits band chunk stages | expected cycles | us\n");
  Operands operands;
  bool passed = true;
  for (const Candidates& candidates : all) passed = race(candidates, operands, store, queue) && passed;
  return passed;
}

}  // namespace benchmark::tiles
