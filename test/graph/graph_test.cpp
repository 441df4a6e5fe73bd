// Graphs and tensors: ownership, names, setters, validation and printing.
#include <catch2/catch_test_macros.hpp>
#include <climits>
#include <sstream>
#include <type_traits>
#include <utility>

#include "core/check_error.hpp"
#include "weft/graph.hpp"

namespace weft {
namespace {

static_assert(!std::is_copy_constructible_v<Graph> && std::is_nothrow_move_constructible_v<Graph>);

TEST_CASE("a tensor follows its graph through a move, and outlives it", "[graph]") {
  Tensor y;
  {
    Graph first;
    const Tensor x = first.tensor("x", {2});
    Graph second = std::move(first);
    y = second.relu(x);
    // NOLINTBEGIN(bugprone-use-after-move)
    CHECK_INVALID_GRAPH("moved from", first.relu(x));
    CHECK_INVALID_GRAPH("moved from", first.tensor("z", {2}));
    CHECK_INVALID_GRAPH("moved from", first.inputs());
    CHECK_INVALID_GRAPH("moved from", to_string(first));
    first = Graph();
    CHECK_INVALID_GRAPH(R"(tensor "x" belongs to another graph)", first.relu(x));
    // NOLINTEND(bugprone-use-after-move)
  }
  CHECK(y.set_name("y").name() == "y");
}

TEST_CASE("an empty Tensor has no properties", "[graph]") {
  const Tensor empty;
  CHECK_FALSE(empty);
  CHECK_INVALID_GRAPH("the Tensor is empty", empty.dims());
  CHECK_INVALID_GRAPH("the Tensor is empty", empty.strides());
  CHECK_INVALID_GRAPH("the Tensor is empty", empty.set_output());
}

TEST_CASE("an input reports what it was declared with", "[graph]") {
  Graph g;
  const Tensor x = g.tensor("x", {3, 4}, {.data_type = f16, .stride = {10, 2}, .alignment = 4});
  CHECK(x.dim(-1) == 4);
  CHECK(x.strides() == Dims{10, 2});
  CHECK(x.alignment() == 4);
  CHECK(x.size_in_bytes() == 54);
  CHECK(g.tensor("empty", {3, 0}).size_in_bytes() == 0);
  CHECK(g.tensor("repeated", {100}, {.stride = {0}}).size_in_bytes() == 4);
  CHECK(g.tensor("scalar", {}).alignment() == 4);
  CHECK(g.tensor("volume", {2, 3, 4, 5, 6}, {.layout = channels_last}).strides() == Dims{360, 1, 90, 18, 3});
  CHECK_INVALID_GRAPH(R"(tensor "x" of rank 2 has no axis -3)", x.dim(-3));
}

TEST_CASE("a bad input is refused", "[graph]") {
  Graph g;
  CHECK_INVALID_GRAPH(R"(tensor "x" f32[2,-1]: sizes must not be negative)", g.tensor("x", {2, -1}));
  CHECK_INVALID_GRAPH("more than 2^48", g.tensor("x", {INT64_MAX, INT64_MAX}));
  CHECK_INVALID_GRAPH("sizes must not be negative", g.tensor("x", {SIZE_MAX}));
  CHECK_INVALID_GRAPH("the rank is at most 8", g.tensor("x", Dims(9, 1)));
  CHECK_INVALID_GRAPH("one stride for each dim", g.tensor("x", {2, 2}, {.stride = {1}}));
  CHECK_INVALID_GRAPH("strides must not be negative", g.tensor("x", {2}, {.stride = {-1}}));
  CHECK_INVALID_GRAPH("nor span more than 2^48", g.tensor("x", {2}, {.stride = {INT64_MAX}}));
  for (const int bytes : {0, 12, -16, INT_MIN}) {
    CHECK_INVALID_GRAPH("must be a power of two", g.tensor("x", {2}, {.alignment = bytes}));
  }
  CHECK(g.inputs().empty());
}

TEST_CASE("names are unique, and results go by their ports", "[graph]") {
  Graph g;
  const Tensor x = g.tensor("x", {2});
  const Tensor y = g.relu(x, {.name = "act"});
  CHECK(y.name() == "act::Y");
  CHECK(g.layernorm(x, {}, {}).mean.name() == "layernorm#1::mean");
  CHECK_INVALID_GRAPH(R"(another tensor is named "x")", g.tensor("x", {2}));
  CHECK_INVALID_GRAPH(R"(another tensor is named "x")", y.set_name("x"));
  CHECK_INVALID_GRAPH("another op has this name", g.tanh(x, {.name = "act"}));
  CHECK_INVALID_GRAPH("a name may not be empty", y.set_name(""));
  CHECK_INVALID_GRAPH("a name may not hold", g.tensor("a::b", {2}));
  CHECK_INVALID_GRAPH("a name may not hold", g.tanh(x, {.name = "tanh#9"}));
  x.set_name("x").set_name("renamed");
  CHECK(y.set_name("x").name() == "x");
}

TEST_CASE("a refused op leaves the graph as it was", "[graph]") {
  Graph g;
  const Tensor x = g.tensor("x", {2}, {i32});
  const std::string before = to_string(g);
  CHECK_THROWS_AS(g.accumulate(x, 0.5, {.name = "step"}), Error);
  CHECK_THROWS_AS(g.cast(x, static_cast<DataType>(99)), Error);
  CHECK(to_string(g) == before);
  x.set_data_type(f32).set_dim({3});
  CHECK(g.accumulate(x, 0.5, {.name = "step"}).dims() == Dims{3});
}

TEST_CASE("dims and types are fixed once an op reads them", "[graph]") {
  Graph g;
  const Tensor x = g.tensor("x", {2, 3});
  const Tensor y = g.relu(x, {.name = "act"});
  CHECK_INVALID_GRAPH("its dims cannot change once an op reads it", x.set_dim({3, 2}));
  CHECK_INVALID_GRAPH("its type cannot change once an op reads it", x.set_data_type(f16));
  CHECK_NOTHROW(x.set_dim({2, 3}).set_data_type(f32));
  CHECK_INVALID_GRAPH(R"(dims [3,2] contradict relu "act")", y.set_dim({3, 2}));
  CHECK_INVALID_GRAPH("contradict layernorm", g.layernorm(x, {}, {}).mean.set_dim({2, 3}));
  CHECK_INVALID_GRAPH("set its dims before its strides", g.tensor("z", {2}, {.stride = {1}}).set_dim({3}));
  CHECK(y.set_data_type(f16).data_type() == f16);
}

TEST_CASE("new strides reach the results that follow them", "[graph]") {
  Graph g;
  const Tensor x = g.tensor("x", {2, 3});
  const Tensor y = g.tanh(g.relu(x));
  const Tensor pinned = g.relu(x).set_stride({8, 1});
  x.set_stride({1, 4});
  CHECK(y.strides() == Dims{1, 2});
  CHECK(pinned.strides() == Dims{8, 1});
  CHECK_INVALID_GRAPH("one stride for each dim", y.set_stride({}));
}

TEST_CASE("an in-place result has the memory of its input", "[graph]") {
  Graph g;
  const Tensor x = g.tensor("x", {2, 3}, {.stride = {8, 2}, .alignment = 4});
  const Tensor y = g.accumulate(g.accumulate(x, 1), 2);
  CHECK(y.strides() == x.strides());
  CHECK(y.alignment() == 4);
  CHECK_INVALID_GRAPH("an in-place result", y.set_stride({3, 1}));
  CHECK_INVALID_GRAPH("an in-place result", y.set_data_type(f16));
  CHECK_INVALID_GRAPH("an in-place result", y.set_alignment(8));
  CHECK_NOTHROW(g.validate());
  CHECK(g.outputs().empty());
}

TEST_CASE("a complete graph has an output, whose elements each have a place", "[graph]") {
  Graph g;
  const Tensor x = g.tensor("x", {2, 3}, {.stride = {0, 1}});
  const Tensor y = g.add(x, 1).set_name("y");
  CHECK_INVALID_GRAPH("the graph has no output", g.validate());
  CHECK_INVALID_GRAPH("an input cannot be an output", x.set_output());
  y.set_output().set_stride({2, 1});
  CHECK_INVALID_GRAPH(R"(tensor "y" f32[2,3]: it is written, so its strides)", g.validate());
  y.set_stride({3, 2}).set_alignment(2);
  CHECK_INVALID_GRAPH("its alignment is less than one element", g.validate());
  y.set_alignment(4);
  CHECK_NOTHROW(g.validate());
  CHECK(g.inputs() == std::vector{x});
  CHECK(g.outputs() == std::vector{y});
  g.accumulate(x, 1);
  CHECK_INVALID_GRAPH(R"(tensor "x" f32[2,3]: it is written)", g.validate());
}

TEST_CASE("a graph prints a line for each input, op and output", "[graph]") {
  Graph g({.io_data_type = f16});
  const Tensor x = g.tensor("x", {2, 3, 4, 4}, {.layout = channels_last});
  const Tensor total = g.tensor("total", {2, 3, 1, 1}, {.stride = {8, 2, 1, 1}, .alignment = 2});
  const Tensor pooled = g.max_pool(x, {.window = {4}, .name = "pool"});
  g.accumulate(total, pooled);
  g.rmsnorm(x, {}, {.epsilon = 0.5, .name = "norm"}).y.set_output().set_name("y");

  std::ostringstream printed;
  printed << '\n' << g;
  CHECK(printed.str() == R"(
input  x f16[2,3,4,4] channels_last
input  total f16[2,3,1,1] strides=[8,2,1,1] alignment=2
       pool::Y f16[2,3,1,1] = max_pool(x) window=[4,4] padding=[0,0] post_padding=[0,0] stride=[4,4] dilation=[1,1] count_padding=false
       accumulate#1::Y f16[2,3,1,1] = accumulate(total, pool::Y)
       y f16[2,3,4,4], norm::inv_rms f32[2,3,4,1] = rmsnorm(x, -, -, 0.5) axes=[3]
update accumulate#1::Y in total
output y f16[2,3,4,4] channels_last
)");
}

}  // namespace
}  // namespace weft
