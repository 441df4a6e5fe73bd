// Ranges: what they accept and refuse, and that a graph at given sizes is the fixed graph of those sizes.
#include <catch2/catch_test_macros.hpp>
#include <climits>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "core/check_error.hpp"
#include "weft/graph.hpp"
#include "weft/graph/specialize.hpp"
#include "weft/reference.hpp"

namespace weft {
namespace {

detail::GraphState at_sizes(const Graph& g, const Sizes& sizes) {
  return detail::specialized(*detail::Access::state(g), sizes);
}

detail::Value value_at_sizes(const Graph& g, const Tensor& tensor, const Sizes& sizes) {
  return at_sizes(g, sizes).ir()[detail::Access::id(tensor)];
}

/// `build` on two ranges and then specialised must print as `build` on numbers does, at every pair of sizes.
void check_every_size(const Range& a, const Range& b, const std::function<void(Graph&, Dim, Dim)>& build) {
  Graph ranged({.io_data_type = f16});
  const Dim first = ranged.range(a.name, a.min, a.max);
  build(ranged, first, ranged.range(b.name, b.min, b.max));
  for (std::int64_t i = a.min; i <= a.max; ++i) {
    for (std::int64_t j = b.min; j <= b.max; ++j) {
      Graph fixed({.io_data_type = f16});
      build(fixed, i, j);
      REQUIRE(to_string(at_sizes(ranged, {{a.name, i}, {b.name, j}}).ir()) == to_string(fixed));
    }
  }
}

TEST_CASE("a ranged transformer block is the fixed one at every size", "[ranges]") {
  check_every_size({"batch", 1, 4}, {"length", 1, 9}, [](Graph& g, const Dim& batch, const Dim& length) {
    const Tensor tokens = g.tensor("tokens", {batch, length}, {i32});
    const Tensor words = g.gather(g.tensor("words", {50, 8}), tokens);
    const Tensor x = g.add(words, g.slice(g.tensor("places", {9, 8}), 0, 0, length));
    const Tensor normed = g.layernorm(x, g.tensor("gain", {8}), {}).y;
    const Tensor heads = g.transpose(g.reshape(normed, {batch, length, 2, -1}), {0, 2, 1, 3});
    const Tensor mask = g.tensor("mask", {batch, 1, 1, length}, {boolean});
    const Tensor o = g.sdpa(heads, heads, heads, {.causal = true, .mask = mask}).o;
    const Tensor merged = g.reshape(g.transpose(o, {0, 2, 1, 3}), x.shape());
    g.top_k(g.flatten(g.slice(merged, 1, -1, merged.shape()[1])), 3).values.set_output();
    g.reshape(merged, {batch * length, 8}).set_output();
  });
}

TEST_CASE("a ranged convolution and its gradients are the fixed ones at every size", "[ranges]") {
  check_every_size({"batch", 0, 3}, {"side", 3, 12}, [](Graph& g, const Dim& batch, const Dim& side) {
    const Tensor x = g.tensor("x", {batch, 4, side, side + 1}, {.layout = channels_last});
    const Tensor w = g.tensor("w", {6, 4, 3, 3});
    const Tensor y = g.conv_fprop(x, w, {.padding = {1}, .stride = {3}});
    g.add(g.conv_dgrad(y, w, {.padding = {1}, .stride = {3}}).set_dim(x.shape()), x).set_output();
    g.conv_wgrad(x, y, {.padding = {1}, .stride = {3}}).set_dim(w.shape()).set_output();
    g.global_avg_pool_backward(g.global_avg_pool(y), y).set_output();
    g.flatten(y).set_output();
    g.resize(y, {side * 2, y.shape()[-1]}).set_output();
    g.pad(x, {0, 0}, {12 - side, 1}).set_output();
  });
}

TEST_CASE("ragged attention and cache writes take ranges", "[ranges]") {
  check_every_size({"batch", 1, 3}, {"tokens", 1, 6}, [](Graph& g, const Dim& batch, const Dim& tokens) {
    const Tensor q = g.tensor("q", {1, 2, tokens, 8});
    const Tensor offsets = g.tensor("offsets", {batch + 1}, {i32});
    g.sdpa(q, q, q, {.ragged_offsets_q = offsets, .ragged_offsets_kv = offsets}).o.set_output();
    g.concat({q, g.slice(g.tensor("filler", {1, 2, 6, 8}), 2, tokens, 6)}, 2).set_output();
    g.cache_write(g.tensor("cache", {1, 2, 6, 8}), q, 0);
  });
}

TEST_CASE("a recurrent network takes ranges", "[ranges]") {
  check_every_size({"batch", 1, 3}, {"steps", 1, 4}, [](Graph& g, const Dim& batch, const Dim& steps) {
    const Tensor x = g.tensor("x", {steps, batch, 2});
    const Tensor w = g.tensor("w", {8, 2});
    g.lstm(x, {{w, w}}, {.seq_len = g.tensor("lengths", {batch}, {i32})}).hidden.set_output();
  });
}

TEST_CASE("a copy of a graph's state does not see later ranges", "[ranges]") {
  Graph g;
  g.range("first", 1, 2);
  const detail::GraphState copy = *detail::Access::state(g);
  g.range("second", 1, 2);
  CHECK(copy.ranges().size() == 1);
  CHECK(copy.serial() == detail::Access::state(g)->serial());
}

TEST_CASE("a ranged tensor reports its largest sizes, and prints its ranges", "[ranges]") {
  Graph g;
  const Dim batch = g.range("batch", 1, 64);
  const Tensor x = g.tensor("x", {batch, 3});
  const Tensor both = g.concat({x, x}, 0).set_name("both").set_output();
  const Tensor sum = g.reduce(ReductionMode::sum, x).set_name("sum");
  CHECK(both.dims() == Dims{128, 3});
  CHECK(x.size_in_bytes() == 768);
  CHECK(both.shape()[0].is_ranged());
  CHECK_FALSE(both.shape()[1].is_ranged());
  CHECK('\n' + to_string(g) == R"(
range  batch 1..64
input  x f32[batch,3]
       both f32[2..128,3] = concat(x, x) axis=0
       sum f32[1,1] = reduce(x) mode=sum axes=[0,1] keep_dims=true
output both f32[2..128,3]
)");

  const detail::GraphState& state = *detail::Access::state(g);
  CHECK(state.is_ranged(detail::Access::id(both)));
  CHECK_FALSE(state.is_ranged(detail::Access::id(sum)));
  const detail::GraphState fixed = at_sizes(g, {{"batch", 5}});
  CHECK(fixed.ranges().empty());
  CHECK(fixed.serial() == state.serial());
  CHECK_FALSE(fixed.is_ranged(detail::Access::id(both)));
}

TEST_CASE("the reference runs at given sizes, and touches nothing past them", "[ranges]") {
  Graph g;
  const Dim rows = g.range("rows", 0, 3);
  const Tensor x = g.tensor("x", {2, rows}, {.stride = {3, 1}});
  const Tensor y = g.mul(x, 10).set_output().set_stride({rows + 1, 1});
  const std::vector<float> in = {1, 2, 3, 4, 5, 6};
  std::vector<float> out(7, -1);
  const VariantPack pack = {{x, in.data()}, {y, out.data()}};
  reference::execute(g, pack, {{"rows", 0}});
  CHECK(out == std::vector<float>(7, -1));
  reference::execute(g, pack, {{"rows", 2}});
  CHECK(out == std::vector<float>{10, 20, -1, 40, 50, -1, -1});
  reference::execute(g, pack, {{"rows", 3}});
  CHECK(out == std::vector<float>{10, 20, 30, 40, 40, 50, 60});

  CHECK_INVALID_ARGUMENT(R"(range "rows" needs a size from 0 to 3)", reference::execute(g, pack));
  CHECK_INVALID_ARGUMENT("from 0 to 3, not 4", reference::execute(g, pack, {{"rows", 4}}));
  CHECK_INVALID_ARGUMENT(R"(no range is named "row"; the graph has rows)", reference::execute(g, pack, {{"row", 1}}));
}

TEST_CASE("what holds only at some sizes is refused at its call", "[ranges]") {
  Graph g;
  const Dim n = g.range("n", 1, 64);
  const Tensor x = g.tensor("x", {n, 6});
  const Tensor other = g.tensor("other", {g.range("m", 1, 64), 6});
  const Tensor fixed = g.tensor("fixed", {64, 6});
  const Tensor pair = g.tensor("pair", {g.range("few", 1, 2)});
  const Tensor two = g.tensor("two", {2});
  const std::string before = to_string(g);
  const int values = detail::Access::state(g)->ir().value_count();

  CHECK_INVALID_GRAPH("ranges_test.cpp:" + std::to_string(__LINE__), g.add(x, fixed));
  CHECK_INVALID_GRAPH("(with n = ", g.add(x, other));
  CHECK_INVALID_GRAPH("a ranged dim does not broadcast", g.add(pair, two));
  CHECK_INVALID_GRAPH("x is f32[n,6]", g.reshape(x, x.dims()));
  CHECK_INVALID_GRAPH("do not hold", g.reshape(x, {-1, 4}));
  CHECK_INVALID_GRAPH("is no range on axis 0", g.slice(other, 0, 0, n));
  CHECK_INVALID_GRAPH("may not change its sign", g.slice(x, 0, 0, n - 2));
  CHECK_INVALID_GRAPH("must lie between 0", g.tensor("short", {n - 2}, {.stride = {n}}));
  CHECK_INVALID_GRAPH("its strides", g.tensor("backwards", {4}, {.stride = {n - 2}}));
  CHECK_INVALID_GRAPH("must give .attn_scale", g.sdpa(pair, pair, pair));
  CHECK_INVALID_GRAPH("must be a bool tensor", g.pointwise(PointwiseMode::binary_select, 1.5, pair, pair));
  CHECK(to_string(g) == before);
  CHECK(detail::Access::state(g)->ir().value_count() == values);

  const Tensor rest = g.slice(fixed, 0, n, 64);
  CHECK_INVALID_GRAPH("must lie between 0 and those at the largest sizes", rest.set_output());
  const Tensor y = g.relu(x);
  CHECK_INVALID_GRAPH("contradict relu", y.set_dim({64, 6}));
  CHECK(value_at_sizes(g, y, {{"n", 3}, {"m", 1}, {"few", 1}}).dims == Dims{3, 6});
}

TEST_CASE("a ranged dim never fits a bias or a scale", "[ranges]") {
  Graph g;
  const Dim side = g.range("side", 1, 8);
  const Tensor eight = g.tensor("eight", {8});
  const Tensor four = g.tensor("four", {4});
  const auto ends_with = [&](const Tensor& result, std::int64_t size, const std::string& attribute) {
    const detail::Ir ir = at_sizes(g, {{"side", size}}).ir();
    return ir.nodes[ir[detail::Access::id(result)].producer].op.attributes().ends_with(attribute);
  };
  const Tensor wide = g.tensor("wide", {2, 8, 3, side});
  const Tensor image = g.tensor("image", {2, 4, side, side});
  const Tensor heads = g.tensor("heads", {2, side, 3, 4});
  CHECK(ends_with(g.bias(wide, eight), 8, "axis=1"));
  CHECK(ends_with(g.bias(image, four), 4, "axis=1"));
  CHECK(ends_with(g.scale(heads, four), 4, "axis=3"));
  CHECK(ends_with(g.layernorm(image, four, four).y, 4, "axes=[1]"));
  CHECK(ends_with(g.rmsnorm(heads, four).y, 4, "axes=[3]"));
  CHECK_INVALID_GRAPH("does not fit", g.bias(heads, eight));
  CHECK_INVALID_GRAPH("must have the input's rank", g.layernorm(image, four, {}, {.axes = {2}}));
  CHECK_NOTHROW(g.layernorm(image, g.reshape(four, {1, 4, 1, 1}), {}, {.axes = {2}}));
}

TEST_CASE("a result has one type and one layout at all sizes", "[ranges]") {
  Graph g;
  const Tensor x = g.tensor("x", {g.range("batch", 1, 4), 2, 3, 3}, {.data_type = f16, .layout = channels_last});
  const detail::Value y = value_at_sizes(g, g.add(g.tensor("shift", {1, 2, 3, 3}), x), {{"batch", 1}});
  CHECK(y.type == f16);
  CHECK(is_dense(y, channels_last));
}

TEST_CASE("a range can be declared late, and an input can be given one or lose it", "[ranges]") {
  Graph g;
  const Tensor early = g.relu(g.tensor("early", {g.range("a", 2, 5)}));
  const Tensor x = g.tensor("x", {3}).set_dim({g.range("b", 1, 7), early.shape()[0]});
  const Tensor lost = g.tensor("lost", x.shape()).set_dim({7, 5});
  const Tensor y = g.add(x, early);
  CHECK(value_at_sizes(g, y, {{"a", 3}, {"b", 2}}).dims == Dims{2, 3});
  CHECK(value_at_sizes(g, lost, {{"a", 3}, {"b", 2}}).dims == Dims{7, 5});
  CHECK_INVALID_GRAPH("added earlier", lost.set_dim({y.shape()[0], 1}));
}

TEST_CASE("bad ranges and bad arithmetic on them are refused", "[ranges]") {
  Graph g;
  const Dim n = g.range("n", 1, 8);
  CHECK(g.range("n", 1, 8).size() == 8);
  CHECK(g.ranges().size() == 1);
  CHECK_INVALID_GRAPH(R"(range "n": it is from 1 to 8)", g.range("n", 1, 9));
  for (const char* name : {"", "2d", "a b"}) CHECK_INVALID_GRAPH("its name must be", g.range(name, 1, 2));
  CHECK_INVALID_GRAPH("0 <= min <= max", g.range("m", 3, 2));
  CHECK_INVALID_GRAPH("0 <= min <= max", g.range("m", -1, 2));
  CHECK_INVALID_GRAPH("0 <= min <= max", g.range("m", 1, INT64_MAX));
  CHECK_INVALID_GRAPH("belongs to another graph", Graph().tensor("x", {n}));
  CHECK_INVALID_GRAPH("is too large", n * INT64_MAX);
  CHECK_INVALID_GRAPH("cannot be divided by 0", g.tensor("x", {7 / (n - 1)}));
  CHECK_INVALID_GRAPH("has no axis 1", Shape{n}[1]);
  CHECK_INVALID_GRAPH("at most 24 terms", for (Dim sum = n;;) sum = sum + sum);
  CHECK_INVALID_GRAPH("at most 16 ranges", for (int i = 0;; ++i) g.range(detail::text('r', i), 1, 2));
}

}  // namespace
}  // namespace weft
