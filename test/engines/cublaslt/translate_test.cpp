#include "weft/engines/cublaslt/translate.hpp"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <functional>
#include <random>
#include <string>
#include <vector>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "engines/cublaslt/host_gemm.hpp"
#include "weft/engines/cublaslt/engine.hpp"
#include "weft/graph.hpp"
#include "weft/reference/run.hpp"

namespace weft::test {
namespace {

using namespace detail;
using namespace detail::cublaslt;
using Catch::Matchers::ContainsSubstring;

/// Describes a graph without views, and returns its result.
using Describe = std::function<Tensor(Graph&)>;

Step step_of(const Describe& describe, DataType type = f16) {
  Graph graph({.io_data_type = type});
  describe(graph).set_output(true);
  Step step{Access::state(graph)->ir(), {}};
  canonicalize(step.ir);
  for (ValueId id = 0; id < step.ir.value_count(); ++id) {
    if (step.ir[id].is_input()) step.operands.push_back(id);
  }
  for (ValueId id = 0; id < step.ir.value_count(); ++id) {
    Value& value = step.ir[id];
    if (value.overwrites != none) value.strides = strides_of(step.ir[value.overwrites]);
    if (is_observed(value)) step.operands.push_back(id);
  }
  return step;
}

/// The operands of a step, with the same seeded values each time, in the gaps too.
struct HostOperands {
  explicit HostOperands(const Step& step) {
    std::minstd_rand random(1);
    for (const ValueId id : step.operands) {
      const Value& value = step.ir[id];
      void* data = buffers.emplace_back(span_bytes(value)).data();
      for (std::int64_t i = 0; i < span_of(value.dims, strides_of(value)); ++i) {
        store(value.type, data, i, static_cast<double>(random() % 33) / 16 - 1);
      }
      addresses.push_back(value.overwrites != none ? addresses[step.operand_index(value.overwrites)] : data);
    }
  }

  std::vector<std::vector<std::byte>> buffers;
  std::vector<void*> addresses;
};

void check_against_reference(const Step& step, const Gemm& gemm) {
  const HostOperands actual(step);
  const HostOperands expected(step);
  run_on_host(gemm, actual.addresses);
  cpu::run(step.ir, [&](ValueId id) { return expected.addresses[step.operand_index(id)]; });

  // Both sides compute in double and round once, so they differ by one rounding at most.
  const Value& result = step.ir[step.operands.back()];
  const double tolerance = is_half(result.type) ? 0x1p-7 : 0x1p-22;
  int mismatches = 0;
  for (std::int64_t i = 0; i < span_of(result.dims, strides_of(result)); ++i) {
    const auto got = load<double>(result.type, actual.addresses.back(), i);
    const auto wanted = load<double>(result.type, expected.addresses.back(), i);
    if (!(std::abs(got - wanted) <= tolerance * (std::abs(wanted) + 1e-3))) ++mismatches;
  }
  CHECK(mismatches == 0);
}

/// The GEMM of a graph that must be taken, and must give the reference's answer.
Gemm checked(const Describe& describe, DataType type = f16) {
  const Step step = step_of(describe, type);
  const Translation translation = translate(step);
  INFO(to_string(step.ir));
  REQUIRE(translation.reason.empty());
  const Gemm gemm = translation.gemm.value_or(Gemm{});
  check_against_reference(step, gemm);
  return gemm;
}

void declines(const std::string& reason, const Describe& describe, DataType type = f16) {
  const Offer offer = CublasLtEngine(Gpu{}, /*thorough=*/false, {}).offer(step_of(describe, type));
  CHECK(offer.candidates.empty());
  CHECK_THAT(offer.reason, ContainsSubstring(reason));
}

Dims sizes(const Gemm& gemm) { return {gemm.batch, gemm.m, gemm.n, gemm.k}; }

Tensor multiply(Graph& g, const Shape& a, const Shape& b, const TensorOptions& a_options = {},
                const TensorOptions& b_options = {}) {
  return g.matmul(g.tensor("a", a, a_options), g.tensor("b", b, b_options));
}

/// [3, 5, 8]
Tensor product(Graph& g) { return multiply(g, {3, 5, 16}, {16, 8}); }
Tensor bias(Graph& g, const TensorOptions& options = {}) { return g.tensor("bias", {8}, options); }
Tensor residual(Graph& g, const TensorOptions& options = {}) { return g.tensor("residual", {3, 5, 8}, options); }
Tensor gelu_tanh(Graph& g, const Tensor& x) { return g.pointwise(PointwiseMode::gelu_approx_tanh, x); }

Tensor convolve(Graph& g, const Shape& weight, const ConvolutionOptions& options = {}) {
  return g.conv_fprop(g.tensor("image", {2, 16, 3, 5}, {.layout = channels_last}),
                      g.tensor("weight", weight, {.layout = channels_last}), options);
}

TEST_CASE("cublaslt: takes every float type, and writes it or f32") {
  for (const DataType type : {f16, bf16, f32, f64}) {
    const Gemm gemm = checked([](Graph& g) { return g.relu(g.add(product(g), bias(g))); }, type);
    CHECK(gemm.result_type == type);
    Descriptors call(gemm, nullptr);
    CHECK(attribute<std::int32_t>(cublasLtMatmulDescGetAttribute, call.operation, CUBLASLT_MATMUL_DESC_COMPUTE_TYPE) ==
          (type == f64 ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F));
  }
  CHECK(checked([](Graph& g) { return g.cast(product(g), f32); }, bf16).result_type == f32);
  checked([](Graph& g) { return g.add(product(g), bias(g, {.data_type = f32})).set_data_type(f32); });
}

TEST_CASE("cublaslt: takes each matrix in either order, padded, and with any stride on a size-1 dim") {
  for (const Dims& mnk : {Dims{5, 7, 3}, {1, 7, 3}, {5, 1, 3}, {5, 7, 1}, {1, 1, 3}, {1, 7, 1}, {1, 1, 1}}) {
    for (int orders = 0; orders < 8; ++orders) {
      const auto strides = [&](int bit, std::int64_t rows, std::int64_t columns) {
        const Dims padded = (orders >> bit & 1) != 0 ? Dims{1, 9} : Dims{11, 1};
        return Dims{rows == 1 ? 1234 : padded[0], columns == 1 ? 0 : padded[1]};
      };
      const std::int64_t m = mnk[0], n = mnk[1], k = mnk[2];
      const Gemm gemm = checked([&](Graph& g) {
        return multiply(g, {m, k}, {k, n}, {.stride = strides(0, m, k)}, {.stride = strides(1, k, n)})
            .set_stride(strides(2, m, n));
      });
      CHECK(gemm.batch == 1);
    }
  }
}

TEST_CASE("cublaslt: batch dims join the rows where the right factor is shared, and else become one batch") {
  const auto of = [](const Shape& a, const Shape& b, const TensorOptions& a_options = {}) {
    return checked([&](Graph& g) { return multiply(g, a, b, a_options); });
  };
  CHECK(sizes(of({2, 3, 5, 4}, {4, 7})) == Dims{1, 7, 30, 4});
  CHECK(sizes(of({8, 1, 4}, {4, 7})) == Dims{1, 7, 8, 4});
  CHECK(sizes(of({2, 3, 5, 4}, {2, 3, 4, 7})) == Dims{6, 7, 5, 4});
  CHECK(sizes(of({2, 3, 5, 4}, {2, 1, 4, 7})) == Dims{2, 7, 15, 4});
  CHECK(sizes(of({2, 3, 1, 4}, {2, 3, 4, 7})) == Dims{6, 7, 1, 4});
  CHECK(of({5, 4}, {2, 3, 4, 7}).b.batch_stride == 0);

  const Gemm column_major = of({6, 5, 4}, {4, 7}, {.stride = {20, 1, 5}});
  CHECK(sizes(column_major) == Dims{6, 7, 5, 4});
  CHECK(column_major.a.batch_stride == 0);
}

TEST_CASE("cublaslt: takes a scale, then a bias and a residual in any order, then an activation") {
  const Gemm full =
      checked([](Graph& g) { return g.relu(g.add(g.add(g.mul(0.5, product(g)), bias(g)), residual(g))); });
  CHECK(sizes(full) == Dims{1, 8, 15, 16});
  CHECK((full.c && full.bias != none));
  checked([](Graph& g) { return gelu_tanh(g, g.add(bias(g), g.add(residual(g), product(g)))); });
  checked([](Graph& g) { return gelu_tanh(g, product(g)); });
  checked([](Graph& g) { return g.relu(g.div(g.mul(product(g), -3), 4.0)); });
  checked([](Graph& g) { return g.add(product(g), residual(g, {.stride = {80, 16, 1}})); });
  checked([](Graph& g) { return g.add(product(g), g.tensor("positions", {5, 8})); });
  checked([](Graph& g) { return g.add(multiply(g, {1, 4}, {4, 8}), g.tensor("row", {8}, {.alignment = 2})); });
  checked([](Graph& g) { return g.add(product(g), g.tensor("column", {5, 1})).set_stride({40, 1, 5}); });
}

TEST_CASE("cublaslt: a target that is updated in place is c, even if it could pass for a bias") {
  for (const int rows : {1, 5}) {
    const Gemm gemm = checked([&](Graph& g) {
      return g.accumulate(g.tensor("target", {rows, 8}, {.stride = {24, 1}}), multiply(g, {rows, 4}, {4, 8}));
    });
    CHECK(gemm.bias == none);
    CHECK(gemm.c.value_or(Matrix{}).leading_dim == gemm.d.leading_dim);
  }
}

TEST_CASE("cublaslt: a 1x1 convolution is one GEMM, also into a slice of channels") {
  const Gemm gemm = checked([](Graph& g) {
    const Tensor y = g.add(convolve(g, {8, 16, 1, 1}), g.tensor("bias", {1, 8, 1, 1}));
    const Tensor skip = g.tensor("skip", y.dims(), {.layout = channels_last});
    return g.relu(g.add(y, skip)).set_stride({360, 1, 120, 24});
  });
  CHECK(sizes(gemm) == Dims{1, 8, 30, 16});
  CHECK(gemm.d.leading_dim == 24);
}

TEST_CASE("cublaslt: the search hears of every misalignment, and keeps split sums in the compute type") {
  const Gemm aligned = checked(product);
  const Gemm skewed = checked([](Graph& g) {
    return multiply(g, {2, 5, 8}, {2, 8, 7}, {.stride = {44, 8, 1}}, {.stride = {64, 8, 1}, .alignment = 4});
  });
  cublasLtMatmulPreferenceOpaque_t preference = {};
  restrict_search(preference, skewed);
  const auto read = [&](auto name) {
    return attribute<std::uint32_t>(cublasLtMatmulPreferenceGetAttribute, preference, name);
  };
  CHECK(read(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES) == 4);  // the address of "b"
  CHECK(read(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES) == 8);  // the batch stride of "a"
  CHECK(read(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES) == 2);  // rows of 7
  CHECK(read(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK) == CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
  CHECK(roofline_factor(aligned) == 1);
  CHECK((roofline_factor(skewed) > 2 && roofline_factor(skewed) < last_resort));
}

TEST_CASE("cublaslt: declines an epilogue whose answer would differ") {
  declines("no epilogue gelu", [](Graph& g) { return g.gelu(product(g)); });
  declines("no epilogue relu alpha=0.1", [](Graph& g) { return g.relu(product(g), {.alpha = 0.1}); });
  declines("no epilogue div", [](Graph& g) { return g.div(2.0, product(g)); });
  declines(
      "too coarse", [](Graph& g) { return gelu_tanh(g, product(g)); }, f32);
  declines("after the activation", [](Graph& g) { return g.add(g.relu(product(g)), residual(g)); });
  declines("before it adds", [](Graph& g) { return g.mul(g.add(product(g), bias(g)), 2); });
  declines("only by a number", [](Graph& g) { return g.mul(product(g), g.tensor("scale", {1})); });
  declines("no normal f32", [](Graph& g) { return g.mul(product(g), 0); });
  declines("only tensors in memory", [](Graph& g) { return g.add(product(g), 1); });
  declines("is an output", [](Graph& g) { return g.relu(product(g).set_output(true)); });
  declines("cannot round", [](Graph& g) { return g.add(product(g).set_data_type(f16), bias(g)); });
  declines("compute type", [](Graph& g) { return g.add(product(g), bias(g), {.compute_data_type = f64}); });
  declines("bias is f32", [](Graph& g) { return g.add(product(g), bias(g, {.data_type = f32})); });
  declines("bias is neither", [](Graph& g) { return g.add(product(g), bias(g, {.alignment = 8})); });
  declines("residual is neither", [](Graph& g) { return g.add(product(g), residual(g, {.stride = {5, 1, 15}})); });
  declines("at most one", [](Graph& g) { return g.add(g.add(product(g), residual(g)), g.tensor("r", {3, 5, 8})); });
}

TEST_CASE("cublaslt: declines what is no GEMM within its limits") {
  declines("only a matmul", [](Graph& g) { return g.relu(bias(g)); });
  declines("only a matmul", [](Graph& g) { return convolve(g, {8, 16, 3, 3}); });
  declines("only a matmul", [](Graph& g) { return convolve(g, {8, 8, 1, 1}); });
  declines("only a matmul", [](Graph& g) { return convolve(g, {8, 16, 1, 1}, {.stride = {2}}); });
  declines("only a matmul", [](Graph& g) { return convolve(g, {8, 16, 1, 1}, {.post_padding = {0, 1}}); });
  declines("only floats", [](Graph& g) { return multiply(g, {2, 2}, {2, 2}, {.data_type = i32}, {.data_type = i32}); });
  declines(
      "as f16", [](Graph& g) { return g.cast(product(g), f16); }, f32);
  declines("inner size is 0", [](Graph& g) { return multiply(g, {5, 0}, {0, 7}); });
  declines("not evenly spaced", [](Graph& g) {
    return multiply(g, {2, 3, 5, 4}, {2, 3, 4, 7}, {.stride = {64, 20, 4, 1}});
  });
  declines("no matrix", [](Graph& g) { return multiply(g, {5, 4}, {4, 7}, {.stride = {8, 2}}); });
  declines("no matrix", [](Graph& g) { return multiply(g, {5, 4}, {4, 7}, {.stride = {0, 1}}); });
  declines("no unit stride", [](Graph& g) { return multiply(g, {5, 4}, {4, 7}).set_stride({14, 2}); });
  declines("batch of 65536", [](Graph& g) { return multiply(g, {65536, 2, 4}, {65536, 4, 2}); });
  declines("a size is over", [](Graph& g) { return multiply(g, {65536, 32768, 8}, {8, 8}); });
}

TEST_CASE("cublaslt: whatever it takes of random shapes and strides gives the reference's answer") {
  std::minstd_rand random(2);
  const auto size = [&] { return static_cast<std::int64_t>(random() % 3 + 1); };
  const auto thinned = [&](Dims dims, int axes) {
    for (int axis = 0; axis < axes; ++axis) dims[axis] = random() % 3 == 0 ? 1 : dims[axis];
    return dims;
  };
  const auto strides = [&](const Dims& dims) {
    Axes order = axis_range(0, rank(dims));
    if (random() % 2 == 0) std::swap(order[random() % order.size()], order[random() % order.size()]);
    Dims padded = dims;
    if (random() % 4 == 0) padded[random() % dims.size()] += 1;
    return dense_strides(padded, order);
  };
  int taken = 0;
  for (int round = 0; round < 1000; ++round) {
    const Step step = step_of([&](Graph& g) {
      const auto input = [&](const std::string& name, const Dims& dims) {
        return g.tensor(name, dims, {.stride = strides(dims)});
      };
      const Dims a = {size(), size(), size(), size()};
      const Tensor left = input("a", thinned(a, 2));
      Tensor y = g.matmul(left, input("b", thinned({a[0], a[1], a[3], size()}, 2)));
      for (auto addend = random() % 3; addend > 0; --addend)
        y = g.add(y, input(text('c', addend), thinned(y.dims(), 4)));
      return y.set_stride(strides(y.dims()));
    });
    const Translation translation = translate(step);
    INFO(to_string(step.ir));
    CHECK(translation.gemm.has_value() == translation.reason.empty());
    if (!translation.gemm) continue;
    check_against_reference(step, *translation.gemm);
    ++taken;
  }
  CHECK(taken > 250);
}

TEST_CASE("8-bit factors lie along the inner axis, and FP8 takes its scales from memory", "[cublaslt]") {
  const auto bytes = [](Graph& g, DataType a, DataType b) {
    return multiply(g, {5, 32}, {32, 8}, {a}, {.data_type = b, .stride = {1, 32}});
  };
  const auto scale = [](Graph& g, const char* name) { return g.tensor(name, {1}, {f32}); };
  const Gemm gemm = checked([&](Graph& g) {
    const Tensor scaled = g.mul(bytes(g, f8_e5m2, f8_e4m3), scale(g, "first"));
    return g.relu(g.add(g.mul(scaled, scale(g, "second")), bias(g)));
  });
  CHECK((gemm.a_type == f8_e4m3 && gemm.b_type == f8_e5m2));  // swapped, for a row-major result
  CHECK(checked([&](Graph& g) { return bytes(g, i8, i8); }).result_type == i32);

  declines("along the inner axis", [](Graph& g) { return multiply(g, {5, 32}, {32, 16}, {i8}, {i8}); });
  declines("f8_e5m2 by f8_e5m2", [&](Graph& g) { return bytes(g, f8_e5m2, f8_e5m2); });
  declines("is not one f32", [&](Graph& g) { return g.mul(bytes(g, f8_e4m3, f8_e4m3), bias(g, {f32})); });
  declines("as f8_e4m3", [&](Graph& g) { return g.cast(bytes(g, f8_e4m3, f8_e4m3), f8_e4m3); });
}

}  // namespace
}  // namespace weft::test
