#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "weft/ops/matmul.hpp"
#include "weft/reference/pointwise.hpp"
#include "weft/reference/product.hpp"

namespace weft::detail::cpu {

/// An operand of a matmul.
struct Matrices {
  Stored stored;
  Dims dims;

  /// A vector gets an axis of size 1 at `axis`.
  Matrices with_rank_two(int axis) && {
    if (rank(dims) == 1) {
      dims.insert(dims.begin() + axis, 1);
      stored.strides.insert(stored.strides.begin() + axis, 0);
    }
    return std::move(*this);
  }

  template <class T>
  Factor<T> broadcast_to(const Dims& batch) const {
    Integers starts(element_count(batch));
    for_each_offset(batch, broadcast_strides(batch_dims(dims), stored.strides, rank(batch)),
                    [&](Index matrix, Index offset) { starts[matrix] = offset; });
    return stored_factor<T>(stored, std::move(starts));
  }
};

template <class T>
std::vector<T> matrix_product(Matrices a, Matrices b) {
  const Matrices left = std::move(a).with_rank_two(0);
  const Matrices right = std::move(b).with_rank_two(1);
  const Dims batch = broadcast(batch_dims(left.dims), batch_dims(right.dims)).value_or(Dims{});
  return multiply<T>({element_count(batch), left.dims.end()[-2], left.dims.back(), right.dims.back()},
                     left.broadcast_to<T>(batch), right.broadcast_to<T>(batch));
}

/// The same for dense arrays.
template <class T>
std::vector<T> multiply(const Reals& a, const Dims& a_dims, const Reals& b, const Dims& b_dims) {
  return matrix_product<T>({{f64, a.data(), dense_strides(a_dims)}, a_dims},
                           {{f64, b.data(), dense_strides(b_dims)}, b_dims});
}

inline Arrays evaluate(const Matmul& /*op*/, const Call& call) {
  const Matrices a{call.stored(0), call.dims(0)};
  const Matrices b{call.stored(1), call.dims(1)};
  if (is_float(call.compute())) return results(matrix_product<double>(a, b));
  const std::vector<std::uint64_t> sums = matrix_product<std::uint64_t>(a, b);  // unsigned, so that they wrap
  return results(Integers(sums.begin(), sums.end()));
}

inline Arrays evaluate(const Linear& /*op*/, const Call& call) {
  Matrices weight{call.stored(1), select(call.dims(1), {1, 0})};  // [in, out]
  weight.stored.strides = select(weight.stored.strides, {1, 0});
  Reals y = matrix_product<double>({call.stored(0), call.dims(0)}, std::move(weight));
  if (call.has(2)) combine({PointwiseMode::add}, y, call.result().dims, call.elements(2), call.dims(2));
  return results(std::move(y));
}

}  // namespace weft::detail::cpu
