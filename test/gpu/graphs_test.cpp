// The corpus and random graphs, on the GPU. docs/testing.md lists the variables that choose among them.
#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <charconv>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "gpu/device.hpp"
#include "support/attention.hpp"
#include "support/cases.hpp"
#include "support/harness.hpp"
#include "support/random.hpp"
#include "support/random_graph.hpp"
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

enum class Kind { corpus, random, attention };

/// The seed in a name such as "attention_17".
std::optional<std::uint64_t> attention_seed(std::string_view name) {
  constexpr std::string_view prefix = "attention_";
  return name.starts_with(prefix) ? as_number(name.substr(prefix.size())) : std::nullopt;
}

Kind kind_of(const Case& subject) {
  if (as_number(subject.name)) return Kind::random;
  return attention_seed(subject.name) ? Kind::attention : Kind::corpus;
}

/// The corpus, the random graphs and the random attentions, as far as this process is to run them.
std::vector<Case> chosen_cases() {
  std::vector<Case> cases = all_cases(Size::huge);
  if (const std::string_view only = setting("WEFT_TEST_CASE"); !only.empty()) {
    if (const auto seed = as_number(only)) return {random_case(*seed)};
    if (const auto seed = attention_seed(only)) return {random_attention_case(*seed)};
    std::erase_if(cases, [&](const Case& each) { return !each.name.starts_with(only); });
    if (cases.empty()) FAIL("WEFT_TEST_CASE: no case's name starts with " << only);
    return cases;
  }
  const auto graphs = as_number(setting("WEFT_TEST_GRAPHS", "100"));
  if (!graphs) FAIL("WEFT_TEST_GRAPHS must be a number");
  for (std::uint64_t seed = 0; seed < graphs.value_or(0); ++seed) cases.push_back(random_case(seed));
  const auto attentions = as_number(setting("WEFT_TEST_ATTENTION", "50"));
  if (!attentions) FAIL("WEFT_TEST_ATTENTION must be a number");
  for (std::uint64_t seed = 0; seed < attentions.value_or(0); ++seed) cases.push_back(random_attention_case(seed));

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

/// It follows from the name, so that a case runs alone as it did among the others.
std::string_view mode_for(const Case& subject) {
  std::uint64_t hash = 0;
  for (const char letter : subject.name) hash = scramble(hash + letter);
  return setting("WEFT_TEST_MODE", hash % 16 == 0   ? "tuned"
                                   : hash % 16 < 6  ? "launch"
                                   : hash % 16 < 11 ? "restored"
                                                    : "execute");
}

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
  void run(const Case& subject) {
    const std::string_view mode = mode_for(subject);
    INFO("WEFT_TEST_CASE=" << subject.name << " WEFT_TEST_MODE=" << mode);  // also shown if the process is killed
    if (mode != "execute" && mode != "launch" && mode != "restored" && mode != "tuned") FAIL("there is no such mode");
    std::string plan;
    const Outcome outcome =
        check(subject, [&](const Graph& graph, const Memory& memory) { run_on_gpu(graph, memory, mode, plan); });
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
    std::string line = text(graphs_, " graphs, ", failed_.size(), " failed ", failed_, "; steps:");
    for (const auto& [engine, count] : steps_) line += text(' ', engine, ' ', count);
    std::printf("%s; closest to its tolerance: %s, at %.2f\n", line.c_str(), closest_.second.c_str(), closest_.first);
    std::fflush(stdout);
  }

 private:
  void run_on_gpu(const Graph& graph, const Memory& memory, std::string_view mode, std::string& description) {
    const Context context;
    const Mirror mirror(memory);
    const CompileOptions options = {.effort = mode == "tuned" ? Effort::tuned : Effort::quick,
                                    .constants = mirror.constants(),
                                    .time_budget = std::chrono::seconds(2),
                                    .cache = cache_};
    Plan plan = compile(graph, context.handle(), options);
    description = to_string(plan);
    if (mode == "restored") plan = plan_from_json(to_json(plan)).restore(context.handle(), options);
    for (const StepInfo& step : plan.steps()) ++steps_[step.engine];

    const GuardedBlock workspace = make_workspace(plan.workspace_size());
    if (mode == "launch") {
      plan.bind(context.handle(), mirror.pack(), workspace.data()).launch();
    } else {
      plan.execute(context.handle(), mirror.pack(), workspace.data());
    }
    mirror.download();
    workspace.check_guards();
  }

  /// After a fault in a kernel every CUDA call of the process fails, and so would every later test.
  [[noreturn]] void stop(const Case& subject, cudaError_t status) const {
    std::printf("stopped by a CUDA fault (%s); go on with WEFT_TEST_AFTER=%s\n", cudaGetErrorString(status),
                subject.name.c_str());
    summarize();
    std::_Exit(EXIT_FAILURE);
  }

  Cache cache_{{.disk_limit = 0}};  // so that a key which misses something shows as a wrong result
  int graphs_ = 0;
  std::vector<std::string> failed_;
  std::map<std::string, int> steps_;                   // by engine
  std::pair<double, std::string> closest_ = {0, "-"};  // the largest share of a tolerance, and its case
};

void run_chosen(Kind kind) {
  require_gpu();
  Campaign campaign;
  for (const Case& subject : chosen_cases()) {
    if (kind_of(subject) == kind) campaign.run(subject);
  }
  campaign.summarize();
}

TEST_CASE("the corpus matches the reference", "[graphs][corpus]") { run_chosen(Kind::corpus); }

TEST_CASE("random graphs match the reference", "[graphs][random]") { run_chosen(Kind::random); }

TEST_CASE("random mixes of attention's options match the reference", "[graphs][attention]") {
  run_chosen(Kind::attention);
}

}  // namespace
}  // namespace weft::test
