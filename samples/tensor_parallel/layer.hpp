// A decoder layer on several ranks. Each has a share of the heads and of the MLP, and two all-reduces join them.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <vector>

#include <weft/collectives.hpp>
#include <weft/weft.hpp>

#include "../host.hpp"
#include "swiglu.hpp"

namespace sample {

struct Layer {
  weft::DataType type = weft::f32;
  int tokens = 12, width = 32, heads = 4, head = 8, hidden = 48;

  /// One rank's share. Every weight has its split axis first, so a rank's shard is one run of the whole.
  weft::Graph describe(const weft::Communicator& group, const weft::CustomOp& swiglu,
                       bool takes_fewer_tokens = false) const {
    weft::Graph g({.io_data_type = type});
    const weft::Dim rows = takes_fewer_tokens ? g.range("tokens", 1, tokens) : tokens;
    const int own_heads = heads / group.size(), own_hidden = hidden / group.size();
    const auto weight = [&](const char* name, int height) { return g.tensor(name, {height, width}); };

    auto x = g.tensor("x", {rows, width});
    auto h = g.rmsnorm(x, {}).y;
    const auto project = [&](const char* name) {
      return g.transpose(g.reshape(g.linear(h, weight(name, own_heads * head)), {1, rows, own_heads, head}),
                         {0, 2, 1, 3});
    };
    auto q = project("w_q");
    auto k = project("w_k");
    auto v = project("w_v");
    auto o = g.reshape(g.transpose(g.sdpa(q, k, v, {.causal = true}).o, {0, 2, 1, 3}), {rows, own_heads * head});
    x = g.add(x, weft::all_reduce(g, g.matmul(o, weight("w_o", own_heads * head)), group));

    h = g.rmsnorm(x, {}).y;
    auto gate = g.cast(g.linear(h, weight("w_gate", own_hidden)), weft::f32);
    auto up = g.cast(g.linear(h, weight("w_up", own_hidden)), weft::f32);
    h = g.cast(g.custom(swiglu, {gate, up})[0], type);
    x = g.add(x, weft::all_reduce(g, g.matmul(h, weight("w_down", own_hidden)), group));
    x.set_output(true).set_name("y");
    return g;
  }

  /// The inputs and the output of the unsharded layer, from the reference. Each `request` has another x.
  Data whole(int request) const {
    const weft::Graph g = describe(weft::host_communicators(1).front(), swiglu_op());
    Data data(g);
    for (const weft::Tensor& input : g.inputs()) {
      std::vector<double>& values = data[input].values;
      if (input.name() == "x") {
        std::rotate(values.begin(), values.begin() + request, values.end());
      } else {
        for (double& value : values) value *= std::sqrt(3.0 / width);
      }
    }
    run_on_reference(g, data);
    return data;
  }
};

/// A rank's inputs, for its graph.
inline Data shard_of(const Data& whole, const weft::Graph& g, int rank) {
  Data data(g);
  for (std::size_t i = 0; i < g.inputs().size(); ++i) {
    std::vector<double>& shard = data.arrays[i].values;
    const std::size_t first = data.arrays[i].tensor().name() == "x" ? 0 : rank * shard.size();
    std::copy_n(whole.arrays[i].values.begin() + first, shard.size(), shard.begin());
  }
  return data;
}

inline void compare_outputs(const Data& found, const Data& expected, Check& check) {
  for (std::size_t i = 0; i < found.arrays.size(); ++i) {
    if (!found.arrays[i].tensor().is_output()) continue;
    const std::vector<double>& values = found.arrays[i].values;
    for (std::size_t at = 0; at < values.size(); ++at) check(values[at], expected.arrays[i].values.at(at));
  }
}

}  // namespace sample
