#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>
#include <vector>

#include "weft/ops/top_k.hpp"
#include "weft/reference/call.hpp"

namespace weft::detail::cpu {

template <class T>
Arrays top_elements(const TopK& op, const std::vector<T>& x, const Dims& dims) {
  const Around sizes = around(dims, op.axis);
  const Index inner = sizes.inner;
  std::vector<T> values(sizes.outer * op.k * inner);
  Integers indices(values.size());
  Integers order(sizes.size);
  for (Index row = 0; row < sizes.outer * inner; ++row) {
    interruption_point();
    const T* first = x.data() + row / inner * sizes.size * inner + row % inner;
    const auto precedes = [&](Index i, Index j) {
      const T a = first[i * inner];
      const T b = first[j * inner];
      if (std::isnan(a) != std::isnan(b)) return std::isnan(a) == op.nan_first;
      return a == b || std::isnan(a) ? i < j : (a > b) == op.largest;
    };
    std::iota(order.begin(), order.end(), 0);
    std::partial_sort(order.begin(), order.begin() + op.k, order.end(), precedes);
    for (Index place = 0; place < op.k; ++place) {
      const Index to = (row / inner * op.k + place) * inner + row % inner;
      values[to] = first[order[place] * inner];
      indices[to] = order[place];
    }
  }
  return results(std::move(values), std::move(indices));
}

inline Arrays evaluate(const TopK& op, const Call& call) {
  return with_elements(call, 0, [&](const auto& x) { return top_elements(op, x, call.dims(0)); });
}

inline Arrays evaluate(const Argmax& op, const Call& call) {
  return results(std::move(evaluate(op.top(), call)[TopK::indices]));
}

}  // namespace weft::detail::cpu
