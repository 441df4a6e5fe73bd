// What the frontend's ops mean, where that is more than Weft's op of the same name.
#include <catch2/catch_test_macros.hpp>

#include <cmath>
#include <numeric>

#include "frontend/rig.hpp"

namespace weft::test {
namespace {

using Given = fe::PointwiseMode_t;
using Own = PointwiseMode;
using namespace fe::graph;

/// A tensor of a type that Weft lacks, on these bytes.
Handle coded_input(Rig& r, Type type, const Dims& dims, const Dims& strides, const Numbers& bytes) {
  Handle tensor = r.graph.tensor(Attributes().set_data_type(type).set_dim(dims).set_stride(strides));
  r.place(tensor, r.memory(u8, {std::ssize(bytes)}, bytes));
  return tensor;
}

void expect_bytes(Rig& r, const Handle& tensor, Type type, const Numbers& bytes) {
  r.place(tensor, r.memory(u8, {std::ssize(bytes)}, {99}));
  r.expect(tensor, r(r.memory(u8, {std::ssize(bytes)}, bytes)));
  tensor->set_data_type(type);
}

void expect_numbers(Rig& r, const Handle& tensor, const Numbers& numbers) {
  r.expect(tensor, r(r.memory(f32, {std::ssize(numbers)}, numbers)));
}

TEST_CASE("each pointwise mode is Weft's of that name") {
  Rig r(Type::FLOAT);
  const Handle a = r.input({2, 8}, Type::FLOAT, {0.25, 1.5, 0.5, 2, 1}),
               b = r.input({2, 8}, Type::FLOAT, {0.25, -1.25, 1});
  const std::pair<Given, Own> unary[] = {{Given::IDENTITY, Own::identity},
                                         {Given::ABS, Own::abs},
                                         {Given::NEG, Own::neg},
                                         {Given::CEIL, Own::ceil},
                                         {Given::FLOOR, Own::floor},
                                         {Given::EXP, Own::exp},
                                         {Given::SIN, Own::sin},
                                         {Given::COS, Own::cos},
                                         {Given::TAN, Own::tan},
                                         {Given::ERF, Own::erf},
                                         {Given::RECIPROCAL, Own::reciprocal}};
  const std::pair<Given, Own> binary[] = {{Given::ADD, Own::add},         {Given::ADD_SQUARE, Own::add_square},
                                          {Given::SUB, Own::sub},         {Given::MUL, Own::mul},
                                          {Given::DIV, Own::div},         {Given::MOD, Own::mod},
                                          {Given::MAX, Own::max},         {Given::MIN, Own::min},
                                          {Given::POW, Own::pow},         {Given::CMP_EQ, Own::cmp_eq},
                                          {Given::CMP_NEQ, Own::cmp_neq}, {Given::CMP_GT, Own::cmp_gt},
                                          {Given::CMP_GE, Own::cmp_ge},   {Given::CMP_LT, Own::cmp_lt},
                                          {Given::CMP_LE, Own::cmp_le}};
  const std::tuple<Given, Given, Own> activations[] = {
      {Given::RELU_FWD, Given::RELU_BWD, Own::relu},
      {Given::TANH_FWD, Given::TANH_BWD, Own::tanh},
      {Given::SIGMOID_FWD, Given::SIGMOID_BWD, Own::sigmoid},
      {Given::ELU_FWD, Given::ELU_BWD, Own::elu},
      {Given::GELU_FWD, Given::GELU_BWD, Own::gelu},
      {Given::SWISH_FWD, Given::SWISH_BWD, Own::silu},
      {Given::SOFTPLUS_FWD, Given::SOFTPLUS_BWD, Own::softplus},
      {Given::GELU_APPROX_TANH_FWD, Given::GELU_APPROX_TANH_BWD, Own::gelu_approx_tanh}};
  for (const auto& [given, own] : unary) r.expect(apply(r.graph, given, b), r.model.pointwise(own, r(b)));
  for (const auto& [given, own] :
       {std::pair{Given::LOG, Own::log}, {Given::SQRT, Own::sqrt}, {Given::RSQRT, Own::rsqrt}})
    r.expect(apply(r.graph, given, a), r.model.pointwise(own, r(a)));
  for (const auto& [given, own] : binary) r.expect(apply(r.graph, given, a, b), r.model.pointwise(own, r(a), r(b)));
  for (const auto& [forward, backward, own] : activations) {
    r.expect(apply(r.graph, forward, b), r.model.pointwise(own, r(b)));
    r.expect(apply(r.graph, backward, a, b), r.model.activation_backward(own, r(a), r(b)));
  }
  r.check(1e-5);
}

TEST_CASE("clips, truth values, indices and conversions") {
  Rig r(Type::FLOAT);
  Graph& m = r.model;
  const Handle x = r.input({1, 8}, Type::FLOAT, {-200, -1.5, 0, 0.5, 1, 2.5, 3.75, 300});
  const auto clipped = [](Given mode) {
    return Pointwise_attributes()
        .set_mode(mode)
        .set_relu_lower_clip(0.5)
        .set_relu_upper_clip(3)
        .set_relu_lower_clip_slope(0.25);
  };
  expect_numbers(r, r.graph.pointwise(x, clipped(Given::RELU_FWD)), {-49.625, 0, 0.375, 0.5, 1, 2.5, 3, 3});
  expect_numbers(r, r.graph.pointwise(x, x, clipped(Given::RELU_BWD)), {-50, -0.375, 0, 0.125, 1, 2.5, 0, 0});
  const Handle index = r.graph.pointwise(x, Pointwise_attributes().set_mode(Given::GEN_INDEX).set_axis(1));
  expect_numbers(r, apply(r.graph, Given::DIV, index, r.graph.tensor(2)), {0, 0.5, 1, 1.5, 2, 2.5, 3, 3.5});
  const Handle byte = apply(r.graph, Given::IDENTITY, x);
  expect_numbers(r, byte, {-128, -2, 0, 0, 1, 2, 4, 127});
  byte->set_data_type(Type::INT8);
  const Handle bits = coded_input(r, Type::BOOLEAN, {1, 8}, {8, 1}, {0b1010'0110});
  expect_numbers(
      r, r.graph.pointwise(x, r.graph.tensor(7.0F), bits, Pointwise_attributes().set_mode(Given::BINARY_SELECT)),
      {7, -1.5, 0, 7, 7, 2.5, 7, 300});
  expect_bytes(r, apply(r.graph, Given::LOGICAL_AND, bits, x), Type::BOOLEAN, {0b1010'0010});
  expect_bytes(r, apply(r.graph, Given::LOGICAL_OR, bits, apply(r.graph, Given::LOGICAL_NOT, index)), Type::BOOLEAN,
               {0b1010'0111});
  const Handle product = r.graph.reduction(x, Reduction_attributes().set_mode(fe::ReductionMode_t::MUL_NO_ZEROS));
  product->set_dim({1, 1});
  expect_numbers(r, product, {421875});
  const Handle seed = r.input({1, 1}, Type::INT64, {5});
  const Handle drawn = r.graph.rng(seed, seed,
                                   Rng_attributes()
                                       .set_distribution(fe::RngDistribution_t::BERNOULLI)
                                       .set_bernoulli_probability(0.75)
                                       .set_dim({4, 16}));
  r.expect(drawn, m.mul(m.dropout(r(r.memory(f32, {4, 16}, {1})), 5, 5, {0.25}), 0.75));
  r.check(1e-6);
}

TEST_CASE("views, and results that are channels-last unless they are told") {
  Rig r(Type::FLOAT);
  Graph& m = r.model;
  const Handle x = r.input({2, 4, 3, 5}, channels_last);
  const auto reshaped = [&](fe::ReshapeMode_t mode) {
    return r.graph.reshape(x, Reshape_attributes().set_dim({30, 4}).set_reshape_mode(mode));
  };
  r.expect(reshaped(fe::ReshapeMode_t::LOGICAL), r(x));
  r.expect(reshaped(fe::ReshapeMode_t::VIEW_ONLY), m.transpose(r(x), {0, 2, 3, 1}));
  r.expect(r.graph.transpose(x, Transpose_attributes().set_permutation({3, 0, 1, 2})), m.transpose(r(x), {3, 0, 1, 2}));
  r.expect(r.graph.slice(x, Slice_attributes().set_slices({{0, 2}, {1, 4}, {0, 3}, {0, 5}}).set_strides({1, 2})),
           m.slice(r(x), 1, 1, 4, {.step = 2}));
  r.expect(r.graph.concatenate({x, apply(r.graph, Given::NEG, x)}, Concatenate_attributes().set_axis(1)),
           m.concat({r(x), m.mul(r(x), -1)}, 1));
  const Handle part = r.graph.slice(x, Slice_attributes().set_slices({{0, 2}, {0, 2}, {0, 3}, {0, 5}}));
  r.expect(apply(r.graph, Given::NEG, r.graph.reshape(part, Reshape_attributes().set_dim({2, 30}).set_stride({1, 4}))),
           m.mul(m.transpose(m.slice(r(x), 1, 0, 2), {1, 0, 2, 3}), -1));
  const Handle sums = r.graph.reduction(x, Reduction_attributes().set_mode(fe::ReductionMode_t::NORM2));
  sums->set_dim({2, 4, 1, 5});
  r.expect(sums, m.reduce(ReductionMode::norm2, r(x), {.axes = {2}}));
  r.check(1e-6);
  CHECK(sums->get_stride() == Dims{20, 1, 20, 4});
}

TEST_CASE("the strides that a result gets") {
  Rig r(Type::FLOAT);
  const Dims dims = {2, 4, 3, 5};
  const Handle rows = r.input(dims), pixels = r.input(dims, channels_last), scale = r.input({1, 4, 3, 5});
  const Handle statistic = r.input({2, 1, 1, 1});
  const auto with = [&](auto attributes) { return attributes.set_saved_mean_and_inv_variance(statistic, statistic); };
  const Handle sum = apply(r.graph, Given::ADD, rows, pixels), other_sum = apply(r.graph, Given::ADD, pixels, rows);
  const auto plain = r.graph.layernorm_backward(rows, rows, scale, with(Layernorm_backward_attributes()));
  const auto adaptive = r.graph.adalayernorm_backward(pixels, pixels, scale, with(AdaLayernorm_backward_attributes()));
  const Handle grey = r.input({2, 1, 3, 5}, channels_last), colors = r.input({2, 3, 3, 5}, channels_last);
  const Handle joined = r.graph.concatenate({grey, colors}, Concatenate_attributes().set_axis(1));
  require_good(r.graph.validate());
  for (const Handle& each : {sum, plain[0], plain[1], joined}) CHECK(each->get_stride() == pixels->get_stride());
  for (const Handle& each : {other_sum, adaptive[0], adaptive[1]}) CHECK(each->get_stride() == rows->get_stride());
}

TEST_CASE("bits in rows that are not whole bytes, and integers where Weft takes floats") {
  Rig r(Type::FLOAT);
  Graph& m = r.model;
  const Handle bits = coded_input(r, Type::BOOLEAN, {3, 4}, {1, 3}, {0b0110'1001, 0b0101});
  const Handle gradient = r.input({1, 4}, Type::INT8, {1, 2, 3, 4});
  expect_numbers(r, apply(r.graph, Given::RELU_BWD, gradient, bits), {1, 2, 3, 0, 0, 0, 0, 4, 0, 2, 3, 0});
  expect_bytes(r, apply(r.graph, Given::LOGICAL_NOT, bits), Type::BOOLEAN, {0b1001'0110, 0b1010});

  const Handle x = r.input({1, 8, 4, 4}, Type::HALF), w = r.input({8, 8, 1, 1}, Type::INT8, {3, -7, 100});
  const auto with = Conv_fprop_attributes().set_padding({0, 0}).set_stride({1, 1}).set_dilation({1, 1});
  r.expect(r.graph.conv_fprop(x, w, with), m.conv_fprop(r(x), m.cast(r(w), f32)));
  r.check(1e-5);
}

TEST_CASE("integers follow the compute type and the intermediate type") {
  Rig r(Type::FLOAT);
  r.graph.set_intermediate_data_type(Type::INT32);
  const Handle large = r.input({1, 2}, Type::INT32, {1 << 20, -(1 << 18)});
  const auto with = Pointwise_attributes().set_axis(1).set_elu_alpha(2).set_mode(Given::MUL);
  expect_numbers(r, r.graph.pointwise(large, large, with), {0x1p40, 0x1p36});
  const Handle whole = apply(r.graph, Given::IDENTITY, r.input({1, 2}, Type::FLOAT, {1.25, 2.75}));
  expect_numbers(r, apply(r.graph, Given::NEG, whole), {-1, -3});
  r.check(0);
}

TEST_CASE("pooling takes its padding mode, and gives each maximum's place in its window") {
  using Mode = fe::ResampleMode_t;
  using Padding = fe::PaddingMode_t;
  Rig r(Type::FLOAT);
  Handle x = r.input({1, 1, 2, 4}, Type::FLOAT, {-1, -5, -3, -2, -4, -6, 8, 8});
  const auto pooled = [&](Mode mode, Padding padding) {
    return r.graph.resample(x, Resample_attributes()
                                   .set_resampling_mode(mode)
                                   .set_padding_mode(padding)
                                   .set_generate_index(padding == Padding::NEG_INF_PAD)
                                   .set_window({2, 2})
                                   .set_stride({2, 2})
                                   .set_pre_padding(Dims{0, 1})
                                   .set_post_padding(Dims{0, 1}));
  };
  const auto [highest, index] = pooled(Mode::MAXPOOL, Padding::NEG_INF_PAD);
  expect_numbers(r, highest, {-1, 8, 8});
  expect_numbers(r, index, {1, 3, 2});
  index->set_data_type(Type::INT8);
  expect_numbers(r, pooled(Mode::MAXPOOL, Padding::ZERO_PAD)[0], {0, 8, 8});
  expect_numbers(r, pooled(Mode::AVGPOOL_INCLUDE_PADDING, Padding::ZERO_PAD)[0], {-1.25, -1.5, 1.5});
  expect_numbers(r, pooled(Mode::AVGPOOL_EXCLUDE_PADDING, Padding::ZERO_PAD)[0], {-2.5, -1.5, 3});

  x = r.input({1, 1, 2, 4}, Type::FLOAT, {-1.25, -5, -3, -2, -4, -6, 7.75, 8.25});
  const auto [whole, exact_index] = pooled(Mode::MAXPOOL, Padding::NEG_INF_PAD);
  expect_numbers(r, whole, {-1, 8, 8});
  expect_numbers(r, exact_index, {1, 3, 2});
  whole->set_data_type(Type::INT8);
  x = r.input({1, 1, 2, 4}, Type::INT8, {-1, -5, -3, -2, -4, -6, 8, 8});
  expect_numbers(r, pooled(Mode::MAXPOOL, Padding::ZERO_PAD)[0], {0, 8, 8});
  r.check(1e-6);
}

TEST_CASE("the norms find their axes from their dims") {
  Rig r(Type::FLOAT);
  Graph& m = r.model;
  const auto training = [&](auto with) {
    return with.set_forward_phase(fe::NormFwdPhase_t::TRAINING).set_epsilon(r.scalar(0.125));
  };
  const auto expect_all = [&](const auto& results, const std::vector<Tensor>& expected) {
    for (std::size_t index = 0; index < expected.size(); ++index) r.expect(results[index], expected[index]);
  };
  const Handle x = r.input({2, 4, 3, 8}, channels_last), dy = r.input({2, 4, 3, 8}, channels_last);
  const auto check_pair = [&](const Dims& dims, const Axes& axes, auto forward, auto forward_with, auto backward,
                              auto backward_with) {
    const Handle scale = r.input(dims), bias = r.input(dims);
    const auto results = (r.graph.*forward)(x, scale, bias, training(forward_with));
    const auto [y, mean, inv_variance] = m.layernorm(r(x), r(scale), r(bias), {0.125, axes});
    const auto [dx, dscale, dbias] = m.layernorm_backward(r(dy), r(x), r(scale), mean, inv_variance, {axes});
    expect_all(results, {y, mean, inv_variance});
    expect_all((r.graph.*backward)(dy, x, scale, backward_with.set_saved_mean_and_inv_variance(results[1], results[2])),
               {dx, dscale, dbias});
  };
  using Front = fe::graph::Graph;
  check_pair({1, 4, 1, 1}, {1}, &Front::layernorm, Layernorm_attributes(), &Front::layernorm_backward,
             Layernorm_backward_attributes());
  check_pair({2, 1, 1, 8}, {3}, &Front::adalayernorm, AdaLayernorm_attributes(), &Front::adalayernorm_backward,
             AdaLayernorm_backward_attributes());
  check_pair({1, 4, 1, 1}, {2, 3}, &Front::instancenorm, Instancenorm_attributes(), &Front::instancenorm_backward,
             Instancenorm_backward_attributes());

  const Handle gain = r.input({1, 1, 3, 8}), shift = r.input({1, 1, 3, 8});
  const auto results = r.graph.rmsnorm(x, gain, training(Rmsnorm_attributes()).set_bias(shift));
  const auto [y, inv_rms] = m.rmsnorm(r(x), r(gain), {0.125, {2, 3}});
  const auto [dx, dscale] = m.rmsnorm_backward(r(dy), r(x), r(gain), inv_rms, {{2, 3}});
  expect_all(results, {m.add(y, r(shift)), inv_rms});
  expect_all(r.graph.rmsnorm_backward(dy, x, gain, results[1], Rmsnorm_backward_attributes().has_dbias(true)),
             {dx, dscale, m.reduce(ReductionMode::sum, r(dy), {.axes = {0, 1}})});
  r.check(1e-4);
}

TEST_CASE("batch norm, whole and in the parts that join a convolution") {
  Rig r(Type::FLOAT);
  Graph& m = r.model;
  const Dims channels = {1, 4, 1, 1};
  const Handle x = r.input({2, 4, 3, 8}, channels_last), dy = r.input({2, 4, 3, 8}, channels_last);
  const Handle scale = r.input(channels), bias = r.input(channels), old_mean = r.input(channels),
               old_var = r.input(channels);
  const Handle epsilon = r.graph.tensor(0.125F), momentum = r.scalar(0.25);
  const BatchnormResult expected = m.batchnorm(r(x), r(scale), r(bias), r(old_mean), r(old_var), {0.125, 0.25});
  const auto [dx, dscale, dbias] =
      m.batchnorm_backward(r(dy), r(x), r(scale), expected.saved_mean, expected.saved_inv_variance);
  const auto times_plus = [&](const Handle& a, const Handle& b, const Handle& c) {
    return apply(r.graph, Given::ADD, apply(r.graph, Given::MUL, a, b), c);
  };

  const auto [y, mean, inv_variance, next_mean, next_var] = r.graph.batchnorm(
      x, scale, bias,
      Batchnorm_attributes().set_epsilon(epsilon).set_previous_running_stats(old_mean, old_var, momentum));
  r.place(next_mean, r.view_of(old_mean));
  r.expect(y, expected.y);
  r.expect(next_mean, expected.running_mean);
  r.expect(next_var, expected.running_var);
  r.expect(r.graph.batchnorm_inference(x, mean, inv_variance, scale, bias, {}), expected.y);
  r.expect(r.graph.batchnorm_backward(
               dy, x, scale, Batchnorm_backward_attributes().set_saved_mean_and_inv_variance(mean, inv_variance))[0],
           dx);

  const auto [sum, squares] = r.graph.genstats(x, {});
  const auto finalized =
      r.graph.bn_finalize(sum, squares, scale, bias, epsilon, r.graph.tensor(std::int64_t{48}),
                          BN_finalize_attributes().set_previous_running_stats(old_mean, old_var, momentum));
  r.expect(times_plus(x, finalized[0], finalized[1]), expected.y);
  r.expect(finalized[4], expected.running_mean);
  r.expect(finalized[5], expected.running_var);
  const auto terms = r.graph.dbn_weight(dy, x, finalized[2], finalized[3], scale, {});
  r.expect(terms[0], dscale);
  r.expect(terms[1], dbias);
  r.expect(times_plus(dy, terms[2], times_plus(x, terms[3], terms[4])), dx);
  r.check(1e-4);
}

TEST_CASE("matmuls with sizes on the device, complex numbers and experts") {
  Rig r(Type::HALF);
  Graph& m = r.model;
  const auto sizes = [&](const Numbers& each) { return r.input({2, 1, 1}, Type::INT32, each); };
  const Handle ones = r.input({2, 2, 2}, Type::HALF, {1});
  expect_numbers(
      r,
      r.graph.matmul(ones, ones,
                     Matmul_attributes().set_m_override(sizes({1, 2})).set_k_override(sizes({2, 1})).set_padding(-3)),
      {2, 2, -3, -3, 1, 1, 1, 1});

  const auto complex = [&](const Handle& tensor, const Dims& dims, const Numbers& parts) {
    tensor->set_data_type(Type::COMPLEX_FP32).set_dim(dims).set_stride(detail::dense_strides(dims));
    r.place(tensor, r.memory(f32, {std::ssize(parts)}, parts));
    return tensor;
  };
  const Handle a = complex(r.graph.tensor(Attributes()), {1, 1, 2}, {1, 2, 3, -1}),
               b = complex(r.graph.tensor(Attributes()), {1, 2, 1}, {2, 1, 0, 4});
  expect_numbers(r, complex(r.graph.matmul(a, b, {}), {1, 1, 1}, {0, 0}), {4, 17});

  using Routing = fe::MoeGroupedMatmulMode_t;
  const Handle tokens = r.input({1, 3, 16}), rows = r.input({1, 6, 16}), weight = r.input({2, 16, 8}),
               dy = r.input({1, 6, 8});
  const Handle starts = sizes({0, 4}), sources = r.input({1, 6, 1}, Type::INT32, {2, 0, 1, 0, 2, 1}),
               choices = r.input({1, 6, 1}, Type::INT32, {1, 0, 0, 1, 0, 1});
  const auto with = [](Routing mode) { return Moe_grouped_matmul_attributes().set_mode(mode).set_top_k(2); };
  const Tensor counts = r(r.memory(i32, {2}, {4, 2}));
  const Tensor sorted = m.reshape(r(rows), {6, 16});
  r.expect(r.graph.moe_grouped_matmul(tokens, weight, starts, sources, nullptr, with(Routing::GATHER)),
           m.grouped_matmul(m.gather(m.reshape(r(tokens), {3, 16}), m.reshape(r(sources), {6})), r(weight), counts));
  r.expect(r.graph.moe_grouped_matmul(rows, weight, starts, sources, choices, with(Routing::SCATTER)),
           m.gather(m.grouped_matmul(sorted, r(weight), counts), r(r.memory(i32, {6}, {1, 3, 2, 5, 4, 0}))));
  r.expect(r.graph.moe_grouped_matmul_bwd(dy, rows, starts, {}),
           m.grouped_matmul_wgrad(sorted, m.reshape(r(dy), {6, 8}), counts));
  r.check(0.002);
}

TEST_CASE("neighbouring heads share a factor of a matmul, and a result of a reduction") {
  Rig r(Type::HALF);
  const Handle many = r.input({1, 4, 1, 1}, Type::HALF, {1, 2, 3, 4}), few = r.input({1, 2, 1, 1}, Type::HALF, {5, 7});
  expect_numbers(r, r.graph.matmul(many, few, {}), {5, 10, 21, 28});
  expect_numbers(r, r.graph.matmul(few, many, {}), {5, 10, 21, 28});
  const Handle sums = r.graph.reduction(many, Reduction_attributes().set_mode(fe::ReductionMode_t::ADD));
  sums->set_dim({1, 2, 1, 1});
  expect_numbers(r, sums, {3, 7});
  r.check(0);
}

TEST_CASE("block scales in four bits, in E8M0 and in tiles") {
  Rig r(Type::FLOAT);
  const auto dequantized = [&](const Handle& x, const Handle& scales, const std::vector<std::int32_t>& block) {
    const auto with = Block_scale_dequantize_attributes().set_block_size(block).set_is_negative_scale(true);
    return r.graph.block_scale_dequantize(x, scales, with);
  };
  const Handle fp4 = coded_input(r, Type::FP4_E2M1, {1, 8}, {8, 1}, {0x21, 0x43, 0x65, 0xf7});
  expect_numbers(r, dequantized(fp4, coded_input(r, Type::FP8_E8M0, {1, 2}, {2, 1}, {127, 129}), {4}),
                 {0.5, 1, 1.5, 2, 12, 16, 24, -24});
  const Handle int4 = coded_input(r, Type::INT4, {32, 1}, {1, 32}, Numbers(16, 0xe3));
  r.expect(dequantized(int4, r.input({1, 1}, Type::FLOAT, {0.5}), {32, 1}), r(r.memory(f32, {32}, {1.5, -1})));
  expect_numbers(r,
                 dequantized(coded_input(r, Type::INT4, {1, 4}, {4, 1}, {0x87, 0x1f}),
                             r.input({1, 2}, Type::FLOAT, {1, -2}), {1, 3}),
                 {7, -8, -1, -2});

  const Handle x = r.input({1, 8}, Type::FLOAT, {6, -1.25, 0.3, 2.5, 7, 3.5, -10, 0});
  const auto [codes, exponents] =
      r.graph.block_scale_quantize(x, Block_scale_quantize_attributes().set_block_size(4).set_axis(1));
  expect_bytes(r, codes, Type::FP4_E2M1, {0xa7, 0x41, 0x46, 0x0e});
  expect_bytes(r, exponents, Type::FP8_E8M0, {127, 128});

  Numbers positions(128 * 8), tiled;
  std::iota(positions.begin(), positions.end(), 0);
  for (int row = 0; row < 100; ++row) {
    for (int column = 0; column < 6; ++column) {
      const int position = 512 * (column / 4) + 16 * (row % 32) + 4 * (row / 32) + column % 4;
      tiled.push_back(position);
    }
  }
  const Handle scales = r.input({1, 128, 8}, Type::FLOAT, positions);
  scales->set_reordering_type(fe::TensorReordering_t::F8_128x4);
  expect_numbers(r, dequantized(r.input({1, 100, 6}, Type::FLOAT, {1}), scales, {1, 1}), tiled);
  r.check(0);
}

}  // namespace
}  // namespace weft::test
