// A Weft graph in the making, and what stands in it for each tensor of a description.
#pragma once

#include <algorithm>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "weft/frontend/storage.hpp"

namespace weft::frontend {

/// What a translation takes for granted about the variant pack.
struct Assumptions {
  /// A scalar on the host has this value, which becomes a number in the graph.
  struct Value {
    Id tensor = no_tensor;
    Bits bits = 0;

    static void fields(auto& self, auto&& each) { each("tensor", self.tensor), each("bits", self.bits); }
  };

  /// An output lies where an input does.
  struct Alias {
    Id output = no_tensor;
    Id input = no_tensor;

    static void fields(auto& self, auto&& each) { each("output", self.output), each("input", self.input); }
  };

  std::vector<Value> values = {};
  std::vector<Alias> aliases = {};
  /// The graph as it was built, if a call overrides its dims. Those of virtual tensors are then out of date.
  std::shared_ptr<const Description> overridden = {};
  bool has_unknown_tokens = false;  ///< Ragged tensors may be of any length, where else they hold full sequences.
  bool uses_tensor_cores = true;

  /// The scalars that carry their values.
  static Assumptions own_to(const Description& description) {
    Assumptions own;
    for (Id id = 0; id < description.size(); ++id) {
      if (const auto& value = description.tensors[id].value) own.values.push_back({id, *value});
    }
    return own;
  }
};

class Lowering {
 public:
  Description description;  ///< It gains the dims, strides and types that were left out.
  const Assumptions assumptions;
  Graph graph;
  std::vector<Tensor> memory;  ///< By id: the key in a variant pack, or empty.
  bool is_deterministic = false;
  std::string slowness;  ///< Why the graph is far slower than a fused kernel would be, if it is.

  Lowering(Description given, Assumptions assumed)
      : description(std::move(given)),
        assumptions(std::move(assumed)),
        graph(graph_options()),
        memory(description.size()),
        names_(description.weft_names()),
        values_(description.size()) {}

  TensorRecord& operator[](Id id) { return description.tensors[id]; }

  /// Declares the memory of a tensor that is not virtual, as `storage` has it.
  Tensor declare(Id id, const Storage& storage) {
    if (memory[id]) return memory[id];
    taken_.insert(names_[id]);
    return memory[id] = graph.tensor(names_[id], storage.dims,
                                     {storage.type, row_major, storage.strides, alignment(id, storage)});
  }

  Tensor value(Id id) {
    if (values_[id]) return values_[id];
    const TensorRecord& tensor = (*this)[id];
    require(!tensor.is_virtual, Code::INVALID_VALUE, tensor, " is virtual, but no earlier op yields it");
    require_support(!tensor.is_ragged(), tensor, " is ragged, which only attention's data may be");
    require_support(!tensor.is_on_host || detail::element_count(tensor.dims) == 1, tensor,
                    " is passed by value, but is no scalar");
    const Storage storage(tensor);
    return values_[id] = storage.read(graph, declare(id, storage));
  }

  /// Empty unless the tensor is a scalar whose value is assumed.
  Operand number(Id id) {
    const std::optional<DataType> type = weft_type((*this)[id].type);
    for (const auto& [tensor, bits] : assumptions.values) {
      if (tensor != id || !type) continue;
      return detail::is_float(*type) ? Operand(detail::load<double>(*type, &bits, 0))
                                     : detail::load<std::int64_t>(*type, &bits, 0);
    }
    return {};
  }

  /// Whether a virtual tensor has a type of its own. A float of the intermediate type may be kept wider.
  bool is_typed(const TensorRecord& tensor) const {
    const bool may_widen = bits_in(tensor.type) >= 16 && detail::is_float(weft_type(tensor.type).value_or(f32));
    return tensor.type != Type::NOT_SET && (tensor.type != description.intermediate_type || !may_widen);
  }

  /// Whether its dims are given, and up to date.
  bool has_dims(const TensorRecord& tensor) const {
    return !tensor.dims.empty() && !(tensor.is_virtual && assumptions.overridden);
  }

  /// Makes `result` the tensor `id`, which has `strides` unless the caller gave it some.
  void define(Id id, Tensor result, const Dims& strides) {
    TensorRecord& tensor = (*this)[id];
    require(!values_[id], Code::INVALID_VALUE, tensor, " is the result of two ops, or is read before it is one");
    require_support(!tensor.is_ragged() && !tensor.is_on_host, tensor,
                    " is a result, and can be neither ragged nor passed by value");
    settle_shape(tensor, result.dims(), strides);
    if (taken_.contains(result.name())) result = graph.identity(result);
    if (tensor.is_virtual) {
      if (tensor.type == Type::NOT_SET) tensor.type = description.intermediate_type;
      values_[id] = named(id, is_typed(tensor) ? rounded(result, tensor.type) : result);
      return;
    }
    const Storage storage(tensor);
    values_[id] = result = storage.is_complex() ? result : rounded(result, tensor.type);
    const auto alias = std::ranges::find(assumptions.aliases, id, &Assumptions::Alias::output);
    if (alias != assumptions.aliases.end()) {
      updates_.emplace_back(alias->input, named(id, result));
    } else {
      memory[id] = named(id, storage.written(graph, result))
                       .set_output()
                       .set_stride(storage.strides)
                       .set_alignment(alignment(id, storage));
    }
  }

  /// The updates come last, so that every op reads the old values.
  void finish() {
    for (const auto& [input, result] : updates_) graph.assign(value(input), result);
    // A graph without outputs is an error only when it is built.
    if (!graph.outputs().empty() || !updates_.empty()) graph.validate();
  }

  /// `x` in `type`, by cuDNN's rules: a float becomes the nearest integer, and the 8-bit integers saturate.
  Tensor rounded(Tensor x, Type type) {
    if (type == Type::BOOLEAN) type = Type::BYTE_BOOLEAN;
    if (type == Type::INT4 || type == Type::FP4_E2M1 || type == Type::FP8_E8M0)
      return decode(graph, encode(graph, x, type), type);
    require_support(weft_type(type).has_value(), "the data type of a result is not supported");
    const DataType target = weft_type(type).value_or(f32);
    if (x.data_type() == target) return x;
    if (detail::is_byte_integer(target)) return graph.quantize(converted(graph, x, f32), 1, target);
    if (detail::is_integer(target) && detail::is_float(x.data_type())) x = graph.pointwise(Mode::round, x);
    try {
      return x.set_data_type(target);  // so that its op writes that type itself
    } catch (const Error&) {           // another op already reads it
      return graph.cast(x, target);
    }
  }

 private:
  /// Results are f32 unless they are typed, since the frontend's I/O type does not reach virtual tensors.
  GraphOptions graph_options() const {
    const auto is_double = [](Type type) { return type == Type::DOUBLE; };
    const bool is_wide =
        std::ranges::any_of(description.tensors,
                            [&](const TensorRecord& tensor) { return is_double(tensor.type) && !tensor.is_on_host; }) ||
        std::ranges::any_of(description.nodes, is_double, &NodeRecord::compute_type);
    return {is_wide ? f64 : f32, is_wide ? f64 : f32, assumptions.uses_tensor_cores};
  }

  /// Programs leave lengths and offsets at the default of 16 bytes, though they are often slices of a list.
  int alignment(Id id, const Storage& storage) {
    const TensorRecord& tensor = (*this)[id];
    require(tensor.alignment > 0, Code::INVALID_VALUE, tensor, " has an alignment of ", tensor.alignment);
    const bool is_index = storage.type == i32 || storage.type == i64;
    const bool is_list = tensor.dims.front() == detail::element_count(tensor.dims);
    return static_cast<int>(std::min<std::int64_t>(
        tensor.alignment, is_index && is_list ? detail::element_bytes(storage.type) : detail::default_alignment));
  }

  Tensor named(Id id, const Tensor& x) {
    taken_.insert(names_[id]);
    return x.set_name(names_[id]);
  }

  void settle_shape(TensorRecord& tensor, Dims dims, Dims strides) const {
    if (tensor.type == Type::COMPLEX_FP32) {
      dims.pop_back();
      strides = detail::dense_strides(dims);
    }
    if (tensor.is_virtual && assumptions.overridden && tensor.dims != dims) tensor.dims = tensor.strides = {};
    require(tensor.dims.empty() || tensor.dims == dims, Code::SHAPE_DEDUCTION_FAILED, tensor, " has the dims ",
            tensor.dims, ", but its op yields ", dims);
    tensor.dims = dims;
    if (tensor.strides.empty()) tensor.strides = strides;
    require(tensor.strides.size() == dims.size(), Code::ATTRIBUTE_NOT_SET, tensor,
            " needs a stride for each of its dims ", dims);
  }

  std::vector<std::string> names_;
  std::vector<Tensor> values_;
  std::set<std::string> taken_;  // the names of the tensors that already stand for one of the description
  std::vector<std::pair<Id, Tensor>> updates_;
};

}  // namespace weft::frontend
