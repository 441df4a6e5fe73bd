// The frontend's ragged tensors have offsets in elements, each tensor its own, and no count of tokens. Where
// ragged_in_place.hpp does not apply, their rows are gathered into a padded batch, and results are written back row by
// row. Nothing else is touched.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <numeric>
#include <string_view>

#include "weft/frontend/call.hpp"

namespace weft::frontend {

inline const TensorRecord& heads_at(Call& call, std::string_view port) {
  const TensorRecord& tensor = call.record(port);
  require(!tensor.dims.empty(), Code::ATTRIBUTE_NOT_SET, tensor, " has no dims");
  require(tensor.dims.size() == 4, Code::INVALID_VALUE, tensor, " must be [batch, heads, length, head], not ",
          tensor.dims);
  return tensor;
}

/// [batch + 1]
inline Tensor ragged_offsets(Lowering& lowering, const TensorRecord& tensor) {
  Tensor offsets = flattened(lowering.graph, lowering.value(tensor.offsets));
  const std::int64_t count = tensor.dims[0] + 1;
  require(offsets.dim(0) == count, Code::INVALID_VALUE, tensor, " needs ", count, " ragged offsets");
  return offsets;
}

/// The elements that a full sequence of a ragged tensor takes up.
inline std::int64_t sequence_span(const TensorRecord& tensor) {
  return std::max({tensor.dims[1] * tensor.strides[1], tensor.dims[2] * tensor.strides[2], tensor.dims[3]});
}

/// Its memory is a list of units. Each row starts at one, since an offset is a count of whole tokens.
class RaggedTensor {
 public:
  /// `lengths` is [batch].
  RaggedTensor(Call& call, std::string_view port, const Tensor& lengths)
      : lowering_(call.lowering), id_(call.id(port)), tensor_(heads_at(call, port)), storage_(tensor_) {
    const Dims& dims = tensor_.dims;
    const Dims& strides = tensor_.strides;
    require(bool(lengths), Code::ATTRIBUTE_NOT_SET, tensor_,
            " is ragged, so it needs the padding mask and its lengths");
    require_support(!tensor_.is_virtual && weft_type(tensor_.type) && dims[3] > 0 && (dims[3] == 1 || strides[3] == 1),
                    tensor_, " is ragged, so it must be in memory, with contiguous heads");
    unit_ = dims[3];
    for (const int axis : {1, 2}) {
      // Offsets count in the tokens' stride, even if a sequence has only one.
      if (dims[axis] > 1 || (axis == 2 && strides[axis] > dims[3])) unit_ = std::gcd(unit_, strides[axis]);
    }
    count_ = lowering_.assumptions.has_unknown_tokens ? std::numeric_limits<std::int32_t>::max()
                                                      : dims[0] * sequence_span(tensor_) / unit_;
    rows_ = row_numbers(lengths);
    if (detail::element_count(dims) > most_elements) {
      lowering_.slowness = text(tensor_, " is ragged, and is copied with padding to all of ", dims);
    }
  }

  /// With zeros past the lengths.
  Tensor read() {
    storage_.dims = {count_ - units_in_row() + 1, tensor_.dims[3]};
    storage_.strides = {unit_, 1};
    return lowering_.graph.gather(lowering_.declare(id_, storage_), rows_);
  }

  void write(const Tensor& padded) {
    Graph& g = lowering_.graph;
    require(padded.dims() == tensor_.dims, Code::SHAPE_DEDUCTION_FAILED, tensor_, " has the dims ", tensor_.dims,
            ", but its op yields ", padded.dims());
    storage_.dims = {count_, 1, 1, unit_};
    storage_.strides = {unit_, unit_, unit_, 1};
    const Tensor values = g.reshape(lowering_.rounded(padded, tensor_.type), {1, 1, -1, unit_});
    const Tensor places =
        units_in_row() == 1 ? rows_ : g.add(g.reshape(rows_, {-1, 1}), ramp(g, rows_, units_in_row(), 1, 2));
    g.paged_cache_write(lowering_.declare(id_, storage_), values, g.reshape(places, {1, -1}), 0);
  }

 private:
  /// Programs with larger dims give the count of all tokens as the length of one sequence, so most is padding.
  static constexpr std::int64_t most_elements = 1 << 29;

  std::int64_t units_in_row() const { return tensor_.dims[3] / unit_; }

  /// [batch, heads, length]: where each row starts, in units. One past the lengths lies outside the tensor.
  Tensor row_numbers(const Tensor& lengths) {
    Graph& g = lowering_.graph;
    const Dims& dims = tensor_.dims;
    const Tensor offsets = ragged_offsets(lowering_, tensor_);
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
  std::int64_t unit_ = 1;   // in elements
  std::int64_t count_ = 0;  // of units
  Tensor rows_;
};

}  // namespace weft::frontend
