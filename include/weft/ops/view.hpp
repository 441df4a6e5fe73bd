// Ops that show elements in another arrangement. They keep their data's type, and move nothing where they can.
// In canonical form their operands and their result have one type.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "weft/ops/pointwise.hpp"

namespace weft {

struct ViewOptions {
  std::string name = {};
};

struct SliceOptions {
  std::int64_t step = 1;
  std::string name = {};
};

namespace detail {

/// Converts before the view, where the conversion can join the step that produces the data.
inline bool cast_before_view(Emitter& e) {
  std::vector<ValueId> inputs = e.node().inputs;
  for (ValueId& input : inputs) input = emit_cast(e, input, e[e.output()].type);
  if (inputs == e.node().inputs) return false;
  e.define({e.output()}, e.node().op, inputs);
  return true;
}

inline Inference view_result(Dims dims, DataType type) { return {{{std::move(dims), type}}, arithmetic_type(type)}; }

struct Reshape {
  static constexpr Role role = Role::view;
  static constexpr bool takes_sizes = true;

  Dims dims;

  static void fields(auto& self, auto&& each) {
    auto& [dims] = self;
    each("dims", dims);
  }

  static Signature signature() { return {"reshape", {"input"}, {"Y"}}; }
  static bool canonicalize(Emitter& e) { return cast_before_view(e); }

  Inference infer(const Operands& in) {
    const std::int64_t elements = in[0].elements();
    Dims settled = dims;
    const auto unknown = std::find(settled.begin(), settled.end(), -1);
    if (unknown != settled.end()) *unknown = 1;
    in.require(within_limits(settled), "dims ", dims, " are negative or too large; one at most may be -1");
    if (unknown != settled.end()) {
      in.require(element_count(settled) != 0, "the -1 in dims ", dims, " could be any size");
      *unknown = elements / element_count(settled);
    }
    in.require(element_count(settled) == elements, "dims ", dims, " do not hold ", elements, " elements");
    dims = settled;
    return view_result(dims, in[0].type);
  }
};

struct Transpose {
  static constexpr Role role = Role::view;

  Axes permutation;  ///< Axis i of the result is axis `permutation[i]` of the operand.

  static void fields(auto& self, auto&& each) {
    auto& [permutation] = self;
    each("permutation", permutation);
  }

  static Signature signature() { return {"transpose", {"input"}, {"Y"}}; }
  static bool canonicalize(Emitter& e) { return cast_before_view(e); }

  /// Exchanges the last two axes.
  static Transpose of_matrices(int rank) {
    Axes axes = axis_range(0, rank);
    std::swap(axes[rank - 2], axes[rank - 1]);
    return {axes};
  }

  Inference infer(const Operands& in) {
    const Value& x = in[0];
    in.require(in.axes(permutation, x.rank()).size() == x.dims.size(), permutation, " must name every axis once");
    for (int& axis : permutation) axis = in.axis(axis, x.rank());
    return view_result(select(x.dims, permutation), x.type);
  }
};

struct Slice {
  static constexpr Role role = Role::view;
  static constexpr bool takes_sizes = true;

  int axis = 0;
  std::int64_t start = 0;
  std::int64_t stop = 0;
  std::int64_t step = 1;

  static void fields(auto& self, auto&& each) {
    auto& [axis, start, stop, step] = self;
    each("axis", axis);
    each("start", start);
    each("stop", stop);
    each("step", step);
  }

  static Signature signature() { return {"slice", {"input"}, {"Y"}}; }

  Inference infer(const Operands& in) {
    Dims dims = in[0].dims;
    axis = in.axis(axis, rank(dims));
    const std::int64_t size = dims[axis];
    const std::int64_t first = start < 0 ? start + size : start;
    const std::int64_t last = stop < 0 ? stop + size : stop;
    in.require(0 <= first && first <= last && last <= size, start, " to ", stop, " is no range on axis ", axis);
    in.require(step > 0, "the step must be positive, not ", step);
    start = first;
    stop = last;
    step = std::min(step, std::max<std::int64_t>(size, 1));  // a longer step picks the same, and could overflow
    dims[axis] = ceil_div(stop - start, step);
    return view_result(dims, in[0].type);
  }

  /// Converts after the view, so that what the slice leaves out is not read.
  bool canonicalize(Emitter& e) const {
    if (e[e.input(0)].type == e[e.output()].type) return false;
    emit_into(e, e.output(), PointwiseMode::identity, {e.add(*this, {e.input(0)})});
    return true;
  }
};

struct Concat {
  static constexpr Role role = Role::view;

  int axis = 0;

  static void fields(auto& self, auto&& each) {
    auto& [axis] = self;
    each("axis", axis);
  }

  /// Its operands have no port names.
  static Signature signature() { return {"concat", {}, {"Y"}}; }
  static bool canonicalize(Emitter& e) { return cast_before_view(e); }

  Inference infer(const Operands& in) {
    in.require(in.size() > 0, "it needs at least one tensor");
    Dims dims = in[0].dims;
    DataType type = in[0].type;
    axis = in.axis(axis, rank(dims));
    for (int i = 1; i < in.size(); ++i) {
      const bool fits = in[i].rank() == rank(dims) && reduced_dims(in[i].dims, {axis}) == reduced_dims(dims, {axis});
      in.require(fits, "the shapes may differ only on axis ", axis);
      dims[axis] = std::min(dims[axis] + in[i].dims[axis], max_elements + 1);
      type = promote(type, in[i].type);
    }
    return view_result(dims, type);
  }
};

/// Repeats the operand along its axes of size 1, by strides of 0. Only canonical forms use it.
struct Broadcast {
  static constexpr Role role = Role::view;

  Dims dims;  ///< Of the operand's rank.

  static void ranged(auto& self, auto&& each) { fields(self, each); }

  static void fields(auto& self, auto&& each) {
    auto& [dims] = self;
    each("dims", dims);
  }

  static Signature signature() { return {"broadcast", {"input"}, {"Y"}}; }
  Inference infer(const Operands& in) const { return view_result(dims, in[0].type); }
};

/// `id` with `dims`: itself if it has them, or is left out.
inline ValueId emit_reshape(Emitter& e, ValueId id, const Dims& dims) {
  return id == none || e[id].dims == dims ? id : e.add(Reshape{dims}, {id});
}

/// Emits `op` with its results in the shapes `dims`, and reshapes them to those of the node that it replaces.
inline void emit_reshaped(Emitter& e, const Op& op, std::vector<ValueId> inputs, const std::vector<Dims>& dims) {
  const std::vector<ValueId>& targets = e.node().outputs;
  std::vector<ValueId> outputs = targets;
  for (std::size_t port = 0; port < targets.size(); ++port) {
    if (targets[port] == none || e[targets[port]].dims == dims[port]) continue;
    outputs[port] = e.declare(e[targets[port]].type, dims[port]);
  }
  e.define(outputs, op, std::move(inputs));
  for (std::size_t port = 0; port < targets.size(); ++port) {
    if (outputs[port] != targets[port]) e.define({targets[port]}, Reshape{e[targets[port]].dims}, {outputs[port]});
  }
}

template <class Graph>
class ViewOps {
  using Where = SourceLocation;

 public:
  /// Takes the elements in row-major order of the dims, whatever the layout. One size may be -1.
  Tensor reshape(const Tensor& input, const Shape& shape, const ViewOptions& options = {},
                 Where where = Where::current()) {
    return build(*this, Reshape{shape.dims()}, {input}, options, where, shape).front();
  }

  /// Merges the axes from `axis` on into one.
  Tensor flatten(const Tensor& input, int axis = 1, const ViewOptions& options = {}, Where where = Where::current()) {
    input.dim(axis, where);  // checks the axis
    const Shape shape = input.shape();
    const int first = axis < 0 ? axis + shape.rank() : axis;
    std::vector<Dim> dims(shape.begin(), shape.begin() + first + 1);
    for (int later = first + 1; later < shape.rank(); ++later) dims.back() = dims.back() * shape[later];
    return reshape(input, dims, options, where);
  }

  /// Axis i of the result is axis `permutation[i]` of the input.
  Tensor transpose(const Tensor& input, const Axes& permutation, const ViewOptions& options = {},
                   Where where = Where::current()) {
    return build(*this, Transpose{permutation}, {input}, options, where).front();
  }

  /// The positions from `start` up to, and without, `stop`. Negative ones count from the end.
  /// Python: (..., step)
  Tensor slice(const Tensor& input, int axis, const Dim& start, const Dim& stop, const SliceOptions& options = {},
               Where where = Where::current()) {
    const Slice op{axis, start.size(), stop.size(), options.step};
    return build(*this, op, {input}, options, where, {start, stop, options.step}).front();
  }

  /// The inputs side by side, in their promoted type.
  Tensor concat(const std::vector<Tensor>& inputs, int axis, const ViewOptions& options = {},
                Where where = Where::current()) {
    return build(*this, Concat{axis}, {inputs.begin(), inputs.end()}, options, where).front();
  }
};

}  // namespace detail
}  // namespace weft
