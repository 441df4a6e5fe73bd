// What Weft defines where PyTorch has no answer, or another one, and how the reference treats memory.
#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <limits>
#include <map>
#include <string>
#include <vector>

#include "support/harness.hpp"
#include "weft/reference.hpp"
#include "weft/reference/run.hpp"

namespace weft::test {
namespace {

using Mode = PointwiseMode;

constexpr double nan = std::numeric_limits<double>::quiet_NaN();

/// Inputs with given elements. Results come back as text, where NaN equals NaN and integers stay exact.
class Values {
 public:
  template <class T = double>
  Tensor given(const Shape& shape, const std::vector<T>& elements, DataType type = f32) {
    Tensor input = g.input(shape, {.data_type = type});
    void* data = allocate(input);
    for (std::size_t i = 0; i < elements.size(); ++i) detail::store(type, data, i, elements[i]);
    return input;
  }

  Tensor whole(DataType type, const Dims& elements) { return given({elements.size()}, elements, type); }

  /// Each call runs the whole graph, and so repeats its in-place updates.
  std::string of(const Tensor& result) {
    const bool is_update = g.ir()[detail::Access::id(result)].overwrites != detail::none;
    const void* data = is_update ? memory_[storage(result)].data() : allocate(result.set_output());
    reference::execute(g, pack_);
    std::vector<std::string> elements;
    for (const std::int64_t offset : element_offsets(result.dims(), result.strides())) {
      const double real = detail::load<double>(result.data_type(), data, offset);
      const auto integer = detail::load<std::int64_t>(result.data_type(), data, offset);
      elements.push_back(std::isnan(real)                       ? "nan"
                         : detail::is_float(result.data_type()) ? detail::text(real)
                                                                : detail::text(integer));
    }
    return detail::joined(elements, " ");
  }

  TestGraph g;

 private:
  detail::ValueId storage(const Tensor& tensor) const { return storage_of(g.ir(), detail::Access::id(tensor)); }

  void* allocate(const Tensor& tensor) {
    std::vector<char>& bytes = memory_[storage(tensor)];
    bytes.resize(tensor.size_in_bytes());
    pack_.set(tensor, bytes.data());
    return bytes.data();
  }

  std::map<detail::ValueId, std::vector<char>> memory_;
  VariantPack pack_;
};

TEST_CASE_METHOD(Values, "integer arithmetic wraps to the compute type, and never traps", "[reference]") {
  const Tensor narrow = whole(i32, {INT32_MAX, INT32_MIN});
  const Tensor wide = whole(i64, {INT64_MAX, INT64_MIN});
  CHECK(of(g.add(narrow, 1).set_data_type(i64)) == "-2147483648 -2147483647");
  CHECK(of(g.mul(wide, 2)) == "-2 0");
  CHECK(of(g.div(narrow, -1)) == "-2147483647 -2147483648");
  CHECK(of(g.div(wide, -1)) == "-9223372036854775807 -9223372036854775808");
  CHECK(of(g.div(wide, 0)) == "0 0");
  CHECK(of(g.pointwise(Mode::mod, wide, whole(i64, {0, -1}))) == "0 0");
  CHECK(of(g.pointwise(Mode::abs, wide)) == "9223372036854775807 -9223372036854775808");
  CHECK(of(g.reduce(ReductionMode::product, wide)) == "-9223372036854775808");
  CHECK(of(g.reduce(ReductionMode::amax, narrow)) == "2147483647");
  CHECK(of(g.matmul(wide, wide)) == "1");
  CHECK(of(g.cast(wide, i32)) == "-1 0");
}

TEST_CASE_METHOD(Values, "a virtual float stays wide unless its type was set", "[reference]") {
  const Tensor x = given({1}, {2048}, f16);  // where f16 steps by 2
  CHECK(of(g.sub(g.add(x, 1), x)) == "1");
  CHECK(of(g.sub(g.add(x, 1).set_data_type(f16), x)) == "0");
  CHECK(of(g.add(x, 3)) == "2052");
  const Tensor y = given({4}, {-1.75, 0.25, nan, infinity});
  CHECK(of(g.mul(g.cast(y, i32), 1.0).set_data_type(f64)) == "-1 0 0 2147483648");
  CHECK(of(g.add(g.cast(y, boolean), 0)) == "1 1 1 1");
}

TEST_CASE_METHOD(Values, "a number is rounded to the compute type", "[reference]") {
  const Tensor x = given({1}, {0.1});
  CHECK(of(g.pointwise(Mode::cmp_eq, x, 0.1)) == "1");
  CHECK(of(g.pointwise(Mode::cmp_eq, x, 0.1, {.compute_data_type = f64})) == "0");
}

TEST_CASE_METHOD(Values, "activations have limits at the infinities", "[reference]") {
  const Tensor x = given({3}, {-infinity, infinity, nan});
  CHECK(of(g.relu(x)) == "0 inf nan");
  CHECK(of(g.sigmoid(x)) == "0 1 nan");
  CHECK(of(g.pointwise(Mode::softplus, x)) == "0 inf nan");
  CHECK(of(g.pointwise(Mode::elu, x)) == "-1 inf nan");
}

TEST_CASE_METHOD(Values, "a reduction over nothing gives its neutral value", "[reference]") {
  using enum ReductionMode;
  const Tensor reals = given({2, 0}, {});
  std::string all;
  for (const ReductionMode mode : {sum, mean, product, min, max, amax, norm1, norm2}) {
    all += of(g.reduce(mode, reals)) + ' ';
  }
  CHECK(all == "0 nan 1 inf -inf 0 0 0 ");
  CHECK(of(g.reduce(max, whole(i32, {}))) == "-2147483648");
  CHECK(of(g.reduce(min, whole(i64, {}))) == "9223372036854775807");
  CHECK(of(g.reduce(max, whole(boolean, {}))) == "0");
  CHECK(of(g.reduce(min, whole(boolean, {}))) == "1");
  CHECK(of(g.layernorm(reals, {}, {}).mean) == "nan nan");
  CHECK(of(g.conv_wgrad(given({0, 1, 3}, {}), given({0, 1, 2}, {}))) == "0 0");
}

TEST_CASE_METHOD(Values, "a window that holds only padding is a reduction over nothing", "[reference]") {
  const Tensor x = given({1, 1, 1}, {6});
  CHECK(of(g.max_pool(x, {.window = {2}, .padding = {2}})) == "-inf 6");
  CHECK(of(g.avg_pool(x, {.window = {2}, .padding = {2}})) == "nan 6");
  CHECK(of(g.avg_pool(x, {.window = {2}, .padding = {2}, .count_padding = true})) == "0 3");
}

TEST_CASE_METHOD(Values, "a batch of one sample has a variance of 0", "[reference]") {
  const Tensor ones = given({1}, {1});
  CHECK(of(g.batchnorm(given({1, 1}, {5}), {}, {}, ones, ones, {.momentum = 0.25}).running_var) == "0.75");
}

TEST_CASE_METHOD(Values, "attention ignores the keys that it does not see", "[reference]") {
  const Tensor q = given({2, 1}, {0, 0});
  const Tensor no_keys = given({0, 1}, {});
  const SdpaResult blind = g.sdpa(q, no_keys, no_keys);
  CHECK(of(blind.o) == "0 0");
  CHECK(of(blind.stats) == "-inf -inf");
  const Tensor kv = given({3, 1}, {2, 4, nan});
  CHECK(of(g.sdpa(q, kv, kv, {.causal = true}).o) == "2 3");
  CHECK(of(g.sdpa(q, kv, kv).o) == "nan nan");
}

// Every runner is compared with the reference on the hard cases. These pin the reference's own answers to them.

TEST_CASE_METHOD(Values, "a sum broadcasts either operand, and is dense", "[reference]") {
  const Tensor a = given({1, 2, 2}, {1, 2, 3, 4});
  const Tensor b = given({1, 2, 1}, {10, 20});
  for (const Tensor& sum : {g.add(a, b), g.add(b, a)}) {
    CHECK(of(sum) == "11 12 23 24");
    CHECK(sum.size_in_bytes() == 4 * sizeof(float));
  }
}

TEST_CASE_METHOD(Values, "masks and lengths hide keys, and a row that sees none is zeros", "[reference]") {
  const Tensor q = given({2, 1, 1, 1}, {0, 0}, f16);
  const Tensor kv = given({2, 1, 3, 1}, {2, 4, 9, 2, 4, 9}, f16);
  const auto o = [&](const SdpaOptions& options) { return of(g.sdpa(q, kv, kv, options).o); };
  CHECK(o({.mask = given({2, 1, 1, 3}, {0, 0, 0, 1, 1, 0}, boolean)}) == "0 3");
  CHECK(o({.bias = given({2, 1, 1, 3}, {-infinity, -infinity, -infinity, 0, 0, -infinity})}) == "0 3");
  constexpr double lowest = std::numeric_limits<float>::lowest();
  CHECK(o({.bias = given({2, 1, 1, 3}, {lowest, lowest, lowest, 0, 0, lowest})}) == "5 3");
  CHECK(o({.bias = given({3}, {-2e5, -1e5, -2e5})}) == "4 4");  // in f16 all three would be -inf
  const Tensor padded = given({2, 1, 3, 1}, {nan, nan, nan, 2, 4, nan}, f16);
  CHECK(of(g.sdpa(q, padded, padded, {.seq_len_kv = whole(i32, {0, 2})}).o) == "0 3");
}

TEST_CASE_METHOD(Values, "attention is the true softmax for any range and scale of its scores", "[reference]") {
  const Tensor q = given({1, 1}, {1});
  const Tensor k = given({3, 1}, {-200, -200, -490});
  const Tensor v = given({3, 1}, {2, 4, 9});
  CHECK(of(g.sdpa(q, k, v, {.attn_scale = 1}).o) == "3");
  CHECK(of(g.sdpa(q, k, v, {.attn_scale = 0.0}).o) == "5");
  CHECK(of(g.sdpa(q, k, v, {.attn_scale = -1}).o) == "9");
}

TEST_CASE_METHOD(Values, "cache_write drops the rows that fall outside", "[reference]") {
  const Tensor cache = given({4, 3}, std::vector<double>(12));
  const Tensor rows = given({4, 2}, {1, 2, 3, 4, 5, 6, 7, 8});
  const Tensor written = g.cache_write(cache, rows, whole(i64, {-1, 2, INT64_MAX, INT64_MIN}), {.axis = 1});
  CHECK(of(written) == "2 0 0 0 0 3 0 0 0 0 0 0");
}

TEST_CASE_METHOD(Values, "readers of an update see what memory holds", "[reference]") {
  const Tensor cache = g.cache_write(given({2, 1}, {7, 7}, f16), given({1, 1}, {2049}), 0);
  CHECK(of(g.cast(cache, f32)) == "2048 7");
  CHECK(of(g.cast(g.accumulate(given({1}, {2048}, f16), 1), f32)) == "2048");
}

TEST_CASE_METHOD(Values, "updates read old values, and land in order", "[reference]") {
  const Tensor x = given({2, 2}, {1, 2, 3, 4});
  const Tensor old = g.transpose(x, {1, 0});
  const Tensor symmetric = g.accumulate(x, old);
  CHECK(of(g.cache_write(symmetric, g.slice(old, 0, 0, 1), 1)) == "2 5 1 3");
}

TEST_CASE("cache_write leaves the bits of other rows alone", "[reference]") {
  Graph g;
  const Tensor cache = g.tensor("cache", {3, 1}, {f16});
  g.cache_write(cache, g.tensor("row", {1, 1}), 1);
  alignas(16) std::uint16_t bits[] = {0x7c01, 0, 0xfe55};  // NaNs that no conversion gives back
  const float row = 1;
  reference::execute(g, {{cache, bits}, {"row", &row}});
  CHECK(Dims(bits, bits + 3) == Dims{0x7c01, 0x3c00, 0xfe55});
}

TEST_CASE("the reference asks only for the memory that it needs", "[reference]") {
  Graph g;
  const Tensor x = g.tensor("x", {1});
  g.exp(g.tensor("dead", {1}));
  g.relu(g.tensor("empty", {0, std::int64_t{1} << 40})).set_output();
  g.tanh(g.relu(x)).set_output().set_name("y");
  g.accumulate(g.accumulate(g.tensor("total", {1}), x), 1);

  const detail::Ir& ir = detail::Access::state(g)->ir();
  std::map<std::string, float> memory;
  detail::cpu::run(ir, [&](detail::ValueId id) { return &memory[ir[id].name]; });
  CHECK(memory == std::map<std::string, float>{{"total", 1}, {"x", 0}, {"y", 0}});
}

/// `build` returns tensors that must be equal. Inputs are whole numbers, so that sums in any order are exact.
void check_equal(const std::function<std::vector<Tensor>(TestGraph&)>& build) {
  TestGraph g({.io_data_type = f64});
  const std::vector<Tensor> results = build(g);
  for (const Tensor& input : g.inputs()) g.set_hint(input, {.low = -9, .high = 9, .step = 1});
  for (const Tensor& result : results) result.set_output();
  const Memory memory(g, 1);
  reference::execute(g, memory.pack());
  const auto elements = [&](const Tensor& result) {
    const auto* data = static_cast<const double*>(memory[result.name()].data());
    return std::vector(data, data + detail::element_count(result.dims()));
  };
  CHECK(elements(results[0]).back() != 0);
  for (std::size_t i = 1; i < results.size(); ++i) CHECK((elements(results[i]) == elements(results[0])));
}

TEST_CASE("a matmul of many tiles, on many threads, is a sum of products", "[reference][threads]") {
  check_equal([](TestGraph& g) {
    const Tensor a = g.input({3, 70, 50});
    const Tensor b = g.input({50, 97});
    const Tensor products = g.mul(g.reshape(a, {3, 70, 50, 1}), b);
    return std::vector{g.matmul(a, b), g.reduce(ReductionMode::sum, products, {.axes = {2}})};
  });
}

TEST_CASE("on many threads, a convolution's gradients are its adjoints", "[reference][threads]") {
  check_equal([](TestGraph& g) {
    const ConvolutionOptions options{.padding = {2, 1}, .stride = {1, 2}, .dilation = {2, 1}, .groups = 2};
    const Tensor x = g.input({4, 16, 30, 62});
    const Tensor w = g.input({10, 8, 3, 3});
    const Tensor y = g.conv_fprop(x, w, options);
    const Tensor loss = g.input(y.dims());
    const auto dot = [&](const Tensor& a, const Tensor& b) { return g.reduce(ReductionMode::sum, g.mul(a, b)); };
    return std::vector{dot(y, loss), dot(x, g.conv_dgrad(loss, w, options).set_dim(x.dims())),
                       dot(w, g.conv_wgrad(x, loss, options).set_dim(w.dims()))};
  });
}

}  // namespace
}  // namespace weft::test
