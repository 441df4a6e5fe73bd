// Attention over a paged cache, as a server uses it: mixed batches against the sum of their parts, and the rates of
// uniform ones. The arguments choose among "mixes", "bf16", "fp8" and "latent", and "sweep" adds the kernel's other
// shapes. Batches that are compared take turns, after a warm-up.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <exception>
#include <numeric>
#include <optional>
#include <random>
#include <set>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include <weft/core/element.hpp>
#include <weft/core/parallel.hpp>
#include <weft/weft.hpp>

#include "gpu.hpp"

namespace benchmark {
namespace {

using weft::detail::BFloat16;
using weft::detail::parallel_for;

constexpr std::int64_t pool_elements = std::int64_t{1} << 29;
constexpr std::int64_t most_keys = 65536;

struct Form {
  std::int64_t heads, kv_heads, key_size, value_size, page_size;
  weft::DataType type = weft::bf16;
  bool is_ragged = true;  ///< Otherwise each request has one query, and cuDNN can take the op.

  bool is_latent() const { return key_size != value_size; }
  std::int64_t pages() const { return pool_elements / (kv_heads * page_size * key_size); }
  std::int64_t columns() const { return most_keys / page_size; }
};

constexpr Form grouped = {32, 8, 128, 128, 16};

struct Request {
  int queries, keys;
};
using Batch = std::vector<Request>;

Batch joined(Batch a, const Batch& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

std::int64_t tokens_of(const Batch& batch) {
  return std::accumulate(batch.begin(), batch.end(), 0,
                         [](int sum, const Request& each) { return sum + each.queries; });
}

weft::Graph graph_of(const Form& form, const Batch* fixed) {
  weft::Graph g({.io_data_type = weft::bf16});
  const weft::Dim tokens = fixed != nullptr ? weft::Dim(tokens_of(*fixed)) : g.range("tokens", 1, 8192);
  const weft::Dim requests = fixed != nullptr ? weft::Dim(std::ssize(*fixed)) : g.range("requests", 1, 256);
  const weft::Shape pool = {form.pages(), form.kv_heads, form.page_size, form.key_size};
  const weft::Tensor k = g.tensor("k", pool, {form.type});
  const weft::Tensor v = form.is_latent() ? g.slice(k, 3, 0, form.value_size) : g.tensor("v", pool, {form.type});
  const weft::Shape rows = form.is_ragged ? weft::Shape{1, tokens, form.heads, form.key_size}
                                          : weft::Shape{tokens, 1, form.heads, form.key_size};
  const weft::SdpaOptions options = {
      .causal = true,
      .diagonal_alignment = weft::DiagonalAlignment::bottom_right,
      .seq_len_kv = g.tensor("lengths", {requests}, {weft::i32}),
      .ragged_offsets_q = form.is_ragged ? g.tensor("offsets", {requests + 1}, {weft::i32}) : weft::Tensor{},
      .page_table = g.tensor("table", {requests, form.columns()}, {weft::i32})};
  const weft::Tensor o = g.sdpa(g.transpose(g.tensor("q", rows), {0, 2, 1, 3}), k, v, options).o;
  g.reshape(g.transpose(o, {0, 2, 1, 3}), {tokens, form.heads, form.value_size}).set_name("o").set_output();
  return g;
}

/// Normal values that repeat after a prime count, so that the host need not hold a whole pool.
class Pool {
 public:
  template <class Float>
  Pool(Float /*format*/, std::uint64_t seed) : memory_(allocate((pool_elements + period) * sizeof(Float::encode(0)))) {
    std::mt19937_64 random(seed);
    std::normal_distribution<double> normal;
    std::vector<decltype(Float::encode(0))> bits(period);
    for (auto& each : bits) values_.push_back(Float::decode(each = Float::encode(normal(random))));
    for (int index = 0; index < longest_row; ++index) values_.push_back(double{values_[index]});
    const std::size_t bytes = period * sizeof bits[0];
    auto* target = static_cast<char*>(memory_.get());
    check(cudaMemcpy(target, bits.data(), bytes, cudaMemcpyDefault));
    for (std::int64_t copy = 1; copy * period < pool_elements; ++copy)
      check(cudaMemcpy(target + copy * bytes, target, bytes, cudaMemcpyDefault));
    check(cudaDeviceSynchronize());
  }

  void* data() const { return memory_.get(); }
  const double* row(std::int64_t first) const { return &values_[first % period]; }

 private:
  static constexpr std::int64_t period = 1'000'003;
  static constexpr int longest_row = 576;

  DeviceMemory memory_;
  std::vector<double> values_;
};

struct Pools {
  Pool q{BFloat16{}, 1}, k{BFloat16{}, 2}, v{BFloat16{}, 3};
  Pool small_k{weft::detail::Float8E4M3{}, 4}, small_v{weft::detail::Float8E4M3{}, 5};
};

/// A batch on the GPU, in shuffled pages, and some rows of its result in double precision.
class Workload {
 public:
  Workload(const Form& form, Batch batch, const Pools& pools, const Queue& queue)
      : form_(form),
        batch_(std::move(batch)),
        queue_(queue),
        q_(pools.q),
        k_(form.type == weft::bf16 ? pools.k : pools.small_k),
        v_(form.is_latent()          ? k_
           : form.type == weft::bf16 ? pools.v
                                     : pools.small_v),
        table_(batch_.size() * form.columns(), -1),
        o_(allocate(2 * results())) {
    std::vector<std::int32_t> unused(form.pages());
    std::iota(unused.begin(), unused.end(), 0);
    std::shuffle(unused.begin(), unused.end(), std::mt19937_64(1));
    std::vector<std::int32_t> lengths;
    for (std::size_t entry = 0, taken = 0; entry < batch_.size(); ++entry) {
      lengths.push_back(batch_[entry].keys);
      offsets_.push_back(offsets_.back() + batch_[entry].queries);
      for (std::int64_t column = 0; column * form.page_size < lengths.back(); ++column)
        table_[entry * form.columns() + column] = unused.at(taken++);
    }
    pack_ = {{"q", q_.data()}, {"k", k_.data()}, {"o", o_.get()}, {"lengths", keep(lengths)}, {"table", keep(table_)}};
    if (!form.is_latent()) pack_.set("v", v_.data());
    if (form.is_ragged) pack_.set("offsets", keep(offsets_));
    samples_.resize(sample_count);
    parallel_for(sample_count, [&](std::int64_t index) { samples_[index] = sample(index); });
  }

  weft::Sizes sizes() const { return {{"tokens", tokens_of(batch_)}, {"requests", std::ssize(batch_)}}; }

  void launch(const weft::Plan& plan, void* workspace) const { plan.execute(queue_.handle(), pack_, workspace); }

  bool is_right(const weft::Plan& plan, void* workspace) const {
    bool all_match = true;
    check_launches(
        queue_, {{o_.get(), 2 * results()}, {workspace, plan.workspace_size()}}, [] {},
        [&] { launch(plan, workspace); }, [&] { all_match = all_match && matches(); });
    return all_match;
  }

  double cache_bytes() const {
    const std::int64_t row = form_.key_size + (form_.is_latent() ? 0 : form_.value_size);
    double bytes = 0;
    for (const Request& each : batch_)
      bytes += static_cast<double>(each.keys * form_.kv_heads * row * (form_.type == weft::bf16 ? 2 : 1));
    return bytes;
  }

  double flops() const {
    double scores = 0;
    for (const Request& each : batch_) scores += each.queries * (each.keys - (each.queries - 1) / 2.0);
    return 2 * scores * static_cast<double>(form_.heads * (form_.key_size + form_.value_size));
  }

 private:
  static constexpr std::int64_t sample_count = 16;

  struct Sample {
    std::int64_t row = 0;
    std::vector<double> values = {};
  };

  std::size_t results() const { return tokens_of(batch_) * form_.heads * form_.value_size; }
  void* keep(const std::vector<std::int32_t>& values) { return memory_.emplace_back(upload(values)).get(); }

  /// Half are spread over the requests, and half over the tokens.
  Sample sample(std::int64_t index) const {
    const std::int64_t share = index / 2, last = sample_count / 2 - 1;
    const std::int64_t token =
        index % 2 == 0 ? offsets_[share * (std::ssize(batch_) - 1) / last] : share * (offsets_.back() - 1) / last;
    const std::int64_t entry = std::upper_bound(offsets_.begin(), offsets_.end(), token) - offsets_.begin() - 1;
    const std::int64_t head = index * 37 % form_.heads;
    Sample made = {token * form_.heads + head, std::vector<double>(form_.value_size)};
    const double* query = q_.row(made.row * form_.key_size);
    double total = 0;
    for (std::int64_t key = 0; key <= batch_[entry].keys - offsets_[entry + 1] + token; ++key) {
      const std::int64_t page = table_[entry * form_.columns() + key / form_.page_size];
      const std::int64_t group = head / (form_.heads / form_.kv_heads);
      const std::int64_t first =
          ((page * form_.kv_heads + group) * form_.page_size + key % form_.page_size) * form_.key_size;
      const double weight =
          std::exp(std::inner_product(query, query + form_.key_size, k_.row(first), 0.0) / std::sqrt(form_.key_size));
      total += weight;
      const double* values = v_.row(first);
      for (double& sum : made.values) sum += weight * *values++;
    }
    for (double& sum : made.values) sum /= total;
    return made;
  }

  /// Whether the samples are close, and no poison is left.
  bool matches() const {
    std::vector<std::uint16_t> o(results());
    check(cudaMemcpy(o.data(), o_.get(), 2 * o.size(), cudaMemcpyDefault));
    const auto is_close = [&](const Sample& each) {
      double error = 0;
      double norm = 0;
      for (std::size_t column = 0; column < each.values.size(); ++column) {
        error += std::pow(BFloat16::decode(o[each.row * form_.value_size + column]) - each.values[column], 2);
        norm += std::pow(each.values[column], 2);
      }
      return std::sqrt(error / norm) <= 0.01;
    };
    return std::ranges::all_of(samples_, is_close) &&
           std::ranges::none_of(o, [](int bits) { return (bits & 0x7f80) == 0x7f80; });
  }

  Form form_;
  Batch batch_;
  const Queue& queue_;
  const Pool &q_, &k_, &v_;
  std::vector<std::int32_t> table_, offsets_ = {0};
  DeviceMemory o_;
  std::vector<DeviceMemory> memory_;
  weft::VariantPack pack_;
  std::vector<Sample> samples_;
};

/// A plan on a workload, checked and recorded.
struct Runner {
  Runner(weft::Plan compiled, const Workload& work, const Queue& queue)
      : plan(std::move(compiled)),
        workload(work),
        workspace(allocate(plan.workspace_size())),
        is_right(work.is_right(plan, workspace.get())),
        replay(queue.stream(), [&] { work.launch(plan, workspace.get()); }) {}

  weft::Plan plan;
  const Workload& workload;
  DeviceMemory workspace;
  bool is_right;
  Replay replay;
};

/// The microseconds of each. The warm-up lets the clock settle, after idling or after a load that was throttled.
std::vector<double> time_in_turns(const std::deque<Runner>& runners) {
  using Clock = std::chrono::steady_clock;
  constexpr int rounds = 15;
  for (const auto end = Clock::now() + std::chrono::milliseconds(150); Clock::now() < end;) {
    for (const Runner& runner : runners) runner.replay.seconds();
  }
  std::vector<std::vector<double>> samples(runners.size());
  for (int round = 0; round < rounds; ++round) {
    for (std::size_t index = 0; index < runners.size(); ++index)
      samples[index].push_back(1e6 * runners[index].replay.seconds());
  }
  std::vector<double> medians(samples.size());
  std::ranges::transform(samples, medians.begin(), median);
  return medians;
}

bool are_right(const std::deque<Runner>& runners) { return std::ranges::all_of(runners, &Runner::is_right); }

/// Requests whose counts of keys are spread evenly over the logarithms from `least` to `most`, in no order.
Batch skewed(int count, int queries, double least, double most) {
  Batch batch;
  for (int index = 0; index < count; ++index)
    batch.push_back({queries, static_cast<int>(least * std::pow(most / least, index / (count - 1.0)))});
  std::shuffle(batch.begin(), batch.end(), std::mt19937_64(count));
  return batch;
}

struct Mix {
  const char* name;
  std::vector<Batch> parts;
};

std::vector<Mix> mixes() {
  return {
      {"63 decodes at 2K, a chunk of 512", {Batch(63, {1, 2048}), {{512, 2048}}}},
      {"128 decodes up to 8K, a chunk of 2K", {skewed(128, 1, 32, 8192), {{2048, 2048}}}},
      {"a decode at 64K, 31 short, a chunk of 256", {joined({{1, 65536}}, skewed(31, 1, 16, 512)), {{256, 1024}}}},
      {"8 decodes up to 16K, a chunk of 1K at 32K", {skewed(8, 1, 100, 16384), {{1024, 32768}}}},
      {"200 decodes up to 2K, 4 chunks", {skewed(200, 1, 8, 2048), {{17, 17}, {700, 700}, {90, 9000}, {300, 1500}}}},
      {"32 decodes, 32 drafts of 4, a chunk of 512",
       {skewed(32, 1, 64, 16384), skewed(32, 4, 64, 8192), {{512, 4096}}}},
      {"48 drafts of 8, 12 chunks of 100", {skewed(48, 8, 200, 12000), skewed(12, 100, 100, 6000)}},
      {"3 decodes, a prompt of 4K", {skewed(3, 1, 50, 30000), {{4096, 4096}}}},
      {"17 decodes at 8K, a chunk of 32 at 48K", {Batch(17, {1, 8192}), {{32, 49152}}}}};
}

/// A uniform batch.
struct Rate {
  std::string name;
  Form form;
  Batch batch;
  std::vector<weft::Plan> plans = {};  ///< The default, and in a sweep the kernel's other shapes.
};

struct Comparison {
  std::string section;
  std::vector<Rate> rates;
};

std::vector<Comparison> comparisons() {
  const Form small = {32, 8, 128, 128, 16, weft::f8_e4m3};
  const Form plain = {32, 8, 128, 128, 16, weft::bf16, false};
  const auto latent = [](std::int64_t heads) { return Form{heads, 1, 576, 512, 64}; };
  const Batch decodes(32, {1, 4096});
  const Batch more_decodes(128, {1, 4096});
  const Batch longest(1, {1, 65536});
  const Batch short_ones(8, {1, 256});
  const Batch chunks(2, {2048, 8192});
  return {
      {"bf16",
       {{"32 x 4,096 keys", grouped, decodes},
        {"the same, 4 tokens each", grouped, Batch(32, {4, 4096})},
        {"the same, pages of 256", {32, 8, 128, 128, 256}, decodes},
        {"the same, not ragged", plain, decodes}}},
      {"bf16", {{"1 x 65,536 keys", grouped, longest}, {"the same, not ragged", plain, longest}}},
      {"bf16",
       {{"8 x 256 keys", grouped, short_ones},
        {"the same, not ragged", plain, short_ones},
        {"1 x 256 keys", grouped, Batch(1, {1, 256})}}},
      {"bf16", {{"100 decodes up to 16K", grouped, skewed(100, 1, 64, 16384)}}},
      {"fp8", {{"32 x 4,096 keys in bf16", grouped, decodes}, {"the same in E4M3", small, decodes}}},
      {"fp8", {{"2 chunks of 2,048 at 8,192 in bf16", grouped, chunks}, {"the same in E4M3", small, chunks}}},
      {"latent",
       {{"16 heads, 32 x 4,096 keys", latent(16), decodes}, {"16 heads, 128 x 4,096 keys", latent(16), more_decodes}}},
      {"latent",
       {{"128 heads, 32 x 4,096 keys", latent(128), decodes},
        {"128 heads, 128 x 4,096 keys", latent(128), more_decodes}}}};
}

const weft::StepInfo& attention_step(const std::vector<weft::StepInfo>& steps) {
  return *std::ranges::find_if(steps, [](const weft::StepInfo& step) { return step.summary.starts_with("sdpa"); });
}

void compile_rate(Rate& rate, bool sweeps) {
  const Queue queue;
  const weft::Graph graph = graph_of(rate.form, &rate.batch);
  weft::CompileOptions options;
  if (sweeps) options.workspace_limit = std::size_t{1} << 30;  // under a limit a plan lists all candidates
  rate.plans.push_back(weft::compile(graph, queue.handle(), options));
  const weft::StepInfo step = attention_step(rate.plans[0].steps());
  for (const weft::CandidateInfo& candidate : step.candidates) {
    if (!sweeps || candidate.variant == step.variant || !candidate.variant.starts_with("persistent")) continue;
    options.forced = {candidate};
    rate.plans.push_back(weft::compile(graph, queue.handle(), options));
  }
}

bool time_mixes(const weft::Plan& plan, const Pools& pools, const Queue& queue) {
  bool passed = true;
  const auto time = [&](const std::vector<Batch>& batches) {
    std::deque<Workload> workloads;
    std::deque<Runner> runners;
    for (const Batch& batch : batches) {
      const Workload& workload = workloads.emplace_back(grouped, batch, pools, queue);
      runners.emplace_back(plan.at(workload.sizes()), workload, queue);
    }
    if (!are_right(runners)) std::printf("WRONG ");
    passed = passed && are_right(runners);
    return time_in_turns(runners);
  };
  std::printf("| Batch, on one general plan | Parts, us | Together | Over the sum |\n|---|---|---|---|\n");
  for (const Mix& mix : mixes()) {
    std::vector<Batch> batches = mix.parts;
    batches.push_back(std::accumulate(mix.parts.begin(), mix.parts.end(), Batch{}, joined));
    const std::vector<double> times = time(batches);
    std::printf("| %s |", mix.name);
    for (std::size_t part = 0; part < mix.parts.size(); ++part)
      std::printf("%s %.1f", part > 0 ? " +" : "", times[part]);
    std::printf(" | %.1f | %.2f |\n", times.back(),
                times.back() / std::accumulate(times.begin(), times.end() - 1, 0.0));
  }
  for (const Batch& decodes : {Batch(63, {1, 2048}), skewed(32, 1, 64, 16384)}) {
    Batch drafts = decodes;
    for (Request& request : drafts) request.queries = 4;
    const std::vector<double> times = time({decodes, drafts});
    std::printf("| %zu requests, 4 tokens against 1 | %.1f | %.1f | %.2f |\n", drafts.size(), times[0], times[1],
                times[1] / times[0]);
  }
  return passed;
}

bool time_rates(const Comparison& comparison, const Pools& pools, const Queue& queue) {
  std::deque<Workload> workloads;
  std::deque<Runner> runners;
  std::vector<std::string> names;
  for (const Rate& rate : comparison.rates) {
    const Workload& workload = workloads.emplace_back(rate.form, rate.batch, pools, queue);
    for (const weft::Plan& plan : rate.plans) runners.emplace_back(plan, workload, queue);
    names.push_back(comparison.section + ", " + rate.name);
    names.resize(runners.size());
  }
  const std::vector<double> times = time_in_turns(runners);
  for (std::size_t index = 0; index < runners.size(); ++index) {
    const Runner& runner = runners[index];
    const double time = times[index];
    std::printf("| %s | %.1f | %.2f | %.2f | %.0f | %s%s |\n", names[index].c_str(), time, times[0] / time,
                runner.workload.cache_bytes() / time / 1e6, runner.workload.flops() / time / 1e6,
                attention_step(runner.plan.steps()).variant.c_str(), runner.is_right ? "" : " WRONG");
  }
  return are_right(runners);
}

bool run(std::set<std::string> sections) {
  const bool sweeps = sections.erase("sweep") > 0;
  const std::set<std::string> known = {"mixes", "bf16", "fp8", "latent"};
  if (!std::ranges::includes(known, sections))
    throw std::runtime_error("the arguments are mixes, bf16, fp8, latent and sweep");
  if (sections.empty()) sections = known;
  print_machine();

  std::vector<Comparison> all = comparisons();
  std::erase_if(all, [&](const Comparison& each) { return !sections.contains(each.section); });
  std::vector<Rate*> rates;
  for (Comparison& comparison : all) {
    for (Rate& rate : comparison.rates) rates.push_back(&rate);
  }
  const Queue queue;
  std::optional<weft::Plan> general;
  parallel_for(
      std::ssize(rates), [&](std::int64_t index) { compile_rate(*rates[index], sweeps); },
      [&] {
        if (sections.contains("mixes")) general = weft::compile(graph_of(grouped, nullptr), queue.handle());
      });

  const Pools pools;
  bool passed = !general || time_mixes(*general, pools, queue);
  if (!all.empty())
    std::printf(
        "\n| Batch | us | Speed, over the group's first | TB/s | TFLOP/s | Kernel |\n|---|---|---|---|---|---|\n");
  for (const Comparison& comparison : all) passed = time_rates(comparison, pools, queue) && passed;
  return passed;
}

}  // namespace
}  // namespace benchmark

int main(int count, char** arguments) try {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  return benchmark::run({arguments + 1, arguments + count}) ? EXIT_SUCCESS : EXIT_FAILURE;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return EXIT_FAILURE;
}
