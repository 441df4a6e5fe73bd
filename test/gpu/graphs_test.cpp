// The corpus, the random graphs and the soak, on the GPU. docs/testing.md lists the variables that choose among them.
#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <charconv>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "gpu/replay.hpp"
#include "support/attention.hpp"
#include "support/cases.hpp"
#include "support/exact.hpp"
#include "support/random.hpp"
#include "support/random_graph.hpp"
#include "support/weight_cases.hpp"
#include "weft/runtime/access.hpp"
#include "weft/runtime/executable.hpp"
#include "weft/saved_plan.hpp"

namespace weft::test {
namespace {

using detail::text;

std::string_view setting(const char* name, const char* otherwise = "") {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : otherwise;
}

std::optional<std::uint64_t> as_number(std::string_view digits) {
  std::uint64_t number = 0;
  const char* end = digits.data() + digits.size();
  const std::from_chars_result result = std::from_chars(digits.data(), end, number);
  return result.ec == std::errc() && result.ptr == end ? std::optional(number) : std::nullopt;
}

std::uint64_t number_setting(const char* name, const char* otherwise) {
  const std::optional<std::uint64_t> number = as_number(setting(name, otherwise));
  if (!number) FAIL(name << " must be a number");
  return number.value_or(0);
}

/// Cases that are drawn from the seeds 0, 1, 2 and so on.
struct Series {
  Case (*draw)(std::uint64_t seed);
  std::string_view prefix;  ///< Of each name, before the seed.
  const char* variable;     ///< It says how many run.
  const char* usual_count;
  std::uint64_t tuned_one_in = 16;

  std::optional<std::uint64_t> seed_in(std::string_view name) const {
    return name.starts_with(prefix) ? as_number(name.substr(prefix.size())) : std::nullopt;
  }
};

const Series random_graphs = {random_case, "", "WEFT_TEST_GRAPHS", "100"};
const Series random_attentions = {random_attention_case, "attention_", "WEFT_TEST_ATTENTION", "50"};
const Series soak_graphs = {soak_case, "soak_", "WEFT_TEST_SOAK", "50", 64};
const Series exact_matmuls = {exact_matmul_case, "matmul_", "WEFT_TEST_MATMULS", "20"};

/// Those of `cases` that this process is to run.
std::vector<Case> shard_of(const std::vector<Case>& cases) {
  const std::string_view shard = setting("WEFT_TEST_SHARD", "0/1");
  const std::uint64_t count = as_number(shard.substr(shard.find('/') + 1)).value_or(0);
  const std::uint64_t index = as_number(shard.substr(0, shard.find('/'))).value_or(count);
  if (index >= count) FAIL("WEFT_TEST_SHARD must be i/n, with i from 0 to n - 1");
  std::vector<Case> mine;
  for (std::uint64_t at = index; at < cases.size(); at += count) {
    mine.push_back(cases[at]);
    if (cases[at].name == setting("WEFT_TEST_AFTER")) mine.clear();
  }
  return mine;
}

std::vector<Case> chosen_of(const Series& series) {
  if (const std::string_view only = setting("WEFT_TEST_CASE"); !only.empty()) {
    const std::optional<std::uint64_t> seed = series.seed_in(only);
    return seed ? std::vector{series.draw(*seed)} : std::vector<Case>{};
  }
  std::vector<Case> cases(number_setting(series.variable, series.usual_count));
  for (std::uint64_t seed = 0; seed < cases.size(); ++seed) cases[seed] = series.draw(seed);
  return shard_of(cases);
}

std::vector<Case> chosen_of_corpus() {
  std::vector<Case> cases = all_cases(Size::huge);
  const std::string_view only = setting("WEFT_TEST_CASE");
  if (only.empty()) return shard_of(cases);
  for (const Series& series : {random_graphs, random_attentions, soak_graphs, exact_matmuls}) {
    if (series.seed_in(only)) return {};
  }
  std::erase_if(cases, [&](const Case& each) { return !each.name.starts_with(only); });
  if (cases.empty()) FAIL("WEFT_TEST_CASE: no case's name starts with " << only);
  return shard_of(cases);
}

/// It follows from the name, so that a case runs alone as it did among the others.
std::string_view mode_for(const Case& subject, std::uint64_t tuned_one_in) {
  std::uint64_t hash = 0;
  for (const char letter : subject.name) hash = scramble(hash + letter);
  return setting("WEFT_TEST_MODE", hash % tuned_one_in == 0 ? "tuned"
                                   : hash % 3 == 0          ? "restored"
                                   : hash % 5 == 0          ? "weights"
                                   : hash % 7 == 0          ? "borrowed"
                                                            : "quick");
}

/// One for all cases, so that a key which misses something shows as a wrong result. Shards share it through a folder.
const Cache& shared_cache() {
  static const Cache cache = setting("WEFT_CACHE_DIR").empty() ? Cache({.disk_limit = 0}) : Cache();
  return cache;
}

using Clock = std::chrono::steady_clock;

const Clock::time_point process_start = Clock::now();

double seconds_since(Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); }

/// The first lines of `message`, each cut to a width.
std::string abridged(std::string_view message) {
  constexpr int most_lines = 70;
  constexpr std::size_t most_columns = 240;
  std::string brief;
  for (int line = 0; line < most_lines && !message.empty(); ++line) {
    const std::size_t length = std::min(message.find('\n'), message.size());
    brief += text(message.substr(0, std::min(length, most_columns)), '\n');
    message.remove_prefix(std::min(length + 1, message.size()));
  }
  return message.empty() ? brief : brief + "...\n";
}

class Campaign {
 public:
  /// `series` is null for the corpus.
  explicit Campaign(const Series* series) : series_(series) {}

  void run() {
    require_gpu();
    const std::vector<Case> cases = series_ != nullptr ? chosen_of(*series_) : chosen_of_corpus();
    chosen_ = cases.size();
    const auto limit = static_cast<double>(number_setting("WEFT_TEST_SECONDS", "1000000"));
    for (const Case& subject : cases) {
      if (seconds_since(process_start) > limit) break;
      run(subject);
    }
    summarize();
    if (graphs_ == chosen_) return;
    SKIP("skipped: the time ran out" << (graphs_ > 0 ? "; go on with WEFT_TEST_AFTER=" + cases[graphs_ - 1].name : ""));
  }

 private:
  void run(const Case& subject) {
    const std::string_view mode = mode_for(subject, series_ != nullptr ? series_->tuned_one_in : 16);
    INFO("WEFT_TEST_CASE=" << subject.name << " WEFT_TEST_MODE=" << mode);  // also shown if the process is killed
    const bool changes = mode == "weights" || mode == "borrowed";
    if (!changes && mode != "quick" && mode != "restored" && mode != "tuned" && mode != "frozen")
      FAIL("there is no such mode");
    std::string plan;
    Outcome outcome;
    try {
      outcome = run_on_gpu(Trial(changes ? with_more_constants(subject) : subject), mode, plan);
    } catch (const std::exception& error) {
      outcome.failure = text("case \"", subject.name, "\" threw: ", error.what(), '\n');
    }
    ++graphs_;
    CHECK(outcome.passed());
    if (outcome.passed()) {
      closest_ = std::max(closest_, {outcome.used, subject.name});
      return;
    }
    failed_.push_back(subject.name);
    // Catch2 would wrap these lines.
    std::printf("%s%s", abridged(outcome.failure).c_str(), abridged(plan).c_str());
    std::fflush(stdout);
    if (const cudaError_t status = cudaDeviceSynchronize(); status != cudaSuccess) stop(subject, status);
    cudaGetLastError();
  }

  void summarize() const {
    std::string line =
        text(graphs_, " of ", chosen_, " graphs ran, ", failed_.size(), " failed ", failed_, "; ",
             std::lround(seconds_since(start_)), " s, ", std::lround(compiling_), " of them compiling; steps:");
    for (const auto& [engine, count] : steps_) line += text(' ', engine, ' ', count);
    std::printf("%s; closest to its tolerance: %s, at %.2f\n", line.c_str(), closest_.second.c_str(), closest_.first);
    std::fflush(stdout);
  }

  Outcome run_on_gpu(const Trial& trial, std::string_view mode, std::string& description) {
    cudnnHandle_t handle = shared_context().handle();
    const Memory memory = trial.fresh_memory();
    const Mirror mirror(memory);
    CompileOptions options = {.effort = mode == "tuned" ? Effort::tuned : Effort::quick,
                              .constants = mirror.constants(),
                              .time_budget = std::chrono::seconds(2),
                              .cache = shared_cache()};
    std::optional<Weights> weights;
    std::optional<Memory> first;
    std::optional<Mirror> lent;
    if (mode == "weights" || mode == "borrowed" || mode == "frozen") {
      // Those that can change start with other values.
      first = mode == "frozen" ? trial.fresh_memory() : Memory(trial.graph(), 12345);
      if (mode == "borrowed") lent.emplace(*first);
      options.constants = weights.emplace(WeightsOptions{.frozen = mode == "frozen", .cache = shared_cache()});
      for (const Buffer& buffer : first->buffers()) {
        if (!buffer.hint().is_constant) continue;
        const std::string name = buffer.tensor().name();
        if (lent && !buffer.hint().on_host) {
          weights->borrow(buffer.tensor(), (*lent)[name]);
        } else {
          weights->set(buffer.tensor(), lent ? memory[name].data() : buffer.data());
        }
      }
    }
    const Clock::time_point start = Clock::now();
    Plan plan = compile(trial.graph(), handle, options);
    description = to_string(plan);
    if (mode == "restored" || (weights && description.size() % 3 == 0))
      plan = plan_from_json(to_json(plan)).restore(handle, options);
    compiling_ += seconds_since(start);
    if (mode == "weights") {
      for (const std::string& name : weights->names()) weights->update(name, mirror[name], shared_context().stream());
    }
    if (lent) {
      detail::PlanAccess::executable(plan).refresh(shared_context().stream());
      lent->copy_from(mirror, shared_context().stream());
    }
    for (const StepInfo& step : plan.steps()) {
      ++steps_[step.variant.find("runtime-compiled") == std::string::npos ? step.engine : "cudnn (runtime-compiled)"];
    }
    return outcome_of(plan, trial);
  }

  /// After a fault in a kernel every CUDA call of the process fails, and so would every later test.
  [[noreturn]] void stop(const Case& subject, cudaError_t status) const {
    std::printf("stopped by a CUDA fault (%s); go on with WEFT_TEST_AFTER=%s\n", cudaGetErrorString(status),
                subject.name.c_str());
    summarize();
    std::_Exit(EXIT_FAILURE);
  }

  const Series* series_;
  Clock::time_point start_ = Clock::now();
  double compiling_ = 0;  // seconds
  std::size_t chosen_ = 0;
  std::size_t graphs_ = 0;
  std::vector<std::string> failed_;
  std::map<std::string, int> steps_;                   // by engine
  std::pair<double, std::string> closest_ = {0, "-"};  // the largest share of a tolerance, and its case
};

TEST_CASE("the corpus matches the reference", "[graphs][corpus]") { Campaign(nullptr).run(); }

TEST_CASE("random graphs match the reference", "[graphs][random]") { Campaign(&random_graphs).run(); }

TEST_CASE("random mixes of attention's options match the reference", "[graphs][attention]") {
  Campaign(&random_attentions).run();
}

TEST_CASE("contractions that feed each other's epilogues match the reference", "[soak]") {
  Campaign(&soak_graphs).run();
}

TEST_CASE("deep matmuls of integers are exact", "[matmuls]") { Campaign(&exact_matmuls).run(); }

TEST_CASE("the corpus is right with a range in place of a size", "[graphs][ranged_corpus]") {
  require_gpu();
  const auto limit = static_cast<double>(number_setting("WEFT_TEST_SECONDS", "1000000"));
  std::vector<Case> cases = chosen_of_corpus();
  std::erase_if(cases, [](const Case& each) { return each.size == Size::huge; });
  Random(0).shuffle(cases);
  for (const Case& subject : cases) {
    if (seconds_since(process_start) > limit) SKIP("skipped: the time ran out");
    const std::optional<RangedCase> ranged = with_a_range(subject, static_cast<int>(subject.name.size()));
    if (!ranged) continue;
    INFO(subject.name);
    const Plan plan = general_plan(*ranged, {.cache = shared_cache()});
    for (const Sizes& sizes : ranged->sizes) CHECK(outcome_of(plan.at(sizes), Trial(ranged->at(sizes))));
  }
}

}  // namespace
}  // namespace weft::test
