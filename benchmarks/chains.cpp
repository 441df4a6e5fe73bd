// Times the shapes of the kernel for chains of layers, beside the model that chooses among them.
//
//   chains [PREFIX]             takes the problems whose names start so
//   chains PREFIX FOLDER        needs no GPU, and only writes the source of each one's first shape there
#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <functional>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include <weft/core/element.hpp>
#include <weft/engines/jit/engine.hpp>
#include <weft/graph.hpp>
#include <weft/passes/pipeline.hpp>
#include <weft/planner/partition/flow.hpp>
#include <weft/runtime/device.hpp>

#include "gpu.hpp"

namespace {

namespace detail = weft::detail;
namespace jit = detail::jit;
using Index = std::int64_t;
using weft::Tensor;

/// A graph of layers with biases, on square images.
class Layers : public weft::Graph {
 public:
  explicit Layers(weft::DataType type) : Graph({.io_data_type = weft::f16}), type_(type) {}

  Tensor image(Index batch, Index channels, Index side) { return input({batch, channels, side, side}, type_); }
  Tensor per_channel(const Tensor& x) { return input({1, x.dim(1), 1, 1}, type_ == weft::i8 ? weft::f32 : type_); }

  /// In INT8 the scales are folded, as they are in a plan with constants.
  Tensor stored(const Tensor& x) {
    return type_ == weft::i8 ? pointwise(weft::PointwiseMode::round, x).set_data_type(type_) : x;
  }
  Tensor residual(const Tensor& x) { return type_ == weft::i8 ? mul(x, 0.5) : x; }

  Tensor conv(const Tensor& x, Index filters, Index taps = 1, Index stride = 1) {
    const Tensor y = conv_fprop(x, image(filters, x.dim(1), taps), {.padding = {taps / 2}, .stride = {stride}});
    return add(type_ == weft::i8 ? mul(y, per_channel(y)) : y, per_channel(y));
  }
  Tensor norm(const Tensor& x) { return layernorm(x, per_channel(x), per_channel(x), {.axes = {1}}).y; }

 private:
  Tensor input(const weft::Dims& dims, weft::DataType type) {
    return tensor(detail::text('x', inputs_++), dims, {type, weft::channels_last});
  }

  weft::DataType type_;
  int inputs_ = 0;
};

struct Problem {
  std::string name;
  std::function<void(Layers&)> build;
  weft::DataType type = weft::f16;
};

/// A ResNet's block from its 3 x 3 on, and then the next block's reduction to `next` channels, unless that is 0.
/// It has a projection if `projected` has channels. Without `has_head` it starts at its expansion.
Problem block(Index batch, Index width, Index side, Index next, Index projected = 0, bool has_head = true) {
  const Index stride = projected > width ? 2 : 1;
  return {detail::text(has_head ? "block " : "expansion ", batch, 'x', width, 'x', side, " next ", next, " from ",
                       projected),
          [=](Layers& g) {
            Tensor y = has_head ? g.stored(g.relu(g.conv(g.image(batch, width, side * stride), width, 3, stride)))
                                : g.image(batch, width, side);
            y = g.conv(y, 4 * width);
            const Tensor skip = projected > 0
                                    ? g.stored(g.conv(g.image(batch, projected, side * stride), 4 * width, 1, stride))
                                    : g.image(batch, 4 * width, side);
            y = g.stored(g.relu(g.add(y, g.residual(skip)))).set_output();
            if (next > 0) g.stored(g.relu(g.conv(y, next))).set_output();
          }};
}

Problem in_int8(const Problem& problem) { return {"int8 " + problem.name, problem.build, weft::i8}; }

std::vector<Problem> problems() {
  return {in_int8(block(32, 64, 56, 64)),
          in_int8(block(32, 64, 56, 64, 64)),
          in_int8(block(32, 64, 56, 128)),
          in_int8(block(32, 128, 28, 128)),
          in_int8(block(32, 128, 28, 128, 256)),
          in_int8(block(32, 128, 28, 256)),
          in_int8(block(32, 256, 14, 256)),
          in_int8(block(32, 256, 14, 0)),
          in_int8(block(32, 256, 14, 0, 512, false)),
          in_int8(block(32, 512, 7, 0, 1024, false)),
          block(32, 64, 56, 64),
          block(32, 64, 56, 64, 64),
          block(32, 64, 56, 64, 0, false),
          block(32, 128, 28, 128, 0, false),
          block(32, 128, 28, 128),
          block(32, 128, 28, 128, 256),
          block(32, 128, 28, 256),
          block(32, 256, 14, 0),
          block(32, 256, 14, 256),
          block(32, 256, 14, 0, 512, false),
          block(32, 512, 7, 0, 1024, false),
          block(32, 512, 7, 0),
          block(1, 256, 14, 256),
          block(1, 64, 56, 64),
          block(1, 128, 28, 128),
          block(1, 512, 7, 0, 1024, false),
          {"shortcut",
           [](Layers& g) {
             const Tensor y = g.conv(g.image(16, 128, 56), 128, 3);
             g.relu(g.add(y, g.conv(g.image(16, 64, 56), 128))).set_output();
           }},
          {"norm", [](Layers& g) { g.relu(g.norm(g.conv(g.image(16, 64, 56), 128, 3, 2))).set_output(); }},
          {"norm and shortcut",
           [](Layers& g) {
             const Tensor y = g.norm(g.conv(g.image(16, 128, 28), 128, 3));
             g.relu(g.add(y, g.conv(g.image(16, 64, 56), 128, 1, 2))).set_output();
           }},
          {"prologue",
           [](Layers& g) {
             const Tensor x = g.image(32, 352, 28);
             g.relu(g.conv(g.relu(g.add(g.mul(x, g.per_channel(x)), g.per_channel(x))), 128)).set_output();
           }},
          {"mlp", [](Layers& g) {
             const Tensor x = g.image(32, 96, 56);
             g.add(g.conv(g.gelu(g.conv(g.norm(x), 384)), 96), x).set_output();
           }}};
}

/// A problem as one step, with the programs of the shapes that are worth timing.
struct Candidates {
  struct Entry {
    jit::ChainChoice choice;
    jit::Program program;
  };

  Candidates(const Problem& problem, const detail::Gpu& gpu) : name(problem.name) {
    Layers g(problem.type);
    problem.build(g);
    g.validate();
    const detail::Flow placed(detail::Placer::place(detail::run_passes(detail::Access::state(g)->ir(), {}).front().ir));
    detail::Group nodes;
    for (int index = 0; index < placed.ir().node_count(); ++index) {
      if (placed.does_work(index)) nodes.push_back(index);
    }
    step = placed.extract(nodes).step;
    const jit::Dataflow flow(detail::expanded(step));
    jit::ChainReader reader(flow);
    const std::optional<jit::ChainForm> found = reader.read();
    if (!found) throw std::runtime_error(name + ": " + reader.refusal());
    const jit::ChainForm& form = *found;
    const double bytes = detail::work_of(step).bytes;
    const auto add = [&](const jit::ChainShape& shape) {
      entries.push_back({{shape, jit::expected_microseconds(shape, form, bytes, gpu)},
                         jit::ChainWriter(flow, form, shape).write(gpu)});
    };
    const std::vector<jit::ChainChoice> choices = jit::chain_choices(form, bytes, gpu);
    for (const auto& [shape, microseconds] : choices) {
      if (entries.size() < 12 && microseconds < 1.5 * choices.front().microseconds) add(shape);
    }
    // The best also comes with more buffers than planning offers.
    jit::ChainShape varied = choices.at(0).shape.unfitted();
    ++varied.buffers;
    if (const auto fit = jit::fitted(varied, form, gpu)) add(*fit);
  }

  std::string name;
  detail::Step step;
  std::vector<Entry> entries;
};

/// Splits add floats in another order.
bool are_close(std::uint16_t a, std::uint16_t b) {
  const auto first = detail::load<double>(weft::f16, &a, 0);
  return std::abs(first - detail::load<double>(weft::f16, &b, 0)) <= 0.01 * (1 + std::abs(first));
}

/// Small enough that three layers stay in range.
benchmark::DeviceMemory random_operand(const detail::Value& value, std::mt19937_64& random) {
  if (value.type == weft::f32) return benchmark::upload(std::vector<float>(value.elements(), 0x1p-11F));
  std::vector<std::uint16_t> halves =
      benchmark::random_halves(value.elements() * detail::element_bytes(value.type) / 2, random);
  for (std::uint16_t& half : halves) half -= 0x1000;  // a sixteenth
  return benchmark::upload(halves);
}

/// Prints a line for each shape. Returns whether all gave the first one's last output.
bool race(const Candidates& candidates, detail::Store& store, const benchmark::Queue& queue) {
  std::mt19937_64 random(1);
  std::vector<benchmark::DeviceMemory> memory;
  std::vector<void*> operands;
  for (const detail::ValueId id : candidates.step.operands)
    operands.push_back(memory.emplace_back(random_operand(candidates.step.ir[id], random)).get());
  const detail::Value& result = candidates.step.ir[candidates.step.operands.back()];
  const std::size_t last_bytes = detail::element_bytes(result.type) * result.elements();
  std::vector<std::uint16_t> first;
  std::vector<std::uint16_t> last(last_bytes / 2);
  bool agree = true;
  for (const auto& [choice, program] : candidates.entries) {
    const jit::JitKernel kernel(compiled(program, 90, store), 90);
    benchmark::check(cudaMemsetAsync(operands.back(), 0xff, last_bytes, queue.stream()));
    const benchmark::Replay replay(queue.stream(), [&] {
      kernel.launch({nullptr, queue.stream(), operands, nullptr, {}, /*constants=*/~std::uint64_t{0}});
    });
    std::vector<double> times(7);
    for (double& time : times) time = 1e6 * replay.seconds();
    benchmark::check(cudaMemcpy(last.data(), operands.back(), last_bytes, cudaMemcpyDefault));
    if (first.empty()) first = last;
    const bool is_alike = first == last || (result.type == weft::f16 && std::ranges::equal(first, last, are_close));
    agree = agree && is_alike;
    std::printf("%s | %s | %d + %d stages | expected %.1f | %.1f us%s\n", candidates.name.c_str(),
                choice.shape.label().c_str(), choice.shape.row_stages, choice.shape.weight_stages, choice.microseconds,
                benchmark::median(times), is_alike ? "" : " | DIFFERS");
    std::fflush(stdout);
  }
  return agree;
}

}  // namespace

int main(int argc, char** argv) try {
  const bool only_writes = argc > 2;
  const detail::Gpu gpu =
      only_writes ? detail::Gpu{.architecture = 90, .multiprocessors = 132, .shared_memory_per_block = 227 << 10}
                  : detail::current_gpu();
  if (gpu.architecture != 90) throw std::runtime_error("the kernel needs sm_90");
  std::vector<Candidates> all;
  std::vector<std::string> sources;
  for (const Problem& problem : problems()) {
    if (!problem.name.starts_with(argc > 1 ? argv[1] : "")) continue;
    for (const auto& entry : all.emplace_back(problem, gpu).entries) sources.push_back(entry.program.unit());
  }
  if (only_writes) {
    for (const Candidates& each : all) {
      int index = 0;
      for (const auto& [choice, program] : each.entries) {
        std::printf("%s | %d | %s | %d + %d stages | expected %.1f\n", each.name.c_str(), index,
                    choice.shape.label().c_str(), choice.shape.row_stages, choice.shape.weight_stages,
                    choice.microseconds);
        detail::write_file(detail::text(argv[2], '/', each.name, ' ', index++, ".cu"), program.unit());
      }
    }
    return 0;
  }

  detail::Store store({});
  std::atomic<bool> passed = true;
  const auto attempt = [&](const auto& work) {
    try {
      work();
    } catch (const weft::Error& error) {
      std::printf("FAILED: %s\n", error.what());
      passed = false;
    }
  };
  detail::parallel_for(std::ssize(sources), [&](Index index) {
    attempt([&] { jit::cached_code(store, "weft_chain", sources[index], 90); });
  });
  const benchmark::Queue queue;
  for (const Candidates& each : all) attempt([&] { passed = race(each, store, queue) && passed; });
  return passed ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
