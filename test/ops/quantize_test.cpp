// The 8-bit types, their promotion, and the ops that convert to and from them.
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <cstdint>
#include <limits>
#include <vector>

#include "support/case.hpp"
#include "weft/core/element.hpp"
#include "weft/graph.hpp"
#include "weft/pack/dlpack.hpp"
#include "weft/reference.hpp"

namespace weft::test {
namespace {

using namespace detail;
using Catch::Matchers::ContainsSubstring;

// clang-format off

// PyTorch's values of the finite codes, from 0 up: torch.arange(count, dtype=torch.uint8).view(type).
const std::vector<double> e4m3_values = {
    0, 0.001953125, 0.00390625, 0.005859375, 0.0078125, 0.009765625, 0.01171875, 0.013671875, 0.015625, 0.017578125,
    0.01953125, 0.021484375, 0.0234375, 0.025390625, 0.02734375, 0.029296875, 0.03125, 0.03515625, 0.0390625,
    0.04296875, 0.046875, 0.05078125, 0.0546875, 0.05859375, 0.0625, 0.0703125, 0.078125, 0.0859375, 0.09375,
    0.1015625, 0.109375, 0.1171875, 0.125, 0.140625, 0.15625, 0.171875, 0.1875, 0.203125, 0.21875, 0.234375, 0.25,
    0.28125, 0.3125, 0.34375, 0.375, 0.40625, 0.4375, 0.46875, 0.5, 0.5625, 0.625, 0.6875, 0.75, 0.8125, 0.875,
    0.9375, 1, 1.125, 1.25, 1.375, 1.5, 1.625, 1.75, 1.875, 2, 2.25, 2.5, 2.75, 3, 3.25, 3.5, 3.75, 4, 4.5, 5, 5.5, 6,
    6.5, 7, 7.5, 8, 9, 10, 11, 12, 13, 14, 15, 16, 18, 20, 22, 24, 26, 28, 30, 32, 36, 40, 44, 48, 52, 56, 60, 64, 72,
    80, 88, 96, 104, 112, 120, 128, 144, 160, 176, 192, 208, 224, 240, 256, 288, 320, 352, 384, 416, 448};
const std::vector<double> e5m2_values = {
    0, 1.52587890625e-05, 3.0517578125e-05, 4.57763671875e-05, 6.103515625e-05, 7.62939453125e-05, 9.1552734375e-05,
    0.0001068115234375, 0.0001220703125, 0.000152587890625, 0.00018310546875, 0.000213623046875, 0.000244140625,
    0.00030517578125, 0.0003662109375, 0.00042724609375, 0.00048828125, 0.0006103515625, 0.000732421875,
    0.0008544921875, 0.0009765625, 0.001220703125, 0.00146484375, 0.001708984375, 0.001953125, 0.00244140625,
    0.0029296875, 0.00341796875, 0.00390625, 0.0048828125, 0.005859375, 0.0068359375, 0.0078125, 0.009765625,
    0.01171875, 0.013671875, 0.015625, 0.01953125, 0.0234375, 0.02734375, 0.03125, 0.0390625, 0.046875, 0.0546875,
    0.0625, 0.078125, 0.09375, 0.109375, 0.125, 0.15625, 0.1875, 0.21875, 0.25, 0.3125, 0.375, 0.4375, 0.5, 0.625,
    0.75, 0.875, 1, 1.25, 1.5, 1.75, 2, 2.5, 3, 3.5, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 24, 28, 32, 40, 48, 56, 64,
    80, 96, 112, 128, 160, 192, 224, 256, 320, 384, 448, 512, 640, 768, 896, 1024, 1280, 1536, 1792, 2048, 2560, 3072,
    3584, 4096, 5120, 6144, 7168, 8192, 10240, 12288, 14336, 16384, 20480, 24576, 28672, 32768, 40960, 49152, 57344};

// clang-format on

template <class Type>
void check_every_code(const std::vector<double>& values) {
  const int largest = static_cast<int>(values.size()) - 1;
  for (int code = 0; code <= largest; ++code) {
    CAPTURE(code);
    CHECK((Type::decode(code) == values[code] && Type::decode(code | 0x80) == -values[code]));
    CHECK((Type::encode(values[code]) == code && Type::encode(-values[code]) == (code | 0x80)));
    if (code == largest) break;
    const double tie = (values[code] + values[code + 1]) / 2;
    CHECK((Type::encode(std::nextafter(tie, 0)) == code && Type::encode(tie) == code + code % 2 &&
           Type::encode(std::nextafter(tie, infinity)) == code + 1));
  }
  for (const double factor : {1.1, 1.5, 2.0, 1e300}) CHECK(Type::encode(values.back() * factor) == largest);
  CHECK(std::isnan(Type::decode(Type::encode(std::nan("")))));
}

TEST_CASE("8-bit floats have PyTorch's values, round to even and saturate", "[precision]") {
  check_every_code<Float8E4M3>(e4m3_values);
  check_every_code<Float8E5M2>(e5m2_values);
  CHECK(Float8E4M3::decode(Float8E4M3::encode(-infinity)) == -448);
  CHECK(Float8E5M2::decode(Float8E5M2::encode(-infinity)) == -infinity);
  for (const int code : {0x7d, 0x7e, 0x7f, 0xfd}) CHECK(std::isnan(Float8E5M2::decode(code)));
  CHECK(dlpack_type(f8_e4m3).code == kDLFloat8_e4m3fn);
  CHECK(dlpack_type(f8_e5m2).code == kDLFloat8_e5m2);
}

TEST_CASE("no result has 8 bits unasked", "[precision]") {
  Graph g({.io_data_type = f8_e4m3});
  const Tensor x = g.tensor("x", {4, 4});
  const Tensor n = g.tensor("n", {4, 4}, {i8});
  CHECK(x.data_type() == f8_e4m3);
  CHECK(g.relu(x).data_type() == f32);
  CHECK(g.matmul(x, x).data_type() == f32);
  CHECK(g.add(x, g.tensor("half", {4, 4}, {bf16})).data_type() == bf16);
  CHECK(g.concat({x, g.tensor("other", {4, 4}, {f8_e5m2})}, 0).data_type() == f16);
  CHECK(g.transpose(x, {1, 0}).data_type() == f8_e4m3);
  CHECK(g.add(n, n).data_type() == i32);
  CHECK(g.matmul(n, n).data_type() == i32);
  CHECK(g.dequantize(n, 0.5).data_type() == f32);
}

TEST_CASE("quantize divides by the scale, and dequantize multiplies by it", "[precision]") {
  Graph g;
  const Tensor x = g.tensor("x", {2, 3});
  const Tensor scale = g.tensor("scale", {2});
  const Tensor q = g.quantize(x, scale, i8, {.axis = 0, .name = "q"}).set_output();
  const Tensor back = g.dequantize(q, scale, {.axis = 0}).set_output();
  g.port("q::amax").set_output();

  const std::vector<float> values = {1, 3, -3.2F, 70, -90, 0.75F};
  const std::vector<float> scales = {2, 0.5F};
  std::vector<std::int8_t> quantized(6);
  std::vector<float> restored(6);
  float amax = 0;
  reference::execute(
      g,
      {{x, values.data()}, {scale, scales.data()}, {q, quantized.data()}, {back, restored.data()}, {"q::amax", &amax}});
  CHECK(quantized == std::vector<std::int8_t>{0, 2, -2, 127, -128, 2});
  CHECK(restored == std::vector<float>{0, 4, -4, 63.5F, -64, 1});
  CHECK(amax == 90);
}

TEST_CASE("quantize and dequantize name the rule that a call breaks", "[precision]") {
  Graph g;
  const Tensor x = g.tensor("x", {4, 6});
  const Tensor n = g.tensor("n", {4, 6}, {i8});
  const Tensor scale = g.tensor("scale", {6});
  CHECK_THROWS_WITH(g.quantize(x, 1, f16), ContainsSubstring("the type must be f8_e4m3, f8_e5m2, i8 or u8"));
  CHECK_THROWS_WITH(g.quantize(n, 1, i8), ContainsSubstring("n must have a float type"));
  CHECK_THROWS_WITH(g.quantize(x, 0, i8), ContainsSubstring("the scale must be positive"));
  CHECK_THROWS_WITH(g.quantize(x, scale, i8), ContainsSubstring("a 1-D scale needs its .axis"));
  CHECK_THROWS_WITH(g.dequantize(n, scale, {.axis = 0}), ContainsSubstring("scale does not fit n"));
  CHECK_THROWS_WITH(g.dequantize(n, 2, {.axis = 0}), ContainsSubstring("only for a 1-D scale"));
  CHECK_THROWS_WITH(g.dequantize(x, 2), ContainsSubstring("x must be f8_e4m3, f8_e5m2, i8, u8 or i32"));

  CHECK_THROWS_WITH(g.dequantize(n, scale, {.block = {2, 4}}), ContainsSubstring("scale must be [2,2], for blocks"));
  CHECK_THROWS_WITH(g.dequantize(n, 2, {.block = {0}}), ContainsSubstring("is empty or too large"));
  CHECK_THROWS_WITH(g.dequantize(n, scale, {.axis = 1, .block = {2}}), ContainsSubstring("and not both"));
  CHECK_THROWS_WITH(g.quantize(x, 1, f8_e4m3, {.zero_point = 0}), ContainsSubstring("only i8 and u8 have"));
  CHECK_THROWS_WITH(g.quantize(x, 1, u8, {.zero_point = -1}), ContainsSubstring("in that type's range"));
  CHECK_THROWS_WITH(g.quantize(x, 1, u8, {.zero_point = n}), ContainsSubstring("must be a tensor of u8"));
  CHECK_THROWS_WITH(g.dequantize(n, 1, {.zero_point = n}), ContainsSubstring("or the dims of the scale"));
  CHECK_THROWS_WITH(g.dynamic_quantize(x, u8), ContainsSubstring("the type must be f8_e4m3, f8_e5m2 or i8"));
  CHECK_THROWS_WITH(g.dynamic_quantize(x, i8, {.block = {1, 1, 2}}), ContainsSubstring("more axes than x"));
  const Tensor ranged = g.tensor("ranged", {g.range("rows", 1, 8), 6});
  CHECK_THROWS_WITH(g.dynamic_quantize(ranged, i8, {.block = {2, 2}}), ContainsSubstring("axis 0 is ranged"));
}

TEST_CASE("a zero point is added after rounding, and before saturating", "[precision]") {
  Graph g;
  const Tensor x = g.tensor("x", {5});
  const Tensor q = g.quantize(x, 2, u8, {.zero_point = 129}).set_output();
  const Tensor back = g.dequantize(q, 2, {.zero_point = 129}).set_output();
  const std::vector<float> values = {1, 3, -300, 300, -20};
  std::vector<std::uint8_t> quantized(5);
  std::vector<float> restored(5);
  reference::execute(g, {{x, values.data()}, {q, quantized.data()}, {back, restored.data()}});
  CHECK(quantized == std::vector<std::uint8_t>{129, 131, 0, 255, 119});
  CHECK(restored == std::vector<float>{0, 4, -258, 252, -20});
  CHECK(dlpack_type(u8).code == kDLUInt);
  CHECK(g.concat({q, g.tensor("signed", {1}, {i8})}, 0).data_type() == i32);
}

TEST_CASE("dynamic_quantize fits each block's largest magnitude to the type", "[precision]") {
  Graph g;
  const Tensor x = g.tensor("x", {3, 3});
  const auto [data, scales] = g.dynamic_quantize(x, i8, {.block = {2, 2}});
  set_outputs({data, scales});
  const Tensor back = g.dequantize(data, scales, {.block = {2, 2}}).set_output();
  const std::vector<float> values = {254, 3, 1, -5, 0, -63.5F, 0, 0, 127};
  std::vector<std::int8_t> quantized(9);
  std::vector<float> found(4);
  std::vector<float> restored(9);
  reference::execute(g,
                     {{x, values.data()}, {data, quantized.data()}, {scales, found.data()}, {back, restored.data()}});
  CHECK(found == std::vector<float>{2, 0.5F, 0x1p-126F, 1});
  CHECK(quantized == std::vector<std::int8_t>{127, 2, 2, -2, 0, -127, 0, 0, 127});
  CHECK(restored == std::vector<float>{254, 4, 1, -4, 0, -63.5F, 0, 0, 127});
  CHECK(g.dynamic_quantize(x, f8_e4m3).scales.dims() == Dims{3, 1});
}

}  // namespace
}  // namespace weft::test
