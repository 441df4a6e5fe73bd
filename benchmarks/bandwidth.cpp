// The memory bandwidth of fused norms, softmax and pointwise chains on large f16 tensors.
//
//   bandwidth [--tuned] [--mib SIZE]     SIZE is each tensor's: 128 unless given
//
// Sampled rows of each result are checked against the reference first. Exits with 1 if a case fails.
#include <cuda_fp16.h>
#include <CLI/CLI.hpp>

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <string>
#include <string_view>
#include <vector>
#include <weft/weft.hpp>

#include "gpu.hpp"

namespace benchmark {
namespace {

using Halves = std::vector<std::uint16_t>;

constexpr std::int64_t row_sizes[] = {128, 320, 768, 1000, 4096, 5120, 16384};
constexpr std::int64_t longest_row = 16384;
constexpr std::int64_t sampled_rows = 16;

struct Inputs {
  weft::Tensor x, skip;      ///< [rows, row size]
  weft::Tensor gamma, beta;  ///< [row size]
};

struct Kind {
  const char* name;
  bool has_scales;
  int large_inputs;
  void (*define)(weft::Graph&, const Inputs&);
};

const Kind kinds[] = {
    {"layernorm", true, 1,
     [](weft::Graph& g, const Inputs& in) { g.layernorm(in.x, in.gamma, in.beta).y.set_output(); }},
    {"rmsnorm + silu", true, 1,
     [](weft::Graph& g, const Inputs& in) { g.silu(g.rmsnorm(in.x, in.gamma).y).set_output(); }},
    {"add + layernorm", true, 2,
     [](weft::Graph& g, const Inputs& in) {
       g.layernorm(g.add(in.x, in.skip).set_output(), in.gamma, in.beta).y.set_output();
     }},
    {"softmax", false, 1, [](weft::Graph& g, const Inputs& in) { g.softmax(in.x).set_output(); }},
    {"pointwise chain", true, 2,
     [](weft::Graph& g, const Inputs& in) {
       g.add(g.silu(g.bias(g.scale(in.x, in.gamma), in.beta)), in.skip).set_output();
     }},
};

struct Case {
  const Kind& kind;
  weft::DataType scale_type;
  std::int64_t row_size;

  weft::Graph graph(std::int64_t rows) const {
    weft::Graph g({.io_data_type = weft::f16});
    kind.define(g, {g.tensor("x", {rows, row_size}), g.tensor("skip", {rows, row_size}),
                    g.tensor("gamma", {row_size}, {.data_type = scale_type}),
                    g.tensor("beta", {row_size}, {.data_type = scale_type})});
    return g;
  }
};

float to_float(std::uint16_t bits) { return __half2float(__half_raw{bits}); }

/// Values on the host, and a copy on the device.
template <class T>
struct Mirrored {
  std::vector<T> host;
  DeviceMemory device = upload(host);
};

/// Calls `each(sample, row)` for evenly spread rows, the first and the last among them.
void for_each_sample(std::int64_t rows, const auto& each) {
  for (std::int64_t sample = 0; sample < sampled_rows; ++sample) each(sample, sample * (rows - 1) / (sampled_rows - 1));
}

/// Allows the result's rounding, and that of an intermediate as large as the largest result.
void require_close(const Halves& actual, const Halves& expected) {
  constexpr float step = 0x1p-10F;
  float largest = 0;
  for (const std::uint16_t bits : expected) largest = std::max(largest, std::abs(to_float(bits)));
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const float is = to_float(actual[i]);
    const float wanted = to_float(expected[i]);
    if (!(std::abs(is - wanted) <= step * (std::abs(wanted) + largest))) {
      throw std::runtime_error("sampled element " + std::to_string(i) + " is " + std::to_string(is) + ", not " +
                               std::to_string(wanted));
    }
  }
}

/// The median time of one call, in replays of a CUDA graph that holds ten.
double replay_seconds(cudaStream_t stream, const auto& call) {
  const Replay replay(stream, call);
  std::vector<double> samples(15);
  for (double& sample : samples) sample = replay.seconds();
  return median(samples);
}

/// The ceiling: a copy of 1 GiB, counting the bytes read and those written.
double copy_terabytes_per_second() {
  constexpr std::size_t bytes = std::size_t{1} << 30;
  const Queue queue;
  const DeviceMemory from = allocate(bytes);
  const DeviceMemory to = allocate(bytes);
  weft::Graph g;
  const weft::Tensor x = g.tensor("x", {bytes / sizeof(float)});
  const weft::Tensor y = g.identity(x).set_output();
  const weft::Plan plan = weft::compile(g, queue.handle());
  const auto by_kernel = [&] { plan.execute(queue.handle(), {{x, from.get()}, {y, to.get()}}, nullptr); };
  const auto by_driver = [&] {
    check(cudaMemcpyAsync(to.get(), from.get(), bytes, cudaMemcpyDefault, queue.stream()));
  };
  return 2.0 * bytes / std::min(replay_seconds(queue.stream(), by_kernel), replay_seconds(queue.stream(), by_driver)) /
         1e12;
}

/// One set of tensors, which every case views in its own shape.
class Bench {
 public:
  Bench(std::int64_t elements, weft::Effort effort) : elements_(elements), effort_(effort) {}

  /// Counts each large input and output once.
  double terabytes_per_second(const Case& of) {
    const std::int64_t rows = (elements_ + of.row_size - 1) / of.row_size;
    const weft::Graph graph = of.graph(rows);
    const std::vector<weft::Tensor> outputs = graph.outputs();
    const std::size_t bytes = outputs.front().size_in_bytes();
    weft::VariantPack pack = {{"x", x_.device.get()}, {"skip", skip_.device.get()}};
    set_scales(pack, of, wide_scales_.device.get(), scales_.device.get());
    std::vector<Written> written;
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      pack.set(outputs[i], outputs_[i].get());
      written.push_back({outputs_[i].get(), bytes});
    }

    const weft::Plan plan = weft::compile(graph, queue_.handle(), {.effort = effort_});
    const DeviceMemory workspace = allocate(plan.workspace_size());
    const auto execute = [&] { plan.execute(queue_.handle(), pack, workspace.get()); };
    written.push_back({workspace.get(), plan.workspace_size()});
    const weft::BoundPlan bound = plan.bind(queue_.handle(), pack, workspace.get());
    check_launches(
        queue_, written, [&] { renew_samples(of, rows); }, [&] { bound.launch(); }, [&] { check_samples(of, rows); });
    const double moved = static_cast<double>(bytes) * (of.kind.large_inputs + outputs.size());
    return moved / replay_seconds(queue_.stream(), execute) / 1e12;
  }

 private:
  /// Each array of scales holds gamma and then beta.
  static void set_scales(weft::VariantPack& pack, const Case& of, const void* wide, const void* half) {
    const auto* gamma = static_cast<const char*>(of.scale_type == weft::f32 ? wide : half);
    pack.set("gamma", gamma).set("beta", gamma + longest_row * weft::size_in_bits(of.scale_type) / 8);
  }

  static std::vector<float> widened(const Halves& halves) {
    std::vector<float> floats(halves.size());
    std::transform(halves.begin(), halves.end(), floats.begin(), to_float);
    return floats;
  }

  void renew_samples(const Case& of, std::int64_t rows) {
    for (Mirrored<std::uint16_t>* input : {&x_, &skip_}) {
      for_each_sample(rows, [&](std::int64_t /*sample*/, std::int64_t row) {
        const Halves fresh = random_halves(of.row_size, random_);
        std::copy(fresh.begin(), fresh.end(), &input->host[row * of.row_size]);
        check(cudaMemcpy(static_cast<std::uint16_t*>(input->device.get()) + row * of.row_size, fresh.data(),
                         fresh.size() * sizeof(std::uint16_t), cudaMemcpyDefault));
      });
    }
  }

  void check_samples(const Case& of, std::int64_t rows) const {
    const auto samples_of = [&](const void* tensor) {
      Halves samples(sampled_rows * of.row_size);
      for_each_sample(rows, [&](std::int64_t sample, std::int64_t row) {
        check(cudaMemcpy(&samples[sample * of.row_size], static_cast<const std::uint16_t*>(tensor) + row * of.row_size,
                         of.row_size * sizeof(std::uint16_t), cudaMemcpyDefault));
      });
      return samples;
    };
    const weft::Graph graph = of.graph(sampled_rows);
    const Halves x = samples_of(x_.host.data());
    const Halves skip = samples_of(skip_.host.data());
    weft::VariantPack pack = {{"x", x.data()}, {"skip", skip.data()}};
    set_scales(pack, of, wide_scales_.host.data(), scales_.host.data());
    std::vector<Halves> expected(graph.outputs().size(), Halves(x.size()));
    for (std::size_t i = 0; i < expected.size(); ++i) pack.set(graph.outputs()[i], expected[i].data());
    weft::reference::execute(graph, pack);
    for (std::size_t i = 0; i < expected.size(); ++i) require_close(samples_of(outputs_[i].get()), expected[i]);
  }

  std::int64_t elements_;
  weft::Effort effort_;
  std::size_t capacity_ = elements_ + longest_row;  // the rows are rounded up
  Queue queue_;
  std::mt19937_64 random_{1};
  Mirrored<std::uint16_t> x_{random_halves(capacity_, random_)};
  Mirrored<std::uint16_t> skip_{random_halves(capacity_, random_)};
  Mirrored<std::uint16_t> scales_{random_halves(2 * longest_row, random_)};
  Mirrored<float> wide_scales_{widened(scales_.host)};
  DeviceMemory outputs_[2] = {allocate(capacity_ * sizeof(std::uint16_t)), allocate(capacity_ * sizeof(std::uint16_t))};
};

/// Prints one line of the table, and returns whether all its cases passed.
bool print_line(Bench& bench, const Kind& kind, weft::DataType scale_type, double ceiling) {
  std::string failures;
  std::printf("%-16s%-7s", kind.name, kind.has_scales ? std::string(to_string(scale_type)).c_str() : "");
  for (const std::int64_t row_size : row_sizes) {
    try {
      const double speed = bench.terabytes_per_second({kind, scale_type, row_size});
      std::printf("%7.2f %3.0f%%", speed, 100 * speed / ceiling);
    } catch (const std::exception& error) {
      std::printf("%12s", "FAILED");
      failures += "  rows of " + std::to_string(row_size) + ": " + error.what() + '\n';
    }
  }
  std::printf("\n%s", failures.c_str());
  std::fflush(stdout);
  return failures.empty();
}

bool print_table(std::int64_t mebibytes, weft::Effort effort) {
  print_machine();
  const double ceiling = copy_terabytes_per_second();
  std::printf("TB/s and the share of a copy's %.2f, on tensors of %s MiB, with %s plans\n%-16s%-7s", ceiling,
              std::to_string(mebibytes).c_str(), effort == weft::Effort::tuned ? "tuned" : "quick", "row size",
              "scales");
  for (const std::int64_t row_size : row_sizes) std::printf("%12s", std::to_string(row_size).c_str());
  std::printf("\n");

  Bench bench((mebibytes << 20) / sizeof(std::uint16_t), effort);
  bool passed = true;
  for (const Kind& kind : kinds) {
    passed &= print_line(bench, kind, weft::f16, ceiling);
    if (kind.has_scales) passed &= print_line(bench, kind, weft::f32, ceiling);
  }
  return passed;
}

}  // namespace
}  // namespace benchmark

int main(int argc, char** argv) try {
  bool is_tuned = false;
  int mebibytes = 128;
  CLI::App app("The bandwidth of norms and pointwise chains, beside that of a copy");
  app.add_flag("--tuned", is_tuned, "Tune the plans");
  app.add_option("--mib", mebibytes, "The size of each tensor")->check(CLI::PositiveNumber)->capture_default_str();
  CLI11_PARSE(app, argc, argv);
  return benchmark::print_table(mebibytes, is_tuned ? weft::Effort::tuned : weft::Effort::quick) ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
