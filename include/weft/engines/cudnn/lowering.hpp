// Builds a cuDNN operation graph for a step, and records where its tensors are found at launch.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "weft/engines/cudnn/bindings.hpp"
#include "weft/engines/cudnn/descriptor.hpp"
#include "weft/engines/cudnn/view.hpp"
#include "weft/engines/engine.hpp"

namespace weft::detail::cudnn {

/// Indexed by `DataType`.
inline constexpr cudnnDataType_t data_types[] = {
    CUDNN_DATA_HALF,    CUDNN_DATA_BFLOAT16, CUDNN_DATA_FLOAT,    CUDNN_DATA_DOUBLE, CUDNN_DATA_INT32, CUDNN_DATA_INT64,
    CUDNN_DATA_BOOLEAN, CUDNN_DATA_FP8_E4M3, CUDNN_DATA_FP8_E5M2, CUDNN_DATA_INT8,   CUDNN_DATA_UINT8};
static_assert(std::size(data_types) == std::size(type_table));

constexpr cudnnDataType_t to_cudnn(DataType type) { return data_types[static_cast<int>(type)]; }

/// A tensor of the graph. Results computed from it take its dims and layout.
struct Wire : Descriptor {
  Dims dims;
  Layout layout = row_major;
};

using OptionalWire = std::optional<Wire>;

/// For each batch entry, how much of a matmul's dims counts.
struct Extents {
  OptionalWire m = {}, n = {}, k = {};
};

inline Descriptor pointwise_function(cudnnPointwiseMode_t mode, DataType math = f32) {
  return Descriptor(CUDNN_BACKEND_POINTWISE_DESCRIPTOR)
      .set(CUDNN_ATTR_POINTWISE_MODE, mode)
      .set(CUDNN_ATTR_POINTWISE_MATH_PREC, to_cudnn(math));
}

class Lowering {
 public:
  explicit Lowering(const Step& step) : step_(step) {}

  const Step& step() const { return step_; }
  const std::vector<Descriptor>& operations() const { return operations_; }
  const Bindings& bindings() const { return bindings_; }

  /// An input or output of the step. A ragged one has `offsets`: the element at which each batch entry starts.
  Wire operand(ValueId id, const View& view, const OptionalWire& offsets = {}) {
    const Value& value = step_.ir[id];
    const int index = step_.operand_index(id);
    require(index != none, value.name, " is not in memory");
    return bind({Binding::Source::operand, static_cast<std::size_t>(index)},
                tensor(view, value.type, std::min(alignment_of(value), vector_bytes), offsets), view);
  }

  /// A result that cuDNN insists on writing. It goes to the workspace unless it is an output of the step.
  Wire result(ValueId id, const View& view) {
    return step_.operand_index(id) != none ? operand(id, view) : scratch(view, step_.ir[id].type);
  }

  Wire scratch(const View& view, DataType type) {
    const std::size_t offset = bindings_.scratch_bytes;
    bindings_.scratch_bytes += round_up(span_of(view.dims, view.strides) * element_bytes(type), workspace_alignment);
    return bind({Binding::Source::scratch, offset}, tensor(view, type), view);
  }

  Wire zeros(const View& view, DataType type) {
    const std::size_t bytes = span_of(view.dims, view.strides) * element_bytes(type);
    bindings_.zero_bytes = std::max(bindings_.zero_bytes, bytes);
    return bind({Binding::Source::zeros}, tensor(view, type), view);
  }

  /// An f32 or i32 that is passed by value. It must have the rank of its neighbours.
  Wire scalar(double number, int rank, DataType type = f32) {
    const View view = View::dense(Dims(rank, 1));
    const auto bits =
        type == f32 ? std::bit_cast<std::int32_t>(static_cast<float>(number)) : static_cast<std::int32_t>(number);
    return bind({Binding::Source::scalar, 0, bits}, tensor(view, type).set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, true), view);
  }

  /// A virtual tensor. Kernels do round to its type.
  Wire intermediate(const Dims& dims, Layout layout = row_major, DataType type = f32) {
    return {strided_intermediate(View::dense(dims, layout), type), dims, layout};
  }

  Wire strided_intermediate(const View& view, DataType type, const OptionalWire& offsets = {}) {
    return {tensor(view, type, vector_bytes, offsets).set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, true).finalize(), view.dims};
  }

  Wire intermediate_like(const Wire& wire, DataType type = f32) { return intermediate(wire.dims, wire.layout, type); }

  void add(Descriptor operation) { operations_.push_back(operation.finalize("accept an operation")); }

  /// y = function(x, b, mask), with as many `inputs` as it takes. Only those after the first may be broadcast.
  Wire apply(Descriptor function, const std::vector<Wire>& inputs, const Wire& y) {
    constexpr Descriptor::Attribute ports[] = {CUDNN_ATTR_OPERATION_POINTWISE_XDESC,
                                               CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
                                               CUDNN_ATTR_OPERATION_POINTWISE_TDESC};
    Descriptor operation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
    for (std::size_t port = 0; port < inputs.size(); ++port) operation.set(ports[port], inputs[port]);
    add(operation.set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, function.finalize())
            .set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, y)
            .set(CUDNN_ATTR_OPERATION_POINTWISE_ALPHA1, 1.0F)
            .set(CUDNN_ATTR_OPERATION_POINTWISE_ALPHA2, 1.0F));
    return y;
  }

  /// These yield a virtual f32.
  Wire apply(cudnnPointwiseMode_t mode, const Wire& x) {
    return apply(pointwise_function(mode), {x}, intermediate_like(x));
  }
  Wire apply(cudnnPointwiseMode_t mode, const Wire& x, const Wire& b) {
    return apply(pointwise_function(mode), {x, b}, intermediate_like(x));
  }
  Wire apply(cudnnPointwiseMode_t mode, const Wire& x, double b) { return apply(mode, x, scalar(b, rank(x.dims))); }

  /// Converts `x` to the type of `y`.
  Wire copy(const Wire& x, const Wire& y) { return apply(pointwise_function(CUDNN_POINTWISE_IDENTITY), {x}, y); }

  /// c = a b, accumulated in `sum`.
  Wire multiply(const Wire& a, const Wire& b, const Wire& c, const Extents& extents = {}, DataType sum = f32) {
    Descriptor math(CUDNN_BACKEND_MATMUL_DESCRIPTOR);
    Descriptor operation(CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR);
    if (extents.m) operation.set(CUDNN_ATTR_OPERATION_MATMUL_GEMM_M_OVERRIDE_DESC, *extents.m);
    if (extents.n) operation.set(CUDNN_ATTR_OPERATION_MATMUL_GEMM_N_OVERRIDE_DESC, *extents.n);
    if (extents.k) operation.set(CUDNN_ATTR_OPERATION_MATMUL_GEMM_K_OVERRIDE_DESC, *extents.k);
    add(operation.set(CUDNN_ATTR_OPERATION_MATMUL_ADESC, a)
            .set(CUDNN_ATTR_OPERATION_MATMUL_BDESC, b)
            .set(CUDNN_ATTR_OPERATION_MATMUL_CDESC, c)
            .set(CUDNN_ATTR_OPERATION_MATMUL_DESC, math.set(CUDNN_ATTR_MATMUL_COMP_TYPE, to_cudnn(sum)).finalize()));
    return c;
  }

 private:
  Descriptor tensor(const View& view, DataType type, std::int64_t alignment = vector_bytes,
                    const OptionalWire& offsets = {}) {
    Descriptor result(CUDNN_BACKEND_TENSOR_DESCRIPTOR);
    if (offsets) result.set(CUDNN_ATTR_TENSOR_RAGGED_OFFSET_DESC, *offsets);
    return result.set(CUDNN_ATTR_TENSOR_UNIQUE_ID, ++last_uid_)
        .set(CUDNN_ATTR_TENSOR_DATA_TYPE, to_cudnn(type))
        .set(CUDNN_ATTR_TENSOR_DIMENSIONS, view.dims)
        .set(CUDNN_ATTR_TENSOR_STRIDES, view.strides)
        .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, alignment);
  }

  /// `latest` is the tensor that was made last.
  Wire bind(const Binding& binding, Descriptor latest, const View& view) {
    require(bindings_.uids.size() < Bindings::capacity, "the step has too many operands");
    bindings_.uids.push_back(last_uid_);
    bindings_.tensors.push_back(binding);
    return {latest.finalize("accept a tensor"), view.dims};
  }

  const Step& step_;
  std::vector<Descriptor> operations_;
  Bindings bindings_;
  std::int64_t last_uid_ = 0;
};

}  // namespace weft::detail::cudnn
