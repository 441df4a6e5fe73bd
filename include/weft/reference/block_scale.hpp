// Block-scaled formats, from the values that their codes stand for.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <utility>

#include "weft/ops/packed_matmul.hpp"
#include "weft/reference/experts.hpp"

namespace weft::detail::cpu {

inline constexpr double e2m1_magnitudes[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
inline constexpr int e8m0_bias = 127;
inline constexpr int e8m0_nan = 255;

inline double nibble_value(BlockFormat format, std::int64_t nibble) {
  if (format == BlockFormat::int4) return static_cast<double>(nibble < 8 ? nibble : nibble - 16);
  return nibble < 8 ? e2m1_magnitudes[nibble] : -e2m1_magnitudes[nibble - 8];
}

/// The nearest, and of two the even one. NaN gives 0.
inline int nearest_nibble(BlockFormat format, double value) {
  if (std::isnan(value)) return 0;
  if (format == BlockFormat::int4) return static_cast<int>(std::nearbyint(std::clamp(value, -8.0, 7.0))) & 15;
  int code = 0;
  for (; code < 7; ++code) {
    const double middle = (e2m1_magnitudes[code] + e2m1_magnitudes[code + 1]) / 2;
    if (std::abs(value) < middle || (std::abs(value) == middle && code % 2 == 0)) break;
  }
  return std::signbit(value) ? code + 8 : code;
}

inline double e8m0_value(std::int64_t byte) {
  const int code = static_cast<std::uint8_t>(byte);
  return code == e8m0_nan ? std::numeric_limits<double>::quiet_NaN() : std::ldexp(1.0, code - e8m0_bias);
}

/// The least power of two under which `amax` does not pass the `largest` element.
inline int e8m0_for(double amax, double largest) {
  if (!std::isfinite(amax)) return e8m0_nan;
  int code = 0;
  while (amax > largest * e8m0_value(code)) ++code;
  return code;
}

inline Arrays evaluate(const BlockQuantize& op, const Call& call) {
  Reals x = stored_as<double>(f32, call.elements(0));
  const Index size = op.block_size.value_or(1);
  const bool is_mx = op.scale_type == i8;
  const bool is_8_bits = op.format == BlockFormat::mxfp8;
  const float largest = is_8_bits ? 448 : op.format == BlockFormat::int4 ? 7 : 6;
  Integers exponents;
  Reals scales;
  for (auto first = x.begin(); first != x.end(); first += size) {
    double amax = 0;
    std::for_each(first, first + size,
                  [&](double each) { amax = std::isnan(each) || std::abs(each) > amax ? std::abs(each) : amax; });
    const float quotient = static_cast<float>(amax) / largest;
    const double scale = is_mx ? e8m0_value(exponents.emplace_back(static_cast<std::int8_t>(e8m0_for(amax, largest))))
                               : stored_as<double>(op.scale_type.value_or(f32), Reals{quotient}).front();
    scales.push_back(scale);
    std::for_each(first, first + size, [&](double& each) { each = scale == 0 ? 0 : static_cast<float>(each / scale); });
  }
  if (is_8_bits) return results(stored_as<double>(f8_e4m3, x), std::move(exponents));
  Integers bytes(x.size() / 2);
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    const int bits = nearest_nibble(op.format, x[2 * i]) + 16 * nearest_nibble(op.format, x[2 * i + 1]);
    bytes[i] = bits < 128 ? bits : bits - 256;
  }
  return is_mx ? results(std::move(bytes), std::move(exponents)) : results(std::move(bytes), std::move(scales));
}

/// The data is at the port `data`, and its scales and zero points at the next two.
inline Reals dequantized(const BlockDequantize& op, const Call& call, int data) {
  const Array& codes = call.unconverted(data);
  const Array& scales = call.unconverted(data + 1);
  const Index size = op.block_size(call.operand(data), call.operand(data + 1));
  Reals y(call.operand(data).elements() * info(op.format).per_byte);
  const Array* zero_points = call.has(data + 2) ? &call.unconverted(data + 2) : nullptr;
  const bool is_mx = info(op.format).scales == i8;
  for (Index i = 0; i < std::ssize(y); ++i) {
    y[i] = op.format == BlockFormat::mxfp8 ? codes.reals[i]
                                           : nibble_value(op.format, codes.integers[i / 2] >> (i % 2 * 4) & 15);
    if (zero_points != nullptr) y[i] -= static_cast<double>(zero_points->integers[i / size]);
    y[i] *= is_mx ? e8m0_value(scales.integers[i / size]) : scales.reals[i / size];
  }
  return y;
}

inline Arrays evaluate(const BlockDequantize& op, const Call& call) {
  return results(dequantized(op, call, BlockDequantize::data));
}

inline Arrays evaluate(const PackedMatmul& op, const Call& call) {
  const Index k = call.dims(PackedMatmul::input).back();
  const Index n = call.result().dim(-1);
  const Index rows = call.result().elements() / n;
  const Reals x =
      call.has(PackedMatmul::rows) ? picked_rows(call, PackedMatmul::rows) : call.elements(PackedMatmul::input);
  const Integers starts =
      call.has(PackedMatmul::counts) ? group_starts(call, PackedMatmul::counts, rows) : Integers{0, rows};
  Arrays products;
  for (int set = 0; set < op.sets(); ++set) {
    const Reals weight = dequantized(op.weight, call, PackedMatmul::port(PackedMatmul::data, set));
    products.emplace_back(multiply_groups(x, starts, rows, k, n, [&](Index group) {
      return stored_factor<double>({f64, weight.data(), {1, k}}, {group * n * k});
    }));
  }
  return products;
}

}  // namespace weft::detail::cpu
