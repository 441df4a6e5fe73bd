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

/// The least power of two under which `amax` does not saturate E4M3.
inline int e8m0_for(double amax) {
  if (!std::isfinite(amax)) return e8m0_nan;
  int code = 0;
  while (amax > 448 * e8m0_value(code)) ++code;
  return code;
}

inline Arrays evaluate(const BlockQuantize& op, const Call& call) {
  Reals x = stored_as<double>(f32, call.elements(0));
  const Index size = op.block_size.value_or(1);
  const bool is_mx = op.format == BlockFormat::mxfp8;
  Integers exponents;
  Reals scales;
  for (auto first = x.begin(); first != x.end(); first += size) {
    double amax = 0;
    std::for_each(first, first + size,
                  [&](double each) { amax = std::isnan(each) || std::abs(each) > amax ? std::abs(each) : amax; });
    const float quotient = static_cast<float>(amax) / (op.format == BlockFormat::int4 ? 7.0F : 6.0F);
    const double scale = is_mx ? e8m0_value(exponents.emplace_back(static_cast<std::int8_t>(e8m0_for(amax))))
                               : stored_as<double>(op.scale_type.value_or(f32), Reals{quotient}).front();
    scales.push_back(scale);
    std::for_each(first, first + size, [&](double& each) { each = scale == 0 ? 0 : static_cast<float>(each / scale); });
  }
  if (is_mx) return results(stored_as<double>(f8_e4m3, x), std::move(exponents));
  Integers bytes(x.size() / 2);
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    const int bits = nearest_nibble(op.format, x[2 * i]) + 16 * nearest_nibble(op.format, x[2 * i + 1]);
    bytes[i] = bits < 128 ? bits : bits - 256;
  }
  return results(std::move(bytes), std::move(scales));
}

/// The data is at the port `data`, and its scales at the next.
inline Reals dequantized(const BlockDequantize& op, const Call& call, int data) {
  const Array& codes = call.unconverted(data);
  const Array& scales = call.unconverted(data + 1);
  const Index size = op.block_size(call.operand(data), call.operand(data + 1));
  Reals y(call.operand(data).elements() * info(op.format).per_byte);
  for (Index i = 0; i < std::ssize(y); ++i) {
    y[i] = op.format == BlockFormat::mxfp8
               ? codes.reals[i] * e8m0_value(scales.integers[i / size])
               : nibble_value(op.format, codes.integers[i / 2] >> (i % 2 * 4) & 15) * scales.reals[i / size];
  }
  return y;
}

inline Arrays evaluate(const BlockDequantize& op, const Call& call) {
  return results(dequantized(op, call, BlockDequantize::data));
}

inline Arrays evaluate(const PackedMatmul& op, const Call& call) {
  const Value& x = call.operand(PackedMatmul::input);
  const Index k = x.dim(-1);
  const Index n = call.result().dim(-1);
  const Index rows = x.elements() / k;
  const Reals weight = dequantized(op.weight, call, PackedMatmul::data);
  const Integers starts =
      call.has(PackedMatmul::counts) ? group_starts(call, PackedMatmul::counts, rows) : Integers{0, rows};
  return results(multiply_groups(call.elements(PackedMatmul::input), starts, rows, k, n, [&](Index group) {
    return stored_factor<double>({f64, weight.data(), {1, k}}, {group * n * k});
  }));
}

}  // namespace weft::detail::cpu
