// The shape, type and layout of each op's results.
#include <catch2/catch_test_macros.hpp>
#include <string>

#include "ops/inputs.hpp"

namespace weft::test {
namespace {

using Mode = PointwiseMode;

/// As in "f16[2,3]".
std::string form(const Tensor& tensor) { return detail::text(tensor.data_type(), tensor.dims()); }

DataType last_compute_type(const TestGraph& g) { return g.ir().nodes.back().compute; }

bool is_channels_last(const Tensor& y) { return y.strides() == detail::dense_strides(y.dims(), channels_last); }
bool is_row_major(const Tensor& y) { return y.strides() == detail::dense_strides(y.dims()); }

TEST_CASE_METHOD(Inputs, "pointwise ops and matmul broadcast as NumPy does", "[ops]") {
  CHECK(form(g.add(in({5, 1, 3}), in({4, 1}))) == "f32[5,4,3]");
  CHECK(form(g.add(in({1, 2, 1}), in({1, 2, 2}))) == "f32[1,2,2]");
  CHECK(form(g.add(in({1, 3}), in({0, 1}))) == "f32[0,3]");
  CHECK(form(g.sub(1, in({}))) == "f32[]");
  CHECK(form(g.pointwise(Mode::binary_select, in({3}), 0, in({2, 1}, boolean))) == "f32[2,3]");
  CHECK(form(g.matmul(in({7, 1, 2, 3}), in({5, 3, 4}))) == "f32[7,5,2,4]");
  CHECK(form(g.matmul(in({3}), in({5, 3, 4}))) == "f32[5,4]");
  CHECK(form(g.matmul(in({5, 2, 3}), in({3}))) == "f32[5,2]");
  CHECK(form(g.matmul(in({3}), in({3}))) == "f32[]");
  CHECK(form(g.linear(in({5, 0, 3}), in({4, 3}), in({4}))) == "f32[5,0,4]");
}

TEST_CASE_METHOD(Inputs, "without an I/O type a float result has its data's type", "[ops]") {
  const Tensor half = in({2, 8}, f16);
  CHECK(form(g.add(half, in({2, 8}, f32))) == "f32[2,8]");
  CHECK(form(g.add(half, in({2, 8}, bf16))) == "f32[2,8]");
  CHECK(form(g.add(half, in({2, 8}, i64))) == "f16[2,8]");
  CHECK(form(g.matmul(half, in({8}, f32))) == "f32[2]");
  CHECK(form(g.exp(in({2}, i32))) == "f32[2]");
  CHECK(form(g.mul(in({2}, i32), 0.5)) == "f32[2]");
  CHECK(form(g.reduce(ReductionMode::mean, in({2}, i64))) == "f32[1]");
}

TEST_CASE_METHOD(Inputs, "an f32 parameter does not widen f16 data, whatever the batch size", "[ops]") {
  for (const int batch : {0, 1, 2}) {
    CAPTURE(batch);
    const Tensor x = in({batch, 8}, f16);
    const Tensor p = in({8}, f32);
    for (const Tensor& y : {g.mul(x, p), g.add(p, x), g.mul(x, 1e10), g.bias(x, p), g.scale(x, p), g.rmsnorm(x, p).y,
                            g.layernorm(x, p, p).y, g.batchnorm(x, p, p, p, p).y, g.batchnorm_inference(x, p, p, p, p),
                            g.linear(x, in({8, 8}, f16), p), g.rotary_embedding(x, p, p)}) {
      CAPTURE(y.name());
      CHECK(y.data_type() == f16);
    }
  }
}

TEST_CASE_METHOD(Inputs, "integers and bools stay exact", "[ops]") {
  const Tensor whole = in({4}, i32);
  const Tensor flags = in({4}, boolean);
  CHECK(form(g.div(whole, 2)) == "i32[4]");
  CHECK(form(g.add(whole, std::int64_t{1} << 31)) == "i64[4]");
  CHECK(form(g.add(flags, flags)) == "i32[4]");
  CHECK(form(g.identity(flags)) == "bool[4]");
  CHECK(form(g.relu(whole)) == "i32[4]");
  CHECK(form(g.relu(whole, {.alpha = 0.1})) == "f32[4]");
  CHECK(form(g.pointwise(Mode::cmp_lt, in({4}, f16), 0)) == "bool[4]");
  CHECK(form(g.pointwise(Mode::gen_index, in({4}, f64))) == "i32[4]");
  CHECK(form(g.pointwise(Mode::gen_index, in({std::int64_t{1} << 32}))) == "i64[4294967296]");
  CHECK(form(g.matmul(whole, in({4}, i64))) == "i64[]");
  CHECK(form(g.reduce(ReductionMode::sum, flags)) == "i32[1]");
  CHECK(form(g.reduce(ReductionMode::max, flags)) == "bool[1]");
  CHECK(flags.size_in_bytes() == 4);
}

TEST_CASE("an I/O type is that of inputs and float results, but not of statistics or views", "[ops]") {
  TestGraph g({.io_data_type = bf16});
  const Tensor x = g.input({2, 4, 8});
  const Tensor wide = g.input({2, 4, 8}, {f32});
  CHECK(form(x) == "bf16[2,4,8]");
  CHECK(form(g.relu(wide)) == "bf16[2,4,8]");
  CHECK(form(g.cast(x, f64)) == "f64[2,4,8]");
  CHECK(form(g.flatten(wide)) == "f32[2,32]");
  CHECK(form(g.add(g.input({2}, {i32}), 1)) == "i32[2]");
  CHECK(form(g.sdpa(x, x, x).stats) == "f32[2,4,1]");
  CHECK(form(g.layernorm(x, {}, {}).mean) == "f32[2,4,1]");
  CHECK(form(g.batchnorm(x, {}, {}, {}, {}).saved_inv_variance) == "f32[1,4,1]");
  CHECK(form(g.accumulate(wide, x)) == "f32[2,4,8]");
}

TEST_CASE_METHOD(Inputs, "floats are computed in f32, or in f64 if an operand or the call says so", "[ops]") {
  const Tensor x = in({2, 4}, f16);
  g.mul(x, 0.1, {.compute_data_type = f16});
  CHECK(last_compute_type(g) == f32);
  g.softmax(x, {.compute_data_type = f64});
  CHECK(last_compute_type(g) == f64);
  CHECK(form(g.rmsnorm(x, in({4}, f64)).inv_rms) == "f64[2,1]");
  CHECK(last_compute_type(g) == f64);

  TestGraph precise({.compute_data_type = f64});
  CHECK(form(precise.exp(precise.input({2}))) == "f32[2]");
  CHECK(last_compute_type(precise) == f64);
}

TEST_CASE_METHOD(Inputs, "an integer factor of a float matmul is not rounded to half precision", "[ops]") {
  g.matmul(in({2, 2}, i32), in({2, 2}, f16)).set_output();
  detail::Ir ir = g.ir();
  detail::canonicalize(ir);
  const auto product = std::find_if(ir.nodes.begin(), ir.nodes.end(), [](auto& n) { return n.op.name() == "matmul"; });
  REQUIRE(product != ir.nodes.end());
  CHECK(ir[product->inputs[0]].type == f32);
}

TEST_CASE_METHOD(Inputs, "windows give their positions", "[ops]") {
  const Tensor x = in({2, 6, 9, 10});
  const Tensor w = in({4, 3, 3, 3});
  CHECK(form(g.conv_fprop(x, w)) == "f32[2,4,7,8]");
  CHECK(form(g.conv_fprop(x, w, {.padding = {1}, .stride = {2}})) == "f32[2,4,5,5]");
  CHECK(form(g.conv_fprop(x, w, {.padding = {0}, .post_padding = {1, 2}, .dilation = {2, 1}})) == "f32[2,4,6,10]");
  CHECK(form(g.conv_fprop(in({0, 3, 5}), in({4, 3, 2}))) == "f32[0,4,4]");
  CHECK(form(g.max_pool(x, {.window = {2}})) == "f32[2,6,4,5]");
  CHECK(form(g.avg_pool(x, {.window = {3, 2}, .stride = {1}, .padding = {1, 0}})) == "f32[2,6,9,9]");
  CHECK(form(g.global_max_pool(x)) == "f32[2,6,1,1]");

  const Tensor loss = in({2, 4, 5, 5});
  const ConvolutionOptions strided{.padding = {1}, .stride = {2}, .groups = 2};
  CHECK(form(g.conv_dgrad(loss, w, strided)) == "f32[2,6,9,9]");
  CHECK(form(g.conv_dgrad(loss, w, strided).set_dim(x.dims())) == "f32[2,6,9,10]");
  CHECK(form(g.conv_wgrad(x, loss, strided)) == "f32[4,3,2,3]");
  CHECK(form(g.conv_wgrad(x, loss, {.padding = {1}, .stride = {2}}).set_dim(w.dims())) == "f32[4,3,3,3]");
}

TEST_CASE_METHOD(Inputs, "reductions, attention and views give their shapes", "[ops]") {
  const Tensor x = in({2, 3, 4});
  CHECK(form(g.reduce(ReductionMode::sum, x)) == "f32[1,1,1]");
  CHECK(form(g.reduce(ReductionMode::sum, x, {.axes = {-1, 0}, .keep_dims = false})) == "f32[3]");
  CHECK(form(g.reduce(ReductionMode::max, in({}))) == "f32[]");
  const auto [o, stats] = g.sdpa(in({2, 8, 5, 16}), in({2, 2, 7, 16}), in({2, 2, 7, 20}));
  CHECK(form(o) == "f32[2,8,5,20]");
  CHECK(form(stats) == "f32[2,8,5,1]");
  CHECK(form(g.reshape(x, {-1, 2})) == "f32[12,2]");
  CHECK(form(g.reshape(in({1, 1}), {})) == "f32[]");
  CHECK(form(g.reshape(in({0, 3}), {-1, 2})) == "f32[0,2]");
  CHECK(form(g.flatten(x, 0)) == "f32[24]");
  CHECK(form(g.flatten(x, -1)) == "f32[2,3,4]");
  CHECK(form(g.transpose(x, {-1, 0, 1})) == "f32[4,2,3]");
  CHECK(form(g.slice(x, 2, 1, 4, {.step = 2})) == "f32[2,3,2]");
  CHECK(form(g.slice(x, 2, 0, 4, {.step = INT64_MAX})) == "f32[2,3,1]");
  CHECK(form(g.slice(x, 1, -1, -1)) == "f32[2,0,4]");
  CHECK(form(g.concat({x, in({2, 0, 4}), in({2, 2, 4}, f64)}, -2)) == "f64[2,5,4]");
}

TEST_CASE_METHOD(Inputs, "a norm's axes follow from its parameters", "[ops]") {
  const Tensor x = in({2, 3, 4, 5});
  CHECK(g.layernorm(x, {}, {}).mean.dims() == Dims{2, 3, 4, 1});
  CHECK(g.layernorm(x, in({5}), {}).mean.dims() == Dims{2, 3, 4, 1});
  CHECK(g.layernorm(x, {}, in({3})).mean.dims() == Dims{2, 1, 4, 5});
  CHECK(g.layernorm(x, in({1, 3, 1, 5}), {}).mean.dims() == Dims{2, 1, 4, 1});
  CHECK(g.layernorm(x, in({3}), {}, {.axes = {2, 3}}).mean.dims() == Dims{2, 3, 1, 1});
  CHECK(g.rmsnorm(x, in({4, 5})).inv_rms.dims() == Dims{2, 3, 1, 1});
  CHECK(g.rmsnorm(in({2, 4, 4, 4}), in({4}), {.axes = {1}}).inv_rms.dims() == Dims{2, 1, 4, 4});
  CHECK(g.rmsnorm(in({4, 4, 4}), in({4})).inv_rms.dims() == Dims{4, 4, 1});

  const BatchnormResult tracked = g.batchnorm(in({2, 4, 4, 4}), in({4}), {}, in({4}), in({1, 4, 1, 1}));
  CHECK(tracked.running_mean.dims() == Dims{4});
  CHECK(tracked.running_var.dims() == Dims{1, 4, 1, 1});
  CHECK(tracked.saved_mean.dims() == Dims{1, 4, 1, 1});
  CHECK_FALSE(g.batchnorm(x, {}, {}, {}, {}).running_mean);
}

TEST_CASE_METHOD(Inputs, "results are dense, in their data's dim order or row-major", "[ops]") {
  const Tensor x = nhwc({2, 3, 4, 6});
  const Tensor planar = in({2, 3, 4, 6});
  const Tensor p = in({3});
  CHECK(x.strides() == Dims{72, 1, 18, 3});
  for (const Tensor& y :
       {g.conv_fprop(x, in({8, 3, 2, 2})), g.conv_dgrad(x, in({3, 8, 2, 2})), g.conv_wgrad(x, in({2, 8, 3, 3})),
        g.max_pool(x, {.window = {2}}), g.layernorm(x, {}, {}).y, g.batchnorm(x, p, p, {}, {}).y, g.softmax(x),
        g.bias(x, p), g.add(x, planar), g.add(in({6}), x), g.rotary_embedding(x, p, p)}) {
    CAPTURE(y.name());
    CHECK(is_channels_last(y));
  }
  for (const Tensor& y :
       {g.conv_fprop(planar, nhwc({8, 3, 2, 2})), g.add(planar, x), g.matmul(x, in({6, 2})), g.sdpa(x, x, x).o,
        g.reduce(ReductionMode::sum, x, {.axes = {0}}), g.slice(x, 3, 0, 2), g.transpose(x, {0, 1, 3, 2}),
        g.concat({x, x}, 1), g.add(nhwc({1, 3, 4, 6}), in({2, 1, 1, 1}))}) {
    CAPTURE(y.name());
    CHECK(is_row_major(y));
  }
  CHECK(g.relu(g.input({3, 4}, {.stride = {2, 100}})).strides() == Dims{1, 3});
  CHECK(g.relu(g.input({3, 4}, {.stride = {0, 1}})).strides() == Dims{4, 1});
}

TEST_CASE_METHOD(Inputs, "a dim order survives dims of size 1", "[ops]") {
  const Tensor w = in({8, 8, 4, 4});
  CHECK(is_channels_last(g.conv_fprop(nhwc({2, 1, 5, 5}), in({8, 1, 2, 2}))));
  CHECK(is_channels_last(g.conv_dgrad(nhwc({2, 8, 1, 1}), w)));
  CHECK(is_channels_last(g.conv_dgrad(g.input({2, 8, 1, 4}, {.stride = {32, 1, 32, 8}}), w)));
  CHECK(is_channels_last(g.conv_dgrad(g.input({2, 8, 4, 1}, {.stride = {32, 1, 8, 8}}), w)));
  CHECK(is_row_major(g.conv_dgrad(g.input({2, 8, 1, 4}, {.stride = {32, 4, 999, 1}}), w)));
}

}  // namespace
}  // namespace weft::test
