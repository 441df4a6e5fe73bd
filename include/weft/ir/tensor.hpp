#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>

#include "weft/ir/state.hpp"

namespace weft {

namespace detail {
struct Access;
}

/// An input of a graph, or an op's result. It is cheap to copy, and stays valid after its `Graph` is gone.
/// A default one is empty, and stands for an optional operand that is left out.
class Tensor {
 public:
  Tensor() = default;

  explicit operator bool() const { return state_ != nullptr; }
  bool operator==(const Tensor&) const = default;

  /// The name that was set, or else the port that yields it, as in "conv1::Y".
  std::string name() const { return value().name; }
  DataType data_type() const { return value().type; }
  int rank() const { return value().rank(); }
  /// With each range at its largest, as are `dim`, `strides` and `size_in_bytes`.
  Dims dims() const { return value().dims; }
  Dims strides() const { return strides_of(memory()); }
  int alignment() const { return alignment_of(memory()); }
  bool is_output() const { return value().is_output; }

  /// The dims with their ranges, to give to another tensor or to an op.
  Shape shape() const { return state().shape_of(id_); }

  /// The size of one axis. A negative one counts from the end.
  std::int64_t dim(int axis, SourceLocation where = SourceLocation::current()) const {
    if (axis < -rank() || axis >= rank()) {
      detail::fail(ErrorCode::invalid_graph, where, ": tensor \"", name(), "\" of rank ", rank(), " has no axis ",
                   axis);
    }
    return value().dim(axis);
  }

  /// The memory that the caller provides for it: from the first element to the end of the last.
  std::size_t size_in_bytes() const { return span_bytes(memory()); }

  /// An output is written to the caller's memory. Every other result is virtual.
  Tensor set_output(bool is_output = true, SourceLocation where = SourceLocation::current()) const {
    state().set_output(id_, is_output, where);
    return *this;
  }

  Tensor set_name(const std::string& name, SourceLocation where = SourceLocation::current()) const {
    state().set_name(id_, name, where);
    return *this;
  }

  /// On a result this forces a rounding, even if the tensor stays virtual.
  Tensor set_data_type(DataType type, SourceLocation where = SourceLocation::current()) const {
    state().set_data_type(id_, type, where);
    return *this;
  }

  /// Picks the shape where the op allows several, as a strided `conv_dgrad` does.
  Tensor set_dim(const Shape& shape, SourceLocation where = SourceLocation::current()) const {
    state().set_dim(id_, shape, where);
    return *this;
  }

  /// In elements. A virtual tensor is laid out as the planner likes.
  Tensor set_stride(const Shape& strides, SourceLocation where = SourceLocation::current()) const {
    state().set_stride(id_, strides, where);
    return *this;
  }

  /// What the caller promises of the address, in bytes: 16 unless set.
  Tensor set_alignment(int bytes, SourceLocation where = SourceLocation::current()) const {
    state().set_alignment(id_, bytes, where);
    return *this;
  }

 private:
  friend struct detail::Access;

  Tensor(std::shared_ptr<detail::GraphState> state, detail::ValueId id) : state_(std::move(state)), id_(id) {}

  detail::GraphState& state() const {
    if (!state_) detail::fail(ErrorCode::invalid_graph, "the Tensor is empty: it belongs to no graph");
    return *state_;
  }

  const detail::Value& value() const { return state().ir()[id_]; }
  const detail::Value& memory() const { return state().ir()[storage_of(state().ir(), id_)]; }

  std::shared_ptr<detail::GraphState> state_;
  detail::ValueId id_ = detail::none;
};

/// A tensor, or a number that is fixed in the plan.
class Operand {
 public:
  Operand() = default;
  Operand(Tensor tensor) : tensor_(std::move(tensor)) {}

  template <class T>
  requires std::is_arithmetic_v<T> Operand(T number)
      : number_(std::is_integral_v<T> ? detail::Number::of_integer(static_cast<std::int64_t>(number))
                                      : detail::Number::of_real(static_cast<double>(number))) {}

  explicit operator bool() const { return tensor_ || number_; }

 private:
  friend struct detail::Access;

  Tensor tensor_;
  std::optional<detail::Number> number_;
};

}  // namespace weft
