// Grouped matmuls, and the sort that makes their groups.
#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <utility>

#include "weft/ops/grouped_matmul.hpp"
#include "weft/ops/routing.hpp"
#include "weft/reference/product.hpp"

namespace weft::detail::cpu {

/// The first row of each group, and the end of the last.
inline Integers group_starts(const Call& call, int counts, Index rows) {
  Integers starts = {0};
  for (const std::int64_t count : call.unconverted(counts).integers) {
    starts.push_back(starts.back() + std::clamp<Index>(count, 0, rows - starts.back()));
  }
  return starts;
}

/// Each group's part of x [rows, k] times the factor [k, n] that `weight_of` gives for it.
inline Reals multiply_groups(const Reals& x, const Integers& starts, Index rows, Index k, Index n,
                             const auto& weight_of) {
  Reals y(rows * n);
  for (int group = 0; group + 1 < std::ssize(starts); ++group) {
    const Reals part =
        multiply<double>({1, starts[group + 1] - starts[group], k, n},
                         stored_factor<double>({f64, x.data(), {k, 1}}, {starts[group] * k}), weight_of(group));
    std::copy(part.begin(), part.end(), y.begin() + starts[group] * n);
  }
  return y;
}

/// The rows of a grouped matmul's input that the operand at the port `rows` picks, as a gather would.
inline Reals picked_rows(const Call& call, int rows) {
  const Reals& table = call.elements(Grouped::input);
  const Index size = call.dims(Grouped::input)[0];
  const Index width = call.dims(Grouped::input)[1];
  const Integers& picks = call.unconverted(rows).integers;
  Reals picked(picks.size() * width);
  for (Index row = 0; row < std::ssize(picks); ++row) {
    const Index source = picks[row] < 0 ? picks[row] + size : picks[row];
    if (source >= 0 && source < size) std::copy_n(table.data() + source * width, width, picked.data() + row * width);
  }
  return picked;
}

inline Arrays evaluate(const GroupedMatmul& op, const Call& call) {
  const Index k = call.dims(Grouped::input)[1];
  const Index n = call.result().dim(1);
  const Reals x =
      call.has(GroupedMatmul::rows) ? picked_rows(call, GroupedMatmul::rows) : call.elements(Grouped::input);
  const Integers starts = group_starts(call, Grouped::counts, call.result().dim(0));
  const int groups = static_cast<int>(starts.size()) - 1;
  const bool is_packed = call.has(GroupedMatmul::weight);
  Arrays products;
  for (int set = 0; set < op.sets(); ++set) {
    products.emplace_back(multiply_groups(x, starts, call.result().dim(0), k, n, [&](int group) {
      const Stored weight = call.stored(GroupedMatmul::weight + (is_packed ? set : 1 + set * groups + group));
      return stored_factor<double>(weight, {is_packed ? group * weight.strides[0] : 0});
    }));
  }
  return products;
}

inline Arrays evaluate(const GroupedWgrad& /*op*/, const Call& call) {
  const Index m = call.result().dim(1);
  const Index n = call.result().dim(2);
  const Stored transposed{f64, call.elements(Grouped::input).data(), {1, m}};
  const Stored loss{f64, call.elements(GroupedWgrad::loss).data(), {n, 1}};
  const Integers starts = group_starts(call, Grouped::counts, call.dims(Grouped::input)[0]);
  Reals dw(call.result().elements());
  for (Index group = 0; group + 1 < std::ssize(starts); ++group) {
    const Reals part = multiply<double>({1, m, starts[group + 1] - starts[group], n},
                                        stored_factor<double>(transposed, {starts[group] * m}),
                                        stored_factor<double>(loss, {starts[group] * n}));
    std::copy(part.begin(), part.end(), dw.begin() + group * m * n);
  }
  return results(std::move(dw));
}

inline Arrays evaluate(const SortByExpert& op, const Call& call) {
  Integers keys = call.unconverted(0).integers;
  Integers counts(op.experts + 1);
  for (std::int64_t& key : keys) {
    if (key < 0 || key > op.experts) key = op.experts;
    ++counts[key];
  }
  Integers next(counts.size());
  std::exclusive_scan(counts.begin(), counts.end(), next.begin(), Index{0});
  counts.pop_back();
  Integers tokens(keys.size());
  Integers permutation(keys.size());
  Integers inverse(keys.size());
  for (Index choice = 0; choice < std::ssize(keys); ++choice) {
    const Index row = next[keys[choice]]++;
    tokens[row] = choice / call.dims(0)[1];
    permutation[row] = choice;
    inverse[choice] = row;
  }
  return results(std::move(counts), std::move(tokens), std::move(permutation), std::move(inverse));
}

}  // namespace weft::detail::cpu
