// Trains a small conv net and a small transformer. One graph holds a whole step: forward, backward and the update.
// training.py does the same in PyTorch, from the same start, and the losses must follow the ones that it wrote down.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <iomanip>
#include <iostream>
#include <span>
#include <string_view>
#include <vector>

#include <weft/weft.hpp>

#include "device.hpp"
#include "training_layers.hpp"
#include "training_losses.hpp"

namespace {

using sample::Array;
using sample::Network;
using weft::Tensor;

/// A linear congruential generator, which is easy to repeat in any language.
class Random {
 public:
  /// From -1 to 1.
  double real() { return next() / double{1 << 23} - 1; }
  int below(int bound) { return static_cast<int>((std::int64_t{next()} * bound) >> 24); }

 private:
  int next() {
    state_ = state_ * 1664525 + 1013904223;
    return static_cast<int>(state_ >> 8);
  }

  std::uint32_t state_ = 1;
};

struct Problem {
  Tensor inputs;
  Tensor targets;  ///< One-hot rows.
  Tensor loss;
  /// Draws a batch into arrays that start as zeros.
  void (*draw)(Random& random, Array& inputs, Array& targets) = nullptr;
};

/// Which quarter of a noisy image is brighter?
Problem conv_net(Network& net) {
  constexpr int batch = 16, colors = 3, side = 8, classes = 4;
  const Tensor images = net.g.tensor("images", {batch, colors, side, side});
  const Tensor targets = net.g.tensor("targets", {batch, classes});
  Tensor x = images;
  for (const int channels : {8, 16}) {
    x = net.max_pool(net.activation(weft::PointwiseMode::relu, net.batchnorm(net.convolution(x, channels))));
  }
  const auto draw = [](Random& random, Array& pixels, Array& labels) {
    for (int n = 0; n < batch; ++n) {
      const int label = random.below(classes);
      labels(n, label) = 1;
      for (const auto& [c, h, w] : sample::indices(colors, side, side)) {
        pixels(n, c, h, w) = random.real() + (2 * h / side * 2 + 2 * w / side == label ? 0.5 : 0);
      }
    }
  };
  return {images, targets, net.minimize_cross_entropy(net.linear(net.flatten(x), classes), targets), draw};
}

/// Which token is next, in a sequence that counts up or down?
Problem transformer(Network& net) {
  constexpr int batch = 4, length = 16, vocabulary = 8, width = 32, heads = 2, blocks = 2;
  // A row marks its token and its position, so one linear layer embeds both.
  const Tensor tokens = net.g.tensor("tokens", {batch * length, vocabulary + length});
  const Tensor targets = net.g.tensor("targets", {batch * length, vocabulary});
  Tensor x = net.linear(tokens, width);
  for (int block = 0; block < blocks; ++block) {
    x = net.residual(x, [&](const Tensor& h) {
      return net.linear(net.causal_attention(net.linear(net.layernorm(h), 3 * width), batch, heads), width);
    });
    x = net.residual(x, [&](const Tensor& h) {
      return net.linear(net.activation(weft::PointwiseMode::gelu, net.linear(net.layernorm(h), 2 * width)), width);
    });
  }
  const auto draw = [](Random& random, Array& rows, Array& labels) {
    for (int n = 0; n < batch; ++n) {
      const int first = random.below(vocabulary);
      const int step = random.below(2) == 0 ? 1 : vocabulary - 1;
      for (int i = 0; i < length; ++i) {
        rows(n * length + i, (first + i * step) % vocabulary) = rows(n * length + i, vocabulary + i) = 1;
        labels(n * length + i, (first + (i + 1) * step) % vocabulary) = 1;
      }
    }
  };
  return {tokens, targets, net.minimize_cross_entropy(net.linear(net.layernorm(x), vocabulary), targets), draw};
}

Array filled(const Tensor& tensor, double value) {
  Array array(tensor);
  std::fill(array.values.begin(), array.values.end(), value);
  return array;
}

/// The loss of each step. The network's state stays in `Buffer`s throughout, where the graph updates it.
template <class Buffer>
std::vector<double> train(const Network& net, const Problem& problem, std::size_t steps,
                          const std::function<void(const weft::VariantPack&)>& execute,
                          const std::function<sample::Bytes(const Buffer&)>& download) {
  Random random;
  std::vector<Buffer> buffers;
  weft::VariantPack state;
  for (const auto& [tensor, center, spread] : net.state) {
    Array start = filled(tensor, center);
    for (double& value : start.values) value += spread > 0 ? spread * random.real() : 0;
    state.set(tensor, buffers.emplace_back(start.to_bytes()).data());
  }

  std::vector<double> losses;
  Array loss(problem.loss);
  state.set(problem.loss, buffers.emplace_back(loss.to_bytes()).data());
  while (losses.size() < steps) {
    Array inputs = filled(problem.inputs, 0);
    Array targets = filled(problem.targets, 0);
    problem.draw(random, inputs, targets);
    const Buffer input_buffer(inputs.to_bytes());
    const Buffer target_buffer(targets.to_bytes());
    weft::VariantPack pack = state;
    pack.set(problem.inputs, input_buffer.data());
    pack.set(problem.targets, target_buffer.data());
    execute(pack);
    loss.assign(download(buffers.back()));
    losses.push_back(loss.values.front());
  }
  return losses;
}

std::vector<double> train_anywhere(const Network& net, const Problem& problem, std::size_t steps) {
#ifndef WEFT_NO_CUDA
  if (weft::has_gpu()) {
    const sample::Handle handle = sample::create_handle();
    const weft::Plan plan = weft::compile(net.g, handle.get());
    const sample::DeviceBuffer workspace(plan.workspace_size());
    const auto execute = [&](const weft::VariantPack& pack) { plan.execute(handle.get(), pack, workspace.data()); };
    return train<sample::DeviceBuffer>(net, problem, steps, execute, &sample::DeviceBuffer::download);
  }
#endif
  std::cout << "There is no GPU, so this runs on the CPU reference.\n";
  const auto execute = [&](const weft::VariantPack& pack) { weft::reference::execute(net.g, pack); };
  return train<sample::Bytes>(net, problem, steps, execute, std::identity());
}

bool learns(std::string_view name, Problem (*describe)(Network&), double rate, std::span<const double> expected) {
  std::cout << name << '\n';
  Network net(rate);
  const Problem problem = describe(net);
  const std::vector<double> losses = train_anywhere(net, problem, expected.size());

  sample::Check check(5e-3);
  std::cout << "step        Weft     PyTorch\n";
  for (std::size_t step = 0; step < losses.size(); ++step) {
    check(losses[step], expected[step]);
    std::cout << std::setw(4) << step << std::setw(12) << losses[step] << std::setw(12) << expected[step] << '\n';
  }
  const bool falls = losses.back() < losses.front() / 2;
  if (!falls) std::cout << "The loss has not halved.\n";
  return check.report() == EXIT_SUCCESS && falls;
}

}  // namespace

int main() {
  const bool sees = learns("Conv net", conv_net, 0.05, sample::conv_net_losses);
  const bool reads = learns("Transformer", transformer, 0.1, sample::transformer_losses);
  return sees && reads ? EXIT_SUCCESS : EXIT_FAILURE;
}
