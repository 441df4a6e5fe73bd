// One node, as its translation sees it. It notes which fields that reads, and any other is an error: no setting can be
// ignored by an oversight.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "weft/frontend/lowering.hpp"

namespace weft::frontend {

class Call {
  using Name = std::string_view;

 public:
  Lowering& lowering;
  Graph& g;
  const NodeRecord& node;

  Call(Lowering& whole, const NodeRecord& record)
      : lowering(whole), g(whole.graph), node(record), is_read_(record.parts.size()) {}

  /// Asking does not count as reading.
  bool has(Name name) const { return position_of(name) < node.parts.size(); }

  /// For a field that has no bearing on the result.
  void accept(Name name) { find(name); }

  Id id(Name port) { return required(port).tensor; }
  TensorRecord& record(Name port) { return lowering[id(port)]; }

  Tensor tensor(Name port) {
    require_support(record(port).type != Type::COMPLEX_FP32 || node.op == "matmul",
                    "only matmul takes complex numbers");
    return lowering.value(id(port));
  }

  /// cuDNN converts integers and bools to the compute type, where many of Weft's ops take only floats.
  Tensor floats(Name port) {
    const Tensor x = tensor(port);
    return detail::is_float(x.data_type()) ? x : g.cast(x, f32);
  }

  Tensor optional(Name port) { return has(port) ? tensor(port) : Tensor(); }

  /// A number where that is known, and else the tensor.
  Operand operand(Name port) {
    const Operand number = lowering.number(id(port));
    return number ? number : tensor(port);
  }

  Dims integers(Name name) { return has(name) ? required(name).integers : Dims(); }

  template <class Value = std::int64_t>
  Value integer(Name name) {
    const Dims& values = required(name).integers;
    require(values.size() == 1, Code::INVALID_VALUE, name, " must be one integer");
    return static_cast<Value>(values.front());
  }

  template <class Value>
  Value integer(Name name, Value otherwise) {
    return has(name) ? integer<Value>(name) : otherwise;
  }

  bool flag(Name name) { return integer(name, false); }
  std::optional<double> real(Name name) { return has(name) ? std::optional(required(name).real) : std::nullopt; }

  int axis(Name name, int rank) {
    const std::int64_t given = integer(name);
    require(given >= 0 && given < rank, Code::INVALID_VALUE, name, " is ", given, ", for a rank of ", rank);
    return static_cast<int>(given);
  }

  /// The yields do nothing for a port that the node lacks. Each gives the strides for a result that has none.
  void yield(Name port, const Tensor& result, const Dims& strides) {
    if (has(port)) lowering.define(id(port), result, strides);
  }

  void yield(Name port, const Tensor& result, Layout layout) {
    yield(port, result, detail::dense_strides(result.dims(), layout));
  }

  /// In the layout of the tensor at the port `model`.
  void yield_like(Name port, const Tensor& result, Name model) {
    const TensorRecord& other = record(model);
    if (std::ssize(other.strides) != result.rank() || other.is_ragged()) return yield(port, result, row_major);
    if (detail::overlaps_itself(other.dims, other.strides))
      return yield(port, result, detail::dense_strides(result.dims(), detail::order_of(other.dims, other.strides)));
    const bool is_alike = other.dims == result.dims();
    yield(port, result, is_alike ? other.strides : detail::dense_strides(result.dims(), order_by(other.strides)));
  }

  void finish() const {
    for (std::size_t index = 0; index < is_read_.size(); ++index) {
      require_support(is_read_[index], "Weft cannot honour ", node.parts[index].name, " here");
    }
  }

 private:
  std::size_t position_of(Name name) const {
    std::size_t index = 0;
    while (index < node.parts.size() && node.parts[index].name != name) ++index;
    return index;
  }

  const Field* find(Name name) {
    const std::size_t index = position_of(name);
    if (index == node.parts.size()) return nullptr;
    is_read_[index] = true;
    return &node.parts[index];
  }

  const Field& required(Name name) {
    const Field* field = find(name);
    if (field == nullptr) refuse_with(Code::ATTRIBUTE_NOT_SET, {name, " is not set"});
    return *field;
  }

  std::vector<bool> is_read_;
};

}  // namespace weft::frontend
