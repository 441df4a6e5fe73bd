// Each rule that an op checks: what breaks it, and what the error says.
#include <catch2/catch_test_macros.hpp>
#include <climits>

#include "core/check_error.hpp"
#include "ops/inputs.hpp"

namespace weft::test {
namespace {

using Mode = PointwiseMode;

constexpr std::int64_t huge = std::int64_t{1} << 40;

TEST_CASE_METHOD(Inputs, "an error names the caller's line, the op, the rule and the operands", "[ops]") {
  const Tensor h = g.tensor("h", {8, 512, 768}, {bf16});
  const Tensor w = g.tensor("w", {1024, 3072}, {bf16});
  const std::string rest = R"(: matmul "up": inner sizes differ: h is bf16[8,512,768], w is bf16[1024,3072])";
  CHECK_INVALID_GRAPH(detail::text("rules_test.cpp:", __LINE__, rest), g.matmul(h, w, {.name = "up"}));
}

TEST_CASE_METHOD(Inputs, "pointwise rules", "[ops]") {
  const Tensor x = g.tensor("x", {2, 3});
  CHECK_INVALID_GRAPH("the shapes do not broadcast", g.add(x, in({2})));
  CHECK_INVALID_GRAPH("the shapes do not broadcast", g.add(x, in({0, 3})));
  CHECK_INVALID_GRAPH("is too large", g.add(in({huge, 1}), in({huge})));
  CHECK_INVALID_GRAPH("at least one operand must be a tensor", g.add(1, 2));
  CHECK_INVALID_GRAPH("b is missing", g.add(x, Tensor()));
  CHECK_INVALID_GRAPH("it takes 2 operands, not 1", g.pointwise(Mode::add, x));
  CHECK_INVALID_GRAPH("it has no parameter alpha", g.tanh(x, {.alpha = 2}));
  CHECK_INVALID_GRAPH("alpha must not be 0", g.pointwise(Mode::softplus, x, {.alpha = 0}));
  CHECK_INVALID_GRAPH("x must be a bool tensor", g.pointwise(Mode::logical_not, x));
  CHECK_INVALID_GRAPH("x must be a bool tensor", g.pointwise(Mode::binary_select, 1, 2, x));
  CHECK_INVALID_GRAPH("axis -1 is out of range for rank 0", g.pointwise(Mode::gen_index, in({})));
}

TEST_CASE_METHOD(Inputs, "an enum value out of range is refused", "[ops]") {
  const Tensor x = in({2});
  const auto unknown = static_cast<DataType>(99);
  CHECK_INVALID_GRAPH("there is no mode 200", g.pointwise(static_cast<Mode>(200), x));
  CHECK_INVALID_GRAPH("there is no mode 99", g.reduce(static_cast<ReductionMode>(99), x));
  CHECK_INVALID_GRAPH("there is no data type 99", in({2}, unknown));
  CHECK_INVALID_GRAPH("there is no data type 99", g.cast(x, unknown));
  CHECK_INVALID_GRAPH("there is no data type 99", g.relu(x, {.compute_data_type = unknown}));
  CHECK_INVALID_GRAPH("there is no data type 99", Graph({.io_data_type = unknown}).tensor("x", {2}));
}

TEST_CASE_METHOD(Inputs, "bias and scale rules", "[ops]") {
  const Tensor x = g.tensor("x", {2, 4, 3, 4});
  const Tensor p = g.tensor("p", {4});
  CHECK_INVALID_GRAPH("p fits both the channel axis and the last axis, so the call must give .axis", g.bias(x, p));
  CHECK_INVALID_GRAPH("p does not fit x", g.scale(x, p, {.axis = 2}));
  CHECK_INVALID_GRAPH("does not fit", g.bias(in({2, 4, 3}), p));
  CHECK_INVALID_GRAPH("does not fit p", g.bias(p, x));
  CHECK_INVALID_GRAPH("only for a 1-D parameter", g.bias(x, x, {.axis = 1}));
  CHECK_INVALID_GRAPH("axis 4 is out of range", g.bias(x, p, {.axis = 4}));
  CHECK_INVALID_GRAPH("must have a float type", g.bias(in({4}, i32), p));
}

TEST_CASE_METHOD(Inputs, "matmul and linear rules", "[ops]") {
  const Tensor a = in({2, 3});
  CHECK_INVALID_GRAPH("both operands need rank 1 or more", g.matmul(a, in({})));
  CHECK_INVALID_GRAPH("it takes no bool tensor", g.matmul(a, in({3}, boolean)));
  CHECK_INVALID_GRAPH("inner sizes differ", g.matmul(a, in({1, 3})));
  CHECK_INVALID_GRAPH("the batch dims do not broadcast", g.matmul(in({2, 1, 1}), in({3, 1, 1})));
  CHECK_INVALID_GRAPH("a weight [out, in]", g.linear(a, in({3})));
  CHECK_INVALID_GRAPH("inner sizes differ", g.linear(a, in({3, 2})));
  CHECK_INVALID_GRAPH("the bias must be [2]", g.linear(a, a, in({3})));
}

TEST_CASE_METHOD(Inputs, "convolution rules", "[ops]") {
  const Tensor x = in({1, 4, 5, 5});
  const Tensor w = in({6, 4, 3, 3});
  CHECK_INVALID_GRAPH("must be [N, C] and 1 to 3 spatial dims", g.conv_fprop(in({1, 4}), in({6, 4})));
  CHECK_INVALID_GRAPH("the ranks differ", g.conv_fprop(x, in({})));
  CHECK_INVALID_GRAPH("must have a float type", g.conv_fprop(x, in({6, 4, 3, 3}, i32)));
  CHECK_INVALID_GRAPH("4 channels must be a positive multiple of the weight's 3", g.conv_fprop(x, in({6, 3, 1, 1})));
  CHECK_INVALID_GRAPH("6 filters do not divide into 4 groups", g.conv_fprop(x, in({6, 1, 1, 1})));
  CHECK_INVALID_GRAPH("the channel counts imply 1 groups", g.conv_fprop(x, w, {.groups = 2}));
  CHECK_INVALID_GRAPH("groups must be at least 1", g.conv_wgrad(x, x, {.groups = 0}));
  CHECK_INVALID_GRAPH("padding [1,1,1] needs 1 or 2 entries", g.conv_fprop(x, w, {.padding = {1, 1, 1}}));
  CHECK_INVALID_GRAPH("post_padding [-1,-1] must be at least 0", g.conv_fprop(x, w, {.post_padding = {-1}}));
  CHECK_INVALID_GRAPH("stride [1,0] must be at least 1", g.conv_fprop(x, w, {.stride = {1, 0}}));
  CHECK_INVALID_GRAPH("under 2^30", g.conv_fprop(x, w, {.dilation = {INT64_MAX}}));
  CHECK_INVALID_GRAPH("larger than the padded image", g.conv_fprop(x, w, {.dilation = {3}}));
  CHECK_INVALID_GRAPH("the window [0,3] must be at least 1", g.conv_fprop(x, in({6, 4, 0, 3})));
  CHECK_INVALID_GRAPH("need a loss of dims [1,6,5,5]", g.conv_dgrad(x, w));
  CHECK_INVALID_GRAPH("need a loss of dims [1,6,6,5]", g.conv_dgrad(in({1, 6, 5, 5}), w).set_dim({1, 4, 8, 7}));
  CHECK_INVALID_GRAPH("have the wrong rank", g.conv_wgrad(x, x).set_dim({4}));
  CHECK_INVALID_GRAPH("4 channels do not divide into 3 groups", g.conv_wgrad(x, x, {.groups = 3}));
  const Tensor long_row = in({1, 1, huge});
  CHECK_INVALID_GRAPH("the image would be too large", g.conv_dgrad(long_row, in({1, 1, 1}), {.stride = {1 << 29}}));
  CHECK_INVALID_GRAPH("the loss is too large", g.conv_wgrad(long_row, long_row, {.stride = {1 << 29}}));
}

TEST_CASE_METHOD(Inputs, "pooling and reduction rules", "[ops]") {
  const Tensor x = in({1, 4, 5, 5});
  CHECK_INVALID_GRAPH("the call must give .window", g.max_pool(x, {}));
  CHECK_INVALID_GRAPH("larger than the padded image", g.avg_pool(x, {.window = {6}}));
  CHECK_INVALID_GRAPH("is too large", g.max_pool(x, {.window = {1 << 29}, .padding = {1 << 29}}));
  CHECK_INVALID_GRAPH("1 to 3 spatial dims", g.global_avg_pool(in({2, 3})));
  CHECK_INVALID_GRAPH("axes [3,-1] name axis 3 twice", g.reduce(ReductionMode::sum, x, {.axes = {3, -1}}));
  CHECK_INVALID_GRAPH("is out of range for rank 4", g.reduce(ReductionMode::sum, x, {.axes = {INT_MIN}}));
  CHECK_INVALID_GRAPH("is out of range for rank 0", g.softmax(in({})));
  CHECK_INVALID_GRAPH("must have a float type", g.softmax(in({2}, i32)));
}

TEST_CASE_METHOD(Inputs, "norm rules", "[ops]") {
  const Tensor x = g.tensor("x", {2, 4, 3, 4});
  const Tensor p = g.tensor("p", {4});
  CHECK_INVALID_GRAPH("p fits both the channel axis and the last axis, so the call must give .axes", g.rmsnorm(x, p));
  CHECK_INVALID_GRAPH("p fits both the channel axis and the last axis", g.layernorm(x, p, {}, {.axes = {2, 3}}));
  CHECK_INVALID_GRAPH("does not fit x on axes [3]", g.layernorm(x, p, in({5}), {.axes = {3}}));
  CHECK_INVALID_GRAPH("is out of range for rank 1", g.rmsnorm(p, x));
  CHECK_INVALID_GRAPH("epsilon must be a number or a tensor of one element", g.rmsnorm(x, {}, {.epsilon = p}));
  CHECK_INVALID_GRAPH("epsilon is missing", g.rmsnorm(x, {}, {.epsilon = {}}));
  CHECK_INVALID_GRAPH("p must be [N, C, ...]", g.batchnorm(p, {}, {}, {}, {}));
  CHECK_INVALID_GRAPH("must be [4] or [1,4,1,1]", g.batchnorm(x, in({4, 1, 1}), {}, {}, {}));
  CHECK_INVALID_GRAPH("give both running statistics, or neither", g.batchnorm(x, p, p, p, {}));
  CHECK_INVALID_GRAPH("momentum must be a number", g.batchnorm(x, p, p, p, p, {.momentum = p}));
  CHECK_INVALID_GRAPH("cannot be left out", g.batchnorm_inference(x, p, p, {}, p));
}

TEST_CASE_METHOD(Inputs, "attention and rotary rules", "[ops]") {
  const Tensor q = g.tensor("q", {2, 4, 5, 8});
  CHECK_INVALID_GRAPH("q is missing", g.sdpa({}, q, q));
  CHECK_INVALID_GRAPH("q, k and v need one rank, of 2 or more", g.sdpa(q, q, in({4, 5, 8})));
  CHECK_INVALID_GRAPH("q, k and v need one rank, of 2 or more", g.sdpa(in({}), in({}), in({})));
  CHECK_INVALID_GRAPH("the batch dims differ", g.sdpa(q, in({1, 4, 5, 8}), q));
  CHECK_INVALID_GRAPH("must divide those of q", g.sdpa(q, q, in({2, 3, 5, 8})));
  CHECK_INVALID_GRAPH("must divide those of q", g.sdpa(q, in({2, 0, 5, 8}), q));
  CHECK_INVALID_GRAPH("the head sizes of q and k differ", g.sdpa(q, in({2, 4, 5, 6}), q));
  CHECK_INVALID_GRAPH("the lengths of k and v differ", g.sdpa(q, q, in({2, 4, 6, 8})));
  CHECK_INVALID_GRAPH("lengths must be under 2^31", g.sdpa(in({huge, 1}), in({huge, 1}), in({huge, 1})));
  CHECK_INVALID_GRAPH("there are too many scores", g.sdpa(in({1 << 30, 1}), in({1 << 30, 1}), in({1 << 30, 1})));
  CHECK_INVALID_GRAPH("attn_scale must be a number", g.sdpa(q, q, q, {.attn_scale = q}));
  CHECK_INVALID_GRAPH("must be even", g.rotary_embedding(in({3}), q, q));
  CHECK_INVALID_GRAPH("must be 8 or 4", g.rotary_embedding(q, q, in({})));
  CHECK_INVALID_GRAPH("does not broadcast to q", g.rotary_embedding(q, in({6, 4}), q));
}

TEST_CASE_METHOD(Inputs, "view rules", "[ops]") {
  const Tensor x = in({2, 3});
  CHECK_INVALID_GRAPH("dims [4,-1] do not hold 6 elements", g.reshape(x, {4, -1}));
  CHECK_INVALID_GRAPH("one at most may be -1", g.reshape(x, {-1, -1}));
  CHECK_INVALID_GRAPH("negative or too large", g.reshape(x, {huge, huge}));
  CHECK_INVALID_GRAPH("could be any size", g.reshape(in({0}), {0, -1}));
  CHECK_INVALID_GRAPH("the rank is at most 8", g.reshape(x, {6, 1, 1, 1, 1, 1, 1, 1, 1}));
  CHECK_INVALID_GRAPH("has no axis 2", g.flatten(x, 2));
  CHECK_INVALID_GRAPH("[1] must name every axis once", g.transpose(x, {1}));
  CHECK_INVALID_GRAPH("name axis 1 twice", g.transpose(x, {1, -1}));
  CHECK_INVALID_GRAPH("0 to 4 is no range on axis 1", g.slice(x, 1, 0, 4));
  CHECK_INVALID_GRAPH("2 to 1 is no range", g.slice(x, 1, 2, 1));
  CHECK_INVALID_GRAPH("is no range", g.slice(x, 1, INT64_MIN, INT64_MAX));
  CHECK_INVALID_GRAPH("the step must be positive, not 0", g.slice(x, 1, 0, 3, {.step = 0}));
  CHECK_INVALID_GRAPH("it needs at least one tensor", g.concat({}, 0));
  CHECK_INVALID_GRAPH("may differ only on axis 0", g.concat({x, in({2, 4})}, 0));
  CHECK_INVALID_GRAPH("may differ only on axis 1", g.concat({x, in({2})}, 1));
  CHECK_INVALID_GRAPH("is too large", g.concat({in({huge << 8}), in({1})}, 0));
}

TEST_CASE_METHOD(Inputs, "in-place update rules", "[ops]") {
  const Tensor cache = g.tensor("cache", {2, 5, 3});
  const Tensor row = in({2, 1, 3});
  CHECK_INVALID_GRAPH("must be an input, or the result of an earlier update", g.accumulate(g.relu(cache), 1));
  CHECK_INVALID_GRAPH("the addend does not broadcast to the target", g.accumulate(row, cache));
  CHECK_INVALID_GRAPH("the target must hold floats", g.accumulate(in({2}, i32), 0.5));
  CHECK_INVALID_GRAPH("the target must hold floats", g.accumulate(in({2}, boolean), 1));
  CHECK_INVALID_GRAPH("may differ from the cache only on axis 1", g.cache_write(cache, in({1, 1, 3}), 0));
  CHECK_INVALID_GRAPH("more rows than the cache", g.cache_write(row, cache, 0));
  CHECK_INVALID_GRAPH("the position must be i32 or i64", g.cache_write(cache, row, 0.0));
  CHECK_INVALID_GRAPH("the position must have one element", g.cache_write(cache, row, in({3}, i32)));
  CHECK_INVALID_GRAPH("the position must have one element", g.cache_write(cache, cache, in({2}, i32), {.axis = 0}));
  const Tensor pages = in({6, 2, 4, 3});
  const Tensor rows = in({5, 2, 1, 3});
  const Tensor table = in({5, 2}, i32);
  CHECK_INVALID_GRAPH("must be [pages, heads, page size, head]", g.paged_cache_write(cache, rows, table, 0));
  CHECK_INVALID_GRAPH("must be [batch, 2, rows, 3]", g.paged_cache_write(pages, in({5, 1, 1, 3}), table, 0));
  CHECK_INVALID_GRAPH("the page table must be i32 or i64", g.paged_cache_write(pages, rows, in({5, 2}), 0));
  CHECK_INVALID_GRAPH("must be [5, pages per sequence]", g.paged_cache_write(pages, rows, in({4, 2}, i32), 0));
  g.cache_write(cache, row, 0);
  CHECK_INVALID_GRAPH(R"(tensor "cache" has been updated in place)", g.relu(cache));
}

}  // namespace
}  // namespace weft::test
