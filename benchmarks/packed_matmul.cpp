// Few rows by block-scaled weights [out, in] and by f16 ones, which take turns so that none stays in L2.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <optional>
#include <string>
#include <vector>

#include <weft/core/element.hpp>
#include <weft/weft.hpp>

#include "gpu.hpp"

namespace benchmark {
namespace {

using weft::BlockFormat;

struct Sizes {
  int rows, in, out;

  void print() const { std::printf("| %d x %d x %d ", rows, in, out); }
};

constexpr Sizes packed_sizes[] = {{8, 4096, 14336},  {8, 14336, 4096},   {1, 4096, 14336},
                                  {32, 4096, 14336}, {128, 4096, 14336}, {129, 4096, 14336}};

/// y = x times a weight that is stored in `format`, or in f16 without one. Each call of a replay has its own weight.
class Layer {
 public:
  Layer(const Sizes& sizes, std::optional<BlockFormat> format, const void* x, const void* weight, const Queue& queue)
      : y_(allocate(2 * sizes.rows * sizes.out)), count_(sizes.rows * sizes.out) {
    weft::Graph packing({.io_data_type = weft::f16});
    const weft::Tensor source = packing.tensor("weight", {sizes.out, sizes.in});
    std::vector<weft::Tensor> parts = {packing.identity(source)};
    if (format) {
      const auto [data, scales] = packing.block_quantize(source, *format);
      parts = {data, scales};
    }
    weft::Graph g({.io_data_type = weft::f16});
    std::vector<weft::Tensor> stored;
    stored.reserve(parts.size());
    for (const weft::Tensor& part : parts) {
      stored.push_back(g.tensor(stored.empty() ? "data" : "scales", part.set_output(true).dims(), {part.data_type()}));
    }
    const weft::Tensor w = format ? g.block_dequantize(stored[0], stored[1], *format) : stored[0];
    g.linear(g.tensor("x", {sizes.rows, sizes.in}), w).set_output(true).set_name("y");

    const weft::Plan packer = weft::compile(packing, queue.handle());
    const weft::Plan plan =
        weft::compile(g, queue.handle(), {.effort = format ? weft::Effort::quick : weft::Effort::tuned});
    void* workspace = keep(std::max(packer.workspace_size(), plan.workspace_size()));
    std::vector<weft::VariantPack> packs(Replay::calls, {{"x", x}, {"y", y_.get()}});
    for (weft::VariantPack& pack : packs) {
      weft::VariantPack packed = {{source, weight}};
      for (std::size_t i = 0; i < parts.size(); ++i) {
        void* address = keep(parts[i].size_in_bytes());
        packed.set(parts[i], address);
        pack.set(stored[i], address);
      }
      packer.execute(queue.handle(), packed, workspace);
    }
    auto next = packs.begin();
    replay_.emplace(queue.stream(), [&] { plan.execute(queue.handle(), *next++, workspace); });
    plan_.emplace(plan.bind(queue.handle(), packs.front(), workspace));
    written_ = {{y_.get(), 2 * count_}, {workspace, plan.workspace_size()}};
  }

  const std::vector<Written>& written() const { return written_; }
  void launch() const { plan_->launch(); }

  void take_turn() { times_.push_back(1e6 * replay_->seconds()); }
  double microseconds() const { return median(times_); }

  /// The norm of the difference between the two results, over that of the other's.
  double distance_from(const Layer& other) const {
    const std::vector<double> own = result();
    const std::vector<double> theirs = other.result();
    double difference = 0;
    double norm = 0;
    for (std::size_t i = 0; i < count_; ++i) {
      difference += std::pow(own[i] - theirs[i], 2);
      norm += std::pow(theirs[i], 2);
    }
    return std::sqrt(difference / norm);
  }

 private:
  void* keep(std::size_t bytes) { return memory_.emplace_back(allocate(bytes)).get(); }

  std::vector<double> result() const {
    std::vector<std::uint16_t> halves(count_);
    check(cudaMemcpy(halves.data(), y_.get(), 2 * count_, cudaMemcpyDeviceToHost));
    std::vector<double> values(count_);
    std::transform(halves.begin(), halves.end(), values.begin(), weft::detail::Float16::decode);
    return values;
  }

  DeviceMemory y_;
  std::size_t count_;
  std::vector<DeviceMemory> memory_;
  std::vector<Written> written_;
  std::optional<weft::BoundPlan> plan_;  // it also keeps the replay's kernels alive
  std::optional<Replay> replay_;
  std::vector<double> times_;
};

/// Returns whether each result is as close to that of f16 as the format's rounding of the weight lets it be.
bool compare_formats(const Sizes& sizes, void* x, const void* weight, const Queue& queue) {
  constexpr std::pair<BlockFormat, double> formats[] = {
      {BlockFormat::int4, 0.15}, {BlockFormat::nvfp4, 0.15}, {BlockFormat::mxfp8, 0.04}};
  std::vector<Layer> layers;
  layers.emplace_back(sizes, std::nullopt, x, weight, queue);
  for (const auto& [format, bound] : formats) layers.emplace_back(sizes, format, x, weight, queue);
  std::vector<Written> written;
  for (const Layer& layer : layers) written.insert(written.end(), layer.written().begin(), layer.written().end());
  std::mt19937_64 random(2);
  const auto renew = [&] {
    check(cudaMemcpy(x, random_halves(sizes.rows * sizes.in, random).data(), 2 * sizes.rows * sizes.in,
                     cudaMemcpyDefault));
  };
  const auto launch_all = [&] {
    for (const Layer& layer : layers) layer.launch();
  };
  std::vector<bool> is_close(layers.size(), true);
  check_launches(queue, written, renew, launch_all, [&] {
    for (std::size_t i = 1; i < layers.size(); ++i) {
      is_close[i] = is_close[i] && layers[i].distance_from(layers[0]) <= formats[i - 1].second;
    }
  });
  for (int turn = 0; turn < 21; ++turn) {
    for (Layer& layer : layers) layer.take_turn();
  }
  sizes.print();
  std::printf("| %.1f ", layers[0].microseconds());
  bool passed = true;
  for (std::size_t i = 1; i < layers.size(); ++i) {
    std::printf("| %.1f (%.2f x)%s ", layers[i].microseconds(), layers[0].microseconds() / layers[i].microseconds(),
                is_close[i] ? "" : " WRONG");
    passed = passed && is_close[i];
  }
  std::printf("|\n");
  return passed;
}

bool run() {
  print_machine();
  const Queue queue;
  std::printf("| Rows x in x out | f16, us | INT4 | NVFP4 | MXFP8 |\n|---|---|---|---|---|\n");
  std::size_t most = 0;
  for (const Sizes& sizes : packed_sizes)
    most = std::max<std::size_t>(most, sizes.in * std::max(sizes.rows, sizes.out));
  std::mt19937_64 random(1);
  const DeviceMemory x = upload(random_halves(most, random));
  const DeviceMemory weight = upload(random_halves(most, random));
  bool passed = true;
  for (const Sizes& sizes : packed_sizes) passed = compare_formats(sizes, x.get(), weight.get(), queue) && passed;
  return passed;
}

}  // namespace
}  // namespace benchmark

int main() try {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  return benchmark::run() ? EXIT_SUCCESS : EXIT_FAILURE;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return EXIT_FAILURE;
}
