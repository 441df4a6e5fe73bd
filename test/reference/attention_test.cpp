// Attention's rules, and what neither PyTorch's fixtures nor a comparison with the reference can show.
#include "support/attention.hpp"

#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

#include "core/check_error.hpp"
#include "ops/inputs.hpp"
#include "support/harness.hpp"
#include "support/host_plan.hpp"
#include "support/random.hpp"
#include "weft/engines/work.hpp"
#include "weft/reference.hpp"
#include "weft/reference/run.hpp"

namespace weft::test {
namespace {

using detail::text;
using Numbers = std::vector<double>;

double* doubles(const Buffer& buffer) { return reinterpret_cast<double*>(buffer.data()); }
std::int64_t count(const Buffer& buffer) { return detail::element_count(buffer.tensor().dims()); }

/// Both passes in f64, on dense tensors.
struct Passes {
  explicit Passes(const AttentionProblem& problem)
      : graph(Case{"", [&](TestGraph& g) { add_attention_passes(g, attention_inputs(g, problem)); }, {f64}}.graph()) {}

  /// The function whose gradients the backward pass gives.
  double loss() const {
    run_reference(graph, memory);
    return detail::cpu::dot(doubles(memory["o"]), doubles(memory["dO"]), count(memory["o"]));
  }

  double central_difference(double& element) const {
    constexpr double step = 1e-5;
    const double middle = element;
    element = middle + step;
    const double above = loss();
    element = middle - step;
    const double below = loss();
    element = middle;
    return (above - below) / (2 * step);
  }

  TestGraph graph;
  Memory memory{graph, 1};
};

TEST_CASE("attention's gradients match finite differences", "[reference][attention]") {
  std::vector<unsigned> mixes = {0, With::causal | With::bottom_right, ~unsigned{With::pages | With::causal}};
  for (unsigned feature = 1; feature <= With::scale_tensor; feature *= 2) {
    if (feature != With::pages) mixes.push_back(feature);
  }
  for (const unsigned features : mixes) {
    const AttentionProblem problem = {features, 2, 2, 1, 4, 9, 3, 2};
    const Passes passes(problem);
    std::vector<std::string> names = {"q", "k", "v"};
    if (problem.has(With::bias)) names.emplace_back("bias");
    if (problem.has(With::sinks)) names.emplace_back("sinks");
    for (const std::string& name : names) {
      passes.loss();
      const Buffer& result = passes.memory["d" + name];
      const Numbers gradient(doubles(result), doubles(result) + count(result));
      CAPTURE(features, name);
      REQUIRE(gradient != Numbers(gradient.size()));
      for (std::size_t index = 0; index < gradient.size(); ++index) {
        REQUIRE(std::abs(passes.central_difference(doubles(passes.memory[name])[index]) - gradient[index]) < 1e-8);
      }
    }
  }
}

TEST_CASE("ragged and paged data mean what their padded form does", "[reference][attention]") {
  Graph g({f64});
  const auto integers = [&](const char* name, const Dims& dims) {
    return g.tensor(name, dims, {.data_type = i32, .alignment = 4});
  };
  const Tensor x = g.tensor("x", {2, 2, 4, 3});
  const auto rows = [&](const Tensor& from, int entry, int first, int last) {
    return g.slice(g.slice(from, 0, entry, entry + 1), 2, first, last);
  };
  const auto packed = [&](const Tensor& from) { return g.concat({rows(from, 0, 0, 3), rows(from, 1, 0, 4)}, 2); };
  const Tensor lengths = integers("lengths", {2});
  const Tensor offsets = integers("offsets", {3});
  const Tensor pool = g.concat({rows(x, 1, 2, 4), rows(x, 0, 0, 2), rows(x, 1, 0, 2), rows(x, 0, 2, 4)}, 0);
  const Tensor tokens = packed(x);
  const SdpaOptions by_page = {
      .seq_len_kv = lengths, .ragged_offsets_q = offsets, .page_table = integers("table", {2, 2})};
  packed(g.sdpa(x, x, x, {.seq_len_kv = lengths}).o).set_name("padded").set_output();
  g.sdpa(tokens, tokens, tokens, {.ragged_offsets_q = offsets, .ragged_offsets_kv = offsets})
      .o.set_name("ragged")
      .set_output();
  g.sdpa(tokens, pool, pool, by_page).o.set_name("paged").set_output();

  Random random(0);
  Numbers data(48), padded(42), ragged(42), paged(42);
  for (double& each : data) each = random.unit();
  const std::int32_t length_data[] = {3, 4}, offset_data[] = {0, 3, 7}, table_data[] = {1, 3, 2, 0};
  reference::execute(g, {{"x", data.data()},
                         {"lengths", length_data},
                         {"offsets", offset_data},
                         {"table", table_data},
                         {"padded", padded.data()},
                         {"ragged", ragged.data()},
                         {"paged", paged.data()}});
  CHECK(padded.back() > 0);
  CHECK(ragged == padded);
  CHECK(paged == padded);
}

TEST_CASE("an entry that names no page hides its keys", "[reference][attention]") {
  Graph g({f64});
  const Tensor q = g.tensor("q", {3, 1, 1, 1});
  const Tensor pool = g.tensor("pool", {3, 1, 2, 1});
  const Tensor table = g.tensor("table", {3, 2}, {.data_type = i64, .alignment = 8});
  const Tensor o = g.sdpa(q, pool, pool, {.page_table = table}).o.set_output();
  const Numbers zeros(3), rows = {100, 200, 1, 2, 30, 40};
  const std::int64_t entries[] = {-1, 1, 2, 3, -2, std::int64_t{1} << 32};
  Numbers means(3, -1);
  reference::execute(g, {{q, zeros.data()}, {pool, rows.data()}, {table, entries}, {o, means.data()}});
  CHECK(means == Numbers{1.5, 35, 0});
}

TEST_CASE("a bias of minus infinity hides a key whatever that holds", "[reference][attention]") {
  Graph g({f64});
  const Tensor q = g.tensor("q", {1, 1});
  const Tensor kv = g.tensor("kv", {3, 1});
  const Tensor o = g.sdpa(q, kv, kv, {.bias = g.tensor("bias", {3})}).o.set_output();
  const Numbers query = {1}, rows = {std::nan(""), 7, infinity}, bias = {-infinity, 0, -infinity};
  Numbers found(1);
  reference::execute(g, {{q, query.data()}, {kv, rows.data()}, {"bias", bias.data()}, {o, found.data()}});
  CHECK(found[0] == 7);
}

TEST_CASE("the three gradients may interleave in one buffer", "[planner][attention]") {
  TestGraph g({f64});
  const Tensor x = g.tensor("x", {1, 2, 5, 4});
  const auto [o, stats] = g.sdpa(x, x, x);
  const auto [dq, dk, dv] = g.sdpa_backward(x, x, x, o, x, stats);
  for (const Tensor& gradient : {dq, dk, dv}) gradient.set_output().set_stride({120, 4, 24, 1});
  const Memory apart(g, 0);
  run_reference(g, apart);

  Numbers joint(120);
  const ReferenceEngine engine;
  run_planned(g, {{x, apart["x"].data()}, {dq, joint.data()}, {dk, &joint[8]}, {dv, &joint[16]}}, {&engine});
  for (int part = 0; part < 3; ++part) {
    for (const std::int64_t offset : element_offsets(dq.dims(), dq.strides())) {
      REQUIRE(joint[offset + std::int64_t{8} * part] == doubles(apart.buffers()[1 + part])[offset]);
    }
  }
}

TEST_CASE("planned mixes of attention's options match the reference", "[planner][attention]") {
  const ReferenceEngine engine;
  for (int seed = 0; seed < 200; ++seed) {
    const Case subject = random_attention_case(seed);
    if (subject.size != Size::small) continue;
    CHECK(check(subject,
                [&](const Graph& graph, const Memory& memory) { run_planned(graph, memory.pack(), {&engine}); }));
  }
}

TEST_CASE("both passes agree on who draws the dropout mask", "[ops][attention]") {
  for (const std::int64_t keys : {128, 136}) {
    TestGraph g({f64});  // so o and dO are wider than anything that the forward pass reads
    const Tensor q = g.input({1, 2, 64, 64}, {f16});
    const Tensor kv = g.input({1, 2, keys, 64}, {f16});
    const Tensor seed = g.input({}, {i32});
    add_attention_passes(g, {q, kv, kv, {.dropout_probability = 0.5, .dropout_seed = seed, .dropout_offset = seed}});
    detail::Ir ir = g.ir();
    canonicalize(ir);
    std::vector<bool> by_library;
    for (const detail::Node& node : ir.nodes) {
      if (const detail::Attention* op = attention_of(node.op)) by_library.push_back(op->library_dropout);
    }
    CHECK(by_library == std::vector<bool>(2, keys == 128));
  }
}

TEST_CASE("attention's work counts the scores inside the bounds", "[planner][attention]") {
  const auto visible = [](const detail::Attention& op, int queries, int keys) {
    return detail::visible_scores(op, {1, 1, queries, keys});
  };
  CHECK(visible({}, 3, 5) == 15);
  CHECK(visible({.right = 0}, 3, 5) == 1 + 2 + 3);
  CHECK(visible({.right = 0}, 5, 3) == 1 + 2 + 3 + 3 + 3);
  CHECK(visible({.bottom_right = true, .right = 0}, 5, 3) == 1 + 2 + 3);
  CHECK(visible({.bottom_right = true, .left = 1, .right = 1}, 3, 5) == 3 + 3 + 2);
}

TEST_CASE_METHOD(Inputs, "the rules of attention's options", "[ops][attention]") {
  const Tensor x = in({2, 4, 5, 8});
  const Tensor tokens = in({1, 4, 9, 8});
  const auto integers = [&](const Dims& dims) { return in(dims, i32); };
  const auto attend = [&](const SdpaOptions& options) { return g.sdpa(x, x, x, options); };
  CHECK_INVALID_GRAPH("does not broadcast to the scores [2,4,5,5]", attend({.bias = in({5, 8})}));
  CHECK_INVALID_GRAPH("must have a float type", attend({.bias = integers({5})}));
  CHECK_INVALID_GRAPH("the mask must be a bool tensor", attend({.mask = in({5, 5})}));
  CHECK_INVALID_GRAPH("one element for each head", attend({.alibi_slopes = in({2})}));
  CHECK_INVALID_GRAPH("one element for each head", attend({.sinks = in({2, 4})}));
  CHECK_INVALID_GRAPH("must not be negative", attend({.window_left = -1}));
  CHECK_INVALID_GRAPH("must not be negative", attend({.causal = true, .window_right = -1}));
  CHECK_INVALID_GRAPH("soft_cap must be a positive f32", attend({.soft_cap = -1}));
  CHECK_INVALID_GRAPH("dropout_probability must be", attend({.dropout_probability = 1}));
  CHECK_INVALID_GRAPH("dropout_seed is missing", attend({.dropout_probability = 0.1}));
  CHECK_INVALID_GRAPH("must be i32 or i64", attend({.seq_len_q = in({2})}));
  CHECK_INVALID_GRAPH("one element for each batch entry", attend({.seq_len_kv = integers({3})}));
  CHECK_INVALID_GRAPH("must be [1, heads, tokens, head]", attend({.ragged_offsets_q = integers({3})}));
  CHECK_INVALID_GRAPH("max_seq_len_kv needs ragged offsets", attend({.max_seq_len_kv = 4}));
  CHECK_INVALID_GRAPH("3 sequences of queries but 2 of keys",
                      g.sdpa(tokens, x, x, {.ragged_offsets_q = integers({4})}));
  CHECK_INVALID_GRAPH("the page table must be", attend({.page_table = integers({2})}));
  CHECK_INVALID_GRAPH("both ragged and paged",
                      g.sdpa(x, tokens, tokens, {.ragged_offsets_kv = integers({3}), .page_table = integers({2, 1})}));
  const Tensor nested = in({2, 3, 4, 5, 8});
  CHECK_INVALID_GRAPH("all of the batch dims or none", g.sdpa(nested, nested, nested, {.bias = in({3, 1, 5, 5})}));

  const Tensor stats = in({2, 4, 5, 1});
  CHECK_INVALID_GRAPH("dO is missing", g.sdpa_backward(x, x, x, x, {}, stats));
  CHECK_INVALID_GRAPH("must have the dims [2,4,5,1]", g.sdpa_backward(x, x, x, x, x, x));
  CHECK_INVALID_GRAPH("no backward pass", g.sdpa_backward(x, x, x, x, x, stats, {.page_table = integers({2, 1})}));
  const Tensor dq = g.sdpa_backward(x, x, x, x, x, stats, {.name = "back"}).dq;
  CHECK(g.port("back::dQ") == dq);
  CHECK_INVALID_GRAPH("the op has back::dQ, back::dK, back::dV", g.port("back::dBias"));
  CHECK_INVALID_GRAPH("no op has that name", g.port("front::O"));
}

}  // namespace
}  // namespace weft::test
