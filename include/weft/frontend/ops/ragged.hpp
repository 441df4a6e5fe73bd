// The frontend's ragged tensors have offsets in elements, each tensor its own, and no count of tokens. Weft's need one.
// So their rows are gathered into a padded batch, and results are written back row by row. Nothing else is touched.
#pragma once

#include <cstdint>
#include <limits>
#include <numeric>

#include "weft/frontend/call.hpp"

namespace weft::frontend {

class RaggedTensor {
 public:
  /// `lengths` is [batch].
  RaggedTensor(Call& call, const char* port, const Tensor& lengths)
      : lowering_(call.lowering), id_(call.id(port)), tensor_(call.record(port)), storage_(tensor_) {
    const Dims& dims = tensor_.dims;
    const Dims& strides = tensor_.strides;
    require(bool(lengths), Code::ATTRIBUTE_NOT_SET, tensor_,
            " is ragged, so it needs the padding mask and its lengths");
    require_support(dims.size() == 4 && !tensor_.is_virtual && weft_type(tensor_.type) && dims[3] > 0 &&
                        (dims[3] == 1 || strides[3] == 1),
                    tensor_, " is ragged, so it must be [batch, heads, length, head] in memory, with contiguous heads");
    unit_ = dims[3];
    std::int64_t sequence = dims[3];
    for (const int axis : {1, 2}) {
      if (dims[axis] > 1) unit_ = std::gcd(unit_, strides[axis]);
      sequence = std::max(sequence, dims[axis] * strides[axis]);
    }
    count_ = lowering_.assumptions.has_unknown_tokens ? std::numeric_limits<std::int32_t>::max()
                                                      : (dims[0] * sequence - dims[3]) / unit_ + 1;
    rows_ = row_numbers(lengths);
  }

  /// With zeros past the lengths.
  Tensor read() {
    storage_.dims = {count_, tensor_.dims[3]};
    storage_.strides = {unit_, 1};
    return lowering_.graph.gather(lowering_.declare(id_, storage_), rows_);
  }

  void write(const Tensor& padded) {
    Graph& g = lowering_.graph;
    const std::int64_t head = tensor_.dims[3];
    require(padded.dims() == tensor_.dims, Code::SHAPE_DEDUCTION_FAILED, tensor_, " has the dims ", tensor_.dims,
            ", but its op yields ", padded.dims());
    require_support(unit_ == head, tensor_,
                    " is ragged and written, so its strides must be multiples of its head size");
    storage_.dims = {count_, 1, 1, head};
    storage_.strides = {head, head, head, 1};
    const Tensor values = g.reshape(lowering_.rounded(padded, tensor_.type), {1, 1, -1, head});
    g.paged_cache_write(lowering_.declare(id_, storage_), values, g.reshape(rows_, {1, -1}), 0);
  }

 private:
  /// [batch, heads, length]: where each row starts, in units. One past the lengths lies outside the tensor.
  Tensor row_numbers(const Tensor& lengths) {
    Graph& g = lowering_.graph;
    const Dims& dims = tensor_.dims;
    const Tensor offsets = flattened(g, lowering_.value(tensor_.offsets));
    require(offsets.dim(0) == dims[0] + 1, Code::INVALID_VALUE, tensor_, " needs ", dims[0] + 1, " ragged offsets");
    const Tensor starts = g.reshape(g.slice(offsets, 0, 0, dims[0]), {dims[0], 1, 1});
    const Tensor grid = shaped_from(g, offsets, {dims[0], dims[1], dims[2]});
    const auto along = [&](int axis) { return g.mul(g.cast(index_along(g, grid, axis), i64), tensor_.strides[axis]); };
    const Tensor element = g.add(g.mul(converted(g, starts, i64), tensor_.offset_factor), g.add(along(1), along(2)));
    return select(g, less(g, index_along(g, grid, 2), g.reshape(lengths, {dims[0], 1, 1})), g.div(element, unit_),
                  count_);
  }

  Lowering& lowering_;
  Id id_;
  const TensorRecord& tensor_;
  Storage storage_;
  std::int64_t unit_ = 1;   // the elements from one row number to the next
  std::int64_t count_ = 0;  // of row numbers
  Tensor rows_;
};

}  // namespace weft::frontend
