// cuDNN's kernels draw another dropout mask than the reference, so these tests read the mask off the results.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cmath>
#include <cstdint>
#include <vector>

#include "gpu/replay.hpp"

namespace weft::test {
namespace {

constexpr std::int64_t heads = 8;        // of both batch entries
constexpr std::int64_t edge_size = 128;  // the lengths and the head size
constexpr std::int64_t cells = edge_size * edge_size;
constexpr double probability = 0.3;

/// Matrices [heads, edge_size, edge_size].
using Factors = std::vector<double>;

struct Dropping {
  DataType type;
  bool causal;
  double seed = 1234;
  double offset = 0;

  bool sees(std::int64_t index) const { return !causal || index % edge_size <= index % cells / edge_size; }

  /// What dropout multiplied each weight by, in each launch. With v and dO the identity, o holds the weights and dv
  /// their transpose.
  std::vector<Factors> factors_of(bool backward) const {
    TestGraph g({type});
    const Dims dims = {2, heads / 2, edge_size, edge_size};
    Hint identity = {.values = Factors(cells)};
    for (std::int64_t row = 0; row < edge_size; ++row) identity.values[row * edge_size + row] = 1;
    const Tensor q = g.input(dims);
    const Tensor k = g.input(dims);
    const Tensor v = g.input(dims, {}, identity);
    const SdpaResult plain = g.sdpa(q, k, v, {.causal = causal});
    const SdpaOptions options = {.causal = causal,
                                 .dropout_probability = probability,
                                 .dropout_seed = g.input({1}, {i64}, {.values = {seed}}),
                                 .dropout_offset = g.input({1}, {i64}, {.values = {offset}})};
    const Tensor dropped =
        backward ? g.transpose(g.sdpa_backward(q, k, v, plain.o, v, plain.stats, options).dv, {0, 1, 3, 2})
                 : g.sdpa(q, k, v, options).o;
    g.div(dropped, plain.o).set_data_type(f64).set_name("factors").set_output().set_stride(detail::dense_strides(dims));

    const Memory memory(g, 0);
    const Context& context = shared_context();
    const Mirror mirror(memory);
    const Plan plan = compile(g, context.handle());
    const GuardedBlock workspace = make_workspace(plan.workspace_size());
    const BoundPlan bound = plan.bind(context.handle(), mirror.pack(), workspace.data());
    std::vector<Memory> rounds;
    rounds.reserve(launch_rounds);
    for (int round = 0; round < launch_rounds; ++round) rounds.emplace_back(g, 0, round);
    Launcher{mirror, workspace, context.stream(), [&] { bound.launch(); }}.run(rounds);
    std::vector<Factors> launches;
    for (const Memory& round : rounds) {
      const auto* factors = reinterpret_cast<const double*>(round["factors"].data());
      launches.emplace_back(factors, factors + heads * cells);
    }
    return launches;
  }

  /// It depends on the seed and the offset, and not on the other inputs.
  std::vector<bool> mask(bool backward = false) const {
    const std::vector<Factors> launches = factors_of(backward);
    std::vector<bool> first = mask_in(launches.front());
    for (std::size_t index = 1; index < launches.size(); ++index) CHECK((mask_in(launches[index]) == first));
    return first;
  }

  /// Whether each visible weight was kept. Each must be 0, or scaled to make up for the others.
  std::vector<bool> mask_in(const Factors& factors) const {
    std::vector<bool> kept;
    std::int64_t misscaled = 0;
    for (std::int64_t index = 0; index < std::ssize(factors); ++index) {
      if (!sees(index)) continue;
      kept.push_back(factors[index] != 0);
      if (kept.back() && !(std::abs(factors[index] * (1 - probability) - 1) < 0.03)) ++misscaled;
    }
    CHECK(misscaled == 0);
    return kept;
  }
};

/// The share of places where `a` equals `b`, which is read `lag` places later.
double agreement(const std::vector<bool>& a, const std::vector<bool>& b, std::size_t lag = 0) {
  double equal = 0;
  for (std::size_t index = 0; index < a.size(); ++index) equal += a[index] == b[(index + lag) % b.size()] ? 1 : 0;
  return equal / static_cast<double>(a.size());
}

TEST_CASE("attention drops independent weights, and the same ones in both passes", "[dropout]") {
  require_gpu();
  const Dropping subject = GENERATE(Dropping{f16, false}, Dropping{bf16, true}, Dropping{f32, true});
  CAPTURE(to_string(subject.type));
  constexpr double by_chance = probability * probability + (1 - probability) * (1 - probability);
  constexpr double margin = 0.012;  // over four standard deviations

  const std::vector<bool> kept = subject.mask();
  CHECK(std::abs(agreement(kept, {false}) - probability) < margin);
  for (const std::size_t lag : {std::size_t{1}, std::size_t{edge_size}, kept.size() / heads, kept.size() / 2}) {
    CHECK(std::abs(agreement(kept, kept, lag) - by_chance) < margin);
  }
  CHECK(agreement(kept, subject.mask(true)) == 1);

  for (const double step : {1, 32}) {
    Dropping other = subject;
    (subject.causal ? other.seed : other.offset) += step;
    const std::vector<bool> next = other.mask();
    for (const std::size_t lag : {std::size_t{0}, kept.size() / heads}) {
      CHECK(std::abs(agreement(next, kept, lag) - by_chance) < margin);
    }
  }
}

}  // namespace
}  // namespace weft::test
