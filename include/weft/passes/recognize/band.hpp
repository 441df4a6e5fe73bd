// Masks that compare the index of a query with that of a key: causal masks and sliding windows.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "weft/ir/symbols.hpp"
#include "weft/ops/attention_form.hpp"
#include "weft/ops/view.hpp"
#include "weft/passes/matcher.hpp"

namespace weft::detail {

/// The positions of a matrix at which column - row lies from `least` to `most`.
struct Band {
  static constexpr std::int64_t open = std::int64_t{1} << 40;

  std::int64_t least = -open;
  std::int64_t most = open;

  Band within(const Band& other) const { return {std::max(least, other.least), std::min(most, other.most)}; }

  /// An attention with these bounds, if they lie around one of its diagonals and leave each query a key.
  std::optional<Attention> bounds(const Symbols& symbols, std::int64_t queries, std::int64_t keys) const {
    const bool excess_varies = queries != keys && symbols.is_ranged(Dims{queries, keys});
    if (excess_varies && least > -open) return std::nullopt;
    const std::int64_t diagonal = !excess_varies && keys > queries && most == keys - queries ? most : 0;
    if (most < diagonal || least > diagonal || queries - 1 + least >= keys) return std::nullopt;
    Attention form{.bottom_right = diagonal != 0};
    if (least > -queries) form.left = diagonal - least;
    if (most < keys) form.right = most - diagonal;
    return form;
  }
};

/// What `id` only gives more leading axes of size 1, or converts exactly.
inline ValueId unexpanded(Matcher& m, ValueId id) {
  id = m.uncast(id);
  const Node* node = m.inner(id);
  if (node == nullptr || node->op.as<Reshape>() == nullptr) return id;
  const Value& source = m.ir()[node->inputs[0]];
  const Value& result = m.ir()[id];
  if (source.rank() > result.rank() || with_rank(source.dims, result.rank()) != result.dims) return id;
  m.bypass(id);
  return m.uncast(node->inputs[0]);
}

/// rows * row + columns * column + offset, where the row and the column are the indices on the last two axes.
struct AffineIndex {
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t offset = 0;

  AffineIndex plus(std::int64_t sign, const AffineIndex& other) const {
    return {rows + sign * other.rows, columns + sign * other.columns, offset + sign * other.offset};
  }
};

inline std::optional<AffineIndex> affine_index(Matcher& m, ValueId id, int depth = 4) {
  using enum PointwiseMode;
  constexpr std::int64_t largest = 1 << 26;  // of a term, so that no sum of them wraps in i32
  const Value& value = m.ir()[id];
  if (value.type != i32 && value.type != i64) return std::nullopt;
  if (value.literal) {
    const std::int64_t number = value.literal->integer;
    return -largest < number && number < largest ? std::optional(AffineIndex{0, 0, number}) : std::nullopt;
  }
  const Node* node = depth > 0 ? m.producer(id) : nullptr;
  if (node == nullptr || is_float(node->compute)) return std::nullopt;
  m.bypass(id);
  const std::optional<PointwiseMode> mode = mode_of(*node);
  if (mode == gen_index) {
    const int axis = node->op.as<Pointwise>()->axis - value.rank();
    if (value.dim(axis) == 1) return AffineIndex{};
    if (axis < -2 || value.dim(axis) >= largest) return std::nullopt;
    return axis == -1 ? AffineIndex{0, 1} : AffineIndex{1, 0};
  }
  const bool is_reshape = node->op.as<Reshape>() != nullptr;
  if (!is_reshape && mode != identity && mode != add && mode != sub) return std::nullopt;
  const std::optional<AffineIndex> a = affine_index(m, node->inputs[0], depth - 1);
  if (!a || mode == identity) return a;
  if (!is_reshape) {
    const std::optional<AffineIndex> b = affine_index(m, node->inputs[1], depth - 1);
    return b ? std::optional(a->plus(mode == add ? 1 : -1, *b)) : b;
  }
  // A vector of indices becomes a row or a column.
  const Value& source = m.ir()[node->inputs[0]];
  if (source.rank() != 1 || value.rank() < 2) return std::nullopt;
  if (value.dim(-1) == source.dim(0)) return a;
  return value.dim(-2) == source.dim(0) ? std::optional(AffineIndex{a->columns, 0, a->offset}) : std::nullopt;
}

/// Where the mask `id` has the value `wanted`, in a matrix of `scores`, if that is a band.
inline std::optional<Band> band_of(Matcher& m, ValueId id, bool wanted, const Dims& scores, int depth = 3) {
  using enum PointwiseMode;
  id = unexpanded(m, id);
  const Node* node = depth > 0 ? m.producer(id) : nullptr;
  if (node == nullptr) return std::nullopt;
  m.bypass(id);
  const std::optional<PointwiseMode> mode = mode_of(*node);
  if (mode == logical_not) return band_of(m, node->inputs[0], !wanted, scores, depth - 1);
  if (mode == (wanted ? logical_and : logical_or)) {
    const std::optional<Band> a = band_of(m, node->inputs[0], wanted, scores, depth - 1);
    const std::optional<Band> b = band_of(m, node->inputs[1], wanted, scores, depth - 1);
    return a && b ? std::optional(a->within(*b)) : std::nullopt;
  }
  if ((mode != cmp_gt && mode != cmp_ge && mode != cmp_lt && mode != cmp_le) || is_float(node->compute)) return {};
  const std::optional<AffineIndex> a = affine_index(m, node->inputs[0]);
  const std::optional<AffineIndex> b = affine_index(m, node->inputs[1]);
  if (!a || !b) return std::nullopt;
  // It is wanted where `excess` is at least `margin`.
  const AffineIndex excess = (mode == cmp_gt || mode == cmp_ge) == wanted ? a->plus(-1, *b) : b->plus(-1, *a);
  const std::int64_t margin = (mode == cmp_gt || mode == cmp_lt) == wanted ? 1 : 0;
  if (excess.rows != -excess.columns && scores[rank(scores) - 2] > 1) return std::nullopt;
  if (excess.columns == 1) return Band{.least = margin - excess.offset};
  return excess.columns == -1 ? std::optional(Band{.most = excess.offset - margin}) : std::nullopt;
}

}  // namespace weft::detail
