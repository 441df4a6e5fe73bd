#include "weft/collectives.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <functional>
#include <future>
#include <limits>
#include <vector>

#include "core/check_error.hpp"
#include "support/host_plan.hpp"
#include "weft/json.hpp"
#include "weft/reference.hpp"

namespace weft::test {
namespace {

using RankValues = std::vector<std::vector<int>>;
using DescribeRank = std::function<Tensor(Graph&, const Tensor&, const Communicator&)>;

/// The ranks of `host_communicators`, which host-side plans can enqueue too.
std::vector<Communicator> plannable_ranks(int size) {
  std::vector<Communicator> ranks;
  for (const Communicator& rank : host_communicators(size)) {
    const auto run = [rank](Collective which, const CustomCall& call) { rank.op(which).definition().host(call); };
    ranks.emplace_back("group", size, run, run);
  }
  return ranks;
}

/// Each rank's result. Even ranks run on the reference and odd ones as a plan, so the two must make the same calls.
RankValues on_ranks(const RankValues& inputs, const Dims& dims, const DescribeRank& describe) {
  const std::vector<Communicator> ranks = plannable_ranks(static_cast<int>(inputs.size()));
  const auto run = [&](std::size_t rank) {
    Graph described({i32});
    const Tensor y = describe(described, described.tensor("x", dims), ranks[rank]).set_output().set_name("y");
    y.set_stride(detail::dense_strides(y.dims()));
    const Graph g = graph_from_json(to_json(described), ranks[rank].ops());
    std::vector<int> result(y.size_in_bytes() / sizeof(int));
    const VariantPack pack = {{"x", inputs[rank].data()}, {"y", result.data()}};
    const ReferenceEngine engine;
    rank % 2 == 0 ? reference::execute(g, pack) : run_planned(g, pack, {&engine});
    return result;
  };
  std::vector<std::future<std::vector<int>>> running;
  running.reserve(inputs.size());
  for (std::size_t rank = 0; rank < inputs.size(); ++rank) running.push_back(std::async(std::launch::async, run, rank));
  RankValues results;
  for (auto& each : running) results.push_back(each.get());
  return results;
}

TEST_CASE("each collective gives each rank its part", "[collectives][threads]") {
  const RankValues inputs = {{1, 2, 3, 4}, {10, 20, 30, 40}};
  const auto along = [&](int axis, auto collective) {
    return on_ranks(inputs, {2, 2}, [=](Graph& g, const Tensor& x, const Communicator& group) {
      return collective(g, x, group, {.axis = axis}, SourceLocation::current());
    });
  };
  CHECK(along(0, all_gather) == RankValues(2, {1, 2, 3, 4, 10, 20, 30, 40}));
  CHECK(along(-1, all_gather) == RankValues(2, {1, 2, 10, 20, 3, 4, 30, 40}));
  CHECK(along(0, reduce_scatter) == RankValues{{11, 22}, {33, 44}});
  CHECK(along(1, reduce_scatter) == RankValues{{11, 33}, {22, 44}});
  CHECK(along(0, all_to_all) == RankValues{{1, 2, 10, 20}, {3, 4, 30, 40}});
  CHECK(along(1, all_to_all) == RankValues{{1, 10, 3, 30}, {2, 20, 4, 40}});
}

TEST_CASE("ranks stay in step over many sums, read or not", "[collectives][threads]") {
  constexpr int most = std::numeric_limits<int>::max();
  const auto describe = [](Graph& g, const Tensor& x, const Communicator& group) {
    for (int unread = 0; unread < 20; ++unread) all_gather(g, g.slice(x, 0, 0, unread % 3), group);
    return all_reduce(g, all_reduce(g, x, group), group);
  };
  CHECK(on_ranks({{1, most}, {10, 1}, {100, most}}, {2}, describe) == RankValues(3, {333, -3}));
}

TEST_CASE("ranks that disagree or never come are reported", "[collectives][threads]") {
  using Catch::Matchers::ContainsSubstring;
  const auto sum = [](const Communicator& group, std::int64_t count) {
    Graph g;
    all_reduce(g, g.tensor("x", {count}), group).set_output().set_name("y");
    std::vector<float> x(count);
    std::vector<float> y(count);
    reference::execute(g, {{"x", x.data()}, {"y", y.data()}});
  };
  const std::vector<Communicator> ranks = host_communicators(2);
  auto other = std::async(std::launch::async, sum, ranks[1], 8);
  const auto cause = ContainsSubstring("rank 0 calls all_reduce of f32[4], but rank 1 all_reduce of f32[8]");
  CHECK_THROWS_WITH(sum(ranks[0], 4), cause);
  CHECK_THROWS_WITH(other.get(), cause);

  const Communicator alone = host_communicators(2, {.timeout = std::chrono::milliseconds(1)}).front();
  for (int tries = 0; tries < 2; ++tries) CHECK_THROWS_WITH(sum(alone, 4), ContainsSubstring("only 1 of 2 ranks came"));
}

TEST_CASE("a collective that cannot be done is refused, and leaves the graph as it was", "[collectives]") {
  const Communicator group = host_communicators(3).front();
  Graph g;
  const Tensor x = g.tensor("x", {6, 4});
  const Tensor flags = g.tensor("flags", {}, {boolean});
  const std::string before = to_json(g);
  CHECK_INVALID_GRAPH("an axis of 4 cannot be divided among 3 ranks", reduce_scatter(g, x, group, {.axis = 1}));
  CHECK_INVALID_GRAPH("axis 2 is out of range", all_to_all(g, x, group, {.axis = 2}));
  CHECK_INVALID_GRAPH("nccl.all_reduce: it cannot sum bool", all_reduce(g, flags, group));
  CHECK_INVALID_GRAPH("the input needs an axis", all_gather(g, flags, group));
  CHECK(to_json(g) == before);
  CHECK_INVALID_ARGUMENT("a group needs a rank", host_communicators(0));
}

}  // namespace
}  // namespace weft::test
