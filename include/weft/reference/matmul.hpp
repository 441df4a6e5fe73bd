#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "weft/ops/matmul.hpp"
#include "weft/reference/pointwise.hpp"

namespace weft::detail::cpu {

/// The sizes of [m, k] times [k, n].
struct MatrixSizes {
  Index m, k, n;
};

/// The side of a block of results that stays in the first-level cache.
inline constexpr Index tile_size = 32;

/// Fills the tile of `c` that starts at [row, column], summing in `Sum`.
template <class Sum, class T>
void multiply_tile(const T* a, const T* b, T* c, MatrixSizes size, Index row, Index column) {
  const Index rows = std::min(tile_size, size.m - row);
  const Index columns = std::min(tile_size, size.n - column);
  // Local arrays of a fixed width let the compiler vectorise the inner loop.
  Sum sums[tile_size][tile_size] = {};
  Sum b_row[tile_size] = {};
  for (Index k = 0; k < size.k; ++k) {
    std::copy_n(b + k * size.n + column, columns, b_row);
    for (Index i = 0; i < rows; ++i) {
      const Sum factor = a[(row + i) * size.k + k];
      for (Index j = 0; j < tile_size; ++j) sums[i][j] += factor * b_row[j];
    }
  }
  for (Index i = 0; i < rows; ++i) std::copy_n(sums[i], columns, c + (row + i) * size.n + column);
}

/// For each matrix of a product with dims `batch`, which matrix of an operand with batch dims `own` it takes.
inline Integers matrix_indices(const Dims& own, const Dims& batch) {
  return broadcast_to(indices_along(0, {element_count(own)}), own, batch);
}

template <class Sum, class T>
std::vector<T> multiply(const std::vector<T>& a, const Dims& a_dims, const std::vector<T>& b, const Dims& b_dims) {
  const MatrixSizes size{rank(a_dims) > 1 ? a_dims.end()[-2] : 1, a_dims.back(), rank(b_dims) > 1 ? b_dims.back() : 1};
  const Dims batch = broadcast(batch_dims(a_dims), batch_dims(b_dims)).value_or(Dims{});
  const Integers a_matrix = matrix_indices(batch_dims(a_dims), batch);
  const Integers b_matrix = matrix_indices(batch_dims(b_dims), batch);
  const Index across = ceil_div(size.n, tile_size);
  const Index tiles = ceil_div(size.m, tile_size) * across;

  std::vector<T> c(element_count(batch) * size.m * size.n);
  for_each_task(element_count(batch) * tiles, std::min(size.m, tile_size) * size.k * tile_size, [&](Index task) {
    const Index matrix = task / tiles;
    multiply_tile<Sum>(a.data() + a_matrix[matrix] * size.m * size.k, b.data() + b_matrix[matrix] * size.k * size.n,
                       c.data() + matrix * size.m * size.n, size, task % tiles / across * tile_size,
                       task % across * tile_size);
  });
  return c;
}

inline Arrays evaluate(const Matmul& /*op*/, const Call& call) {
  if (is_float(call.compute())) {
    return results(multiply<double>(call.elements(0), call.dims(0), call.elements(1), call.dims(1)));
  }
  // Unsigned sums wrap.
  return results(multiply<std::uint64_t>(call.elements<std::int64_t>(0), call.dims(0), call.elements<std::int64_t>(1),
                                         call.dims(1)));
}

inline Arrays evaluate(const Linear& /*op*/, const Call& call) {
  const Dims transposed = {call.operand(1).dim(1), call.operand(1).dim(0)};  // [in, out]
  const Reals weight = gather(call.elements(1), transposed, {1, transposed[0]});
  Reals y = multiply<double>(call.elements(0), call.dims(0), weight, transposed);
  if (call.has(2)) combine({PointwiseMode::add}, y, call.result().dims, call.elements(2), call.dims(2));
  return results(std::move(y));
}

}  // namespace weft::detail::cpu
