// A decoder layer, split over two ranks: each has half of the heads and half of the MLP, and two all-reduces join them.
// The ranks here are threads on the reference. On GPUs, each takes `weft::nccl::communicator(comm)` and compiles.
#include <future>
#include <vector>

#include <weft/collectives.hpp>
#include <weft/weft.hpp>

#include "host.hpp"

namespace {

constexpr int tokens = 12, width = 32, heads = 4, head = 8, hidden = 48, ranks = 2;

/// One rank's share. Every weight has its split axis first, so a rank's shard is one run of the whole.
weft::Graph decoder_layer(const weft::Communicator& group) {
  weft::Graph g;
  const int own_heads = heads / group.size(), own_hidden = hidden / group.size();
  const auto weight = [&](const char* name, int rows) { return g.tensor(name, {rows, width}); };

  auto x = g.tensor("x", {tokens, width});
  auto h = g.rmsnorm(x, {}).y;
  const auto project = [&](const char* name) {
    return g.transpose(g.reshape(g.linear(h, weight(name, own_heads * head)), {1, tokens, own_heads, head}),
                       {0, 2, 1, 3});
  };
  auto q = project("w_q");
  auto k = project("w_k");
  auto v = project("w_v");
  auto o = g.reshape(g.transpose(g.sdpa(q, k, v, {.causal = true}).o, {0, 2, 1, 3}), {tokens, -1});
  x = g.add(x, weft::all_reduce(g, g.matmul(o, weight("w_o", own_heads * head)), group));

  h = g.rmsnorm(x, {}).y;
  auto gate = g.silu(g.linear(h, weight("w_gate", own_hidden)));
  h = g.mul(gate, g.linear(h, weight("w_up", own_hidden)));
  x = g.add(x, weft::all_reduce(g, g.matmul(h, weight("w_down", own_hidden)), group));
  x.set_output(true).set_name("y");
  return g;
}

}  // namespace

int main() {
  const weft::Graph whole = decoder_layer(weft::host_communicators(1).front());
  sample::Data expected(whole);
  sample::run_on_reference(whole, expected);

  const std::vector<weft::Communicator> group = weft::host_communicators(ranks);
  const auto run_rank = [&](int rank) {
    const weft::Graph g = decoder_layer(group[rank]);
    sample::Data data(g);
    for (const weft::Tensor& input : g.inputs()) {
      std::vector<double>& shard = data[input].values;
      const std::size_t first = input.name() == "x" ? 0 : rank * shard.size();
      for (std::size_t i = 0; i < shard.size(); ++i) shard[i] = expected[whole.find(input.name())].values[first + i];
    }
    sample::run_on_reference(g, data);
    return data[g.find("y")].values;
  };
  std::vector<std::future<std::vector<double>>> results(ranks);
  for (int rank = 0; rank < ranks; ++rank) results[rank] = std::async(std::launch::async, run_rank, rank);

  sample::Check check;
  for (auto& result : results) {
    const std::vector<double> y = result.get();
    for (std::size_t i = 0; i < y.size(); ++i) check(y[i], expected[whole.find("y")].values[i]);
  }
  return check.report();
}
