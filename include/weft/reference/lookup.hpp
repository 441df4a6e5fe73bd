// Gather, pad and resize, one axis at a time.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "weft/ops/gather.hpp"
#include "weft/ops/pad.hpp"
#include "weft/ops/resize.hpp"
#include "weft/reference/call.hpp"

namespace weft::detail::cpu {

/// The slices of `x` at `positions` along `axis`. Those out of range hold `otherwise`.
template <class T>
std::vector<T> take(const std::vector<T>& x, const Dims& dims, int axis, const Integers& positions, T otherwise) {
  const auto [outer, size, inner] = around(dims, axis);
  std::vector<T> result(outer * positions.size() * inner, otherwise);
  auto to = result.begin();
  for (Index entry = 0; entry < outer; ++entry) {
    for (const Index position : positions) {
      if (position >= 0 && position < size) std::copy_n(x.begin() + (entry * size + position) * inner, inner, to);
      to += inner;
    }
  }
  return result;
}

/// Takes, along each axis, the position `source(axis, y)` of the only operand for position y of the result.
template <class Source>
Arrays rearranged(const Call& call, Source source, double otherwise = 0) {
  return with_elements(call, 0, [&]<class T>(std::vector<T> x) {
    const T filler = stored_as<T>(call.operand(0).type, Reals{otherwise}).front();
    Dims dims = call.dims(0);
    for (int axis = 0; axis < rank(dims); ++axis) {
      Integers positions(call.result().dims[axis]);
      for (Index y = 0; y < std::ssize(positions); ++y) positions[y] = source(axis, y);
      x = take(x, dims, axis, positions, filler);
      dims[axis] = std::ssize(positions);
    }
    return results(std::move(x));
  });
}

/// Reads only the slices that it needs, since the data may be a whole vocabulary.
template <class T>
std::vector<T> gathered(const Stored& data, const Dims& dims, int axis, const Integers& indices) {
  const auto [outer, size, inner] = around(dims, axis);
  const Index count = std::ssize(indices);
  std::vector<T> result(outer * count * inner);
  for (Index place = 0; place < count; ++place) {
    const Index position = indices[place] < 0 ? indices[place] + size : indices[place];
    if (position < 0 || position >= size) continue;
    const std::vector<T> slice = data.elements<T>(reduced_dims(dims, {axis}), position * data.strides[axis]);
    for (Index entry = 0; entry < outer; ++entry) {
      std::copy_n(&slice[entry * inner], inner, &result[(entry * count + place) * inner]);
    }
  }
  return result;
}

inline Arrays evaluate(const Gather& op, const Call& call) {
  const Stored data = call.stored(Gather::data);
  const Integers& indices = call.unconverted(Gather::indices).integers;
  if (is_float(data.type)) return results(gathered<double>(data, call.dims(Gather::data), op.axis, indices));
  return results(gathered<std::int64_t>(data, call.dims(Gather::data), op.axis, indices));
}

inline Arrays evaluate(const Pad& op, const Call& call) {
  const auto source = [&](int axis, Index y) {
    const Index size = call.dims(0)[axis];
    const Index x = y - op.before[axis];
    if (op.mode == PadMode::constant) return x;
    if (op.mode == PadMode::edge || size == 1) return std::clamp<Index>(x, 0, size - 1);
    const Index period = op.mode == PadMode::wrap ? size : 2 * (size - 1);
    const Index phase = (x % period + period) % period;
    return phase < size ? phase : period - phase;
  };
  return rearranged(call, source, op.value);
}

/// `x` with `out` positions on `axis`, each on the line between its two neighbours.
inline Reals interpolated(const Resize& op, const Reals& x, const Dims& dims, int axis, Index out) {
  const auto [outer, size, inner] = around(dims, axis);
  const auto [step, start, unit] = op.sampling(size, out);
  Reals result(outer * out * inner);
  for (Index slice = 0; slice < outer * out; ++slice) {
    const Index place = std::clamp<Index>(slice % out * step + start, 0, (size - 1) * unit);
    const double share = static_cast<double>(place % unit) / static_cast<double>(unit);
    const double* low = x.data() + (slice / out * size + place / unit) * inner;
    for (Index i = 0; i < inner; ++i) {
      result[slice * inner + i] = share == 0 ? low[i] : (1 - share) * low[i] + share * low[i + inner];
    }
  }
  return result;
}

inline Arrays evaluate(const Resize& op, const Call& call) {
  const Dims& to = call.result().dims;
  Dims dims = call.dims(0);
  if (op.mode == ResizeMode::nearest) {
    return rearranged(call, [&](int axis, Index y) {
      if (axis < spatial_start) return y;
      const auto [step, start, unit] = op.sampling(dims[axis], to[axis]);
      return std::clamp<Index>((y * step + start + op.rounding_bias(unit)) / unit, 0, dims[axis] - 1);
    });
  }
  Reals x = call.elements(0);
  for (int axis = spatial_start; axis < rank(dims); ++axis) {
    x = interpolated(op, x, dims, axis, to[axis]);
    dims[axis] = to[axis];
  }
  return results(std::move(x));
}

}  // namespace weft::detail::cpu
