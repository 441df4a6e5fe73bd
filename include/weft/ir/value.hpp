#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "weft/core/data_type.hpp"
#include "weft/core/dims.hpp"
#include "weft/core/error.hpp"
#include "weft/core/number.hpp"
#include "weft/core/strides.hpp"
#include "weft/core/text.hpp"

namespace weft::detail {

using ValueId = int;
using NodeId = int;

/// The id of an operand or result that is left out, and the producer of an input.
inline constexpr int none = -1;

inline constexpr int default_alignment = 16;

/// An edge of a graph: an input, an op's result, or a number fixed in the graph.
struct Value {
  std::string name = {};  ///< An unnamed result goes by its port, as in "conv1::Y".
  DataType type = f32;
  Dims dims = {};
  Dims strides = {};                  ///< Empty means dense in `order`. Read it through `strides_of`.
  Axes order = {};                    ///< The axes, from the outermost in memory to the innermost.
  int alignment = default_alignment;  ///< Of the first element, in bytes. Read it through `alignment_of`.
  NodeId producer = none;
  bool is_output = false;
  bool is_constant = false;            ///< Known at compile time. Only the planner sets it.
  bool rounds = false;                 ///< Readers see it rounded to `type`; else a fused one may stay wider.
  std::optional<Number> literal = {};  ///< A literal has rank 0, no producer and no memory.
  ValueId follows = none;              ///< The operand whose dim order a result takes.
  ValueId overwrites = none;           ///< The operand whose memory an in-place result takes over.
  /// By axis, if any is ranged: the name of its range, or its bounds; empty for a fixed one.
  std::vector<std::string> labels = {};

  int rank() const { return detail::rank(dims); }
  std::int64_t elements() const { return element_count(dims); }
  bool is_ranged(int axis) const { return !labels.empty() && !labels[axis].empty(); }
  bool is_input() const { return producer == none && !literal; }

  /// The size of `axis`, which counts from the end if negative.
  std::int64_t dim(int axis) const { return dims[axis < 0 ? axis + rank() : axis]; }
};

inline Dims strides_of(const Value& value) {
  return value.strides.empty() ? dense_strides(value.dims, value.order) : value.strides;
}

/// The strides that read `value` as if it were broadcast to rank `to`.
inline Dims broadcast_strides(const Value& value, int to) {
  return broadcast_strides(value.dims, strides_of(value), to);
}

/// Whether `value` lies in memory without gaps, in the given layout.
inline bool is_dense(const Value& value, Layout layout) {
  return same_strides(value.dims, strides_of(value), dense_strides(value.dims, layout));
}

/// A single element is often a plain variable or a field, so it needs no more than its own alignment.
inline int alignment_of(const Value& value) {
  return value.elements() == 1 ? std::min(value.alignment, element_bytes(value.type)) : value.alignment;
}

/// The bytes from the first element to the end of the last.
inline std::int64_t span_bytes(const Value& value) {
  return span_of(value.dims, strides_of(value)) * element_bytes(value.type);
}

/// Whether `value` has this rank, and holds indices or counts.
inline bool is_index(const Value& value, int rank) {
  return value.rank() == rank && (value.type == i32 || value.type == i64);
}

/// As in "f16[batch,512]".
inline std::string type_and_dims(const Value& value) {
  std::string out = text(value.type, '[');
  for (int axis = 0; axis < value.rank(); ++axis) {
    out += text(axis > 0 ? "," : "", value.is_ranged(axis) ? value.labels[axis] : text(value.dims[axis]));
  }
  return out + ']';
}

/// Throws unless `holds`, naming the caller's line, the tensor and the broken rule.
inline void require_of(const Value& value, bool holds, SourceLocation where, std::string_view rule) {
  if (holds) return;
  fail(ErrorCode::invalid_graph, where, ": tensor \"", value.name, "\" ", type_and_dims(value), ": ", rule);
}

}  // namespace weft::detail
