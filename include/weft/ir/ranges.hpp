// What a graph keeps about its ranges, and about the inputs and nodes that depend on them.
#pragma once

#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "weft/ir/ir.hpp"
#include "weft/ir/shape.hpp"

namespace weft::detail {

/// What it takes to infer a node again.
struct NodeDescription {
  Op op;        ///< As it was before `infer` settled it, unless it settles once.
  Shape sizes;  ///< Of an op that takes sizes.
  SourceLocation where;
};

/// What the caller gave for a value, where the ranges have a bearing on it.
struct ValueDescription {
  std::optional<Shape> dims = {};  ///< An input's, or those from `set_dim`.
  Shape strides = {};              ///< Only if they are ranged.
  SourceLocation where = SourceLocation::current();
};

[[noreturn]] inline void fail_on_dim(SourceLocation where, const char* cause) {
  fail(ErrorCode::invalid_graph, where, ": a ranged dim ", cause);
}

/// A method that throws has changed nothing. The one implementation is in probes.hpp. It is apart so that a source
/// file which declares no range does not compile it.
class Ranges {
 public:
  virtual ~Ranges() = default;
  virtual std::shared_ptr<Ranges> copy() const = 0;

  virtual const std::vector<Range>& list() const = 0;

  /// Null for a node that is the same at all sizes.
  virtual const NodeDescription* of_node(NodeId id) const = 0;
  virtual ValueDescription of_value(ValueId id) const = 0;

  /// Whether another tensor or an op has taken a dim of `id`.
  virtual bool is_measured(ValueId id) const = 0;

  /// Whether giving `id` the dims `shape`, which it has at the largest sizes, would change nothing.
  virtual bool has_shape(const Ir& ir, ValueId id, const Shape& shape, bool can_set) const = 0;

  /// The ranges and axes in `shape` must be this graph's, and the axes those of values before `end`.
  virtual void check_sources(const Ir& ir, const Shape& shape, ValueId end, SourceLocation where) const = 0;
  virtual void check_output(const Ir& ir, ValueId id, SourceLocation where) const = 0;

  /// `range` may have been added before.
  virtual Dim add(const Range& range, SourceLocation where) = 0;

  /// The last node of `ir` has just been made from `op`.
  virtual void add_node(Ir& ir, const Op& op, const Shape& sizes, SourceLocation where) = 0;

  /// Forgets the values and nodes that `ir` no longer has.
  virtual void take_back(const Ir& ir) = 0;

  /// `input` has the largest sizes of `shape` and `strides`, and is about to become the value `id`.
  virtual void set_input(const Ir& ir, ValueId id, Value& input, const Shape& shape, const Shape& strides,
                         SourceLocation where) = 0;

  /// The value `id` has just been given the largest sizes of `shape`.
  virtual void set_dims(Ir& ir, ValueId id, const Shape& shape, SourceLocation where) = 0;

  /// `value` has the largest sizes of `strides`, and is about to replace the value `id`.
  virtual void set_strides(const Ir& ir, ValueId id, const Value& value, const Shape& strides,
                           SourceLocation where) = 0;
};

/// Null until a graph declares a range. A copy has its own.
class OptionalRanges {
 public:
  OptionalRanges() = default;
  explicit OptionalRanges(std::shared_ptr<Ranges> ranges) : ranges_(std::move(ranges)) {}
  OptionalRanges(const OptionalRanges& other) : ranges_(other ? other->copy() : nullptr) {}
  OptionalRanges(OptionalRanges&&) noexcept = default;

  OptionalRanges& operator=(OptionalRanges other) noexcept {
    ranges_.swap(other.ranges_);
    return *this;
  }

  explicit operator bool() const { return static_cast<bool>(ranges_); }
  Ranges* operator->() const { return ranges_.get(); }

 private:
  std::shared_ptr<Ranges> ranges_;
};

}  // namespace weft::detail
