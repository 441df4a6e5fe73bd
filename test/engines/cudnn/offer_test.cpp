// Which steps cuDNN accepts, in which form, and why the engine declines the others.
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <set>
#include <string>

#include "engines/cudnn/offers.hpp"

namespace weft::test {
namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::StartsWith;
using detail::Offer;

/// A graph whose inputs are made as they are needed. An offer covers the nodes that its result depends on.
struct Fixture : TestGraph {
  explicit Fixture(DataType type = f16) : TestGraph(GraphOptions{.io_data_type = type}) {}

  Tensor image(const Shape& shape) { return input(shape, {.layout = channels_last}); }
  Tensor conv(const ConvolutionOptions& options = {.padding = {1}}) {
    return conv_fprop(image({16, 64, 56, 56}), image({128, 64, 3, 3}), options);
  }
  Tensor product() { return matmul(input({8, 1024, 768}), input({768, 3072})); }
  Tensor attention(const Shape& q, const Shape& kv, const SdpaOptions& options = {}) {
    return sdpa(input(q), input(kv), input(kv), options).o;
  }

  Offer offer(const Tensor& result, bool thorough = false) const { return cudnn_offer(*this, result, thorough); }
  std::string best(const Tensor& result) const { return verdict(offer(result)); }
};

TEST_CASE("cuDNN takes every pass of a convolution, at each rank, type and layout", "[cudnn]") {
  for (const DataType type : {f16, bf16, f32, f64}) {
    for (const Layout layout : {row_major, channels_last}) {
      for (int rank = 3; rank <= 5; ++rank) {
        CAPTURE(to_string(type), layout, rank);
        Fixture g(type);
        const auto tensor = [&](Dims dims, std::int64_t size) {
          dims.resize(rank, size);
          return g.input(dims, {.layout = layout});
        };
        const Tensor x = tensor({4, 32}, 12);
        const Tensor w = tensor({64, 32}, 3);
        const Tensor loss = tensor({4, 64}, 10);
        CHECK_THAT(g.best(g.conv_fprop(x, w)), StartsWith("conv_fprop, precompiled"));
        CHECK_THAT(g.best(g.conv_dgrad(loss, w)), StartsWith("conv_dgrad, precompiled"));
        CHECK_THAT(g.best(g.conv_wgrad(x, loss)), StartsWith("conv_wgrad, precompiled"));
      }
    }
  }
}

TEST_CASE("cuDNN takes any window, groups, and any stride on a size-1 dim", "[cudnn]") {
  Fixture g;
  const auto bare = StartsWith("conv_fprop, precompiled");
  CHECK_THAT(g.best(g.conv({.padding = {0, 2}, .post_padding = {1, 0}, .stride = {2, 1}, .dilation = {1, 2}})), bare);
  CHECK_THAT(g.best(g.conv_fprop(g.image({8, 64, 28, 28}), g.image({64, 16, 3, 3}))), bare);
  CHECK_THAT(g.best(g.conv_fprop(g.image({8, 64, 28, 28}), g.image({64, 1, 3, 3}))), bare);
  CHECK_THAT(g.best(g.conv_fprop(g.input({2, 8, 1, 16}, {.stride = {128, 1, 7, 8}}), g.image({8, 8, 1, 3}))), bare);
}

TEST_CASE("Residual, bias and relu reach the precompiled engines in any order", "[cudnn]") {
  Fixture g;
  const Tensor y = g.conv();
  const Tensor bias = g.input({128, 1, 1});
  const Tensor skip = g.image(y.dims());
  const auto precompiled = StartsWith("conv_fprop with bias and activation, precompiled");
  for (const Tensor& sum : {g.add(y, bias), g.add(skip, y), g.add(g.add(y, bias), skip), g.add(bias, g.add(y, skip))}) {
    CHECK_THAT(g.best(sum), precompiled);
    CHECK_THAT(g.best(g.relu(sum)), precompiled);
  }
  CHECK_THAT(g.best(g.relu(y)), precompiled);
  CHECK(g.offer(g.relu(g.add(y, bias))).candidates.at(0).build() != nullptr);

  const auto compiled = StartsWith("conv_fprop, runtime-compiled");
  CHECK_THAT(g.best(g.add(g.relu(y), bias)), compiled);
  CHECK_THAT(g.best(g.relu(y, {.alpha = 0.1})), compiled);
  CHECK_THAT(g.best(g.add(y, g.input({128, 1, 1}, {.data_type = f32}))), compiled);
  CHECK_THAT(g.best(g.relu(g.add(y, bias).set_data_type(f16))), compiled);
  CHECK_THAT(g.best(g.relu(y).set_stride({256 * 56 * 56, 1, 256 * 56, 256})), compiled);
  CHECK_THAT(g.best(g.relu(y.set_output())), declined("only the last result"));
}

TEST_CASE("A thorough offer has distinct candidates of both kinds", "[cudnn]") {
  Fixture g;
  for (const Tensor& result : {g.conv(), g.relu(g.add(g.conv(), g.input({128, 1, 1})))}) {
    const Offer offer = g.offer(result, true);
    std::set<std::string> labels;
    for (const detail::Candidate& candidate : offer.candidates) labels.insert(candidate.label);
    CHECK(labels.size() == offer.candidates.size());
    CHECK(count_labels(offer, "precompiled") >= 8);
    CHECK(count_labels(offer, "runtime-compiled") >= 2);
    CHECK(count_labels(g.offer(result), "runtime-compiled") == 0);
  }
}

TEST_CASE("Convolutions that cuDNN may get wrong or run slowly are declined", "[cudnn]") {
  Fixture g;
  CHECK_THAT(g.best(g.conv_fprop(g.image({2, 8, 0, 9}), g.image({8, 8, 3, 3}), {.padding = {2}})),
             declined("is empty"));
  CHECK_THAT(g.best(g.conv({.padding = {3}})), declined("in the padding"));
  CHECK_THAT(g.best(g.conv({.compute_data_type = f64})), declined("computes in f64"));
  CHECK_THAT(g.best(g.add(g.conv(), g.image({16, 128, 1, 1}))), declined("neither full, per channel nor a scalar"));
  CHECK_THAT(g.best(g.relu(g.conv_fprop(g.image({8, 64, 28, 28}), g.image({64, 1, 3, 3})))), declined("narrow groups"));
  CHECK_THAT(g.best(g.silu(g.conv_fprop(g.image({8, 3, 28, 28}), g.image({64, 3, 3, 3})))), declined("16 bytes"));
  CHECK_THAT(g.best(g.relu(g.conv_wgrad(g.image({8, 8, 9, 9}), g.image({8, 8, 7, 7})))), declined("not fused"));
  CHECK_THAT(g.best(g.conv_fprop(g.input({2, 8, 9, 9}), g.image({8, 8, 3, 3}))), declined("one layout"));
  CHECK_THAT(g.best(g.conv_fprop(g.input({2, 8, 9, 9}, {.stride = {0, 1, 72, 8}}), g.image({8, 8, 3, 3}))),
             declined("dense"));
  Fixture wide(f32);
  CHECK_THAT(wide.best(wide.silu(wide.conv())), declined("16-bit"));
}

TEST_CASE("A matmul's batch dims fold into rank 3", "[cudnn]") {
  const auto folded = [](const Shape& a, const Shape& b) {
    TestGraph g;
    g.matmul(g.input(a), g.input(b));
    const detail::cudnn::FoldedMatmul matmul = detail::cudnn::fold({g.ir(), {}});
    return detail::text(matmul.a.dims, matmul.b.dims, matmul.product);
  };
  CHECK(folded({5, 8}, {8, 16}) == "[1,5,8][1,8,16][1,5,16]");
  CHECK(folded({2, 3, 5, 8}, {8, 16}) == "[1,30,8][1,8,16][1,30,16]");
  CHECK(folded({2, 3, 5, 8}, {2, 3, 8, 16}) == "[6,5,8][6,8,16][6,5,16]");
  CHECK(folded({2, 3, 5, 8}, {2, 1, 8, 16}) == "[2,15,8][2,8,16][2,15,16]");
  CHECK(folded({5, 8}, {3, 8, 16}) == "[1,5,8][3,8,16][3,5,16]");
  CHECK(folded({3, 1, 8}, {3, 8, 16}) == "[3,1,8][3,8,16][3,1,16]");
  CHECK(folded({3, 1, 8}, {8, 16}) == "[1,3,8][1,8,16][1,3,16]");
  CHECK_THROWS_WITH(folded({2, 3, 5, 8}, {3, 8, 16}), ContainsSubstring("do not fold"));
}

TEST_CASE("cuDNN takes a matmul with each fused mode", "[cudnn]") {
  Fixture g;
  const Tensor y = g.product();
  const auto fused = StartsWith("matmul");
  for (const detail::cudnn::EpilogueMode& mode : detail::cudnn::epilogue_modes) {
    if (mode.ours == PointwiseMode::round) continue;  // it is fused only as part of quantize
    CAPTURE(to_string(mode.ours));
    const bool is_unary = detail::info(mode.ours).arity == 1;
    CHECK_THAT(g.best(is_unary ? g.pointwise(mode.ours, y) : g.pointwise(mode.ours, g.relu(y), 6)), fused);
  }
  CHECK_THAT(g.best(y), fused);
  CHECK_THAT(g.best(g.mul(g.sigmoid(y), y)), fused);
  CHECK_THAT(g.best(g.add(g.input({1024, 3072}), y)), fused);
  CHECK_THAT(g.best(g.mul(y, g.input({}, {.data_type = f32}))), fused);
  CHECK_THAT(g.best(g.matmul(g.input({64, 32}, {.stride = {1, 64}}), g.input({32, 8}, {.stride = {1, 32}}))), fused);
}

TEST_CASE("The cheap forms of GELU are offered only for 16-bit results", "[cudnn]") {
  Fixture g;
  const Tensor y = g.gelu(g.add(g.product(), g.input({3072})));
  const Offer offer = g.offer(y);
  CHECK_THAT(verdict(offer), StartsWith("matmul, gelu by tanh"));
  CHECK(count_labels(offer, "gelu by exp") > 0);
  CHECK(count_labels(offer, "gelu by erf") > 0);
  CHECK_THAT(g.best(y.set_data_type(f32)), StartsWith("matmul, gelu by erf"));
}

TEST_CASE("Matmuls and epilogues that cuDNN may get wrong are declined", "[cudnn]") {
  Fixture g;
  const Tensor y = g.product();
  const Tensor b = g.input({32, 16});
  CHECK_THAT(g.best(g.max(y, 1)), declined("max is not fused"));
  CHECK_THAT(g.best(g.min(y, 1)), declined("only to cap a relu"));
  CHECK_THAT(g.best(g.relu(y, {.alpha = 2})), declined("leaky relu"));
  CHECK_THAT(g.best(g.sub(1, y)), declined("first operand"));
  CHECK_THAT(g.best(g.tanh(y).set_data_type(f32)), declined("too coarse"));
  CHECK_THAT(g.best(g.cast(y, i32)), declined("i32, which is not fused"));
  CHECK_THAT(g.best(g.cast(y, f8_e5m2)), declined("turns an infinity into"));
  CHECK_THAT(g.best(g.relu(y, {.compute_data_type = f64})), declined("computes in f64"));
  CHECK_THAT(g.best(g.add(y, g.input({3072}, {.alignment = 8}))), declined("not aligned"));
  CHECK_THAT(g.best(g.matmul(g.input({8, 32}, {.stride = {40, 1}}), b)), declined("not packed"));
  CHECK_THAT(g.best(g.matmul(g.input({8, 32}, {.stride = {0, 1}}), b)), declined("stride 0"));
  CHECK_THAT(g.best(g.matmul(g.input({8, 32}), b).set_stride({24, 1})), declined("not packed"));
  CHECK_THAT(g.best(g.matmul(g.input({8, 30}), g.input({30, 16}))), declined("16 bytes"));
  CHECK_THAT(g.best(g.matmul(g.input({65536, 8, 8}), g.input({65536, 8, 8}))), declined("65535"));
  CHECK_THAT(g.best(g.relu(b)), declined("does not start with"));
  CHECK_THAT(g.best(g.mul(g.relu(y).set_output(), 2)), declined("only the last result"));
  Fixture wide(f32);
  CHECK_THAT(wide.best(wide.product()), declined("16-bit"));
}

TEST_CASE("cuDNN takes attention as one op and as a pattern", "[cudnn]") {
  for (const DataType type : {f16, bf16}) {
    for (const bool has_stats : {false, true}) {
      for (const bool causal : {false, true}) {
        CAPTURE(to_string(type), has_stats, causal);
        Fixture g(type);
        const SdpaResult result =
            g.sdpa(g.input({2, 8, 100, 64}), g.input({2, 2, 77, 64}), g.input({2, 2, 77, 32}), {.causal = causal});
        result.stats.set_output(has_stats);
        const Offer offer = g.offer(result.o);
        CHECK(count_labels(offer, "composite") > 0);
        CHECK((count_labels(offer, "unified") > 0) == (!causal && has_unified_attention()));
      }
    }
  }
}

TEST_CASE("A decode step's grouped heads can be query rows", "[cudnn]") {
  Fixture g;
  const SdpaResult result = g.sdpa(g.input({8, 32, 1, 128}), g.input({8, 8, 4096, 128}), g.input({8, 8, 4096, 128}));
  CHECK_THAT(g.best(result.o), StartsWith(plain_attention() + ", runtime-compiled"));
  CHECK(count_labels(g.offer(result.o), "heads as rows") > 0);
  result.stats.set_output();
  CHECK_THAT(g.best(result.o), StartsWith(plain_attention() + ", heads as rows"));
}

TEST_CASE("Attention that cuDNN gets wrong or refuses is declined", "[cudnn]") {
  Fixture g;
  const Shape usual = {2, 4, 32, 16};
  CHECK_THAT(g.best(g.attention(usual, usual, {.attn_scale = 1e300})), declined("positive f32"));
  CHECK_THAT(g.best(g.attention({2, 4, 1, 16}, usual, {.causal = true})), declined("single query"));
  CHECK_THAT(g.best(g.attention(usual, {2, 4, 1, 16})), declined("single key"));
  CHECK_THAT(g.best(g.attention({2, 4, 32, 20}, {2, 4, 32, 20})), declined("16 bytes"));
  CHECK_THAT(g.best(g.attention({2, 4, 32, 264}, {2, 4, 32, 264})), declined("larger than 256"));
  CHECK_THAT(g.best(g.attention({65536, 1, 1, 8}, {65536, 1, 2, 8})), declined("65535"));
  CHECK_THAT(g.best(g.relu(g.attention(usual, usual))), declined("no epilogue"));
  CHECK_THAT(g.best(g.attention(usual, usual).set_data_type(f32)), declined("16-bit"));
}

TEST_CASE("cuDNN takes layer and RMS norm over dense rows", "[cudnn]") {
  Fixture g;
  const Tensor x = g.input({8, 128, 768});
  const Tensor gain = g.input({1, 1, 768});
  const Tensor wide_gain = g.input({1, 1, 768}, {.data_type = f32});
  CHECK(g.best(g.rmsnorm(x, gain).y).starts_with("rmsnorm"));
  const auto expected = [&](const Tensor& parameter) {
    return g.offer(g.layernorm(x, parameter, parameter).y).candidates.at(0).expected_microseconds;
  };
  CHECK(expected(wide_gain) > 2 * expected(gain));
  CHECK_THAT(g.best(g.layernorm(x, gain, {}).y), declined("left out"));
  CHECK_THAT(g.best(g.silu(g.rmsnorm(x, gain).y)), declined("only alone"));
  CHECK_THAT(g.best(g.rmsnorm(x, g.input({1, 128, 1})).y), declined("dense rows"));
  const Tensor per_channel = g.input({1, 128, 1, 1});
  const LayernormResult over_channels = g.layernorm(g.image({16, 128, 28, 28}), per_channel, per_channel);
  over_channels.mean.set_output();
  CHECK_THAT(g.best(over_channels.y), StartsWith("layernorm"));
}

TEST_CASE("cuDNN gets no epilogue in which an FMA would give a product two values", "[cudnn]") {
  Fixture g;
  const Tensor y = g.mul(g.product(), 0.3);
  CHECK_THAT(g.best(g.sub(y, g.relu(y))), declined("two values"));
  CHECK_THAT(g.best(g.add(y, 1)), StartsWith("matmul"));
}

TEST_CASE("cuDNN takes training batch norm on channels-last data", "[cudnn]") {
  Fixture g;
  const Tensor x = g.image({16, 64, 28, 28});
  const Tensor p = g.input({1, 64, 1, 1}, {.data_type = f32});
  CHECK_THAT(g.best(g.batchnorm(x, p, p, {}, {}).y), StartsWith("batchnorm"));
  CHECK_THAT(g.best(g.batchnorm(g.input(x.dims()), p, p, {}, {}).y), declined("channels-last"));
  CHECK_THAT(g.best(g.batchnorm(x, g.input(p.dims()), p, {}, {}).y), declined("is not f32"));
  const BatchnormResult result = g.batchnorm(x, p, p, p, p);
  set_outputs({result.running_mean, result.running_var});
  CHECK_THAT(g.best(g.relu(result.y)), StartsWith("batchnorm"));
  CHECK_THAT(g.best(g.silu(result.y)), declined("only a relu"));
}

}  // namespace
}  // namespace weft::test
