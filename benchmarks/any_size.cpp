// One plan of a 28-layer decoder for 1 to 8,192 tokens, on lengths that it has never seen, beside exact plans.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <exception>
#include <functional>
#include <iostream>
#include <numeric>
#include <optional>
#include <random>
#include <set>
#include <string>
#include <vector>

#include <CLI/CLI.hpp>
#include <weft/core/parallel.hpp>

#include "decoder.hpp"

namespace benchmark {
namespace {

using Clock = std::chrono::steady_clock;

double milliseconds_of(const std::function<void()>& work) {
  const Clock::time_point start = Clock::now();
  work();
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

/// Half are spread evenly, and half evenly over the orders of magnitude.
std::vector<std::int64_t> random_lengths(std::size_t count) {
  std::mt19937_64 random;
  std::uniform_real_distribution<double> share;
  std::set<std::int64_t> seen;
  std::vector<std::int64_t> lengths;
  while (lengths.size() < count) {
    const double drawn =
        lengths.size() % 2 == 0 ? 1 + share(random) * Decoder::capacity : std::pow(Decoder::capacity, share(random));
    if (seen.insert(static_cast<std::int64_t>(drawn)).second) lengths.push_back(static_cast<std::int64_t>(drawn));
  }
  return lengths;
}

struct Ratios {
  double log_sum = 0;
  double worst = 0;
  std::int64_t worst_at = 0;
  int count = 0;
  int over_a_quarter = 0;

  void add(double ratio, std::int64_t length) {
    log_sum += std::log(ratio);
    ++count;
    over_a_quarter += ratio > 1.25 ? 1 : 0;
    if (ratio > worst) std::tie(worst, worst_at) = std::pair(ratio, length);
  }

  void print(const char* name) const {
    std::printf("%s over exact plans: geometric mean %.3f, worst %.3f at %ld tokens, %d of %d over 1.25\n", name,
                std::exp(log_sum / count), worst, worst_at, over_a_quarter, count);
  }
};

class Server {
 public:
  explicit Server(const DecoderShape& shape) : shape_(shape) {
    const Decoder decoder(shape, 1, Decoder::capacity);
    provide(decoder.g);
    std::printf("compile: %.0f ms\n",
                milliseconds_of([&] { plan_ = weft::compile(decoder.g, queue_.handle(), options_); }));
    workspace_ = allocate(workspace_bytes);
    std::printf("bind: %.0f ms\n",
                milliseconds_of([&] { bound_ = plan_->bind(queue_.handle(), pack_, workspace_.get()); }));
    std::printf("%zu steps, %zu bytes of workspace\n", plan_->steps().size(), plan_->workspace_size());
    if (plan_->workspace_size() > workspace_bytes) throw std::runtime_error("the workspace is too small");
    bound_->launch();  // the first use of the GPU's memory and of the graph
    execute(Decoder::capacity);
    queue_.finish();
  }

  /// Each length's first call beside its second.
  void measure_stalls(const char* name, const std::vector<std::int64_t>& lengths, bool is_bound) {
    std::vector<double> enqueues, host_stalls, stalls;
    for (const std::int64_t length : lengths) {
      double host[2] = {};
      double whole[2] = {};
      for (const int turn : {0, 1}) {
        host[turn] = milliseconds_of([&] { is_bound ? bound_->launch({{"tokens", length}}) : execute(length); });
        whole[turn] = host[turn] + milliseconds_of([&] { queue_.finish(); });
      }
      enqueues.push_back(host[0]);
      host_stalls.push_back(host[0] - host[1]);
      stalls.push_back(whole[0] - whole[1]);
    }
    std::printf(
        "%s at %zu new lengths: enqueued in %.3f ms (median). First call less its repeat, at worst: %.2f ms to "
        "enqueue, %.2f ms to finish (median %.2f)\n",
        name, lengths.size(), median(enqueues), std::ranges::max(host_stalls), std::ranges::max(stalls),
        median(stalls));
  }

  void compare(std::vector<std::int64_t> lengths, const std::vector<std::int64_t>& profiled) {
    lengths.insert(lengths.end(), profiled.begin(), profiled.end());
    const std::set<std::int64_t> distinct(lengths.begin(), lengths.end());
    lengths.assign(distinct.begin(), distinct.end());
    std::vector<std::optional<weft::Plan>> exact(lengths.size());
    weft::detail::parallel_for(std::ssize(lengths), [&](std::int64_t index) {
      const Queue own;
      exact[index] = weft::compile(Decoder(shape_, lengths[index], lengths[index]).g, own.handle(), options_);
    });

    Ratios general, bound;
    std::printf("%6s %10s %10s %10s %9s\n", "tokens", "exact, us", "at", "bound", "error");
    for (std::size_t index = 0; index < lengths.size(); ++index) {
      const weft::Sizes sizes = {{"tokens", lengths[index]}};
      if (exact[index]->workspace_size() > workspace_bytes) throw std::runtime_error("the workspace is too small");
      const weft::BoundPlan fixed = exact[index]->bind(queue_.handle(), pack_, workspace_.get());
      const weft::BoundPlan sized = plan_->at(sizes).bind(queue_.handle(), pack_, workspace_.get());
      const std::vector<std::function<void()>> launches = {[&] { fixed.launch(); }, [&] { sized.launch(); },
                                                           [&] { bound_->launch(sizes); }};
      const double error = worst_error(launches, lengths[index]);
      const std::vector<double> times = microseconds(launches);
      general.add(times[1] / times[0], lengths[index]);
      bound.add(times[2] / times[0], lengths[index]);
      std::printf("%6ld %10.0f %10.3f %10.3f %9.1e\n", lengths[index], times[0], times[1] / times[0],
                  times[2] / times[0], error);
      if (std::ranges::count(profiled, lengths[index]) == 0) continue;
      for (const weft::Plan& each : {*exact[index], plan_->at(sizes)}) print_layer(each);
    }
    general.print("The general plan at a size");
    bound.print("One bound plan");
  }

 private:
  static constexpr std::size_t workspace_bytes = std::size_t{2} << 30;

  void provide(const weft::Graph& graph) {
    WeightSource source;
    for (const auto& tensors : {graph.inputs(), graph.outputs()}) {
      for (const weft::Tensor& tensor : tensors) {
        void* address = (memory_[tensor.name()] = allocate(tensor.size_in_bytes())).get();
        check(cudaMemset(address, 0, tensor.size_in_bytes()));
        if (tensor.name().starts_with("model.")) {
          source.fill(tensor, address);
          weights_.set(tensor, address);
          memory_.erase(tensor.name());
        } else {
          pack_.set(tensor.name(), address);
        }
      }
    }
    std::mt19937_64 random;
    std::vector<std::int32_t> ids(Decoder::capacity);
    std::ranges::generate(ids, [&] { return static_cast<std::int32_t>(random() % shape_.vocabulary); });
    std::vector<float> frequencies(Decoder::head / 2);
    for (std::size_t i = 0; i < frequencies.size(); ++i)
      frequencies[i] = static_cast<float>(std::pow(1e6, -2.0 * static_cast<double>(i) / Decoder::head));
    pack_.set("ids", (memory_["ids"] = upload(ids)).get());
    pack_.set("frequencies", (memory_["frequencies"] = upload(frequencies)).get());
  }

  void execute(std::int64_t length) const {
    plan_->execute(queue_.handle(), pack_, workspace_.get(), {{"tokens", length}});
  }

  /// The relative L2 distance of the others' hidden rows and logits from the first's.
  double worst_error(const std::vector<std::function<void()>>& launches, std::int64_t length) const {
    const std::size_t rows = length * shape_.width;
    std::vector<std::uint16_t> expected;
    double worst = 0;
    for (const auto& launch : launches) {
      std::vector<std::uint16_t> found(rows + shape_.vocabulary);
      for (const auto& [name, memory] : memory_) {
        if (name.starts_with("cache."))
          check(cudaMemsetAsync(memory.get(), 0, 2 * shape_.kv_heads * Decoder::capacity * Decoder::head,
                                queue_.stream()));
      }
      check(cudaMemsetAsync(workspace_.get(), 0xff, workspace_bytes, queue_.stream()));
      check(cudaMemsetAsync(memory_.at("hidden").get(), 0xff, 2 * rows, queue_.stream()));
      launch();
      queue_.finish();
      check(cudaMemcpy(found.data(), memory_.at("hidden").get(), 2 * rows, cudaMemcpyDefault));
      check(cudaMemcpy(&found[rows], memory_.at("logits").get(), 2 * shape_.vocabulary, cudaMemcpyDefault));
      if (expected.empty()) expected = found;
      for (const auto& [first, last] : {std::pair{std::size_t{0}, rows}, {rows, found.size()}}) {
        double distance = 0;
        double norm = 0;
        for (std::size_t i = first; i < last; ++i) {
          const double wanted = weft::detail::BFloat16::decode(expected[i]);
          const double difference = weft::detail::BFloat16::decode(found[i]) - wanted;
          distance += difference * difference;
          norm += wanted * wanted;
        }
        if (!(distance < 0.01 * norm))
          throw std::runtime_error("the plans disagree at " + std::to_string(length) + " tokens");
        worst = std::max(worst, std::sqrt(distance / norm));
      }
    }
    return worst;
  }

  /// Medians of turns, each of which starts with another.
  std::vector<double> microseconds(const std::vector<std::function<void()>>& launches) const {
    const auto start = make<cudaEventDestroy>(cudaEventCreateWithFlags, cudaEventDefault);
    const auto stop = make<cudaEventDestroy>(cudaEventCreateWithFlags, cudaEventDefault);
    std::vector<std::vector<double>> samples(launches.size());
    for (std::size_t turn = 0; turn < 3 * launches.size(); ++turn) {
      const std::size_t index = (turn + turn / launches.size()) % launches.size();
      check(cudaEventRecord(start.get(), queue_.stream()));
      launches[index]();
      check(cudaEventRecord(stop.get(), queue_.stream()));
      queue_.finish();
      float milliseconds = 0;
      check(cudaEventElapsedTime(&milliseconds, start.get(), stop.get()));
      samples[index].push_back(1000.0 * milliseconds);
    }
    std::vector<double> medians(samples.size());
    std::ranges::transform(samples, medians.begin(), median);
    return medians;
  }

  /// The steps that most layers have.
  void print_layer(const weft::Plan& plan) const {
    std::map<std::string, std::vector<double>> times;
    const weft::Plan timed = plan.profile(queue_.handle(), pack_, workspace_.get());
    for (const weft::StepInfo& step : timed.steps())
      times[step.summary + ": " + step.engine + ' ' + step.variant].push_back(step.microseconds.value_or(0));
    for (const auto& [step, all] : times) {
      if (std::ssize(all) > shape_.layers / 2)
        std::printf("  %3zu x %8.1f us  %s\n", all.size(), median(all), step.c_str());
    }
    std::printf("\n");
  }

  DecoderShape shape_;
  Queue queue_;
  std::map<std::string, DeviceMemory> memory_;
  weft::VariantPack pack_;
  weft::Weights weights_;
  weft::CompileOptions options_ = {.constants = weights_};
  DeviceMemory workspace_;
  std::optional<weft::Plan> plan_;
  std::optional<weft::BoundPlan> bound_;
};

}  // namespace
}  // namespace benchmark

int main(int argc, char** argv) try {
  using namespace benchmark;
  std::string model = "Qwen2.5-1.5B";
  std::size_t compared = 200;
  std::vector<std::int64_t> profiled;
  CLI::App app("One plan of a decoder on 200 lengths that it has never seen, beside exact plans");
  app.add_option("--model", model, "Whose shape it has")->check(CLI::IsMember(decoder_shapes));
  app.add_option("--compare", compared, "How many of the lengths get an exact plan")->check(CLI::Range(1, 200));
  app.add_option("--profile", profiled, "More lengths, whose steps are listed")->check(CLI::Range(1, 8192));
  CLI11_PARSE(app, argc, argv);

  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  print_machine();
  std::printf("%s\n", model.c_str());
  Server server(decoder_shapes.at(model));
  std::vector<std::int64_t> lengths = random_lengths(200);
  server.measure_stalls("execute", lengths, false);
  server.measure_stalls("launch", lengths, true);
  lengths.resize(compared);
  server.compare(lengths, profiled);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
