// The shapes, types and rules of gather, pad, resize, argmax and top-k. Their values are in the PyTorch fixtures.
#include <catch2/catch_test_macros.hpp>
#include <cstdint>
#include <vector>

#include "core/check_error.hpp"
#include "ops/inputs.hpp"
#include "weft/reference.hpp"

namespace weft::test {
namespace {

TEST_CASE_METHOD(Inputs, "indexing ops keep their data's type, and pad and resize its layout", "[ops]") {
  const Tensor x = g.tensor("x", {2, 8, 4, 4}, {bf16, channels_last});
  const Tensor picked = g.gather(x, g.tensor("i", {3, 5}, {i64}), {.axis = -3});
  CHECK(picked.dims() == Dims{2, 3, 5, 4, 4});
  CHECK(picked.data_type() == bf16);
  CHECK(g.pad(x, {1}, {2}).strides() == Dims{224, 1, 56, 8});
  CHECK(g.pad(x, {1, 3}, {2, 0}, {.axes = {2, 0}}).dims() == Dims{5, 8, 7, 4});
  CHECK(g.resize(x, {6}).strides() == Dims{288, 1, 48, 8});
  CHECK(g.argmax(x, {.axis = 1}).dims() == Dims{2, 4, 4});
  const auto [values, indices] = g.top_k(x, 3);
  CHECK(values.data_type() == bf16);
  CHECK(indices.data_type() == i32);
}

TEST_CASE_METHOD(Inputs, "indexing rules", "[ops]") {
  const Tensor x = g.tensor("x", {2, 3, 4});
  const Tensor i = g.tensor("i", {1, 1, 1, 1, 1, 1, 1}, {i32});
  CHECK_INVALID_GRAPH("the indices must be i32 or i64", g.gather(x, x));
  CHECK_INVALID_GRAPH("axis 3 is out of range", g.gather(x, i, {.axis = 3}));
  CHECK_INVALID_GRAPH("would have rank 9", g.gather(x, i));

  CHECK_INVALID_GRAPH("the same number of entries", g.pad(x, {1}, {1, 1}));
  CHECK_INVALID_GRAPH("at most one for each axis", g.pad(x, {1, 1, 1, 1}, {1, 1, 1, 1}));
  CHECK_INVALID_GRAPH("one entry of the padding each", g.pad(x, {1}, {1}, {.axes = {0, 1}}));
  CHECK_INVALID_GRAPH("name axis 2 twice", g.pad(x, {1, 1}, {1, 1}, {.axes = {2, -1}}));
  CHECK_INVALID_GRAPH("negative or too large", g.pad(x, {-1}, {1}));
  CHECK_INVALID_GRAPH("negative or too large", g.pad(x, {INT64_MAX}, {INT64_MAX}));
  CHECK_INVALID_GRAPH("only a constant can pad it", g.pad(in({0}), {1}, {0}, {PadMode::wrap}));
  CHECK_INVALID_GRAPH("there is no mode 9", g.pad(x, {1}, {1}, {PadMode{9}}));

  CHECK_INVALID_GRAPH("must give the sizes", g.resize(x, {}));
  CHECK_INVALID_GRAPH("needs 1 or 1 entries", g.resize(x, {2, 2}));
  CHECK_INVALID_GRAPH("must be at least 1", g.resize(x, {0}));
  CHECK_INVALID_GRAPH("the spatial dims must be at least 1", g.resize(in({1, 1, 0}), {2}));
  CHECK_INVALID_GRAPH("1 to 3 spatial dims", g.resize(in({4, 4}), {2}));
  CHECK_INVALID_GRAPH("must have a float type", g.resize(i, {2}, {ResizeMode::linear}));

  CHECK_INVALID_GRAPH("cannot take 5 of the 4 elements", g.top_k(x, 5));
  CHECK_INVALID_GRAPH("cannot take -1", g.top_k(x, -1));
  CHECK_INVALID_GRAPH("cannot take 1 of the 0 elements", g.argmax(in({3, 0})));
  CHECK_INVALID_GRAPH("fewer than 2^31", g.argmin(in({std::int64_t{1} << 31})));
}

TEST_CASE("what PyTorch has no answer for: stray indices, wide padding and each rounding", "[ops]") {
  using Numbers = std::vector<std::int32_t>;
  const auto of_123 = [](const auto& op) {
    Graph g;
    const Tensor y = op(g, g.tensor("x", {1, 1, 3}, {i32})).set_output();
    Numbers x = {1, 2, 3};
    Numbers result(y.dim(-1));
    reference::execute(g, {{"x", x.data()}, {y, result.data()}});
    return result;
  };
  const auto gathered = [&](int factor) {
    return of_123(
        [=](Graph& g, const Tensor& x) { return g.gather(x, g.mul(g.reshape(x, {3}), factor), {.axis = 2}); });
  };
  CHECK(gathered(1) == Numbers{2, 3, 0});
  CHECK(gathered(-3) == Numbers{1, 0, 0});

  const auto padded = [&](PadMode mode) {
    return of_123([=](Graph& g, const Tensor& x) { return g.pad(x, {5}, {4}, {mode}); });
  };
  CHECK(padded(PadMode::reflect) == Numbers{2, 1, 2, 3, 2, 1, 2, 3, 2, 1, 2, 3});
  CHECK(padded(PadMode::wrap) == Numbers{2, 3, 1, 2, 3, 1, 2, 3, 1, 2, 3, 1});

  const auto rounded = [&](ResizeRounding rounding) {  // the places 0, 0.75, 1.5 and 2.25
    return of_123([=](Graph& g, const Tensor& x) { return g.resize(x, {4}, {.rounding = rounding}); });
  };
  CHECK(rounded(ResizeRounding::floor) == Numbers{1, 1, 2, 3});
  CHECK(rounded(ResizeRounding::ceil) == Numbers{1, 2, 3, 3});
  CHECK(rounded(ResizeRounding::half_down) == Numbers{1, 2, 2, 3});
  CHECK(rounded(ResizeRounding::half_up) == Numbers{1, 2, 3, 3});
}

}  // namespace
}  // namespace weft::test
